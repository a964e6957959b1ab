"""The parts of porting that need no framework: formulas from values, and the stand-in problem."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from optconform.adapters.recipe import Optimizer, Recipe
from optconform.port.explain import network
from optconform.port.read import coverage
from optconform.port.read.curves import allowance
from optconform.port.read.fitting import fit
from optconform.port.write import code, formulas

STEPS = 4500
T = np.arange(STEPS)


def cosine(t, length, first, last=0.0):
    return last + (first - last) * (1 + np.cos(np.pi * t / length)) / 2


def growing_restarts(t):
    period = 100 * 2 ** np.floor(np.log2(t / 100 + 1))
    return cosine(t - period + 100, period, 0.1, 1e-4)


SCHEDULES = {
    "cosine": cosine(T, STEPS, 1e-3),
    "cosine, constant from step 2,000": cosine(np.minimum(T, 2000), 2000, 1e-3, 1e-5),
    "linear, cosine from step 100": np.where(T < 100, T / 1000, cosine(T - 100, 4400, 0.1, 0.001)),
    "cosine, cosine from step 1,349": np.where(
        T < 1349, cosine(T, 1349, 0.004, 0.1), cosine(T - 1349, 3150, 0.1)
    ),
    "linear, constant from step 250, constant from step 1,500": np.where(
        T < 1500, np.minimum(T // 50, 5) / 50, 0.01
    ),
    "exponential": 0.1 * 0.96 ** (T / 1000),
    "linear, exponential in stairs from step 99": np.where(
        T < 100, (T + 1) / 1000, 0.1 * 0.9 ** ((T - 99) // 75)
    ),
    "polynomial": 0.0999 * np.maximum(1 - T / 3600, 0) ** 0.9 + 1e-4,
    "power law": 0.1 / (1 + T / 200),
    "linear, power law from step 99": np.minimum((T + 1) ** -0.5, (T + 1) / 1000),
    "cosine, repeating every 450 steps": cosine(T % 450, 450, 0.1),
    "linear, linear from step 225, repeating every 450 steps": 0.01 - 0.009 * np.abs(T % 450 / 225 - 1),
    "cosine, repeating every 45 steps at 0.9 times": cosine(T % 45, 45, 0.1 * 0.9 ** (T // 45)),
    "linear, linear from step 30, repeating every 60 steps at 0.5 times": 0.001
    + 0.009 * (1 - np.abs(T % 60 / 30 - 1)) / 2.0 ** (T // 60),
    "cosine, cosine from step 100, cosine from step 300": growing_restarts(T),
    "a table of 4,500 values": np.random.default_rng(0).random(STEPS),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("words", SCHEDULES)
def test_a_schedule_gives_back_its_formula_and_code(words, dtype):
    values = SCHEDULES[words].astype(dtype).astype(float)
    curve = fit(T, values, STEPS, 50)
    assert curve.describe().startswith(words)
    namespace = {"math": math}
    plan, dialect = SimpleNamespace(epoch=50), formulas.Dialect("torch", traced=False)
    exec(
        code.Draft("", "schedules.py.jinja", plan, dialect, {"curves": {curve: "lr_at"}}).render(""),
        namespace,
    )
    written = np.array([namespace["lr_at"](step) for step in range(STEPS)])
    assert (np.abs(written - values) <= allowance(T, values)).all()
    if dtype == "float64":
        np.testing.assert_allclose(written, values, rtol=0, atol=1e-8 * values.max())


def test_the_numbers_are_those_that_were_typed():
    values = SCHEDULES["linear, cosine from step 100"].astype("float32").astype(float)
    assert fit(T, values, STEPS).pieces[1].numbers == {
        "origin": 100,
        "length": 4400,
        "first": 0.1,
        "last": 0.001,
    }


def test_a_thinned_schedule_is_filled_in_by_its_formula():
    values = SCHEDULES["linear, cosine from step 100"]
    np.testing.assert_allclose(fit(T[::25], values[::25], STEPS)(T), values, atol=1e-12)


def test_the_changes_of_a_long_schedule_include_every_phase():
    t = np.arange(500_000)
    values = np.where(t < 7000, t / 70000, cosine((t - 7000) % 600, 600, 0.1))
    assert set(range(7600, len(t), 600)) <= set(fit(t, values, len(t)).changes(len(t)).tolist())


def test_the_allowance_does_not_hide_a_boundary_that_is_a_step_late():
    values = np.where(T < 3000, 0.1, 0.0999)
    assert (np.abs(values - np.where(T <= 3000, 0.1, 0.0999)) > 100 * allowance(T, values)).any()


def test_optimizers_at_other_intervals_are_not_described_alike():
    def lost(period):
        optimizers = [Optimizer("critic", []), Optimizer("actor", [], period=period)]
        return list(coverage.of_loop(Recipe("torch", [], optimizers), None, {}))

    assert lost(5) == lost(5) != lost(2)


def test_the_stand_in_gradient_is_that_of_its_loss():
    problem = network.Problem()
    nudges = 1e-6 * np.eye(len(problem.theta0))
    slopes = [(problem.loss(problem.theta0 + h) - problem.loss(problem.theta0 - h)) / 2e-6 for h in nudges]
    np.testing.assert_allclose(problem.gradient(problem.theta0, np.arange(len(problem.x))), slopes, atol=1e-8)
