"""A perceptron in plain JAX, whose first layer has a tenth of the learning rate.

Try: optconform run "python examples/jax/plain_loop.py"
"""

import jax
import numpy as np
import optax

STEPS = 20_000
random = np.random.default_rng()


def layer(inputs, outputs):
    return {"w": random.normal(0, 0.1, (inputs, outputs)).astype("f"), "b": np.zeros(outputs, "f")}


def loss_of(params, x, y):
    hidden = jax.nn.relu(x @ params["backbone"]["w"] + params["backbone"]["b"])
    return optax.l2_loss(hidden @ params["head"]["w"] + params["head"]["b"], y).mean()


def sgd(rate):
    return optax.sgd(optax.piecewise_constant_schedule(rate, {10_000: 0.1, 15_000: 0.1}), momentum=0.9)


params = {"backbone": layer(6, 16), "head": layer(16, 1)}
optimizer = optax.multi_transform({"slow": sgd(0.01), "fast": sgd(0.1)}, {"backbone": "slow", "head": "fast"})
state = optimizer.init(params)
average = params


@jax.jit
def train_step(params, state, average, x, y):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
    updates, state = optimizer.update(gradients, state, params)
    params = optax.apply_updates(params, updates)
    return params, state, optax.incremental_update(params, average, 0.001), loss


for step in range(STEPS):
    x = random.normal(size=(32, 6)).astype("f")
    params, state, average, loss = train_step(params, state, average, x, x[:, :1] * x[:, 1:2])
    if step % 1000 == 0:
        print(f"step {step}: loss {loss:.4f}")
