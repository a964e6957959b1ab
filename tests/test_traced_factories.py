"""Factories for Keras, optax and TF v1: what they may return, and what an edit to them looks like."""

import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
from flax import nnx
from flax.training.train_state import TrainState
from hypothesis import example, given, settings
from hypothesis import strategies as st
from traced import changes, read

import optconform
from optconform.adapters.recipe import Clip
from optconform.adapters.tabulate import BETWEEN_SAMPLES, sampled

callbacks, optimizers, v1 = keras.callbacks, keras.optimizers, tf.compat.v1.train


def network():
    return keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(4, name="backbone"), keras.layers.Dense(2)]
    )


def compiled(optimizer, *rest):
    model = network()
    model.compile(optimizer, "mse")
    return model, *rest


def piecewise(last):
    return optimizers.SGD(
        optimizers.schedules.PiecewiseConstantDecay([32_000, last], [0.1, 0.01, 0.001]), 0.9
    )


def plateau(**options):
    return optimizers.Adam(), [callbacks.ReduceLROnPlateau(**options)]


def spared(names):
    optimizer = optimizers.AdamW(weight_decay=0.1)
    optimizer.exclude_from_weight_decay(var_names=names)
    return compiled(optimizer)


def adamw(decay_steps=100_000, decayed="kernel", peak=2e-5):
    schedule = optax.warmup_cosine_decay_schedule(0, peak, 2000, decay_steps)

    def mask(params):
        return {layer: {name: name == decayed for name in tensors} for layer, tensors in params.items()}

    return optax.adamw(schedule, weight_decay=0.1, mask=mask)


def train_state(backbone):
    params = {"backbone": {"kernel": np.ones((3, 4), "f")}, "head": {"kernel": np.ones((4, 2), "f")}}
    rules = {"backbone": optax.adam(backbone), "head": optax.adam(1e-3)}
    tx = optax.multi_transform(rules, {name: name for name in params})
    return TrainState.create(apply_fn=None, params=params, tx=tx)


def accumulated(steps, limit):
    return optax.MultiSteps(optax.chain(optax.clip_by_global_norm(limit), optax.sgd(0.1, 0.9)), steps)


def v1_momentum(boundary):
    return v1.MomentumOptimizer(v1.piecewise_constant(v1.get_global_step(), [boundary], [0.1, 0.01]), 0.9)


EDITS = {
    "a late boundary": (
        lambda: piecewise(48_000),
        lambda: piecewise(56_000),
        ["boundaries", "at step 50,000"],
    ),
    "a plateau's threshold": (lambda: plateau(), lambda: plateau(min_delta=0.1), ["min_delta", "0.1"]),
    "a plateau dropped": (lambda: plateau(), lambda: optimizers.Adam(), ["ReduceLROnPlateau"]),
    "a name off the list": (lambda: spared(["bias"]), lambda: spared([]), ["weight decay", "backbone/bias"]),
    "decay_steps": (lambda: adamw(), lambda: adamw(500_000), ["decay_steps", "100,000 to 500,000"]),
    "a mask inverted": (lambda: adamw(), lambda: adamw(decayed="bias"), ["weight decay", "hidden/kernel"]),
    "a group's rate": (lambda: train_state(1e-5), lambda: train_state(0.1), ["0.1", "backbone/kernel"]),
    "the loop": (lambda: accumulated(4, 1.0), lambda: accumulated(2, 0.01), ["0.01", "accumulat"]),
    "TF v1": (lambda: v1_momentum(30_000), lambda: v1_momentum(20_000), ["boundaries", "[20000]"]),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_named(name):
    old, new, words = EDITS[name]
    said = changes(read(old, identifies=False), read(new, identifies=False))
    assert all(word in said for word in words), said


@pytest.mark.thorough
def test_a_compiled_model_is_read_under_its_own_names_however_often_it_is_built():
    first, again = (read(lambda: compiled(optimizers.SGD(0.1, 0.9))) for _ in range(2))
    assert [tensor.name for tensor in first.recipe.tensors][1:3] == ["backbone/bias", "dense/kernel"]
    assert (first.recipe.stand_in, first.families, first.stored) == (False, ["sgd"], again.stored)


@pytest.mark.thorough
def test_keras_accumulation_with_averaging():
    found = read(lambda: optimizers.Adam(gradient_accumulation_steps=4, use_ema=True, ema_momentum=0.5))
    assert (found.families, found.recipe.optimizers[0].accumulation) == (["adam"], 4)
    assert found.recipe.loop.averaging[0].arguments["decay"] == 0.5


@pytest.mark.thorough
def test_multi_steps():
    found = read(lambda: accumulated(3, 0.25))
    assert (found.families, found.recipe.optimizers[0].accumulation) == (["sgd"], 3)
    assert found.recipe.loop.clips == [Clip("global-norm", 0.25)]


@pytest.mark.thorough
def test_each_optimizer_of_a_pair_is_measured():
    found = read(lambda: [compiled(optimizers.SGD(0.1))[0], compiled(optimizers.SGD(0.5, 0.9))[0]])
    assert [optimizer.groups[0].options["lr"] for optimizer in found.recipe.optimizers] == [0.1, 0.5]
    assert (found.families, found.recipe.mistakes) == (["sgd", "sgd"], [])


def test_an_nnx_optimizer_brings_its_model():
    def make():
        return nnx.Optimizer(nnx.Linear(2, 3, rngs=nnx.Rngs(0)), optax.sgd(0.1), wrt=nnx.Param)

    assert [tensor.name for tensor in read(make, identifies=False).recipe.tensors] == ["bias", "kernel"]


@pytest.mark.thorough
def test_an_injected_schedule_is_followed_through_the_users_own_factory():
    def inner(rate, learning_rate):
        return optax.chain(optax.clip(rate), optax.sgd(learning_rate / 4))

    found = read(lambda: optax.inject_hyperparams(inner)(1.0, optax.linear_schedule(0.4, 0, 1000)))
    assert found.recipe.values(0, 0)[[0, 500, 999_999]] == pytest.approx([0.1, 0.05, 0], abs=1e-7)
    assert found.families == ["sgd"]


@pytest.mark.thorough
def test_a_masked_adamw_under_a_warm_up_is_the_same_with_and_without_jit():
    results = optconform.run(lambda: adamw(peak=3e-4))
    assert {finding.path for finding in results.findings if finding.recording} == {"default", "jit"}
    assert [finding.label for finding in results.findings if finding.answer == "disagrees"] == []
    assert (results.concerns, results.problems) == ([], [])


def test_a_keras_schedule_with_an_if_is_followed_through_every_step():
    class Pauses(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            if step >= 40_003 and step < 40_010:
                return tf.constant(0.0)
            return tf.constant(0.5)

    recipe = read(lambda: optimizers.SGD(Pauses()), identifies=False).recipe
    assert np.flatnonzero(recipe.values(0, 0) == 0).tolist() == list(range(40_003, 40_010))
    assert not recipe.unread


def test_a_schedule_that_was_only_sampled_says_so():
    recipe = read(lambda: optax.sgd(lambda step: 0.5 if step < 40_003 else 0.25), identifies=False).recipe
    assert recipe.values(0, 0)[[40_002, 40_003]].tolist() == [0.5, 0.25]
    assert recipe.unread == [BETWEEN_SAMPLES]


class Evaluates(callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.learning_rate = self.model.evaluate(np.ones((1, 2)))


@pytest.mark.parametrize(
    ("factory", "named"),
    [
        (lambda: (optimizers.SGD(), Evaluates()), "Evaluates could not be driven"),
        (lambda: (optimizers.SGD(), optimizers.schedules.CosineDecay(0.1, 9)), "CosineDecay"),
        (lambda: (piecewise(40_000), callbacks.ReduceLROnPlateau()), "ReduceLROnPlateau cannot be driven"),
        (lambda: (optimizers.SGD(), optimizers.Adam()), "2 optimizers"),
        (lambda: (optax.sgd(0.1), optax.linear_schedule(1, 0, 9)), "linear_schedule"),
        (lambda: (optax.sgd(0.1), optax.adam(0.1)), "2 transformations"),
        (lambda: optax.masked(optax.sgd(0.1), {"encoder": True}), "a model of its own"),
        (lambda: (v1.AdamOptimizer(), print), "print"),
    ],
)
def test_what_cannot_be_driven_is_refused_by_name(factory, named):
    assert named in read(factory)


@settings(max_examples=5)
@given(st.lists(st.integers(1, 99_999), max_size=5), st.integers(10_000, 200_000))
@example([2607], 10_000)
def test_sampling_finds_every_drop_of_a_slow_schedule(drops, period):
    def rate(step):
        return (1.5 + np.cos(np.pi * step / period)) * 0.5 ** np.searchsorted(sorted(drops), step, "right")

    assert np.abs(sampled(rate, 100_000).values - rate(np.arange(100_000))).max() < 1e-4
