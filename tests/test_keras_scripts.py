"""Real Keras scripts on each backend, written in the ways that people write them."""

from pathlib import Path

import pytest
from traced import changes, read_scripts

from optconform.adapters.recipe import Clip, Mistake

EXAMPLES = Path(__file__).parent.parent / "examples" / "keras"
FIT, LOOP = ((EXAMPLES / f"{name}.py").read_text() for name in ("with_fit", "custom_loop"))
START = """
import math, numpy as np, keras
from keras import callbacks, layers, optimizers
def network(name, inputs=4):
    parts = [layers.Dense(5, "tanh", name="body"), layers.Dense(1, name="head")]
    return keras.Sequential([keras.Input((inputs,)), *parts], name=name)
model = network("model")
x, y = np.random.rand(320, 4).astype("f"), np.random.rand(320, 1).astype("f")
"""
STEP = """
import tensorflow as tf
def learn():
    with tf.GradientTape() as tape:
        loss = optimizer.scale_loss(tf.reduce_mean((model(x) - y) ** 2))
    return tape.gradient(loss, model.trainable_weights)
"""
SAVES = (
    START
    + """
import tensorflow as tf
model.save_weights("saved/model.weights.h5")
tf.train.Checkpoint(model=model).write("saved/checkpoint")
tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "saved/managed", 1).save()
tf.io.gfile.rmtree("saved/old")
tf.io.gfile.rename("saved/moved", "saved/renamed")
tf.io.write_file("saved/notes", "lost")
with tf.io.gfile.GFile("saved/log", "w") as log:
    log.write("lost")
with tf.summary.create_file_writer("saved").as_default():
    tf.summary.write("loss", 1.0, step=0)
model.compile("sgd", "mse", run_eagerly=True)
model.fit(x, y, 160, epochs=9, verbose=0, callbacks=[callbacks.ModelCheckpoint("saved/best.keras")])
"""
)
FILES = ["model.weights.h5", "checkpoint.index", "old/weights", "moved", "notes", "log", "best.keras"]
USUAL = {"fit": FIT, "loop": LOOP, "saves": SAVES}
ACCUMULATES = (
    START
    + """
schedule = optimizers.schedules.CosineDecay(0.0, 900, warmup_target=0.01, warmup_steps=100)
adam = optimizers.Adam(schedule, clipnorm=0.5, gradient_accumulation_steps=2, use_ema=True)
model.compile(optimizers.LossScaleOptimizer(adam), "mse")
model.fit(x, y, epochs=100, verbose=0)
"""
)
BY_BATCH = (
    START
    + """
class WarmUp(callbacks.Callback):
    def __init__(self, peak, steps):
        self.peak, self.steps, self.seen = peak, steps, 0
    def on_train_batch_begin(self, batch, logs=None):
        self.seen += 1
        self.model.optimizer.learning_rate = self.peak * min(1, self.seen / self.steps)
model.get_layer("body").trainable = False
model.compile(optimizers.RMSprop(momentum=0.5), "mse")
stopping = callbacks.EarlyStopping("loss", patience=9)
model.fit(x, y, epochs=50, verbose=0, callbacks=[WarmUp(0.01, 200), stopping])
"""
)
CLIPS_BY_EPOCH = (
    START
    + STEP
    + """
optimizer, limit = optimizers.SGD(0.1), tf.Variable(5.0)
@tf.function
def step():
    optimizer.apply(tf.clip_by_global_norm(learn(), limit)[0], model.trainable_weights)
for epoch in range(10):
    for batch in range(10):
        step()
    limit.assign(limit / 2)
"""
)
UNEVEN_EPOCHS = (
    START
    + """
class Decay(callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.weight_decay *= 0.5
model.compile(optimizers.SGD(0.1, weight_decay=0.1, gradient_accumulation_steps=3), "mse")
halve = callbacks.LearningRateScheduler(lambda epoch: 0.1 * 0.5**epoch)
model.fit(x, y, epochs=9, verbose=0, callbacks=[halve, Decay()])
"""
)
SLOW = {
    "clips by epoch": CLIPS_BY_EPOCH,
    "uneven epochs": UNEVEN_EPOCHS,
    "fit again": FIT,
    "later drop": LOOP.replace("48_000]", "56_000]"),
    "plateau": FIT.replace("patience=4", "patience=4, min_delta=0.1"),
    "decayed norms": FIT.replace('"bias", "gamma", "beta"', '"bias"'),
    "looser clip": LOOP.replace("gradients, 5.0", "gradients, 50.0"),
    "accumulates": ACCUMULATES,
    "by batch": BY_BATCH,
    "xla, many steps a call": START
    + """
model.compile(optimizers.Lion(1e-3), "mse", jit_compile=True, steps_per_execution=10)
model.fit(x, y, epochs=50, verbose=0)
""",
    "eager, rate by hand": START
    + STEP
    + """
optimizer = optimizers.SGD(0.1, momentum=0.9)
for epoch in range(60):
    optimizer.learning_rate.assign(0.1 * 0.5 ** (epoch // 20))
    for batch in range(10):
        parts = [learn() for _ in range(2)]
        gradients = [tf.clip_by_value((a + b) / 2, -0.25, 0.25) for a, b in zip(*parts)]
        optimizer.apply(gradients[2:], model.trainable_weights[2:])
""",
    "clipped while scaled": START
    + STEP
    + """
optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.1))
for step in range(100):
    optimizer.apply(tf.clip_by_global_norm(learn(), 1.0)[0], model.trainable_weights)
""",
    "gan": START
    + """
import tensorflow as tf
class GAN(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = network("generator"), network("critic", 1)
        self.teacher = network("teacher")
    def compile(self):
        super().compile()
        self.optimizers = optimizers.Adam(1e-4, beta_1=0.5), optimizers.RMSprop(2e-4)
    def train_step(self, data):
        for part, optimizer in zip([self.generator, self.critic], self.optimizers):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(self.critic(self.generator(data)) ** 2)
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return {"loss": loss}
gan = GAN()
gan.compile()
gan.fit(x, epochs=3, verbose=0)
""",
    "averaged by hand, two phases": START
    + """
class Averaged(keras.Sequential):
    def train_step(self, data):
        logs = super().train_step(data)
        for average, weight in zip(model.weights, self.weights):
            average.assign(0.999 * average + (1 - 0.999) * weight)
        return logs
trained = Averaged([network("inner")])
trained.compile("adam", "mse")
trained.fit(x, y, epochs=3, verbose=0)
trained.compile(optimizers.Adam(1e-5), "mse")
trained.fit(x, y, epochs=3, verbose=0)
""",
    "two replicas": """
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
scope.__enter__()
"""
    + START
    + """
model.compile("adam", "mse")
model.fit(x, y, epochs=3, verbose=0)
""",
    "tf v1": """
import tensorflow.compat.v1 as tf
tf.disable_eager_execution()
tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.Variable(1.0) ** 2)
""",
}
ON_ANY_BACKEND = {"fit": FIT, "accumulates": ACCUMULATES, "by batch": BY_BATCH}
NEVER_CLEARED = (
    START
    + """
import torch
optimizer = optimizers.SGD(0.01)
for step in range(100):
    (model(x) ** 2).mean().backward()
    with torch.no_grad():
        optimizer.apply([weight.value.grad for weight in model.trainable_weights], model.trainable_weights)
"""
)
SET_VALUE = (
    START.replace(", keras\nfrom keras", ", tf_keras as keras\nfrom tf_keras")
    + """
model.compile(optimizers.Adam(0.01, clipvalue=0.5), "mse")
for epoch in range(30):
    keras.backend.set_value(model.optimizer.lr, 0.01 * 0.5 ** (epoch // 10))
    for batch in range(10):
        model.train_on_batch(x, y)
"""
)
KERAS_2 = {
    name: START.replace(", keras\nfrom keras", ", tf_keras as keras\nfrom tf_keras")
    + f"""
model.compile({optimizer}, "mse")
halve = callbacks.LearningRateScheduler(lambda epoch: 0.01 * 0.5 ** (epoch // 10))
model.fit(x, y, epochs=30, verbose=0, callbacks=[halve])
"""
    for name, optimizer in [
        ("new", "optimizers.AdamW(clipvalue=0.5)"),
        ("legacy", "optimizers.legacy.Adam(clipvalue=0.5)"),
    ]
}


def on(backend, folder, sources, imports="keras"):
    return read_scripts(folder, sources, imports, {"KERAS_BACKEND": backend})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    for name in FILES:
        (folder / "saved" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "saved" / name).write_text(name)
    return folder


@pytest.fixture(scope="module")
def usual(folder):
    return on("tensorflow", folder, USUAL)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return on("tensorflow", tmp_path_factory.mktemp("keras"), SLOW)


def check_fit(read):
    recipe, (optimizer,) = read.recipe, read.recipe.optimizers
    decayed = [
        recipe.tensors[i].name for g in optimizer.groups if g.options["weight_decay"] for i in g.tensors
    ]
    assert decayed == ["stem/kernel", "head/kernel"]
    assert [part.name for part in optimizer.schedule.parts] == ["LearningRateScheduler", "ReduceLROnPlateau"]
    assert recipe.values(0, 0)[[0, 2, 5, 29]] == pytest.approx([1e-3 / 3, 1e-3, 5e-4, 1e-5])
    assert (recipe.loop.epochs, recipe.loop.steps_per_epoch) == (30, 16)
    assert recipe.loop.clips == [Clip("global-norm", 1.0)]
    assert (read.families, read.first_updates, recipe.unread) == (["adam"], ["confirmed"], [])


def check_accumulates(read):
    recipe, (optimizer,) = read.recipe, read.recipe.optimizers
    assert (optimizer.accumulation, optimizer.schedule.advances, recipe.loop.updates) == (
        2,
        "micro-batch",
        500,
    )
    assert recipe.values(0, 0)[[0, 49]] == pytest.approx([1e-4, 0.0099], rel=1e-4)
    assert recipe.loop.loss_scaling.arguments["initial_scale"] == 2**15
    assert recipe.loop.averaging[0].arguments["decay"] == 0.99
    assert recipe.loop.clips == [Clip("tensor-norm", 0.5)]
    assert (read.families, read.first_updates, recipe.mistakes) == (["adam"], ["confirmed"], [])


def check_by_batch(read):
    recipe, (optimizer,) = read.recipe, read.recipe.optimizers
    assert optimizer.schedule.parts[0].arguments == {"peak": 0.01, "steps": 200}
    assert recipe.values(0, 0)[[0, 99, 499]] == pytest.approx([5e-5, 5e-3, 1e-2])
    assert [tensor.name for tensor in recipe.tensors if not tensor.trainable] == ["body/kernel", "body/bias"]
    assert optimizer.wrappers[0].arguments["patience"] == 9
    assert (read.families, read.first_updates, recipe.mistakes) == (["rmsprop"], ["confirmed"], [])


def test_fit_is_read_with_its_callbacks(usual):
    check_fit(usual["fit"])


def test_a_custom_loop_is_read_with_its_clipping_and_its_length(usual):
    read = usual["loop"]
    assert read.recipe.loop.clips == [Clip("global-norm", 5.0)]
    assert read.recipe.values(0, 0)[[32_000, 32_001, 63_999]] == pytest.approx([0.1, 0.01, 0.001])
    assert read.recipe.optimizers[0].groups[1].options["regularizer.l2"] == 1e-4
    assert (read.families, read.first_updates, read.recipe.loop.updates) == (["sgd"], ["confirmed"], 64_000)


def test_files_that_tensorflow_and_h5py_write_are_put_back(usual, folder):
    assert usual["saves"].families == ["sgd"]
    files = [path for path in (folder / "saved").rglob("*") if path.is_file()]
    assert {path.relative_to(folder / "saved").as_posix(): path.read_bytes() for path in files} == {
        name: name.encode() for name in FILES
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("original", "edit", "words"),
    [
        ("loop", "later drop", ["boundaries", "at step 50,000"]),
        ("loop", "looser clip", ["clip", "50"]),
        ("fit", "plateau", ["min_delta", "0.1"]),
        ("fit", "decayed norms", ["weight decay", "0 to 0.05", "stem_norm"]),
    ],
)
def test_an_edit_is_named(usual, slow, original, edit, words):
    said = changes(usual[original], slow[edit])
    assert all(word in said for word in words), said


@pytest.mark.slow
def test_other_data_and_weights_change_nothing(usual, slow):
    assert slow["fit again"].stored == usual["fit"].stored


@pytest.mark.slow
def test_other_styles_on_tensorflow(slow):
    check_accumulates(slow["accumulates"])
    check_by_batch(slow["by batch"])
    compiled = slow["xla, many steps a call"]
    assert (compiled.recipe.optimizers[0].path, compiled.first_updates) == ("xla", ["confirmed"])
    assert (slow["gan"].families, slow["gan"].first_updates) == (["adam", "rmsprop"], ["confirmed"] * 2)
    assert (slow["gan"].recipe.tensors[0].name, slow["gan"].recipe.unread) == ("generator/body/kernel", [])
    assert slow["gan"].recipe.mistakes == []
    phases = slow["averaged by hand, two phases"].recipe
    assert (phases.loop.averaging[0].arguments, phases.unread) == (
        {"decay": 0.999},
        ["any training after the first loop, from `optimizers.Adam(1e-05)` on"],
    )
    assert slow["two replicas"].families == ["adam"]
    assert slow["two replicas"].recipe.optimizers[0].accumulation == 1
    assert "TF v1 scripts cannot be watched" in slow["tf v1"]


@pytest.mark.slow
def test_what_the_first_updates_cannot_show_is_named(slow):
    (phrase,) = slow["clips by epoch"].recipe.unread
    assert "depends on the step or the epoch" in phrase
    (phrase,) = slow["uneven epochs"].recipe.unread
    assert "later values of `weight_decay`" in phrase
    assert slow["uneven epochs"].recipe.loop.leftover_batches == 1
    assert slow["uneven epochs"].first_updates == [""]


@pytest.mark.slow
def test_a_loop_that_does_everything_by_hand(slow):
    recipe = slow["eager, rate by hand"].recipe
    assert recipe.values(0, 0)[[19, 20, 59]] == pytest.approx([0.1, 0.05, 0.025])
    assert (recipe.optimizers[0].accumulation, recipe.loop.clips) == (2, [Clip("value", 0.25)])
    assert recipe.mistakes == [Mistake("left-out", "", [0, 1])]
    assert slow["clipped while scaled"].recipe.mistakes == [Mistake("clipped-while-scaled", "SGD")]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_other_backends(backend, tmp_path):
    own = {"never cleared": NEVER_CLEARED} if backend == "torch" else {}
    readings = on(backend, tmp_path, ON_ANY_BACKEND | own)
    check_fit(readings["fit"])
    check_accumulates(readings["accumulates"])
    check_by_batch(readings["by batch"])
    for name in own:
        assert readings[name].recipe.mistakes == [Mistake("never-cleared", "SGD")]


@pytest.mark.slow
def test_keras_2(tmp_path):
    for read in on("tensorflow", tmp_path, KERAS_2 | {"set_value": SET_VALUE}, "tf_keras").values():
        assert read.recipe.values(0, 0)[[9, 10, 29]] == pytest.approx([0.01, 0.005, 0.0025])
        assert read.recipe.loop.clips == [Clip("value", 0.5)]
        assert (read.families, read.first_updates) == (["adam"], ["confirmed"])
