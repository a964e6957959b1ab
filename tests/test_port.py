"""Ports in every direction, in real frameworks."""
# ruff: noqa: E501  (a recipe is one line of a table)

import ast
import html
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from optconform.errors import BadInput
from optconform.port import api
from optconform.port.read import logs
from optconform.port.request import DESTINATIONS, Request
from optconform.port.write import source
from optconform.reports import porting
from optconform.running import interpreter, selection
from optconform.running.settings import Settings
from optconform.running.workers import Worker

HEADS = {
    "torch": """
import math, torch
from torch.optim import *
from torch.optim.lr_scheduler import *

def split(model, test, **own):
    named = list(model.named_parameters())
    return [{"params": [p for n, p in named if not test(n, p)]}, {"params": [p for n, p in named if test(n, p)], **own}]

def make(model):
    ps = model.parameters()
""",
    "keras": """
import keras
from keras.optimizers import *
from keras.optimizers.schedules import *

def make(model):
""",
    "v1": """
import tensorflow as tf
train = tf.compat.v1.train

def make():
    step = train.get_or_create_global_step()
""",
    "optax": """
import jax
from optax import *

def where(test):
    return lambda params: jax.tree_util.tree_map_with_path(lambda path, _: test(jax.tree_util.keystr(path)), params)

def make():
""",
}
BIASES = "split(model, lambda n, p: n.endswith('bias'), weight_decay=0)"
CLASSICS = {
    "torch nesterov": f"o = SGD({BIASES}, 0.1, 0.9, nesterov=True, weight_decay=5e-4); return o, LambdaLR(o, lambda e: min(e / 3, 1) * 0.1 ** ((e >= 10) + (e >= 16)))",
    "torch one-cycle": "o = SGD(ps, 0.1, 0.9); return o, OneCycleLR(o, 0.1, total_steps=200)",
    "torch adamw": "o = AdamW(ps, 1e-3, weight_decay=0.05); return o, CosineAnnealingLR(o, 200)",
    "keras nesterov": "o = SGD(PiecewiseConstantDecay([9, 19, 29, 99, 159], [0.0, 0.03, 0.06, 0.1, 0.01, 0.001]), 0.9, True, weight_decay=5e-4); o.exclude_from_weight_decay(var_names=['bias']); return o",
    "keras adamw": "return AdamW(CosineDecay(1e-3, 200), weight_decay=0.05)",
    "v1 nesterov": "return train.MomentumOptimizer(train.piecewise_constant(step, [9, 19, 99, 159], [0.0, 0.05, 0.1, 0.01, 0.001]), 0.9, use_nesterov=True)",
    "v1 adam": "return train.AdamOptimizer(train.cosine_decay(1e-3, step, 200))",
    "optax nesterov": "return chain(add_decayed_weights(5e-4, where(lambda n: 'bias' not in n)), sgd(join_schedules([linear_schedule(0, 0.1, 30), piecewise_constant_schedule(0.1, {70: 0.1, 130: 0.1})], [30]), 0.9, True))",
    "optax one-cycle": "return inject_hyperparams(sgd)(cosine_onecycle_schedule(200, 0.1), join_schedules([linear_schedule(0.95, 0.85, 60), linear_schedule(0.85, 0.95, 140)], [60]))",
    "optax adamw": "return adamw(warmup_cosine_decay_schedule(0, 1e-3, 20, 200), weight_decay=0.05, mask=where(lambda n: 'kernel' in n))",
}
OTHERS = {
    "torch plain": "return SGD(ps, 0.1)",
    "torch constant": "return SGD(ps, 0.1, 0.9)",
    "torch coupled amsgrad": "o = Adam(ps, 1e-3, weight_decay=0.01, amsgrad=True); return o, StepLR(o, 15, 0.5)",
    "torch dampening": "o = SGD(ps, 0.1, 0.9, 0.3, 0.01, maximize=True); return o, ExponentialLR(o, 0.99)",
    "torch groups": "o = AdamW(split(model, lambda n, p: 'output' in n, lr=0.01, betas=(0.8, 0.99), weight_decay=0.1), 1e-3); return o, CosineAnnealingWarmRestarts(o, 30, eta_min=1e-4)",
    "torch frozen": "model.hidden.requires_grad_(False); o = SGD(split(model, lambda n, p: 'norm' in n, lr=0.01), 0.1, 0.9, weight_decay=0.01); return o, SequentialLR(o, [LinearLR(o, 0.1, 1, 20), PolynomialLR(o, 180, 0.9)], [20])",
    "torch adam one-cycle": "o = AdamW(ps); return o, OneCycleLR(o, 0.01, total_steps=200, anneal_strategy='linear', three_phase=True)",
    "torch cyclic": "o = SGD(ps, 0.1, 0.9); return o, CyclicLR(o, 0.001, 0.1, 10, mode='triangular2')",
    "torch no formula": "o = SGD(ps, 0.1, 0.9); return o, LambdaLR(o, lambda k: 1 + math.sin(k * k) / 2)",
    "torch by hand": "from handwritten import Printed; o = Printed(ps, 0.1, 0.8); return o, MultiStepLR(o, [50, 120])",
    "keras adam": "return Adam(InverseTimeDecay(1e-3, 50, 0.5), amsgrad=True)",
    "keras clipvalue": "return SGD(0.1, 0.9, clipvalue=0.5)",
    "keras clipnorm": "return Adam(clipnorm=0.7)",
    "optax clipped": "return chain(clip_by_global_norm(1.0), adamw(cosine_decay_schedule(1e-3, 200)))",
    "keras restarts": "return SGD(CosineDecayRestarts(0.1, 13), 0.9)",
    "keras callback": "return SGD(0.1, 0.9), keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)",
    "v1 descent": "return train.GradientDescentOptimizer(train.exponential_decay(0.1, step, 15, 0.5, staircase=True))",
    "optax amsgrad": "return amsgrad(polynomial_schedule(1e-3, 1e-5, 2, 150))",
    "optax chained": "return chain(scale_by_adam(), add_decayed_weights(0.1), scale_by_schedule(exponential_decay(1, 100, 0.5)), scale(-1e-3))",
    "optax partition": "return multi_transform({True: set_to_zero(), False: sgd(linear_schedule(0.1, 0, 200), 0.9)}, where(lambda n: 'hidden' in n))",
}
RECIPES = CLASSICS | OTHERS
BY_EPOCH = ("torch nesterov", "keras callback")
USUAL = {
    ("torch nesterov", "keras"): "subclass",
    ("torch nesterov", "optax"): "native",
    ("torch one-cycle", "keras"): "subclass",
    ("torch adamw", "optax"): "native",
    ("torch constant", "keras"): "native",
    ("torch groups", "keras"): "subclass",
    ("torch coupled amsgrad", "optax"): "subclass",
    ("torch by hand", "keras"): "native",
    ("keras nesterov", "torch"): "subclass",
    ("keras adamw", "optax"): "native",
    ("v1 adam", "keras"): "native",
    ("optax one-cycle", "torch"): "subclass",
    ("optax adamw", "torch"): "native",
    ("optax clipped", "torch"): "subclass",
}


class Shared:
    """One worker for both sides of every port, so that each framework is imported once."""

    def __init__(self, worker):
        self.worker, self.lock = worker, threading.Lock()

    def call(self, *arguments, **keywords):
        with self.lock:
            return self.worker.call(*arguments, **keywords)


@pytest.fixture(scope="module")
def port(tmp_path_factory, repository):
    """Ports the body of a function, as `port("torch", "return SGD(ps)", "keras")`."""
    known = selection.frameworks()
    env = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": str(repository / "examples")}
    with ThreadPoolExecutor() as pool, Worker(interpreter.find(None, (), ()), env) as worker:
        shared = Shared(worker)

        def run(framework, body, to, steps=200, epoch=None, log=None):
            file = tmp_path_factory.mktemp("recipe") / "recipe.py"
            file.write_text(
                body if "def make" in body else f"{HEADS[framework]}    {body}\n", encoding="utf-8"
            )
            prefix = DESTINATIONS.get(framework, "tf.compat.v1.train")
            here = [f for f in selection.for_own(known) if f.prefix == prefix]
            there = [f for f in known if f.prefix == DESTINATIONS[to]]
            request = Request(f"{file}:make", to, steps, epoch, log)
            sides = api.Side(shared, here), api.Side(shared, there)
            return api.carry(request, log and logs.read(log, steps, epoch), *sides, Settings(), pool)

        yield run


def named(port, name, to):
    return port(name.split()[0], RECIPES[name], to, epoch=10 if name in BY_EPOCH else None)


@pytest.mark.parametrize(
    ("name", "to"),
    [
        pytest.param(name, to, marks=() if (name, to) in USUAL else pytest.mark.slow)
        for name in RECIPES
        for to in DESTINATIONS
    ],
)
def test_a_port_matches_within_its_bound(port, name, to):
    ported = named(port, name, to)
    assert ported.exit_status == 0, (ported.reasons, ported.evidence, ported.code)
    assert ported.proof.verified == 200
    assert ported.proof.margin <= 1
    assert ported.grade == USUAL.get((name, to), ported.grade)
    assert ("_TABLE" in ported.code) == (name == "torch no formula")
    assert len(ported.code.splitlines()) < 100
    imports = [n for n in ast.walk(ast.parse(ported.code)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert "optconform" not in " ".join(map(ast.unparse, imports))


def test_the_differences_are_ranked_beside_a_yardstick(port):
    ported = named(port, "torch nesterov", "keras")
    explanation = ported.explanation
    assert "once an epoch: every 10 steps" in ported.assumption
    assert explanation.effects[0].title == "An epoch schedule read as steps"
    assert {effect.title for effect in explanation.effects[1:]} == {
        "The momentum rule",
        "How weight decay is applied",
        "The groups of weight decay",
    }
    drifts = [effect.drift for effect in explanation.effects]
    assert drifts == sorted(drifts, reverse=True)
    assert drifts[0] > explanation.yardstick.drift > drifts[-1] > 0
    assert ported.settings["weight_decay"] == "for a tensor that is a bias, 0; otherwise 0.0005"


def test_the_momentum_rule_is_harmless_at_a_constant_rate(port):
    explanation = named(port, "torch constant", "keras").explanation
    assert not explanation.effects
    assert any(line.startswith("The momentum rule") for line in explanation.harmless)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("torch nesterov", "epoch >= 16", "step > 160"),
        ("torch nesterov", '"bias" not in name', "leaf.ndim >= 2"),
        ("torch nesterov", "momentum=0.9", "momentum=0.90001"),
        ("torch adamw", "eps=1e-8", "eps=1.1e-8"),
    ],
)
def test_the_proof_fails_a_port_that_is_slightly_wrong(port, monkeypatch, name, right, wrong):
    assemble = source.assemble

    def spoiled(*arguments):
        return assemble(*arguments).replace(right, wrong)

    monkeypatch.setattr(source, "assemble", spoiled)
    ported = named(port, name, "optax")
    assert wrong in ported.code
    assert (ported.exit_status, ported.grade) == (1, "approximate")
    assert ported.proof.margin > 1
    assert "WARNING: The port leaves the original at step" in ported.code


@pytest.mark.parametrize(
    ("framework", "body", "grade", "reason"),
    [
        ("keras", "return SGD(0.1, 0.9, use_ema=True)", "approximate", "use_ema=True"),
        ("keras", "return LossScaleOptimizer(SGD(0.1))", "approximate", "LossScaleOptimizer"),
        ("keras", "return SGD(0.1), keras.callbacks.ReduceLROnPlateau()", "approximate", "ReduceLROnPlateau"),
        ("keras", "return SGD(0.1, gradient_accumulation_steps=2)", "none", "gradient_accumulation_steps=2"),
        ("optax", "return chain(zero_nans(), clip_by_block_rms(1.0), sgd(0.1))", "approximate", "block_rms"),
        ("torch", "return SGD(split(model, lambda n, p: 'embed' in n, lr=1), 0.1)", "approximate", "a group"),
        ("torch", "return RMSprop(ps)", "none", "follows the rule of rmsprop"),
        ("torch", "return SparseAdam(list(ps))", "none", "cannot take a plain step"),
        ("torch", "return LBFGS(ps)", "none", "Only SGD, Adam and AdamW"),
        ("torch", "return Rprop(ps)", "none", "No known rule"),
        ("torch", "from handwritten import NeverMoves; return NeverMoves(ps)", "none", "never moves"),
    ],
)
def test_what_cannot_be_carried_over_is_named(port, framework, body, grade, reason):
    ported = port(framework, body, "torch", steps=120)
    assert (ported.exit_status, ported.grade) == (1, grade), ported.reasons
    assert reason in ported.reasons[0]
    assert "# WARNING: " in ported.code
    assert html.escape(reason) in porting.render(ported)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("o = SGD(ps, 0.1); return o, OneCycleLR(o, 0.1, total_steps=20)", "ends after .* --steps-per-epoch"),
        ("o = SGD(ps, 0.1); return o, ReduceLROnPlateau(o)", "follows a metric.*--lr-file"),
        ("return 7", "not an optimizer"),
    ],
)
def test_a_recipe_that_cannot_be_read_says_why(port, body, message):
    with pytest.raises(BadInput, match=message):
        port("torch", body, "optax")


@pytest.mark.parametrize(
    ("framework", "body", "to"),
    [
        (
            "torch",
            "o = SGD(split(model, lambda n, p: p.ndim < 2, lr=2), 1, 0.9); return o, ReduceLROnPlateau(o)",
            "optax",
        ),
        ("keras", "return SGD(1.0, 0.9)", "torch"),
        ("v1", "return train.MomentumOptimizer(1.0, 0.9)", "keras"),
        ("optax", "return sgd(1.0, 0.9)", "keras"),
    ],
)
def test_a_log_takes_the_place_of_the_schedule(port, repository, framework, body, to):
    ported = port(framework, body, to, steps=8, log=repository / "tests/logs/tensorboard.csv")
    assert ported.exit_status == 0
    assert max(series.values for series in ported.schedules) == [0.05, 0.05, 0.2, 0.2, 0.2, 0.2, 0.004, 0.004]
    assert len(ported.schedules) == 1 + (framework == "torch")


def test_a_port_from_a_thinned_log_is_never_a_match(port, repository):
    ported = port("torch", RECIPES["torch constant"], "torch", 8, log=repository / "tests/logs/thinned.csv")
    assert ported.proof.matches
    assert (ported.exit_status, ported.grade) == (1, "approximate")
    assert "thinned" in ported.reasons[0]


LONG = {
    "torch": "o = AdamW(ps, betas=(0.9, 0.9999)); return o, MultiStepLR(o, [123, 777])",
    "keras": "return AdamW(CosineDecay(0.0, 490_000, warmup_target=1e-3, warmup_steps=10_000), beta_2=0.9999)",
    "v1": "return train.AdamOptimizer(train.cosine_decay_restarts(1e-3, step, 50_000, t_mul=1.0))",
    "optax": "return sgd(cosine_onecycle_schedule(500_000, 0.1), 0.9)",
}


@pytest.mark.parametrize(
    ("framework", "to"),
    [
        ("torch", "keras"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [("keras", "optax"), ("v1", "optax"), ("optax", "torch")]
        ),
    ],
)
def test_a_long_run_is_verified_in_part_and_says_so(port, framework, to):
    ported = port(framework, LONG[framework], to, steps=500_000, epoch=500)
    assert ported.exit_status == 0, (ported.reasons, ported.evidence)
    assert 2000 < ported.proof.verified < 20_000
    assert "--verify-all" in ported.evidence[0]
    assert ported.headline.endswith("on the steps that were verified.")


@pytest.mark.parametrize(
    ("name", "via"), [("keras nesterov", "optax"), ("optax one-cycle", "torch"), ("torch nesterov", "keras")]
)
def test_a_port_is_itself_a_recipe(port, name, via):
    first = named(port, name, via)
    second = port(via, first.code, "torch")
    assert second.exit_status == 0
    assert second.settings | {"lr": ""} == first.settings | {"lr": ""}
    assert second.schedules[0].values == pytest.approx(first.schedules[0].values)


RESUME = """
import keras, numpy as np
from ported import make

def fitted(model, epochs):
    rng = np.random.default_rng(0)
    model.fit(rng.integers(9, size=(40, 2)), rng.normal(size=(40, 2, 1)), 2, epochs, verbose=0, shuffle=False)
    return np.concatenate(model.get_weights(), axis=None)

keras.utils.set_random_seed(0)
layers = keras.layers
model = keras.Sequential([keras.Input((2,)), layers.Embedding(9, 4), layers.LayerNormalization(), layers.Dense(1)])
model.compile(make(), "mae")
halfway = fitted(model, 2)
model.save("saved.keras")
loaded = keras.models.load_model("saved.keras")
assert type(loaded.optimizer).__name__ == "Ported"
whole = fitted(model, 2)
assert np.isfinite(whole).all() and not np.allclose(whole, halfway)
np.testing.assert_array_equal(fitted(loaded, 2), whole)
"""


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("torch nesterov", "tensorflow"),
        *(
            pytest.param(name, backend, marks=pytest.mark.slow)
            for name in ("torch one-cycle", "torch groups", "optax adamw")
            for backend in ("tensorflow", "jax", "torch")
        ),
    ],
)
def test_a_keras_port_trains_under_fit_and_survives_save_and_load(port, tmp_path, name, backend):
    (tmp_path / "ported.py").write_text(named(port, name, "keras").code, encoding="utf-8")
    env = {**os.environ, "KERAS_BACKEND": backend}
    done = subprocess.run(
        [sys.executable, "-c", RESUME], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
