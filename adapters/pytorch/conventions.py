"""The ways in which libraries' optimizers want to be built and stepped, beyond `Optimizer(params).step()`.

The signature says what an optimizer takes first. What else it needs is found by trying each convention on a
small tensor, the plainest first.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .. import signatures
from ..scenario import Unsupported

STAND_INS = {"base_optimizer": "functools.partial(torch.optim.SGD, lr=0.125, momentum=0.5)"}
_WRAPPED = ("optimizer", "base_optimizer", "inner_optimizer", "base")
_NAMESPACE = {"torch": torch, "functools": functools}


@dataclass(frozen=True)
class Convention:
    """What an optimizer needs besides its parameters and their gradients."""

    closure: bool = False
    """`step` must be given a function that evaluates the loss again, as in sharpness-aware minimization."""
    graph: bool = False
    """Gradients must come from `backward(create_graph=True)`, to be differentiated again."""
    muon_groups: bool = False
    """Each group must say with `use_muon` whether it holds the matrices."""


_CONVENTIONS = (Convention(), Convention(closure=True), Convention(graph=True), Convention(muon_groups=True))


def first_argument(target: Any) -> str:
    """Returns the name of what a class or function takes first; empty if it takes nothing."""
    return next(iter(signatures.options(target)), "")


def is_optimizer(thing: Any) -> bool:
    """Whether a class can stand for an optimizer in a training loop, subclass of torch's or not."""
    methods = ("step", "zero_grad", "state_dict")
    is_model = inspect.isclass(thing) and issubclass(thing, torch.nn.Module)
    return inspect.isclass(thing) and not is_model and all(hasattr(thing, name) for name in methods)


def build(
    target: Any,
    options: Mapping[str, Any],
    groups: list[Any],
    convention: Convention,
    inner: Mapping[str, Any] | None = None,
) -> Any:
    """The optimizer over `groups`, which holds parameters or dicts of them. `inner` is `Scenario.inner`."""
    if convention.muon_groups:
        groups = [group if isinstance(group, dict) else {"params": [group]} for group in groups]
        groups = [{**group, "use_muon": group["params"][0].ndim >= 2} for group in groups]
    first: Any = groups
    takes = first_argument(target)
    if takes in _WRAPPED:
        first = torch.optim.SGD(groups, lr=0.125, momentum=0.5, **(inner or {}))
    elif takes == "model":
        params = [p for group in groups for p in (group["params"] if isinstance(group, dict) else [group])]
        first = torch.nn.ParameterList(params)
    return signatures.construct(target, options, _NAMESPACE, first)


def groups(
    target: Any, options: Mapping[str, Any], params: list[Any], own: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A parameter group for each of `params`, with its `own` options."""
    if {"wraps", "model"} & set(names(target)):
        raise Unsupported("its constructor takes no parameter groups")
    defaults = getattr(build(target, options, [torch.nn.Parameter(torch.eye(2))], of(target)), "defaults", {})
    shared = signatures.whole(target, options)
    if fixed := {name for flat in own for name in signatures.join(flat, shared)} - set(defaults):
        raise Unsupported(f"a parameter group cannot have its own {', '.join(sorted(fixed))}")
    return [{"params": [param], **signatures.join(flat, shared)} for param, flat in zip(params, own)]


def inner_options(target: Any) -> dict[str, Any]:
    """`Info.inner`."""
    if first_argument(target) not in _WRAPPED:
        return {}
    defaults = signatures.options(torch.optim.SGD, skip=1)
    return {name: value for name, value in defaults.items() if name not in ("lr", "momentum")}


@contextlib.contextmanager
def sparing(optimizer: Any) -> Iterator[None]:
    """Leaves an optimizer's class as it was.

    Copying one makes torch wrap its class's `step` in code that needs `Optimizer.__init__` to have
    run. Many wrappers never call that, so every later instance would raise, in the caller's own code too.
    """
    kind = type(optimizer)
    step = vars(kind).get("step")
    try:
        yield
    finally:
        if step is not None:
            kind.step = step
        elif "step" in vars(kind):
            del kind.step


def with_graph(gradient: Any, param: Any) -> Any:
    """The same gradient, as that of a loss whose Hessian is the identity."""
    return gradient + (param - param.detach())


@functools.cache
def of(target: Any) -> Convention:
    """The plainest convention under which `target` takes a step. If there is none, the plainest of all."""
    options = signatures.options(target, skip=1)
    required = {
        name: {"code": STAND_INS[name]} if name in STAND_INS else 0.5
        for name in signatures.required(target)
        if name in options
    }
    for convention in _CONVENTIONS:
        with contextlib.suppress(Exception):
            _try_a_step(target, required, convention)
            return convention
    return _CONVENTIONS[0]


def names(target: Any) -> list[str]:
    """`Info.conventions`."""
    takes = first_argument(target)
    closure = inspect.signature(target.step).parameters.get("closure")
    has = {
        **vars(of(target)),
        "closure": of(target).closure or (closure is not None and closure.default is closure.empty),
        "wraps": takes in _WRAPPED,
        "model": takes == "model",
        "train": hasattr(target, "train"),
    }
    return [name for name, holds in has.items() if holds]


def _try_a_step(target: Any, options: dict[str, Any], convention: Convention) -> None:
    param = torch.nn.Parameter(torch.eye(2))

    def closure() -> Any:
        param.grad = torch.eye(2)
        return torch.ones(())

    optimizer = build(target, options, [param], convention)
    if hasattr(optimizer, "train"):
        optimizer.train()
    param.grad = with_graph(torch.eye(2), param) if convention.graph else torch.eye(2)
    if convention.closure:
        optimizer.step(closure=closure)
    else:
        optimizer.step()
