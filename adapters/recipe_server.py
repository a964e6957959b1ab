"""A worker's side of reading factories and scripts, and of opening their miniatures."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import sys
from collections.abc import Callable, Iterable
from typing import Any

from . import libraries, own
from .base import Adapter, Factory
from .frameworks import Framework
from .reading import NotATarget, Reading
from .recipe import Horizon, Mistake, Recipe
from .watch import frames


class Readings:
    """Each recipe that this process has read, by its target's name."""

    def __init__(self, adapter: Callable[[Framework], Adapter]) -> None:
        self.adapter = adapter
        self.read: dict[str, tuple[Adapter, Reading]] = {}

    def report(
        self, name: str, frameworks: list[Framework], source: Any, horizon: dict[str, int]
    ) -> dict[str, Any] | None:
        """The recipe as plain data, or None for a target that has none. A script's `source` is its words."""
        found = self._read(frameworks, source, Horizon(**horizon))
        if not found:
            return None
        adapter, reading = self.read[name] = found
        recipe = _with_left_out(reading.recipe)
        versions = {**_versions(reading.took_part), **adapter.versions(), **recipe.versions}
        recipe = dataclasses.replace(recipe, versions=dict(sorted(versions.items())))
        return {
            "recipe": dataclasses.asdict(recipe),
            "miniatures": [None if each.target is None else each.tensors for each in reading.miniatures],
            "at_peak": [each.unscheduled is not None for each in reading.miniatures],
            "first_updates": [each.first_updates and vars(each.first_updates) for each in reading.miniatures],
        }

    def miniature(
        self,
        frameworks: list[Framework],
        name: str,
        source: Any,
        horizon: dict[str, int],
        index: int,
        scheduled: bool,
    ) -> tuple[Adapter, Any]:
        """One optimizer's miniature. A factory is read again if the worker has died since."""
        if name not in self.read:
            if isinstance(source, list):
                raise NotATarget("the script's process has ended")
            self.report(name, frameworks, source, horizon)
        adapter, reading = self.read[name]
        small = reading.miniatures[index]
        return adapter, small.target if scheduled or small.unscheduled is None else small.unscheduled

    def _read(
        self, frameworks: list[Framework], source: Any, horizon: Horizon
    ) -> tuple[Adapter, Reading] | None:
        if isinstance(source, list):
            from .watch import runner

            watched = runner.watch(source, horizon)
            return self.adapter(next(f for f in frameworks if f.prefix == watched.prefix)), watched
        thing = own.load(source) if isinstance(source, str) else source
        if libraries.offering(thing, frameworks, self.adapter):
            return None
        adapter, target = own.adopt(thing, frameworks, self.adapter)
        reading = adapter.read(target, horizon) if isinstance(target, Factory) else None
        return (adapter, reading) if reading else None


def _with_left_out(recipe: Recipe) -> Recipe:
    held = {index for optimizer in recipe.optimizers for group in optimizer.groups for index in group.tensors}
    left = [i for i, t in enumerate(recipe.tensors) if t.trainable and t.gets_gradient and i not in held]
    others = [mistake for mistake in recipe.mistakes if mistake.kind != "left-out"]
    return dataclasses.replace(recipe, mistakes=[Mistake("left-out", "", left), *others] if left else others)


def _versions(things: Iterable[Any]) -> dict[str, str]:
    """The release of each installed package that defines one of these. A string names a module."""
    versions = {}
    things = [getattr(thing, "func", thing) for thing in things]  # of a partial function
    modules = {
        thing if isinstance(thing, str) else getattr(thing, "__module__", None) or "" for thing in things
    }
    for name in sorted({module.partition(".")[0] for module in modules}):
        package = sys.modules.get(name)
        file = getattr(package, "__file__", None)
        if (
            not file
            or name == __package__.partition(".")[0]
            or frames.is_users(file)
            or frames.is_standard(file)
        ):
            continue
        try:
            versions[name] = str(vars(package).get("__version__") or importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions
