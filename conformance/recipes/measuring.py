"""Measures a script or factory: its miniatures as any optimizer is measured, and its recipe as data."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from optconform.adapters.recipe import Horizon
from optconform.errors import BadInput, CannotMeasure
from optconform.reports.findings import RECIPE, Case, Finding
from optconform.reports.model import Environment, Results, Target
from optconform.reports.recipe import StoredRecipe
from optconform.running.environment import Interpreter
from optconform.running.notes import Notes
from optconform.running.pool import Measured
from optconform.running.selection import Job
from optconform.running.settings import Settings
from optconform.running.subject import Subject
from optconform.running.workers import Channel

from . import command, confirming, opening, outlines, storing

Examine = Callable[[Subject], Notes]


@dataclass
class Recipes:
    """The recipes of one run. `baseline` has the options that each was last read with."""

    settings: Settings
    examine: Examine
    baseline: Results | None = None
    measured: list[Measured] = field(default_factory=list)
    stored: dict[str, tuple[str, StoredRecipe]] = field(default_factory=dict)
    """By target: the framework, and the recipe."""
    unopened: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    python: Interpreter | None = None
    """That of the last script."""

    def _earlier(self, name: str) -> StoredRecipe | None:
        target = self.baseline.targets.get(name) if self.baseline else None
        return target.recipe if target else None

    def horizon(self, name: str) -> Horizon:
        earlier = self._earlier(name) or StoredRecipe({}, [])
        return Horizon(
            self.settings.steps or earlier.given_steps,
            self.settings.steps_per_epoch or earlier.given_steps_per_epoch,
        )

    def measure(self, live: opening.OpenRecipe, folder: str = "") -> None:
        self.settings.on_target(live.name)
        verdicts = []
        for subject, first in zip(live.subjects, live.first_updates, strict=True):
            identity, start = None, time.monotonic()
            if subject:
                notes = self.examine(subject)
                self.measured.append(Measured(subject, notes, seconds=time.monotonic() - start))
                identity = notes.identity
            verdicts.append(confirming.confirm(identity, first, subject.info.peak_rate if subject else 0))
        stored = storing.store(live.recipe, live.horizon, verdicts, live.miniatures, folder)
        self.stored[live.name] = live.recipe.framework, stored

    def measure_factory(self, job: Job, channel: Channel) -> bool:
        """False if the target is no factory. Raises `Failed`."""
        if job.source is None or (isinstance(job.source, str) and job.source.endswith(".m")):
            return False
        live = opening.read(
            job.name, channel, job.frameworks, job.source, self.settings, self.horizon(job.name)
        )
        if live:
            self.measure(live)
        return live is not None

    def watch(self, targets: Sequence[str]) -> None:
        """Measures the scripts among `targets` one at a time, since they may share files and a GPU."""
        for name, target in {command.name_of(t): t for t in targets if command.is_script(t)}.items():
            earlier = self._earlier(name)
            folder = Path(earlier.folder) if earlier else self.settings.typed_in or Path.cwd()
            try:
                with opening.watched(target, folder.absolute(), self.settings, self.horizon(name)) as live:
                    self.python = live.python
                    self.measure(live, Path(os.path.relpath(folder)).as_posix())
            except opening.NoSuchScript as error:
                if not earlier:
                    raise
                self._note_failure(name, error)
            except CannotMeasure as error:
                self._note_failure(name, error)

    def _note_failure(self, name: str, error: BadInput | CannotMeasure) -> None:
        self.problems.append(str(error))
        if isinstance(error, BadInput):
            self.unopened.append(
                Finding(name, "default", "", "load", "error", detail=str(error), failure="raises")
            )

    def add_to(self, results: Results) -> None:
        """Completes the results that were gathered from `measured`."""
        versions = dict(results.environments[0].versions)
        for name, (framework, recipe) in self.stored.items():
            if name not in results.targets:  # it has no miniature, and a target is known by its findings
                results.findings.append(
                    Finding(name, "default", "float32", RECIPE, "identified", "read", case=Case("groups"))
                )
            target = results.targets.get(name, Target("recipe", framework))
            packages = sorted({*target.packages, *recipe.versions})
            results.targets[name] = replace(target, recipe=recipe, packages=packages)
            results.outlines[name] = outlines.outline(recipe)
            versions |= recipe.versions
        results.environments[0] = Environment(results.environments[0].python, dict(sorted(versions.items())))
        results.findings = sorted([*results.findings, *self.unopened], key=lambda finding: finding.key)
        results.problems += self.problems
