"""Records the calls that build transformations and schedules, since optax keeps none of their arguments."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import optax

_NAMESPACES = ("optax", "optax.contrib", "optax.schedules", "optax.transforms", "optax.experimental")


@dataclass(frozen=True)
class BuilderCall:
    """One call of a function of optax, such as `adamw`, by the user's code."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    """By name, with the defaults filled in."""
    injector: BuilderCall | None = None
    """The call of `inject_hyperparams` that made `function`."""


def apply(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls `function` with arguments in the form of `BuilderCall.arguments`."""
    bound = inspect.BoundArguments(inspect.signature(function), arguments)
    return function(*bound.args, **bound.kwargs)


_CALLS: weakref.WeakKeyDictionary[Any, BuilderCall] = weakref.WeakKeyDictionary()


def is_transformation(thing: Any) -> bool:
    return callable(getattr(thing, "init", None)) and callable(getattr(thing, "update", None))


def identity(thing: Any) -> Any:
    """What stands for a transformation or a schedule, however it has been repackaged."""
    if not is_transformation(thing):
        return thing
    update = inspect.unwrap(thing.update, stop=inspect.ismethod)
    return getattr(update, "__self__", update)  # the update of `MultiSteps` is a method


def call_of(thing: Any) -> BuilderCall | None:
    """The call that returned this transformation or schedule, or None if the user wrote it."""
    key = identity(thing)
    return _CALLS.get(key) if inspect.isfunction(key) or isinstance(key, optax.MultiSteps) else None


def _bound(function: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _recorded(name: str, function: Any, injector: BuilderCall | None = None) -> Any:
    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        if name.startswith("inject_") and injector is None:
            return _recorded(name, made, BuilderCall(name, function, _bound(function, args, kwargs)))
        if inspect.isfunction(identity(made)):
            _CALLS.setdefault(
                identity(made), BuilderCall(name, function, _bound(function, args, kwargs), injector)
            )
        return made

    return recorded


def _builders() -> dict[int, dict[str, Any]]:
    """For the `id` of each public function that may build something, a wrapper under each of its names."""
    wrappers: dict[int, dict[str, Any]] = {}
    for namespace in _NAMESPACES:
        for name, member in vars(sys.modules.get(namespace, object)).items():
            if not name.startswith("_") and isinstance(member, (types.FunctionType, functools.partial)):
                home = getattr(member, "func", member).__module__
                if not any(part in home for part in ("losses", "tree", "linear_algebra", "_src.update")):
                    wrappers.setdefault(id(member), {}).setdefault(name, _recorded(name, member))
    return wrappers


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Records each call while it lasts, also in modules that have already run `from optax import …`."""
    create = optax.MultiSteps.__init__
    if hasattr(create, "__wrapped__"):
        yield  # calls are being recorded already
        return

    @functools.wraps(create)
    def created(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        if type(self) is optax.MultiSteps:
            _CALLS[self] = BuilderCall("MultiSteps", optax.MultiSteps, _bound(optax.MultiSteps, args, kwargs))

    wrappers = _builders()
    places = [
        (vars(module), name, member)
        for path, module in list(sys.modules.items())
        if type(module) is types.ModuleType and (path in _NAMESPACES or not path.startswith("optax."))
        for name, member in list(vars(module).items())
        if id(member) in wrappers
    ]
    optax.MultiSteps.__init__ = created
    for namespace, name, member in places:
        by_name = wrappers[id(member)]
        namespace[name] = by_name.get(name) or next(iter(by_name.values()))
    try:
        yield
    finally:
        optax.MultiSteps.__init__ = create
        for namespace, name, member in places:
            namespace[name] = member
