"""Intercepts the outermost `init` and `update` of every transformation, whoever wrote it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import optax

Hook = Callable[..., Any]
"""Takes the transformation, a function that makes the call, and the call's arguments."""


class TransformationHooks:
    """While `installed`, calls its hooks in place of an `init` or `update` that no other has called."""

    def __init__(self, on_init: Hook, on_update: Hook | None = None) -> None:
        self.hooks = {"init": on_init, "update": on_update}
        self.local = threading.local()
        self.active = True

    def call(self, method: str, transformation: Any, original: Any, args: Any, kwargs: Any) -> Any:
        hook = self.hooks[method]
        if hook is None or not self.active or getattr(self.local, "inside", False):
            return original(*args, **kwargs)
        self.local.inside = True
        try:
            return hook(transformation, original, *args, **kwargs)
        finally:
            self.local.inside = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        pair, steps = optax.GradientTransformation, optax.MultiSteps
        create, methods = pair.__new__, {name: getattr(steps, name) for name in self.hooks}

        def hooked(method: str, original: Any, made: list[Any]) -> Any:
            if not callable(original):  # JAX maps over the pair as over any tree
                return original
            return functools.wraps(original)(lambda *a, **k: self.call(method, made[0], original, a, k))

        def created(cls: Any, init: Any, update: Any) -> Any:
            if not self.active or getattr(self.local, "inside", False):
                return create(cls, init, update)
            made: list[Any] = []
            made.append(create(cls, hooked("init", init, made), hooked("update", update, made)))
            return made[0]

        def hooked_method(method: str) -> Any:
            @functools.wraps(methods[method])
            def called(this: Any, *args: Any, **kwargs: Any) -> Any:
                return self.call(method, this, methods[method].__get__(this), args, kwargs)

            return called

        pair.__new__ = staticmethod(created)
        for name in methods:
            setattr(steps, name, hooked_method(name))
        try:
            yield
        finally:
            self.active = False
            pair.__new__ = staticmethod(create)
            for name, method in methods.items():
                setattr(steps, name, method)
