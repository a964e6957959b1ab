"""A small seeded classification problem, which stands in for the user's model when effects are ranked."""

import math

import numpy as np

from optconform.adapters.scenario import model_shapes

_WIDTH, _SAMPLES, _BATCH = 8, 512, 32
SIZES = [math.prod(shape) for shape in model_shapes(_WIDTH)]
DESCRIPTION = f"a {sum(SIZES)}-parameter network on {_SAMPLES} seeded synthetic samples"
_ENDS = np.cumsum(SIZES)[:-1]


class Problem:
    """A dense layer, layer normalization, tanh and a dense layer, under cross-entropy."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self.x = rng.normal(size=(_SAMPLES, _WIDTH))
        teacher = np.tanh(self.x @ rng.normal(size=(_WIDTH, _WIDTH))) @ rng.normal(size=(_WIDTH, _WIDTH))
        self.labels = np.eye(_WIDTH)[(teacher + rng.gumbel(size=teacher.shape) / 2).argmax(axis=1)]
        first, second = rng.normal(size=(2, _WIDTH * _WIDTH)) / math.sqrt(_WIDTH)
        zeros = np.zeros(_WIDTH)
        self.theta0 = np.concatenate([first, zeros, zeros + 1, zeros, second, zeros])

    def batches(self, steps: int, seed: int) -> np.ndarray:
        """The samples of each step, shuffled anew for each epoch."""
        rng, epochs = np.random.default_rng(seed), math.ceil(steps * _BATCH / _SAMPLES)
        return np.concatenate([rng.permutation(_SAMPLES) for _ in range(epochs)]).reshape(-1, _BATCH)

    def loss(self, theta: np.ndarray) -> float:
        """Over all samples."""
        return float(-(self.labels * _forward(theta, self.x)[0]).sum() / _SAMPLES)

    def gradient(self, theta: np.ndarray, batch: np.ndarray) -> np.ndarray:
        x = self.x[batch]
        log_p, h, normal, spread, scale, w2 = _forward(theta, x)
        d_out = (np.exp(log_p) - self.labels[batch]) / len(batch)
        d_h = d_out @ w2.T * (1 - h * h)
        d_n = d_h * scale
        d_a = (d_n - _mean(d_n) - normal * _mean(d_n * normal)) / spread
        parts = x.T @ d_a, d_a.sum(0), (d_h * normal).sum(0), d_h.sum(0), h.T @ d_out, d_out.sum(0)
        return np.concatenate(parts, axis=None)


def _mean(rows: np.ndarray) -> np.ndarray:
    return rows.sum(axis=1, keepdims=True) / _WIDTH


def _forward(theta: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """The log-probabilities, and what the gradient needs."""
    w1, b1, scale, shift, w2, b2 = np.split(theta, _ENDS)
    w1, w2 = w1.reshape(_WIDTH, _WIDTH), w2.reshape(_WIDTH, _WIDTH)
    a = x @ w1 + b1
    a = a - _mean(a)
    spread = np.sqrt(_mean(a * a) + 1e-5)
    normal = a / spread
    h = np.tanh(normal * scale + shift)
    out = h @ w2 + b2
    out = out - out.max(axis=1, keepdims=True)
    return out - np.log(np.exp(out).sum(axis=1, keepdims=True)), h, normal, spread, scale, w2
