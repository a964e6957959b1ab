"""A correct float32 implementation stays within the derived bound, and a slightly wrong one does not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from optconform.probing import inputs
from optconform.probing.judge import Fit, Trial
from optconform.reference.bounded import PRECISIONS, Bounded
from optconform.reference.engine import Rule, predict
from optconform.reference.families import FAMILIES

f = np.float32
HYPER = {"lr": f(0.02), "momentum": f(0.9), "beta1": f(0.9), "beta2": f(0.999), "eps": f(1e-7)}


def sgd(theta, gradients, lr, momentum, **_):
    v = 0
    for g in gradients:
        v = momentum * v - lr * g
        yield (theta := theta + v)


def adam(theta, gradients, lr, beta1, beta2, eps, **_):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = m + (1 - beta1) * (g - m), beta2 * v + (1 - beta2) * g * g
        yield (theta := theta - lr * (m / (1 - beta1**t)) / (np.sqrt(v / (1 - beta2**t)) + eps))


def fit(implementation, seed, **changed):
    theta0, gradients = inputs.noisy(seed, 200, 24)
    observed = np.array(list(implementation(f(theta0), f(gradients), **{**HYPER, **changed})), float)

    def exact(value):
        return Bounded(value, 0.0, PRECISIONS["float32"])

    hyper = {role: exact(value) for role, value in HYPER.items()}
    before = exact(np.vstack([theta0, observed[:-1]]))
    expected = predict(Rule(FAMILIES[implementation.__name__]), hyper, before, exact(gradients))
    return Fit(observed, expected.value, expected.error)


@given(st.sampled_from([sgd, adam]), st.integers(0, 2**31))
def test_rounding_is_within_the_bound(implementation, seed):
    assert fit(implementation, seed).fits


@given(st.integers(0, 2**31))
def test_a_small_fault_is_not(seed):
    assert not fit(sgd, seed, lr=f(0.02 * (1 + 1e-5))).fits
    assert not fit(adam, seed, eps=f(1.01e-7)).fits


def verdict(observed, candidates, still=None):
    def expect(answers):
        return Bounded(np.full((3, 2), candidates[answers["trait"]]), 1e-6, PRECISIONS["float32"])

    found = Trial(np.full((3, 2), observed), {"trait": list(candidates)}, expect, still=still).verdict(
        "trait"
    )
    return found.status, " | ".join(found.answers) or "none"


def test_statuses():
    assert verdict(1.0, {"a": 1.0, "b": 2.0}) == ("identified", "a")
    assert verdict(1.0, {"a": 1.0, "b": 1.00005}) == ("indistinguishable", "a | b")
    assert verdict(1.0, {"a": 1.0}, still=np.ones((3, 2))) == ("indistinguishable", "a | does-nothing")
    assert verdict(1.00001, {"a": 1.0, "b": 2.0}) == ("unknown", "none")
    assert verdict(np.nan, {"a": 1.0}) == ("unknown", "none")
    assert verdict(1.0, {"a": np.inf}) == ("unknown", "none")
