"""A transformer and a convolutional network, each written in torch, Keras and flax as people write them.

Each recipe has no decay on norms, and a learning rate for each depth. Each trains in its framework's loop.
"""

import functools

import numpy as np

STEPS, BATCH, WIDTH, HEADS, LENGTH, WORDS, CLASSES = 200, 16, 16, 2, 6, 12, 4
DEPTHS = {
    "transformer": ["embed", "blocks.0", "blocks.1", "head"],
    "convnet": ["stem", "stage1", "stage2", "head"],
}


def data(kind):
    rng = np.random.default_rng(0)
    if kind == "transformer":
        x = rng.integers(WORDS, size=(STEPS * BATCH, LENGTH))
        return x, (x[:, 0] + (rng.random(len(x)) < 0.2)) % CLASSES
    x = rng.normal(size=(STEPS * BATCH, 8, 8, 3)).astype("float32")
    return x, (x.mean(axis=(1, 2)) @ rng.normal(size=(3, CLASSES)) + rng.normal(size=(len(x), 4)) / 8).argmax(
        1
    )


def torch_model(kind):
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.ln1, self.ln2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.attn = nn.MultiheadAttention(WIDTH, HEADS, bias=False, batch_first=True)
            self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

        def forward(self, x):
            h = self.ln1(x)
            x = x + self.attn(h, h, h, need_weights=False)[0]
            return x + self.down(torch.tanh(self.up(self.ln2(x))))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.blocks = nn.Embedding(WORDS, WIDTH), nn.Sequential(Block(), Block())
            self.head = nn.Linear(WIDTH, CLASSES)

        def forward(self, x):
            return self.head(self.blocks(self.embed(x))[:, 0])

    class Stage(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.conv, self.bn = nn.Conv2d(channels, 8, 3, bias=False), nn.BatchNorm2d(8)

        def forward(self, x):
            return torch.tanh(self.bn(self.conv(x)))

    class Convnet(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.stage1, self.stage2 = Stage(3), Stage(8), Stage(8)
            self.head = nn.Linear(8, CLASSES)

        def forward(self, x):
            return self.head(self.stage2(self.stage1(self.stem(x.permute(0, 3, 1, 2)))).mean((2, 3)))

    torch.manual_seed(0)
    return Transformer() if kind == "transformer" else Convnet()


def torch_recipe(kind):
    import torch

    model, groups = torch_model(kind), []
    top = 2e-3 if kind == "transformer" else 0.05
    for depth, name in enumerate(DEPTHS[kind]):
        for layer in model.get_submodule(name).modules():
            if own := list(layer.parameters(recurse=False)):
                decay = 0.0 if "Norm" in type(layer).__name__ else 0.02
                groups.append({"params": own, "lr": top * 0.7 ** (3 - depth), "weight_decay": decay})
    if kind == "convnet":
        optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True)
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [80, 160])
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98))

    def factor(step):
        return (step + 1) / 20 if step < 20 else (1 + np.cos(np.pi * (step - 20) / 180)) / 2

    return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def transformer():
    return torch_recipe("transformer")[1:]


def convnet():
    return torch_recipe("convnet")[1:]


def as_kernels(model):
    """torch's parameters as Keras and flax hold them, by layer and tensor."""
    found = {}
    for name, param in model.named_parameters():
        layer, _, leaf = name.replace("blocks.", "block_").rpartition(".")
        value, size = param.detach().numpy().copy(), WIDTH // HEADS
        if leaf == "in_proj_weight":
            for part, rows in zip(("query", "key", "value"), np.split(value, 3), strict=True):
                found[f"{layer}.{part}", "weight"] = rows.T.reshape(WIDTH, HEADS, size)
        elif layer.endswith("out_proj"):
            found[layer.replace("out_proj", "out"), leaf] = value.T.reshape(HEADS, size, WIDTH)
        elif value.ndim == 4:
            found[layer, leaf] = value.transpose(2, 3, 1, 0)
        else:
            found[layer, leaf] = value if layer == "embed" else value.T
    return found


def train_torch(kind, model, optimizer, scheduler):
    import torch

    x, y = map(torch.tensor, data(kind))
    for inputs, labels in zip(x.split(BATCH), y.split(BATCH), strict=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        scheduler.step()
    return as_kernels(model)


def keras_model(kind, names):
    """The model, and its variables in the order of `as_kernels`."""
    import keras
    from keras import layers

    class Block(keras.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.ln1, self.ln2 = (layers.LayerNormalization(epsilon=1e-5) for _ in range(2))
            self.attn = layers.MultiHeadAttention(HEADS, WIDTH // HEADS, use_bias=False)
            self.up, self.down = layers.Dense(2 * WIDTH, "tanh"), layers.Dense(WIDTH)

        def call(self, x):
            h = self.ln1(x)
            x = x + self.attn(h, h)
            return x + self.down(self.up(self.ln2(x)))

    if kind == "transformer":
        x = inputs = keras.Input((LENGTH,), dtype="int32")
        x = layers.Embedding(WORDS, WIDTH, name=names[0])(x)
        x = Block(name=names[2])(Block(name=names[1])(x))[:, 0]
    else:
        x = inputs = keras.Input((8, 8, 3))
        for name in names[:3]:
            stage = [layers.Conv2D(8, 3, use_bias=False), layers.BatchNormalization(epsilon=1e-5)]
            x = keras.Sequential([*stage, layers.Activation("tanh")], name=name)(x)
        x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(CLASSES, name=names[3])(x))


def train_keras(kind, start, make, names):
    import keras

    model = keras_model(kind, names)
    for variable, value in zip(model.trainable_variables, start.values(), strict=True):
        variable.assign(value)
    model.compile(make(model), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*data(kind), BATCH, shuffle=False, verbose=0)
    return dict(zip(start, (variable.numpy() for variable in model.trainable_variables), strict=True))


def flax_model(kind, names):
    from flax import linen

    norm = functools.partial(linen.LayerNorm, epsilon=1e-5, use_fast_variance=False)

    class Block(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = x + linen.MultiHeadAttention(HEADS, use_bias=False, name="attn")(norm(name="ln1")(x))
            hidden = linen.tanh(linen.Dense(2 * WIDTH, name="up")(norm(name="ln2")(x)))
            return x + linen.Dense(WIDTH, name="down")(hidden)

    class Stage(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.Conv(8, (3, 3), padding="VALID", use_bias=False, name="conv")(x)
            return linen.tanh(linen.BatchNorm(False, use_fast_variance=False, name="bn")(x))

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            if kind == "transformer":
                x = linen.Embed(WORDS, WIDTH, name=names[0])(x)
                x = Block(name=names[2])(Block(name=names[1])(x))[:, 0]
            else:
                for name in names[:3]:
                    x = Stage(name=name)(x)
                x = x.mean((1, 2))
            return linen.Dense(CLASSES, name=names[3])(x)

    return Model()


def train_flax(kind, start, make, names):
    import jax
    import optax
    from flax import traverse_util

    model, (x, y) = flax_model(kind, names), data(kind)
    variables = jax.jit(model.init)(jax.random.key(0), x[:2])
    renamed = dict(zip(usual_names(kind), names, strict=True))

    def path(layer, leaf):
        first, *rest = layer.split(".")
        usual = "embedding" if layer == "embed" else "scale" if start[layer, leaf].ndim == 1 else "kernel"
        return renamed[first], *rest, usual if leaf == "weight" else leaf

    params = traverse_util.unflatten_dict({path(*key): value for key, value in start.items()})
    optimizer = make(params)

    def loss(params, inputs, labels):
        logits, _ = model.apply({**variables, "params": params}, inputs, mutable=["batch_stats"])
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params, state, inputs, labels):
        updates, state = optimizer.update(jax.grad(loss)(params, inputs, labels), state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for inputs, labels in zip(np.split(x, STEPS), np.split(y, STEPS), strict=True):
        params, state = step(params, state, inputs, labels)
    flat = traverse_util.flatten_dict(params)
    return {key: np.asarray(flat[path(*key)]) for key in start}


def usual_names(kind):
    return [name.replace("blocks.", "block_") for name in DEPTHS[kind]]


def drift(kind, to, make, names=None):
    """The distance between the original's and the port's parameters, as a share of the distance moved."""
    model, optimizer, scheduler = torch_recipe(kind)
    start = as_kernels(model)
    original = train_torch(kind, model, optimizer, scheduler)
    ported = {"keras": train_keras, "optax": train_flax}[to](kind, start, make, names or usual_names(kind))
    begin, ours, theirs = (
        np.concatenate(list(each.values()), axis=None) for each in (start, original, ported)
    )
    return float(np.linalg.norm(theirs - ours) / np.linalg.norm(ours - begin))
