"""Ports in every direction, and comparisons, in real frameworks."""
# ruff: noqa: E501, F811  (a recipe is one line of a table, and a fixture is imported)

import ast
import html
import os
import subprocess
import sys

import pytest
from porting.bench import bench  # noqa: F401  (a fixture)
from porting.tables import RECIPES

from optconform.errors import BadInput
from optconform.port.write.code import Draft
from optconform.port.write.destinations import DESTINATIONS
from optconform.reports import comparing, porting

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def nesterov_in_keras(bench):
    return bench.named("torch nesterov", "keras")


USUAL = {
    ("torch adamw", "optax"): "native",
    ("torch two optimizers", "torch"): "subclass",
    ("keras nesterov", "torch"): "subclass",
}
GRADES = USUAL | {
    ("optax adamw", "torch"): "native",
    ("optax accumulating", "torch"): "subclass",
    ("torch nesterov", "optax"): "native",
    ("torch one-cycle", "keras"): "subclass",
    ("torch constant", "keras"): "native",
    ("torch coupled amsgrad", "optax"): "subclass",
    ("torch by hand", "keras"): "native",
    ("keras adamw", "optax"): "subclass",
    ("optax clipped", "torch"): "subclass",
}


@pytest.mark.parametrize(
    ("name", "to"),
    [
        pytest.param(name, to, marks=() if (name, to) in USUAL else slow)
        for name in RECIPES
        for to in DESTINATIONS
    ],
)
def test_a_port_matches_within_its_bound(bench, name, to):
    ported = bench.named(name, to)
    assert ported.exit_status == 0, (ported.reasons, ported.evidence, ported.code)
    assert ported.proof.verified == 200
    assert ported.proof.margin <= 1
    assert "bfloat16" in ported.evidence[-1]
    if (name, to) in GRADES:
        assert ported.grade == GRADES[name, to]
    assert ("_TABLE" in ported.code) == (name == "torch no formula")
    imports = [n for n in ast.walk(ast.parse(ported.code)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert "optconform" not in " ".join(map(ast.unparse, imports))


@pytest.mark.thorough
def test_the_differences_are_ranked_beside_a_yardstick(nesterov_in_keras):
    ported, explanation = nesterov_in_keras, nesterov_in_keras.explanation
    assert ported.grade == "subclass"
    assert "once an epoch: every 10 steps" in ported.assumption
    assert explanation.effects[0].title == "An epoch schedule read as steps"
    assert {effect.title for effect in explanation.effects[1:]} == {
        "The momentum rule",
        "How weight decay is applied",
        "The groups of weight decay, on hidden.bias and 2 more",
    }
    drifts = [effect.drift for effect in explanation.effects]
    assert drifts == sorted(drifts, reverse=True)
    assert drifts[0] > explanation.yardstick.drift > drifts[-1] > 0
    assert ported.settings["group “biases”"] == "3 tensors, weight_decay 0"


@slow
def test_the_momentum_rule_is_harmless_at_a_constant_rate(bench):
    explanation = bench.named("torch constant", "keras").explanation
    assert not explanation.effects
    assert any(line.startswith("The momentum rule") for line in explanation.harmless)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "to", "right", "wrong", "reason"),
    [
        ("torch nesterov", "torch", "epoch < 16", "step < 161", "leaves the original at step 161"),
        ("torch nesterov", "torch", "tensor.is_bias", "tensor.is_vector", "norm.weight"),
        ("torch nesterov", "torch", "momentum=0.9", "momentum=0.90001", "leaves the original at step"),
        ("torch adamw", "torch", "eps=1e-8", "eps=1.1e-8", "leaves the original at step"),
        pytest.param("torch hook", "torch", "  clip_gradients([", "  closure or clip_gradients([", "through a closure", marks=slow),
        pytest.param("optax on the stand-in", "keras", "g = ops.add(ops.zeros(variable.shape, g.dtype), g)", "pass", "model.fit", marks=slow),
        pytest.param("torch one-cycle", "keras", "register_keras_serializable(", 'register_keras_serializable("ported" or ', "saved and loaded", marks=slow),
        pytest.param("keras adamw", "optax", "jnp.promote_types(theta.dtype, jnp.float32)", "theta.dtype", "bfloat16", marks=slow),
    ],
)  # fmt: skip
def test_the_proof_fails_a_port_that_is_slightly_wrong(bench, monkeypatch, name, to, right, wrong, reason):
    render = Draft.render
    monkeypatch.setattr(Draft, "render", lambda *arguments: render(*arguments).replace(right, wrong))
    ported = bench.named(name, to)
    assert wrong in ported.code
    assert (ported.exit_status, ported.grade) == (1, "approximate")
    assert reason in ported.reasons[0]
    assert ported.code.startswith("# WARNING: ")


ON_STAND_IN = "import torch\ndef make(model):\n    named = list(model.named_parameters())\n    return torch.optim.SGD({}, 0.1)"
KERAS_ON_STAND_IN = "import keras\ndef make(model):\n    o = keras.optimizers.SGD(weight_decay=0.1)\n    o.exclude_from_weight_decay(var_names=['embed'])\n    return o"
OPTAX_ON_STAND_IN = "import jax, optax\ndef make():\n    return optax.adamw(0.1, mask=lambda tree: jax.tree.map(lambda p: p.ndim < 4, tree))"
WITH_EMBEDDING = "import keras\ndef make():\n    model = keras.Sequential([keras.Input((2,)), keras.layers.Embedding(9, 4)])\n    model.compile('adam')\n    return model"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("framework", "body", "grade", "reason"),
    [
        ("torch", ON_STAND_IN.format("[p for n, p in named if 'backbone' not in n]"), "approximate", "only on a stand-in"),
        ("torch", ON_STAND_IN.format("[{'params': [p], 'weight_decay': 0.1 * ('LayerNorm.weight' not in n and 'bias' not in n)} for n, p in named]"), "approximate", "only on a stand-in"),
        ("keras", KERAS_ON_STAND_IN, "approximate", "only on a stand-in"),
        ("optax", OPTAX_ON_STAND_IN, "approximate", "only on a stand-in"),
        ("keras", "return SGD(0.1, 0.9, use_ema=True)", "approximate", "average of the weights"),
        ("keras", "return LossScaleOptimizer(SGD(0.1))", "approximate", "LossScaleOptimizer"),
        ("keras", WITH_EMBEDDING, "approximate", "ids that a batch repeats"),
        ("v1", "return train.MomentumOptimizer(0.1, 0.9)", "approximate", "they stand still"),
        ("optax", "return chain(zero_nans(), sgd(0.1))", "approximate", "zero_nans"),
        ("torch", "model.output.weight.register_hook(lambda g: g.clamp(-1, 1)); return SGD(ps, 0.1)", "approximate", "on 1 of the tensors"),
        ("torch", "return RMSprop(ps)", "none", "follows the rule of rmsprop"),
        ("torch", "return SparseAdam(list(ps))", "none", "cannot take a plain step"),
        pytest.param("torch", "return LBFGS(ps)", "none", "Only SGD, Adam and AdamW", marks=slow),
        pytest.param("torch", "return Rprop(ps)", "none", "No known rule", marks=slow),
        ("torch", "return SGD(ps, 0.0)", "none", "never moves"),
    ],
)  # fmt: skip
def test_what_cannot_be_carried_over_is_named(bench, framework, body, grade, reason):
    ported = bench.port(framework, body, "torch", steps=40)
    assert (ported.exit_status, ported.grade) == (1, grade), ported.reasons
    assert reason in " ".join(ported.reasons)
    assert ported.code.startswith("# WARNING: ") if grade == "approximate" else not ported.code
    assert html.escape(reason) in porting.render(ported)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("framework", "body", "options", "message"),
    [
        ("torch", "o = SGD(ps, 0.1); return o, OneCycleLR(o, 0.1, total_steps=20)", {}, "ends after .* --steps-per-epoch"),
        ("torch", "o = SGD(ps, 0.1); return o, ReduceLROnPlateau(o)", {}, "follows a metric.*--lr-file"),
        ("optax", "return sgd(exponential_decay(0.1, 10, 0.5))", {"steps": None}, "how long its run is.*--steps"),
        ("keras", RECIPES["keras callback"], {}, "advances once an epoch.*--steps-per-epoch"),
    ],
)  # fmt: skip
def test_a_recipe_that_cannot_be_read_says_why(bench, framework, body, options, message):
    with pytest.raises(BadInput, match=message):
        bench.port(framework, body, "torch", **options)


def logged(tmp_path, rates):
    (file := tmp_path / "log.csv").write_text(
        "step,lr\n" + "".join(f"{k},{r}\n" for k, r in enumerate(rates))
    )
    return file


def rates_of(ported):
    return [series.values for series in ported.schedules]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("framework", "body", "to"),
    [
        ("torch", "o = SGD(ps, 1, 0.9); return o, ReduceLROnPlateau(o)", "torch"),
        pytest.param(
            "keras", "return SGD(1.0, 0.9), keras.callbacks.ReduceLROnPlateau()", "torch", marks=slow
        ),
        pytest.param("v1", "return train.GradientDescentOptimizer(1.0)", "keras", marks=slow),
        pytest.param("optax", "return sgd(1.0, 0.9)", "keras", marks=slow),
    ],
)
def test_a_log_gives_the_schedule_of_a_recipe_that_has_none(bench, repository, framework, body, to):
    ported = bench.port(
        framework, body, to, steps=8, epoch=None, log=repository / "tests/logs/tensorboard.csv"
    )
    assert ported.exit_status == 0, ported.reasons
    assert rates_of(ported) == [[0.05, 0.05, 0.2, 0.2, 0.2, 0.2, 0.004, 0.004]]


@pytest.mark.thorough
@pytest.mark.parametrize(("top", "status"), [(0.01, 0), (0.1, 0), (0.5, 1)])
def test_a_log_is_of_the_group_whose_rate_it_has(bench, tmp_path, top, status):
    body = "return SGD(split(model, lambda n, p: 'hidden' in n, lr=0.01), 0.1)"
    ported = bench.port("torch", body, "torch", steps=4, log=logged(tmp_path, [top, top, top / 10, top / 10]))
    assert ported.exit_status == status
    assert [rates[0] for rates in rates_of(ported)] == pytest.approx([0.5, 0.05] if status else [0.1, 0.01])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("drops", "status", "said"),
    [((2, 4), 0, "agrees with"), ((1, 3), 0, "shifted: it is one epoch ahead"), ((1, 4), 1, "is not the recipe's own")],
)  # fmt: skip
def test_a_log_is_held_against_the_recipes_own_schedule(bench, tmp_path, drops, status, said):
    log = logged(tmp_path, [0.1 ** (1 + sum(epoch >= drop for drop in drops)) for epoch in range(6)])
    ported = bench.port("torch", "o = SGD(ps, 0.1, 0.9); return o, StepLR(o, 2)", "torch", 18, 3, log)
    assert ported.exit_status == status
    assert said in " ".join([ported.assumption, *ported.reasons])
    assert rates_of(ported)[0][3] == (0.01 if status else 0.1)


@pytest.mark.thorough
def test_a_port_from_a_thinned_log_is_never_a_match(bench, repository):
    ported = bench.port(
        "torch", RECIPES["torch constant"], "torch", 8, log=repository / "tests/logs/thinned.csv"
    )
    assert ported.proof.matches
    assert (ported.exit_status, ported.grade) == (1, "approximate")
    assert "thinned" in ported.reasons[0]


LONG = {
    "torch": "o = AdamW(ps, betas=(0.9, 0.9999)); return o, MultiStepLR(o, [123, 777])",
    "keras": "return AdamW(CosineDecay(0.0, 490_000, warmup_target=1e-3, warmup_steps=10_000), beta_2=0.9999)",
    "v1": "return train.AdamOptimizer(train.cosine_decay_restarts(1e-3, step, 50_000, t_mul=1.0))",
    "optax": "return sgd(cosine_onecycle_schedule(500_000, 0.1), 0.9)",
}


@slow
@pytest.mark.parametrize(
    ("framework", "to"), [("torch", "keras"), ("keras", "optax"), ("v1", "optax"), ("optax", "torch")]
)
def test_a_long_run_is_verified_in_part_and_says_so(bench, framework, to):
    ported = bench.port(framework, LONG[framework], to, steps=500_000, epoch=500)
    assert ported.exit_status == 0, (ported.reasons, ported.evidence)
    assert 2000 < ported.proof.verified < 20_000
    assert "--verify-all" in ported.evidence[0]
    assert ported.headline.endswith("on the steps that were verified.")


@slow
def test_groups_beyond_the_miniature_are_proved_too(bench, monkeypatch):
    body = "model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(40))); return Adam([dict(params=m.parameters(), lr=0.9**d) for d, m in enumerate(model)])"
    assert bench.port("torch", body, "torch").exit_status == 0
    render = Draft.render
    monkeypatch.setattr(
        Draft, "render", lambda *arguments: render(*arguments).replace('"lr": 0.016423', '"lr": 0.017')
    )
    assert "39.weight" in bench.port("torch", body, "torch").reasons[0]


RESUME = """
import keras, numpy as np
from ported import make

def fitted(model, epochs):
    rng = np.random.default_rng(0)
    model.fit(rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), 2, epochs, verbose=0, shuffle=False)
    return np.concatenate(model.get_weights(), axis=None)

def built(*spared):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4, name="hidden"), layers.LayerNormalization(name="norm"), layers.Dense(2, name="output")])
    optimizer = make(model)
    optimizer.exclude_from_weight_decay(var_names=list(spared))
    model.compile(optimizer, "mae")
    return model

model = built()
halfway = fitted(model, 2)
model.save("saved.keras")
loaded = keras.models.load_model("saved.keras")
assert type(loaded.optimizer).__name__ == "Ported"
whole = fitted(model, 2)
assert np.isfinite(whole).all() and not np.allclose(whole, halfway)
np.testing.assert_array_equal(fitted(loaded, 2), whole)

# With no gradient only decay moves a weight, and the user's own exclusions hold beside the recipe's.
model = built("gamma")
model.set_weights([np.ones(weight.shape) for weight in model.weights])
for _ in range(12):
    model.optimizer.apply([keras.ops.zeros(weight.shape) for weight in model.weights], model.weights)
moved = {weight.name for weight in model.weights if (weight.numpy() != 1).any()}
assert moved == {"kernel"}, moved
"""


@slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_a_keras_port_trains_a_real_model_on_each_backend(nesterov_in_keras, tmp_path, backend):
    (tmp_path / "ported.py").write_text(nesterov_in_keras.code, encoding="utf-8")
    env = {**os.environ, "KERAS_BACKEND": backend}
    done = subprocess.run(
        [sys.executable, "-c", RESUME], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


STEP_DECAY = "o = SGD(ps, 0.1, 0.9); return o, StepLR(o, 50, 0.1)"


def titles(compared):
    return [effect.title for effect in compared.explanation.effects] if compared.explanation else []


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (("torch", STEP_DECAY), ("keras", "return SGD(ExponentialDecay(0.1, 50, 0.1, staircase=True), 0.9)"), ["The momentum rule"]),
        (("torch", STEP_DECAY), ("optax", "return sgd(exponential_decay(0.1, 50, 0.1, staircase=True), 0.9)"), []),
        (("torch", "return SGD(ps, 0.1, 0.9)"), ("keras", "return SGD(0.1, 0.9)"), []),
        (("torch", STEP_DECAY), ("torch", STEP_DECAY.replace("50", "51")), ["The schedule of the learning rate"]),
        (("torch", "return SGD(ps, 0.1, 0.9)"), ("torch", "return RMSprop(ps, 0.1)"), ["The update rule"]),
        (("torch", "return SGD(ps, 0.1, 0.9)"), ("torch", "return SGD(ps, 0.1, 0.9, nesterov=True)"), ["The option nesterov"]),
        (("torch", "return SGD(ps, 0.1)"), ("torch", "return SGD(model.output.parameters(), 0.1)"), ["What is trained, on hidden.weight and 3 more"]),
        (("torch", "return AdamW(split(model, lambda n, p: p.ndim < 2, weight_decay=0), 1e-3)"), ("optax", "return adamw(1e-3, weight_decay=0.01, mask=where(lambda n: 'bias' not in n))"), ["The groups of weight decay, on norm.weight"]),
        (("torch", "return SGD(ps, 0.1)"), ("keras", "return SGD(0.1, clipnorm=0.1, gradient_accumulation_steps=2)"), ["Gradient accumulation", "Gradient clipping"]),
        (("torch", "torch.optim.AdamW"), ("keras", "keras.optimizers.AdamW"), ["The default of weight decay", "The default of ε", "Where ε goes"]),
        (("torch", "torch.optim.Adam"), ("optax", "optax.adam"), []),
    ],
)  # fmt: skip
def test_compare_names_just_what_differs(bench, first, second, expected):
    compared = bench.compare(first, second)
    assert sorted(titles(compared)) == expected
    assert compared.exit_status == bool(expected), compared
    assert (
        all(effect.drift != 0 for effect in compared.explanation.effects)
        if expected
        else not compared.explanation
    )
    assert comparing.render(compared).count("<svg") >= 1


@pytest.mark.thorough
def test_compare_calls_nothing_alike_that_it_could_not_measure(bench):
    compared = bench.compare(("keras", "return SGD(0.1)"), ("keras", "return SGD(0.1, use_ema=True)"))
    assert compared.exit_status == 1
    assert compared.unmeasured[0].startswith("Only B has the average of the weights")
