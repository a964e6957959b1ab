"""The gradients and schedules that every target is fed. They are the same on every machine and NumPy."""

import functools
import math

import numpy as np

IMPULSE_RATES = np.array([3, 7, 1, 5, 0, 11]) / 16
"""With α = 3/4, nothing in the impulse probe rounds, even in float32."""
RAVINE = np.array([0.25, 5.0])
"""The curvatures of the quadratic."""


def single(values: np.ndarray | float) -> np.ndarray:
    """Rounded to float32, so that every dtype and framework gets the same numbers."""
    return np.asarray(values, np.float32).astype(float)


def dyadic(seed: int, *shape: int) -> np.ndarray:
    """Seeded multiples of 1/64 with a size from 1/4 to 1, which even bfloat16 holds exactly."""
    return _dyadic(seed, shape).copy()


@functools.lru_cache(64)
def _dyadic(seed: int, shape: tuple[int, ...]) -> np.ndarray:
    random = np.random.RandomState(seed)
    return random.randint(16, 65, shape) * random.choice([1, 1, -1], shape) / 64


def impulses(steps: int, size: int) -> np.ndarray:
    """The k-th unit vector as the k-th gradient, in rounds of six."""
    return (np.arange(size) % 6 == np.arange(steps)[:, None] % 6).astype(float)


def fading(steps: int, size: int) -> np.ndarray:
    """Gradients that shrink and come back, as AMSGrad needs, at scales down to where a default ε matters."""
    in_time = 2.0 ** -np.resize([0, 1, 4, 5, 2, 0, 3, 6], steps)[:, None]
    return dyadic(1, steps, size) * in_time * 2.0 ** -np.resize([0, 0, 1, 2, 0, 12, 20, 27], size)


@functools.cache
def noisy(seed: int, steps: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """θ₀, and gradients with a drift whose scales range from 1e-9 to 1e2."""
    random = np.random.RandomState(seed)
    scales = random.permutation(np.logspace(-9, 2, size))
    gradients = (random.standard_normal((steps, size)) + random.uniform(-0.5, 0.5, size)) * scales
    return single(random.standard_normal(size) * np.minimum(scales, 1)), single(gradients)


def lanes(shapes: list[list[int]], count: int) -> np.ndarray:
    """Deals each tensor's elements at random into `count` lanes of its own, or fewer if it is small."""
    random, dealt, used = np.random.RandomState(2), [], 0
    for size in map(math.prod, shapes):
        width = min(size, count)
        dealt.append(used + np.concatenate([np.arange(width), random.randint(0, width, size - width)]))
        used += width
    return np.concatenate(dealt)


def keep_rows(gradients: np.ndarray, shape: list[int], rows: list[list[int]]) -> None:
    """Zeroes, in each step's gradient of the first tensor, the rows that its sparse gradient leaves out."""
    for gradient, named in zip(gradients, rows, strict=False):
        gradient[: math.prod(shape)].reshape(shape)[np.setdiff1d(range(shape[0]), named)] = 0


def rise_and_fall(steps: int, peak: float) -> np.ndarray:
    """A warm-up over the first fifth, then a cosine down to a hundredth."""
    t = np.linspace(0, 1, steps)
    return single(peak * np.minimum(0.1 + 4.5 * t, 0.505 + 0.495 * np.cos(np.pi * (t - 0.2) / 0.8)))


def inverse_time(steps: int) -> np.ndarray:
    """Its first six rates are dyadic."""
    return 60 / 256 / (1 + np.arange(steps))


_T = np.arange(24)
_CYCLE = np.interp(_T, [0, 8, 23], [0, 1, 0])
SCHEDULES = {
    "constant": np.full(24, 0.125),
    "step-drop": np.where(_T < 10, 0.125, 0.125 / 8),
    "warm-up": np.minimum(_T, 8) / 64,
    "cosine": np.round(64 + 64 * np.cos(np.pi * _T / 24)) / 1024,
    "one-cycle": np.round(8 + 120 * _CYCLE) / 1024,
    "inverse-time": inverse_time(24),
}
CYCLING_MOMENTUM = np.round(56 - 16 * _CYCLE) / 64
