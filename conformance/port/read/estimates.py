"""The numbers of one shape from its values: a first estimate in closed form, and its refinement."""

from collections.abc import Sequence

import numpy as np

from .curves import Numbers, evaluate

_ITERATIONS = 20


def _regress(y: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The least-squares weights of `columns`, which may differ widely in size."""
    matrix = np.column_stack(columns)
    if not np.isfinite(matrix.sum() + y.sum()):
        return np.full(len(columns), np.nan)
    sizes = np.abs(matrix).max(axis=0) + 1e-300
    return np.linalg.lstsq(matrix / sizes, y, rcond=None)[0] / sizes


def _cosine(x: np.ndarray, v: np.ndarray) -> Numbers:
    # Equally spaced differences of a sinusoid obey d₋ + d₊ = 2 cos(ωh) d.
    h = max((x[-1] - x[0]) // 8, 1)
    d = np.diff(np.interp(np.arange(x[0], x[-1] + 1, h), x, v))
    omega = np.arccos(_regress(d[:-2] + d[2:], 2 * d[1:-1])[0]) / h
    mean, a, b = _regress(v, np.ones_like(x), np.cos(omega * x), np.sin(omega * x))
    peak, length = np.arctan2(b, a) / omega, np.pi / omega
    halves = np.floor((x[0] + min(x[-1] - x[0], length) / 4 - peak) / length)
    swing = np.hypot(a, b) * (-1) ** (halves % 2)
    return {"origin": peak + halves * length, "length": length, "first": mean + swing, "last": mean - swing}


def _power(x: np.ndarray, v: np.ndarray) -> tuple[float, float, float, float]:
    """The z, p, c and a of v = c + a|x − z|ᵖ, from the integral of (x − z)v′ = p(v − c)."""
    s = x - x[0]
    area = np.r_[0, np.cumsum(np.diff(s) * (v[1:] + v[:-1]) / 2)]
    z, p_plus_1, _ = _regress(s * v, v - v[0], area, -s)
    c, a = _regress(v, np.ones_like(s), np.abs(s - z) ** (p_plus_1 - 1))
    return x[0] + z, p_plus_1 - 1, c, a


def estimate(shape: str, x: np.ndarray, v: np.ndarray, frame: Numbers) -> Numbers:
    """Numbers near those that fit. `frame` gives the origin and length that values cannot determine."""
    if shape == "constant":
        return {"first": v[0]}
    if shape == "cosine":
        return _cosine(x, v)
    share = (x - frame["origin"]) / frame["length"]
    if shape == "linear":
        first, last = _regress(v, 1 - share, share)
        return {**frame, "first": first, "last": last}
    if shape == "exponential":
        first, factor = np.exp(_regress(v * np.log(np.abs(v) + 1e-300), v, v * share))
        return {**frame, "first": first, "factor": factor}
    zero, power, last, scale = _power(x, v)
    if shape == "power law":
        return {"origin": zero, "scale": scale, "last": last, "power": power}
    length = zero - frame["origin"]
    return {**frame, "length": length, "first": last + scale * length**power, "last": last, "power": power}


def refine(shape: str, numbers: Numbers, free: Sequence[str], x: np.ndarray, v: np.ndarray) -> Numbers:
    """The numbers after Gauss-Newton steps on those that are `free`."""
    now = {name: np.float64(value) for name, value in numbers.items()}
    miss = v - evaluate(shape, now, x)
    floors = {"origin": np.ptp(x), "first": np.abs(v).max(), "last": np.abs(v).max()}
    for _ in range(_ITERATIONS if free and np.abs(miss).max() < np.ptp(v) / 2 else 0):
        nudges = {name: 1e-8 * max(abs(now[name]), floors.get(name, 0)) for name in free}
        slopes = [(evaluate(shape, {**now, k: now[k] + h}, x) - v + miss) / h for k, h in nudges.items()]
        move = _regress(miss, *slopes)
        for share in (1, 1 / 4):
            moved = now | {name: now[name] + share * step for name, step in zip(free, move, strict=True)}
            if (after := v - evaluate(shape, moved, x)) @ after < 0.98 * (miss @ miss):
                now, miss = moved, after
                break
        else:
            break
    return {name: float(value) for name, value in now.items()}
