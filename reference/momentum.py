"""SGD with momentum in closed form (Lin, Liu and Lin, Different Momentum Update Rules, 2021).

    rule-1     v ← αv − ηg;  θ ← θ + v
    rule-2     v ← αv + g;   θ ← θ − ηv
    textbook   v ← αv + ηg;  θ ← θ − v      rule 1 with the sign of v flipped, so the same θ

The rules differ only in where η multiplies: as a gradient enters the velocity, or as the velocity leaves.
Arrays of `fractions.Fraction` are computed exactly, unless there is weight decay.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .engine import Rule, descend
from .families import FAMILIES
from .scan import scan

_RATE_ENTERS = {"rule-1": True, "textbook": True, "rule-2": False}
_BLOCK = 2**16
"""The entries worked on at once: few enough to stay in cache."""
_WIDE = 256
"""From this many parameters, one step is work enough for a NumPy call."""


def step_weights(
    rule: str, lr: ArrayLike, momentum: ArrayLike, *, nesterov: bool = False, dampening: float = 0
) -> np.ndarray:
    """Returns the matrix whose entry [k, j] is the weight of g_j in the single step θ_{k−1} − θ_k.

    That is η_j ∏_{m=j+1..k} α_m under rule 1, and η_k ∏_{m=j+1..k} α_m under rule 2. `lr` has a value a step.
    """
    if np.ndim(lr) != 1:
        raise ValueError(f"lr must have one value for each step, but its shape is {np.shape(lr)}")
    entering, leaving, alpha, kept = _coefficients(rule, len(np.asarray(lr)), lr, momentum, dampening)
    k, j = np.indices((len(alpha), len(alpha)))
    velocity = np.tril(np.cumprod(np.where(k > j, alpha, 1), axis=0)) * (entering * kept).T
    return leaving * (np.diagflat(entering) + alpha * velocity if nesterov else velocity)


def weights(
    rule: str, lr: ArrayLike, momentum: ArrayLike, *, nesterov: bool = False, dampening: float = 0
) -> np.ndarray:
    """Returns the matrix whose entry [k, j] is the weight of g_j in θ₀ − θ_k."""
    return np.cumsum(step_weights(rule, lr, momentum, nesterov=nesterov, dampening=dampening), axis=0)


def trajectory(
    rule: str,
    theta0: ArrayLike,
    gradients: ArrayLike,
    lr: ArrayLike,
    momentum: ArrayLike,
    *,
    nesterov: bool = False,
    dampening: float = 0,
    weight_decay: float = 0,
    decoupled: bool = False,
) -> np.ndarray:
    """Returns θ₁…θ_K, that is θ₀ − `weights` @ `gradients`, in memory linear in steps × parameters.

    `lr` and `momentum` are each a number or one value a step. `nesterov` is the stored form, whose direction
    is u + αv for the term u that enters v. `dampening` scales u by 1 − dampening from the second step on.
    `weight_decay` λ adds λθ to the gradient or, if `decoupled`, multiplies θ by 1 − ηλ before the step.

    >>> trajectory("rule-1", 0, [1, 1], lr=[1, 0.5], momentum=0.5)
    array([-1., -2.])
    >>> trajectory("rule-2", 0, [1, 1], lr=[1, 0.5], momentum=0.5)
    array([-1.  , -1.75])
    """
    start, g = _finite("theta0", theta0), _numbers("gradients", gradients)
    if g.ndim == 0 or g.shape[1:] != start.shape:
        raise ValueError(f"gradients must have shape (steps, *{start.shape}) to match theta0, not {g.shape}")
    entering, leaving, alpha, kept = _coefficients(rule, len(g), lr, momentum, dampening)
    flat, theta = g.reshape(len(g), start.size), start.ravel()

    if _finite("weight_decay", weight_decay) and g.size:
        answers = {
            "momentum-rule": "rule-1" if _RATE_ENTERS[rule] else "rule-2",
            "weight-decay": "decoupled-before" if decoupled else "coupled",
        }
        hyper = {"lr": entering * leaving, "momentum": alpha, "nesterov": nesterov}
        hyper |= {"dampening": dampening, "weight_decay": weight_decay}
        out = descend(Rule(FAMILIES["sgd"], answers), hyper, theta, lambda k, _: flat[k], len(g))
    else:
        out, velocity = np.empty(flat.shape, np.result_type(g, alpha, start)), 0 * theta
        length = _BLOCK // max(1, start.size) if start.size < _WIDE else 1
        # NumPy is fast along the axis that is contiguous in memory, so make that the longer one.
        order = np.asfortranarray if length > start.size else np.asarray
        for first in range(0, len(g), length):
            block = slice(first, first + length)
            u = order(flat[block]) * entering[block] if _RATE_ENTERS[rule] else order(flat[block])
            v = scan(alpha[block], u * kept[block] if dampening else u, velocity)
            direction = u + alpha[block] * v if nesterov else v
            moves = direction if _RATE_ENTERS[rule] else leaving[block] * direction
            np.subtract(theta, _running_sum(moves), out=out[block])
            theta, velocity = out[block][-1], v[-1]
    if not np.isfinite(out[-1:].astype(float)).all():  # a NaN anywhere reaches the last row
        _finite("gradients", g)
    return out.reshape(g.shape)


def look_ahead(
    theta0: ArrayLike, gradient: Callable[[np.ndarray], np.ndarray], lr: ArrayLike, momentum: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Nesterov's method as Sutskever et al. (2013) print it: v ← αv − η∇f(θ + αv); θ ← θ + v.

    Returns θ₁…θ_K, and the points θ_k + α_{k+1}v_k at which it takes the next gradient. Frameworks store
    the second. `lr` has a value a step.
    """
    eta, _, alpha, _ = _coefficients("rule-1", np.size(lr), lr, momentum, 0)
    theta = ahead = _finite("theta0", theta0)
    v, thetas, points = 0 * theta, [], []
    for k in range(len(eta)):
        v = alpha[k, 0] * v - eta[k, 0] * gradient(ahead)
        theta = theta + v
        ahead = theta + alpha[min(k + 1, len(eta) - 1), 0] * v
        thetas.append(theta)
        points.append(ahead)
    return np.array(thetas), np.array(points)


def _running_sum(rows: np.ndarray) -> np.ndarray:
    """`np.cumsum` down the rows, which is slow where they are few and wide."""
    return (
        np.cumsum(rows, axis=0) if len(rows) > rows.shape[1] else scan(np.ones((len(rows), 1), int), rows, 0)
    )


def _coefficients(
    rule: str, steps: int, lr: ArrayLike, momentum: ArrayLike, dampening: float
) -> list[np.ndarray]:
    """Columns with a row a step: the factors entering and leaving v, α, and what dampening keeps."""
    if rule not in _RATE_ENTERS:
        raise ValueError(f"unknown rule {rule!r}: choose from {', '.join(_RATE_ENTERS)}")
    columns = []
    for name, given in {"lr": lr, "momentum": momentum, "dampening": dampening}.items():
        values = _finite(name, given)
        if values.shape not in ((), (steps,)):
            raise ValueError(
                f"{name} must be a number or {steps} values, one a step, not shape {values.shape}"
            )
        columns.append(np.broadcast_to(values, (steps,))[:, None])
    eta, alpha, damped = columns
    one = np.broadcast_to(1, eta.shape)
    kept = np.where(np.arange(steps)[:, None] > 0, 1 - damped, 1) if dampening else one
    return [eta, one, alpha, kept] if _RATE_ENTERS[rule] else [one, eta, alpha, kept]


def _numbers(name: str, given: ArrayLike) -> np.ndarray:
    try:
        values = np.asarray(given)
        return values if values.dtype == object else values.astype(float, copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def _finite(name: str, given: ArrayLike) -> np.ndarray:
    values = _numbers(name, given)
    finite = np.isfinite(values.astype(float, copy=False))
    if not finite.all():
        place = f" at index {np.argwhere(~finite)[0].tolist()}" if values.ndim else ""
        raise ValueError(f"{name} has NaN or an infinity{place}")
    return values
