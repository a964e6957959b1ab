"""Recipes whose ports are easy to get wrong, each trained on a real model in the destination's own loop."""
# ruff: noqa: E501, F811  (a recipe is one line of a table, and a fixture is imported)

import runpy

import numpy as np
import pytest
from porting.bench import bench  # noqa: F401  (a fixture)

pytestmark = pytest.mark.slow

TORCH = """
import torch
from collections import OrderedDict
from torch import nn
from torch.optim import *

class ByUpdate:
    '''A scheduler in the style of timm's.'''
    t_in_epochs = False
    def __init__(self, optimizer):
        self.optimizer = optimizer
    def step(self, epoch, metric=None):
        pass
    def step_update(self, num_updates, metric=None):
        self.optimizer.param_groups[0]["lr"] = 0.1 * 0.5 ** (num_updates // 4)

def make():
    torch.manual_seed(0)
    layers = dict(backbone=nn.Linear(3, 4, bias=False), bn1=nn.BatchNorm1d(4), act=nn.Tanh(), LayerNorm=nn.LayerNorm(4), head=nn.Linear(4, 2))
    model = nn.Sequential(OrderedDict(layers))
    def split(test, **own):
        named = list(model.named_parameters())
        return [dict(params=[p for n, p in named if not test(n)]), dict(params=[p for n, p in named if test(n)], **own)]
    return model, {}
"""
RECIPES = {
    "a slower backbone": "SGD(split(lambda n: 'backbone' in n, lr=0.01), 0.1, 0.9)",
    "no decay on bn1": "SGD(split(lambda n: 'bn1' in n, weight_decay=0), 0.1, weight_decay=0.1)",
    "a list of names": "AdamW(split(lambda n: any(w in n for w in ['bias', 'LayerNorm.weight']), weight_decay=0), 0.01, weight_decay=0.5)",
    "a frozen backbone": "SGD(model[1:].parameters(), 0.1, 0.9)",
    "two optimizers": "Adam(model[:2].parameters(), 0.01), SGD(model[2:].parameters(), 0.1)",
    "a scheduler like timm's": "(o := SGD(model.parameters(), 0.1, 0.9)), ByUpdate(o)",
    "clipping in hooks": "SGD([p for p in model.parameters() if p.register_hook(lambda g: g.clamp(-0.01, 0.01))], 0.1)",
}
STEPS = 12
X, Y = (np.random.default_rng(size).normal(size=(STEPS * 8, size)).astype("float32") for size in (3, 2))


def function_of(ported, folder):
    assert ported.exit_status == 0, ported.reasons
    (file := folder / f"ported_{len(list(folder.iterdir()))}.py").write_text(ported.code, encoding="utf-8")
    return runpy.run_path(str(file))["make"]


def assert_near(ported, original, start):
    for theirs, ours, begin in zip(ported, original, start, strict=True):
        assert np.linalg.norm(theirs - ours) <= 1e-4 * np.linalg.norm(ours - begin)


@pytest.mark.parametrize("name", RECIPES)
def test_a_torch_recipe_trains_its_twin_alike_under_fit(bench, tmp_path, name):
    import keras
    import torch

    text, namespace = TORCH.format(RECIPES[name]), {}
    make = function_of(bench.port("torch", text, "keras", STEPS), tmp_path)
    exec(text, namespace)
    model, *parts = namespace["make"]()
    start = [param.detach().numpy().T.copy() for param in model.parameters()]
    for step, (x, y) in enumerate(zip(torch.tensor(X).split(8), torch.tensor(Y).split(8), strict=True)):
        model.zero_grad()
        (model(x) - y).square().mean().backward()
        for part in parts:
            part.step_update(step + 1) if hasattr(part, "step_update") else part.step()

    layers = keras.layers
    twin = keras.Sequential(
        [
            keras.Input((3,)),
            layers.Dense(4, use_bias=False, name="backbone"),
            layers.BatchNormalization(epsilon=1e-5, name="bn1"),
            layers.Activation("tanh"),
            layers.LayerNormalization(epsilon=1e-5, name="LayerNorm"),
            layers.Dense(2, name="head"),
        ]
    )
    for variable, value in zip(twin.trainable_variables, start, strict=True):
        variable.assign(value)
    twin.compile(make(twin), "mse")
    twin.fit(X, Y, 8, shuffle=False, verbose=0)
    assert_near(
        [v.numpy() for v in twin.trainable_variables],
        [p.detach().numpy().T for p in model.parameters()],
        start,
    )


def test_an_embedding_with_repeated_ids_is_clipped_as_a_whole(bench, tmp_path):
    import keras

    recipe = (
        "import optax\ndef make(): return optax.chain(optax.clip_by_global_norm(0.25), optax.sgd(0.5, 0.9))"
    )
    model = keras.Sequential([keras.Input((1,)), keras.layers.Embedding(2, 1, "zeros")])
    model.compile(function_of(bench.port("optax", recipe, "keras", 8), tmp_path)(model), lambda _, out: out)
    model.fit(np.zeros((16, 1)), np.zeros((16, 1, 1)), 16, verbose=0)
    assert model.get_weights()[0].ravel() == pytest.approx([-0.125, 0])


def test_clipping_holds_under_lightning(bench, tmp_path):
    import lightning
    import torch

    make = function_of(bench.port("keras", "return SGD(0.1, clipvalue=0.01)", "torch", 8), tmp_path)

    class Steep(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            return 100 * self.bias.sum()

        def configure_optimizers(self):
            return make(self)

    model = Steep()
    lightning.Trainer(max_steps=3, barebones=True, default_root_dir=tmp_path).fit(model, torch.zeros(3, 1))
    assert model.bias.item() == pytest.approx(-0.003)


def test_adamw_moves_bfloat16_parameters(bench, tmp_path):
    import jax
    import jax.numpy as jnp

    params = {"dense": {"kernel": jnp.zeros((2, 2), "bfloat16")}}
    optimizer = function_of(bench.port("keras", "return AdamW(0.125)", "optax", 8), tmp_path)(params)
    updates, _ = jax.jit(optimizer.update)(
        jax.tree.map(jnp.ones_like, params), optimizer.init(params), params
    )
    assert updates["dense"]["kernel"].tolist() == [[-0.125] * 2] * 2


def test_a_saved_model_finds_its_own_port_among_others(bench, tmp_path):
    import keras

    body = "o = SGD(ps, {}, 0.9); return o, LambdaLR(o, lambda step: 1 / (step + 1))"
    first, second = (bench.port("torch", body.format(rate), "keras", 20) for rate in (0.09, 0.02))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile(function_of(first, tmp_path)(model), "mse")
    model.fit(X[:8], Y[:8], verbose=0)
    model.save(tmp_path / "saved.keras")
    function_of(second, tmp_path)
    assert float(keras.models.load_model(tmp_path / "saved.keras").optimizer.learning_rate) == pytest.approx(
        0.045
    )
