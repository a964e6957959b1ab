"""One target under measurement, which plays the scenarios that it is given."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from optconform.adapters.frameworks import Framework
from optconform.adapters.scenario import Info, Scenario, Trajectory
from optconform.errors import CannotMeasure

from .workers import Channel, Failed

TIMEOUT = 30.0
"""The seconds that a short scenario may take."""
LOAD = 10
"""Importing a framework, or compiling with it, may take this many times as long."""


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
        self.info = msgspec.convert(opened["info"], Info)
        self.versions: dict[str, str] = opened["versions"]
        self.library: str = opened["library"]
        """The installed package, other than a framework's own list of targets, that defines it."""
        self.prefix = frameworks[0].prefix if source is None else ""
        self.attribute = source.rpartition(":")[2] if isinstance(source, str) and ":" in source else ""
        self.is_own = source is not None and not self.library
        wanted = [path for path in self.info.paths if not path.on_request or path.on_request in requested]
        self.paths = [path for path in wanted if path.available]
        self.lacking_hardware = [path for path in wanted if not path.available]
        self.deaths = 0
        """How many scenarios in a row have taken the worker down."""
        self.interruptions: list[Failed] = []
        """The failures that leave the measurement unfinished."""

    def play(self, scenario: Scenario, again: bool = False) -> Trajectory:
        """Raises `Failed`, or `CannotMeasure` where the target only ever takes its worker down.

        `again` says that only the gradients and θ differ from those of the last scenario.
        """
        try:
            try:
                return self._attempt(scenario, again)
            except Failed as failure:
                if failure.stage != "hung":
                    raise
                # A busy machine can stall any step once.
                return self._attempt(scenario)
        except Failed as failure:
            # A release that crashes on one scenario is a finding.
            if failure.fatal and (self.is_own or failure.stage != "crashed"):
                self.interruptions.append(failure)
            raise

    def refusal(self, scenario: Scenario) -> Failed | None:
        """What the target raises when it is built for a scenario. No step is taken, so that is quick."""
        try:
            self._ask("build", scenario)
        except Failed as failure:
            return failure
        return None

    def _attempt(self, scenario: Scenario, again: bool = False) -> Trajectory:
        return Trajectory(**self._ask("play", scenario, again=again))

    def _ask(self, request: str, scenario: Scenario, **more: Any) -> Any:
        if self.deaths > 1:
            raise CannotMeasure("it was given up after it took its worker down twice running")
        allowed = self.timeout * (1 + scenario.steps / 500)
        if any(path.slow_to_compile for path in self.paths if path.name == scenario.path):
            allowed *= LOAD
        try:
            if self.deaths:
                self.channel.call("open", LOAD * self.timeout, **self.opening)
            answer = self.channel.call(request, allowed, name=self.name, scenario=vars(scenario), **more)
        except Failed as failure:
            self.deaths = self.deaths + 1 if failure.fatal else 0
            raise
        self.deaths = 0
        return answer
