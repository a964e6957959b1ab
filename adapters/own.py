"""Loads a user's own target, and finds the framework that it belongs to."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import os
import pathlib
import sys
from collections.abc import Callable
from typing import Any

from .base import USUAL_ARGUMENTS, Adapter, Factory
from .frameworks import Framework
from .reading import NotATarget


def load(spec: str) -> Any:
    """The object that `file.py:name` or `module:name` names."""
    source, _, name = spec.rpartition(":")
    module = load_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == module.__name__]
        public = ", ".join(k for k in own if not k.startswith("_"))
        raise NotATarget(f"{source} has no `{name}`. It defines: {public or 'nothing'}") from None


def load_module(source: str) -> Any:
    """The module that `file.py` or a dotted name names."""
    home = _home()
    return _run_file((home / source).resolve()) if source.endswith(".py") else _import(source)


@functools.cache
def _home() -> pathlib.Path:
    """The folder that the command was run in, even after a user's module has left it."""
    sys.path.insert(0, os.getcwd())
    return pathlib.Path.cwd()


def _import(name: str) -> Any:
    if not all(name.split(".")):
        raise NotATarget("there is no module or file before the colon")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, but something that it imports is not
        raise NotATarget(f"there is no module {error.name}") from None


@functools.cache
def _run_file(file: pathlib.Path) -> Any:
    root, parts = file.parent, [file.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(file.parent), str(root)]
    name = ".".join(parts)
    if name in sys.modules or name in ("torch", "keras", "optax", "jax", "tensorflow"):
        name += "_under_test"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def adopt(
    thing: Any, frameworks: list[Framework], adapter: Callable[[Framework], Adapter]
) -> tuple[Adapter, Any]:
    """The adapter for a user's class or function, and the target to give it."""

    def imported(framework: Framework) -> bool:
        return framework.needs[0] in sys.modules

    def owner(made: Any) -> Adapter | None:
        return next((adapter(f) for f in frameworks if imported(f) and adapter(f).owns(made)), None)

    if not callable(thing):
        raise NotATarget(
            f"it is a {type(thing).__name__}, but a target is a class, or a function that returns one"
        )
    if inspect.isclass(thing):
        if found := owner(thing):
            return found, thing
        raise NotATarget("it is not a subclass of a torch, Keras or TF v1 optimizer")

    # Only what a function returns shows its framework, and it may import that late. So try each one's model.
    factory, failure, returned = Factory(thing), None, ""
    installed = [f for f in frameworks if importlib.util.find_spec(f.needs[0])]
    for framework in sorted(installed, key=lambda f: not imported(f)):
        # Importing another framework is slow, and helps only a function that imports it in its own body.
        if not imported(framework) and (returned or (failure and not _imports_late(thing))):
            break
        try:
            made = adapter(framework).sample(factory)
        except Exception as error:
            failure = failure or error
            continue
        if not callable(made) and (found := owner(made)):  # a schedule is callable
            found.sample(factory)
            return found, factory
        returned = returned or type(made).__name__  # another framework may find its optimizer inside
    if returned:
        raise NotATarget(f"it returned a {returned}, not an optimizer or an (optimizer, scheduler) pair")
    if failure and (others := [name for name in factory.wanted if name not in USUAL_ARGUMENTS]):
        hint = f"Only an argument called `model` gets a model: `{others[0]}` got the parameters"
        raise RuntimeError(f"{type(failure).__name__}: {failure}. {hint}")
    raise failure or NotATarget("no framework is installed")


def _imports_late(function: Any) -> bool:
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    return any(
        name.partition(".")[0] in ("torch", "keras", "tf_keras", "tensorflow", "optax") for name in names
    )
