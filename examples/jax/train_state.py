"""A small language model in a flax train state: AdamW with a mask, clipping, and accumulation.

Try: optconform run "python examples/jax/train_state.py"
"""

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState

VOCABULARY, STEPS, ACCUMULATION = 40, 100_000, 4


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, 8, name="embed")(tokens)
        for index in range(2):
            x = x + nn.Dense(8, name=f"mlp_{index}")(nn.gelu(nn.LayerNorm(name=f"norm_{index}")(x)))
        return nn.Dense(VOCABULARY, name="head")(x)


def decay_mask(params):
    return jax.tree.map(lambda tensor: tensor.ndim > 1, params)


def create_state(key):
    model = Model()
    params = jax.jit(model.init)(key, np.zeros((1, 16), "int32"))["params"]
    schedule = optax.warmup_cosine_decay_schedule(0, 2e-5, warmup_steps=2000, decay_steps=STEPS)
    adamw = optax.adamw(schedule, b2=0.95, weight_decay=0.1, mask=decay_mask)
    tx = optax.MultiSteps(optax.chain(optax.clip_by_global_norm(1.0), adamw), ACCUMULATION)
    return TrainState.create(apply_fn=model.apply, params=params, tx=tx)


@jax.jit
def train_step(state, tokens):
    def loss_of(params):
        logits = state.apply_fn({"params": params}, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, grads = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=grads), loss


def main():
    state = create_state(jax.random.key(np.random.randint(1000)))
    for batch in range(STEPS * ACCUMULATION):
        state, loss = train_step(state, np.random.randint(VOCABULARY, size=(8, 17)))
        if batch % 4000 == 0:
            print(f"batch {batch}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
