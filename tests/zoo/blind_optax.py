"""Correct optax optimizers, for `blind.toml` to edit."""

import jax
import jax.numpy as jnp
import optax


def adamw(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 1e-4,
    nesterov: bool = False,
) -> optax.GradientTransformation:
    def init(params):
        zeros = jax.tree.map(jnp.zeros_like, params)
        return jnp.zeros([], jnp.int32), zeros, zeros

    def update(grads, state, params):
        count, means, squares = state
        rate = learning_rate(count) if callable(learning_rate) else learning_rate
        t = optax.safe_increment(count)
        means = jax.tree.map(lambda m, g: (b1 * m + (1 - b1) * g).astype(m.dtype), means, grads)
        squares = jax.tree.map(
            lambda v, g: (b2 * v + (1 - b2) * (g * g.conj()).real).astype(v.dtype), squares, grads
        )

        def change(p, g, m, v):
            ahead = b1 * m / (1 - b1 ** (t + 1)) + (1 - b1) * g / (1 - b1**t)
            top = jnp.where(nesterov, ahead, m / (1 - b1**t))
            direction = top / (jnp.sqrt(v / (1 - b2**t)) + eps)
            return (-rate * (direction + weight_decay * p)).astype(p.dtype)

        return jax.tree.map(change, params, grads, means, squares), (t, means, squares)

    return optax.GradientTransformation(init, update)


def lars(
    learning_rate: optax.ScalarOrSchedule,
    momentum: float = 0.9,
    weight_decay: float = 0.0,
    trust: float = 0.1,
    max_norm: float | None = None,
    every: int = 1,
) -> optax.GradientTransformation:
    """Clips by the global norm, decays and scales each layer, on the mean of `every` gradients."""

    def layer(g, p):
        d = g + weight_decay * p
        size, length = jnp.linalg.norm(p.ravel()), jnp.linalg.norm(d.ravel())
        ratio = jnp.where((size == 0) | (length == 0), 1.0, trust * size / length)
        return d * ratio

    clip = optax.identity() if max_norm is None else optax.clip_by_global_norm(max_norm)
    scale = optax.stateless_with_tree_map(layer)
    inner = optax.chain(clip, scale, optax.scale_by_learning_rate(learning_rate), optax.trace(momentum))
    return inner if every == 1 else optax.MultiSteps(inner, every).gradient_transformation()
