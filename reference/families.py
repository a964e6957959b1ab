"""One update rule for each family. Each returns θ_{k−1} − θ_k; `x.t` counts steps from 1."""

from typing import Any

import numpy as np

from .bounded import value_of, where
from .engine import Family, Step


def _velocity(x: Step, direction: Any) -> Any:
    """Momentum over any direction (Polyak 1964; Sutskever et al. 2013): v ← αv + u, then move by v.

    Rule 1 has u = η·direction. Rule 2 has u = direction, and applies η to the move.
    """
    rule_1 = x.rule["momentum-rule"] == "rule-1"
    u = x.lr * direction if rule_1 else direction
    alpha, term = x.momentum, u
    if x.on("dampening") and x.rule["dampening"] != "ignored":
        term = where((x.t == 1) & (x.rule["dampening"] == "from-step-2"), u, (1 - x.dampening) * u)
    paused = (value_of(alpha) == 0) & (x.rule["zero-momentum"] == "returns")
    v = where(paused, u, x.recur("velocity", where(paused, 1.0, alpha), where(paused, 0.0, term)))
    if x.nesterov and x.rule["nesterov"] != "ignored":
        v = u + x.hyper.get("next_momentum", alpha) * v
    return v if rule_1 else x.lr * v


def _root(x: Step, v: Any, placement: str) -> Any:
    """√v with ε where `placement` says."""
    if placement == "inside-root":
        return np.sqrt(v + x.eps)
    return np.sqrt(v) if placement == "none" else np.sqrt(v) + x.eps


def _initial(x: Step) -> Any:
    return x.hyper["initial"] if "initial" in x.hyper else x.number(float(x.rule["initial-accumulator"]))


def _denominator(x: Step, c2: Any) -> Any:
    """Adam's √v̂ + ε, with AMSGrad's maximum (Reddi, Kale and Kumar 2018, algorithm 2)."""
    v = x.average("v", x.g2, x.beta2)
    maximum = x.rule["amsgrad"] if x.amsgrad else "ignored"
    if maximum == "of-raw":
        v = x.recur("peak", 1.0, v, combine=np.maximum)
    v_hat = v / c2
    if maximum == "of-corrected":
        v_hat = x.recur("peak", 1.0, where(x.t > 0, v_hat, 0.0), combine=np.maximum)
    if x.rule["epsilon"] == "before-correction":
        return np.sqrt(v_hat) + x.eps / np.sqrt(c2)
    return _root(x, v_hat, x.rule["epsilon"])


def sgd(x: Step) -> Any:
    """Gradient descent with momentum."""
    return _velocity(x, x.g)


def adam(x: Step) -> Any:
    """Kingma and Ba 2015, algorithm 1; with decoupled decay it is AdamW (Loshchilov and Hutter 2019)."""
    corrected = x.rule["bias-correction"]
    c1 = 1 - x.beta1**x.t if corrected in ("both", "first-moment") else 1.0
    c2 = 1 - x.beta2**x.t if corrected in ("both", "second-moment") else 1.0
    return x.lr * (x.average("m", x.g, x.beta1) / c1) / _denominator(x, c2)


def nadam(x: Step) -> Any:
    """Dozat 2016: m̂ = μ_{t+1} m / (1 − ∏_{i≤t+1} μ_i) + (1 − μ_t) g / (1 − ∏_{i≤t} μ_i)."""

    def mu(t: Any) -> Any:
        schedule = x.rule["momentum-schedule"]
        if schedule == "constant":
            return x.beta1 * np.ones_like(t)
        speed = 1.0 if schedule == "fast" else x.hyper.get("momentum_decay", x.number(0.004))
        return x.beta1 * (1 - 0.5 * x.number(0.96) ** (speed * t))

    # The product advances with t, which may go on while this parameter is held.
    counted = np.diff(x.t, axis=0, prepend=x.t[:1] - (x.t[:1] > 0)) > 0
    held, x.held = x.held, ~counted
    product = x.recur("product", mu(x.t), 0.0 * mu(x.t), 1.0)
    x.held = held
    m = x.average("m", x.g, x.beta1)
    m_hat = mu(x.t + 1) * m / (1 - product * mu(x.t + 1)) + (1 - mu(x.t)) * x.g / (1 - product)
    return x.lr * m_hat / _denominator(x, 1 - x.beta2**x.t)


def adamax(x: Step) -> Any:
    """Kingma and Ba 2015, algorithm 2: u ← max(β₂u, |g|). The paper has no ε."""
    placement = x.rule["epsilon"]
    size = abs(x.g) + x.eps if placement == "inside-maximum" else abs(x.g)
    u = x.recur("u", x.beta2, size, combine=np.maximum)
    divisor = u + x.eps if placement == "outside-maximum" else u
    c1 = 1 - x.beta1**x.t if x.rule["bias-correction"] == "first-moment" else 1.0
    return x.lr / c1 * x.average("m", x.g, x.beta1) / divisor


def rmsprop(x: Step) -> Any:
    """Tieleman and Hinton 2012, lecture 6.5; centered and with momentum as in Graves 2013, eq. 38–41."""
    v = x.average("v", x.g2, x.rho, _initial(x))
    if x.centered:
        mean = x.average("mean", x.g, x.rho)
        v = v - mean * mean
    return _velocity(x, x.g / _root(x, v, x.rule["epsilon-with-momentum" if x.on("momentum") else "epsilon"]))


def adagrad(x: Step) -> Any:
    """Duchi, Hazan and Singer 2011, the diagonal form: divide by the root of the sum of all g²."""
    rate = x.lr / (1 + (x.t - 1) * x.lr_decay) if x.on("lr_decay") else x.lr
    return rate * x.g / _root(x, x.recur("sum", 1.0, x.g2, _initial(x)), x.rule["epsilon"])


def adadelta(x: Step) -> Any:
    """Zeiler 2012, algorithm 1: Δ = g √((d + ε)/(v + ε)), where d averages the earlier Δ²."""
    v = x.average("v", x.g2, x.rho) + x.eps
    share = (1 - x.rho) * x.g2 / v  # d ← ρd + (1 − ρ)Δ² = (ρ + share)·d + share·ε
    d = x.recur("d", x.rho + share, share * x.eps, before=True)
    return x.lr * x.g * np.sqrt(d + x.eps) / np.sqrt(v)


def lion(x: Step) -> Any:
    """Chen et al. 2023, algorithm 2: move by the sign of β₁m + (1 − β₁)g, then average m with β₂."""
    m = x.average("m", x.g, x.beta2, before=True)
    return x.lr * np.sign(x.beta1 * m + (1 - x.beta1) * x.g)


_RULES = {"momentum-rule": ("rule-1", "rule-2"), "nesterov": ("stored", "ignored")}
_ROOT = ("outside-root", "inside-root", "none")
_INITIAL = {"initial-accumulator": ("0", "0.1", "1")}
_SQUARES = {"sparse-repeats": ("summed", "squared-apart")}
_LINEAR = {"sparse-repeats": ("summed",)}
_COUNTS = {"step-count": ("per-tensor", "shared"), "overflow-count": ("uncounted", "counted")}
_ADAM = {"epsilon": (*_ROOT, "before-correction"), **_SQUARES, **_COUNTS}

FAMILIES = {
    family.name: family
    for family in [
        Family(
            "sgd",
            sgd,
            ("momentum", "nesterov", "dampening"),
            {
                **_RULES,
                **_LINEAR,
                "dampening": ("from-step-2", "from-step-1", "ignored"),
                "zero-rate": ("applied", "skipped"),
                "zero-momentum": ("reset", "returns"),
                "hyperparameter-precision": ("float64", "float32", "float32-rate"),
            },
        ),
        Family(
            "adam",
            adam,
            ("beta1", "beta2", "eps", "amsgrad"),
            {
                **_ADAM,
                "bias-correction": ("both", "none", "first-moment", "second-moment"),
                "amsgrad": ("of-raw", "of-corrected", "ignored"),
            },
        ),
        Family(
            "nadam",
            nadam,
            ("beta1", "beta2", "eps", "momentum_decay"),
            {**_ADAM, "momentum-schedule": ("slow", "fast", "constant")},
        ),
        Family(
            "adamax",
            adamax,
            ("beta1", "beta2", "eps"),
            {
                "epsilon": ("inside-maximum", "outside-maximum", "none"),
                "bias-correction": ("first-moment", "none"),
                **_LINEAR,
                **_COUNTS,
            },
        ),
        Family(
            "rmsprop",
            rmsprop,
            ("rho", "eps", "momentum", "centered", "nesterov", "initial"),
            {"epsilon": _ROOT, "epsilon-with-momentum": _ROOT, **_INITIAL, **_RULES, **_SQUARES},
        ),
        Family(
            "adagrad", adagrad, ("eps", "initial", "lr_decay"), {"epsilon": _ROOT, **_INITIAL, **_SQUARES}
        ),
        Family("adadelta", adadelta, ("rho", "eps"), _SQUARES),
        Family("lion", lion, ("beta1", "beta2"), _LINEAR),
    ]
}
