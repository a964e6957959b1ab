"""Real optax scripts, written in the ways that people write them."""

from pathlib import Path

import pytest
from traced import changes, read_scripts

from optconform.adapters.recipe import Clip, Mistake, Part

EXAMPLES = Path(__file__).parent.parent / "examples" / "jax"
PLAIN, TRAIN_STATE = ((EXAMPLES / f"{name}.py").read_text() for name in ("plain_loop", "train_state"))
START = """
import functools, jax, jax.numpy as jnp, numpy as np, optax
random = np.random.default_rng()
def fresh():
    shapes = {"body": {"w": (3, 5), "b": (5,)}, "head": {"w": (5, 1)}}
    return {k: {n: random.normal(size=s).astype("f") for n, s in v.items()} for k, v in shapes.items()}
def loss(p, x):
    return jnp.mean((jnp.tanh(x @ p["body"]["w"] + p["body"]["b"]) @ p["head"]["w"] - 1) ** 2)
def batch(*lead):
    return random.normal(size=(*lead, 8, 3)).astype("f")
def learn(params, state, x):
    updates, state = tx.update(jax.grad(loss)(params, x), state, params)
    return optax.apply_updates(params, updates), state
params = fresh()
"""
LOOP = """
state = tx.init(params)
step = jax.jit(learn)
for i in range(500):
    params, state = step(params, state, batch())
"""
USUAL = {
    "plain": PLAIN,
    "train state": TRAIN_STATE,
    "rate set by epoch": START
    + """
tx = optax.inject_hyperparams(optax.sgd)(learning_rate=0.1, momentum=0.9)
state, step = tx.init(params), jax.jit(learn)
for epoch in range(90):
    state.hyperparams["learning_rate"] = 0.1 * 0.1 ** (epoch // 30)
    for i in range(20):
        params, state = step(params, state, batch())
""",
    "shuffled batches": START
    + """
tx = optax.sgd(0.1)
state, step = tx.init(params), jax.jit(learn)
for epoch in range(12):
    for x in random.permutation(batch(10)):
        params, state = step(params, state, x)
""",
    "clipped by hand, state dropped": "from jax import value_and_grad"
    + START
    + """
tx = optax.adam(1e-2)
state = tx.init(params)
@jax.jit
def step(params, x):
    _, grads = value_and_grad(loss)(params, x)
    grads = jax.tree.map(lambda g: g * jnp.minimum(1, 0.5 / optax.global_norm(grads)), grads)
    return optax.apply_updates(params, tx.update(grads, state)[0])
for i in range(100):
    params = step(params, batch())
""",
}
BY_HAND = (
    START
    + """
tx = optax.sgd(0.1, 0.9)
state, data = tx.init(params), batch(20)
def clipped(tree, limit):
    return jax.tree.map(lambda g: g * jnp.minimum(1, limit / optax.global_norm(tree)), tree)
@jax.jit
def step(params, state, x, limit):
    g = jax.grad(loss)(params, x)
    updates, state = tx.update(clipped(g, limit), state)
    return optax.apply_updates(params, updates), state, optax.global_norm(g)
for epoch in range(10):
    for i in range(20):
        params, state, norm = step(params, state, data[i], 5.0)
        if norm > 1e9 / (i + 1):
            print("large gradients", max(i, 1))
"""
)
ACCUMULATES = (
    START
    + """
tx = optax.sgd(0.1)
state, gradient, parts = tx.init(params), jax.jit(jax.grad(loss)), []
for epoch in range(10):
    for i in range(15):
        parts.append(gradient(params, batch()))
        if (i + 1) % 2 == 0 or i == 14:
            updates, state = tx.update(jax.tree.map(lambda *g: sum(g) / 2, *parts), state)
            params, parts = optax.apply_updates(params, updates), []
"""
)
SLOW = {
    "clipped alike": BY_HAND,
    "clipped by epoch": BY_HAND.replace("5.0", "5.0 if epoch < 3 else 0.5"),
    "scaled by no round number": BY_HAND.replace("clipped(g, limit)", "jax.tree.map(lambda x: x / 7, g)"),
    "started anew in each step": BY_HAND.replace("limit), state)", "limit), tx.init(params))"),
    "momentum set by epoch": USUAL["rate set by epoch"].replace(
        '["learning_rate"] = 0.1', '["momentum"] = 0.9'
    ),
    "epoch ends in an accumulation": ACCUMULATES,
    "plain again": PLAIN,
    "mask inverted": TRAIN_STATE.replace("ndim > 1", "ndim <= 1"),
    "longer decay": TRAIN_STATE.replace("decay_steps=STEPS", "decay_steps=500_000"),
    "clip and accumulation": TRAIN_STATE.replace("norm(1.0)", "norm(0.01)").replace(
        "100_000, 4", "100_000, 2"
    ),
    "eager": START + "tx = optax.rmsprop(1e-2)" + LOOP.replace("jax.jit(learn)", "learn"),
    "stages": START
    + """
from optax import chain, scale, scale_by_adam, scale_by_schedule, add_decayed_weights, masked, linear_schedule
decayed = masked(add_decayed_weights(0.1), lambda p: jax.tree.map(lambda x: x.ndim > 1, p))
slowed = masked(scale(0.1), {"body": True, "head": False})
rate = scale_by_schedule(linear_schedule(1e-2, 0, 500))
tx = chain(optax.clip(0.25), scale_by_adam(), decayed, rate, slowed, scale(-1))"""
    + LOOP,
    "own transformation": START
    + """
def by_layer(factors):
    def update(updates, state, params=None):
        return jax.tree.map(lambda u, f: u * f, updates, factors), state
    return optax.GradientTransformation(lambda _: (), update)
tx = optax.chain(optax.adam(1e-2), by_layer(jax.tree.map(lambda _: 1.0, params)))"""
    + LOOP,
    "frozen, two rules": START
    + """
labels = {"body": {"w": "adam", "b": "frozen"}, "head": "sgd"}
rules = {"adam": optax.adam(1e-2), "sgd": optax.sgd(0.1, 0.9), "frozen": optax.set_to_zero()}
tx = optax.apply_if_finite(optax.multi_transform(rules, labels), 5)"""
    + LOOP,
    "all in one scan": START
    + """
@jax.jit
def train(params, batches):
    global tx
    tx = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(lambda count: 3e-3 * (1 - count / 4000)))
    return jax.lax.scan(lambda both, x: (learn(*both, x), None), (params, tx.init(params)), batches)
jax.block_until_ready(train(params, batch(4000)))
""",
    "ensemble": START
    + """
tx = optax.adam(1e-2)
params = jax.tree.map(lambda *members: jnp.stack(members), fresh(), fresh(), fresh())
state, step = jax.vmap(tx.init)(params), jax.jit(jax.vmap(learn))
for i in range(500):
    params, state = step(params, state, batch(3))
""",
    "two devices": START.replace("random = ", "jax.config.update('jax_num_cpu_devices', 2)\nrandom = ")
    + """
tx = optax.adam(1e-2)
@functools.partial(jax.pmap, axis_name="batch")
def step(params, state, x):
    updates, state = tx.update(jax.lax.pmean(jax.grad(loss)(params, x), "batch"), state)
    return optax.apply_updates(params, updates), state
params, state = jax.tree.map(lambda x: jnp.stack([x, x]), (params, tx.init(params)))
for i in range(5000):
    params, state = step(params, state, batch(2))
""",
    "sharded": START.replace("random = ", "jax.config.update('jax_num_cpu_devices', 2)\nrandom = ")
    + """
from jax.sharding import AxisType, PartitionSpec as P
jax.set_mesh(jax.make_mesh((2,), ("model",), axis_types=(AxisType.Explicit,)))
params = {"w": jax.device_put(random.normal(size=(3, 4)).astype("f"), P(None, "model"))}
loss = lambda p, x: jnp.mean((x @ p["w"]) ** 2)
tx = optax.chain(optax.clip_by_global_norm(0.1), optax.adam(1e-2))"""
    + LOOP,
    "meta-learning": START
    + """
inner = loss
def loss(p, x):
    return inner(jax.tree.map(lambda a, g: a - 0.1 * g, p, jax.grad(inner)(p, x)), x)
tx = optax.adam(1e-2)"""
    + LOOP,
    "accumulated by hand": START
    + """
tx = optax.sgd(0.1, 0.9)
state, gradient = tx.init(params), jax.jit(jax.grad(loss))
for i in range(300):
    parts = [gradient(params, batch()) for _ in range(3)]
    updates, state = tx.update(jax.tree.map(lambda *g: sum(g) / 3, *parts), state)
    params = optax.apply_updates(params, updates)
""",
    "critic": START
    + """
tx, actor_tx, actor = optax.adam(1e-3), optax.sgd(0.1), {"w": jnp.ones((2, 7))}
state, actor_state, step = tx.init(params), actor_tx.init(actor), jax.jit(learn)
for i in range(1, 601):
    params, state = step(params, state, batch())
    if i % 6 == 0:
        updates, actor_state = actor_tx.update(jax.grad(lambda a: (a["w"] ** 2).sum())(actor), actor_state)
        actor = optax.apply_updates(actor, updates)
""",
    "updates dropped": START
    + "tx = optax.sgd(0.1, 0.9)"
    + LOOP.replace("params, state = step", "_, state = step"),
    "nnx": START
    + """
from flax import nnx
rngs = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(3, 4, rngs=rngs), nnx.LayerNorm(4, rngs=rngs), nnx.Linear(4, 1, rngs=rngs))
mask = lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
optimizer = nnx.Optimizer(model, optax.adamw(1e-2, weight_decay=0.1, mask=mask), wrt=nnx.Param)
@nnx.jit
def step(model, optimizer, x):
    optimizer.update(model, nnx.grad(lambda model: (model(x) ** 2).mean())(model))
for i in range(700):
    step(model, optimizer, batch())
""",
    "averaged by hand, loss scaled": START
    + """
from flax.training.dynamic_scale import DynamicScale
tx = optax.adam(1e-2)
@jax.jit
def step(params, state, average, scale, x):
    scale, _, _, grads = scale.value_and_grad(loss)(params, x)
    updates, state = tx.update(grads, state)
    params = optax.apply_updates(params, updates)
    return params, state, jax.tree.map(lambda a, p: 0.995 * a + 0.005 * p, average, params), scale
carried = params, tx.init(params), params, DynamicScale()
for i in range(100):
    carried = step(*carried, batch())
""",
    "orbax": START
    + """
import os, orbax.checkpoint as ocp
saver = ocp.StandardCheckpointer()
saver.save(os.path.abspath("saved/best"), params, force=True)
saver.save(os.path.abspath("saved/new"), params)
saver.wait_until_finished()
tx = optax.sgd(0.1)"""
    + LOOP,
}


def checked(readings):
    assert not {name: read for name, read in readings.items() if isinstance(read, str)}
    return readings


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return checked(read_scripts(tmp_path_factory.mktemp("optax"), USUAL, "optax flax.linen"))


@pytest.fixture(scope="module")
def slow_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optax")
    (folder / "saved" / "best").mkdir(parents=True)
    (folder / "saved" / "best" / "weights").write_text("a week of training")
    return folder


@pytest.fixture(scope="module")
def slow(slow_folder):
    return checked(read_scripts(slow_folder, SLOW, "optax flax.linen"))


def test_a_plain_loop_is_read_with_its_groups_and_its_length(usual):
    read = usual["plain"]
    recipe = read.recipe
    rates = {recipe.tensors[i].name: g.options["lr"] for g in recipe.optimizers[0].groups for i in g.tensors}
    assert rates == {"backbone/b": 0.01, "backbone/w": 0.01, "head/b": 0.1, "head/w": 0.1}
    assert recipe.values(0, 1)[[9_999, 10_000, 19_999]] == pytest.approx([0.1, 0.01, 0.001])
    assert recipe.loop.updates == 20_000
    assert recipe.loop.averaging == [Part("incremental_update", {"decay": 0.999})]
    assert (read.families, read.first_updates) == (["sgd"], ["confirmed"])


def test_a_train_state_is_read_through_accumulation_and_clipping(usual):
    read = usual["train state"]
    recipe, (optimizer,) = read.recipe, read.recipe.optimizers
    decayed = [
        recipe.tensors[i].name for g in optimizer.groups if g.options["weight_decay"] for i in g.tensors
    ]
    assert decayed == ["embed/embedding", "head/kernel", "mlp_0/kernel", "mlp_1/kernel"]
    assert (optimizer.accumulation, optimizer.averages, recipe.loop.updates) == (4, True, 100_000)
    assert recipe.loop.clips == [Clip("global-norm", 1.0)]
    assert (read.families, read.first_updates) == (["adam"], ["confirmed"])


def test_a_rate_that_the_loop_puts_into_the_state_is_followed(usual):
    read = usual["rate set by epoch"]
    assert read.recipe.optimizers[0].schedule.advances == "epoch"
    assert read.recipe.values(0, 0)[[29, 30, 89]] == pytest.approx([0.1, 0.01, 0.001])
    assert read.first_updates == ["confirmed"]


def test_epochs_are_counted_where_batches_cannot_be(usual):
    assert usual["shuffled batches"].recipe.loop.epochs == 12


def test_clipping_by_hand_and_a_dropped_state_are_seen(usual):
    read = usual["clipped by hand, state dropped"]
    assert read.recipe.loop.clips == [Clip("global-norm", 0.5)]
    assert read.recipe.mistakes == [Mistake("state-discarded", "adam")]
    assert read.first_updates == [""]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("mask inverted", ["weight decay", "0.1 to 0", "kernel"]),
        ("longer decay", ["decay_steps", "100,000 to 500,000"]),
        ("clip and accumulation", ["0.01", "accumulat"]),
    ],
)
def test_an_edit_is_named(usual, slow, edit, words):
    said = changes(usual["train state"], slow[edit])
    assert all(word in said for word in words), said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "unread"),
    [
        ("clipped by epoch", "depends on the step or the epoch"),
        ("scaled by no round number", "no fixed number"),
        ("momentum set by epoch", "later values of `momentum`"),
    ],
)
def test_what_the_first_updates_cannot_show_is_named(slow, name, unread):
    (phrase,) = slow[name].recipe.unread
    assert unread in phrase
    assert slow["clipped alike"].recipe.unread == []


@pytest.mark.slow
def test_an_epoch_that_ends_in_an_accumulation_is_seen(slow):
    assert slow["epoch ends in an accumulation"].recipe.loop.leftover_batches == 1
    assert slow["accumulated by hand"].recipe.loop.leftover_batches == 0


@pytest.mark.slow
def test_a_state_that_is_started_anew_leaves_the_length_as_it_was(slow):
    (said,) = changes(slow["clipped alike"], slow["started anew in each step"]).splitlines()
    assert "state" in said


@pytest.mark.slow
def test_other_data_and_weights_change_nothing(usual, slow):
    assert slow["plain again"].stored == usual["plain"].stored


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "families"),
    [
        ("eager", ["rmsprop"]),
        ("stages", ["adam"]),
        ("own transformation", ["adam"]),
        ("frozen, two rules", ["adam", "sgd"]),
        ("all in one scan", ["adam"]),
        ("ensemble", ["adam"]),
        ("two devices", ["adam"]),
        ("accumulated by hand", ["sgd"]),
        ("critic", ["adam", "sgd"]),
        ("nnx", ["adam"]),
        ("sharded", ["adam"]),
        ("meta-learning", ["adam"]),
    ],
)
def test_the_rule_is_found_and_confirmed(slow, name, families):
    read = slow[name]
    assert (read.families, read.first_updates) == (families, ["confirmed"] * len(families))
    assert (read.recipe.mistakes, read.recipe.unread) == ([], [])
    assert read.recipe.optimizers[0].accumulation == (3 if name == "accumulated by hand" else 1)


@pytest.mark.slow
def test_what_is_particular_to_each_style(slow):
    stages = slow["stages"].recipe
    options = [(g.options["lr"], g.options["weight_decay"]) for g in stages.optimizers[0].groups]
    assert options == [pytest.approx(pair) for pair in [(1e-3, 0), (1e-3, 0.1), (1e-2, 0.1)]]
    assert stages.loop.clips == [Clip("value", 0.25)]
    assert [t.name for t in slow["frozen, two rules"].recipe.tensors if not t.trainable] == ["body/b"]
    assert slow["accumulated by hand"].recipe.optimizers[0].averages
    assert [optimizer.period for optimizer in slow["critic"].recipe.optimizers] == [1, 6]
    assert slow["updates dropped"].recipe.mistakes == [Mistake("updates-discarded", "sgd")]
    loop = slow["averaged by hand, loss scaled"].recipe.loop
    assert (loop.averaging, loop.clips) == ([Part("tree.map", {"decay": 0.995})], [])
    assert loop.loss_scaling.arguments["growth_interval"] == 2000
    assert slow["nnx"].recipe.tensors[1].name == "layers/0/kernel"


@pytest.mark.slow
def test_a_checkpoint_that_orbax_replaces_survives(slow, slow_folder):
    left = [path.relative_to(slow_folder).as_posix() for path in (slow_folder / "saved").rglob("*")]
    assert sorted(left) == ["saved/best", "saved/best/weights"]
    assert (slow_folder / "saved/best/weights").read_text() == "a week of training"
