"""A correct optax recipe, for `cases.py` to edit."""

import jax
import jax.numpy as jnp
import optax


def scale_by_rms(decay, eps):
    def update(gradients, squares, params=None):
        squares = jax.tree.map(lambda v, g: decay * v + (1 - decay) * g * g, squares, gradients)
        return jax.tree.map(lambda g, v: g / jnp.sqrt(v + eps), gradients, squares), squares

    return optax.GradientTransformation(lambda params: jax.tree.map(jnp.zeros_like, params), update)


def recipe():
    return optax.chain(
        scale_by_rms(decay=0.9, eps=1e-8),
        optax.add_decayed_weights(0.01, mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params)),
        optax.scale_by_learning_rate(optax.linear_schedule(0.01, 0.001, 2000)),
    )
