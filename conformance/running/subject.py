"""One target under measurement: plays its scenarios, and keeps its findings."""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields
from typing import Any

import msgspec
import numpy as np

from optconform.adapters.frameworks import Framework
from optconform.adapters.scenario import Info, Path, Scenario, Trajectory
from optconform.errors import CannotMeasure
from optconform.reports.model import NO_HARDWARE, Exhibit, Finding, Recording, Status, key_of

from .workers import Channel, Failed

TIMEOUT = 30.0
"""The seconds that a short scenario may take."""
LOAD = 10
"""Importing a framework, or compiling with it, may take this many times as long."""
_SHORT = 2000
"""A scenario with at most this many gradient entries is kept in the results, for a script to repeat it."""
_INPUTS = ("theta0", "gradients", "thetas", "lanes")


class Subject:
    """An open target. `source` is what `Server.open` takes for a user's own."""

    def __init__(
        self,
        name: str,
        channel: Channel,
        frameworks: Sequence[Framework],
        source: Any = None,
        *,
        timeout: float = TIMEOUT,
        requested: Sequence[str] = (),
    ) -> None:
        self.name, self.channel, self.timeout = name, channel, timeout
        self.opening = {"name": name, "frameworks": [asdict(f) for f in frameworks], "source": source}
        opened = channel.call("open", LOAD * timeout, **self.opening)
        self.info, self.versions = msgspec.convert(opened["info"], Info), opened["versions"]
        self.library: str = opened["library"]
        """The installed package, other than a framework's own list of targets, that defines it."""
        self.is_own = source is not None and not self.library
        self.family = ""
        self.findings: list[Finding] = []
        self.recordings: dict[str, Recording] = {}
        self.scenarios: dict[str, dict[str, Any]] = {}
        self.exhibits: list[Exhibit] = []
        self.problems: list[str] = []
        self.skipped: list[str] = []
        self.deaths = 0
        wanted = [p for p in self.info.paths if not p.on_request or p.name.partition("-")[0] in requested]
        self.paths: list[Path] = [path for path in wanted if path.available]
        for path in wanted:
            if not path.available:
                detail = "This machine lacks the hardware."
                self.findings.append(Finding(name, path.name, "", "path", "unsupported", NO_HARDWARE, detail))

    def play(self, scenario: Scenario) -> Trajectory:
        """Raises `Failed`, or `CannotMeasure` where the target only ever takes its worker down."""
        if self.deaths > 1:
            raise CannotMeasure("it was given up after it took its worker down twice running")
        allowed = self.timeout * (1 + scenario.steps / 500) * (LOAD if scenario.path == "compile" else 1)
        try:
            if self.deaths:
                self.channel.call("open", LOAD * self.timeout, **self.opening)
            played = self.channel.call("play", allowed, name=self.name, scenario=vars(scenario))
        except Failed as failure:
            self.deaths = self.deaths + 1 if failure.fatal else 0
            # A release that crashes on one scenario is a finding. Anything else leaves the run unfinished.
            if failure.fatal and (self.is_own or failure.stage != "crashed"):
                self.problems.append(f"{self.name}: {failure}")
            raise
        self.deaths = 0
        return Trajectory(**played)

    def note(self, scenario: Scenario, trait: str, status: Status, answer: str, **evidence: Any) -> None:
        """Adds a finding."""
        key = self.keep(scenario) if scenario.gradients.size <= _SHORT else ""
        place = self.name, scenario.path, scenario.dtype, trait
        self.findings.append(Finding(*place, status, answer, scenario=key, **evidence))

    def note_failure(self, scenario: Scenario, trait: str, failure: Failed, optional: bool) -> None:
        """Adds the finding for a scenario that gave no trajectory. A target may refuse an `optional` one."""
        refused = failure.stage == "unsupported" or (optional and not failure.fatal)
        answer = {"unsupported": "inexpressible", "build": "rejected", "step": "raises"}.get(failure.stage)
        status: Status = "unsupported" if refused else "error"
        self.note(scenario, trait, status, answer or failure.stage, detail=str(failure))

    def keep(self, scenario: Scenario) -> str:
        """Stores a scenario as `Results.scenarios` describes, and returns its key."""
        given = {}
        for field in fields(scenario):
            value = getattr(scenario, field.name)
            default = field.default_factory() if field.default_factory is not MISSING else field.default
            if isinstance(value, np.ndarray) or value != default:
                given[field.name] = value
        inputs = {name: given.pop(name) for name in _INPUTS if name in given}
        rest = {name: value for name, value in given.items() if name not in ("path", "dtype", "watch")}
        return self._store({**rest, "inputs": self._store(inputs)})

    def _store(self, entry: dict[str, Any]) -> str:
        key = key_of(msgspec.msgpack.encode(entry, enc_hook=lambda array: (array.shape, array.tobytes())))
        if key not in self.scenarios:
            self.scenarios[key] = msgspec.to_builtins(entry, enc_hook=np.ndarray.tolist)
        return key
