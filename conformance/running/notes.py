"""What has been found out about one target."""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import msgspec
import numpy as np

from optconform.adapters.scenario import Scenario
from optconform.reports.findings import Finding, Question, Recording, Status, key_of
from optconform.reports.model import Coverage, Exhibit

from .workers import Failed

_SHORT = 2000
"""A scenario with at most this many gradient entries is kept in the results, for a script to repeat it."""
_INPUTS = ("theta0", "gradients", "thetas", "lanes")
_FAILURES = {"unsupported": "inexpressible", "build": "rejected", "step": "raises"}
"""`Finding.failure`, by the stage at which a scenario failed."""


@dataclass
class Notes:
    """The findings of one target, and the numbers behind them."""

    target: str
    family: str = ""
    coverage: Coverage = field(default_factory=Coverage)
    findings: list[Finding] = field(default_factory=list)
    recordings: dict[str, Recording] = field(default_factory=dict)
    scenarios: dict[str, dict[str, Any]] = field(default_factory=dict)
    exhibits: list[Exhibit] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What could not be finished."""
    skipped: list[str] = field(default_factory=list)
    """What was not measured although nothing went wrong."""
    identity: Any = None
    """The `probing.identify.Identity` of an optimizer."""

    def add(self, scenario: Scenario, question: Question, status: Status, **fields: Any) -> None:
        """Adds the finding that a scenario gave. `fields` are the others of `Finding`."""
        self.findings.append(
            Finding(
                self.target,
                scenario.path,
                scenario.dtype,
                question.kind,
                status,
                case=question.case,
                scenario=self.keep(scenario),
                **fields,
            )
        )

    def add_failure(self, scenario: Scenario, question: Question, failure: Failed, optional: bool) -> None:
        """Adds the finding for a scenario that gave no trajectory. A target may refuse an `optional` one."""
        refused = failure.stage == "unsupported" or (optional and not failure.fatal)
        status: Status = "unsupported" if refused else "error"
        kind = _FAILURES.get(failure.stage, failure.stage)
        self.add(scenario, question, status, failure=kind, detail=str(failure))

    def keep(self, scenario: Scenario) -> str:
        """Stores a short scenario, as `Results.scenarios` describes. Returns its key, if it is stored."""
        if scenario.gradients.size > _SHORT:
            return ""
        given = {}
        for each in fields(scenario):
            value = getattr(scenario, each.name)
            default = each.default_factory() if each.default_factory is not MISSING else each.default
            if isinstance(value, np.ndarray) or value != default:
                given[each.name] = value
        inputs = {name: given.pop(name) for name in _INPUTS if name in given}
        rest = {name: value for name, value in given.items() if name not in ("path", "dtype", "watch")}
        return self._store({**rest, "inputs": self._store(inputs)})

    def _store(self, entry: dict[str, Any]) -> str:
        key = key_of(msgspec.msgpack.encode(entry, enc_hook=lambda array: (array.shape, array.tobytes())))
        if key not in self.scenarios:
            self.scenarios[key] = msgspec.to_builtins(entry, enc_hook=np.ndarray.tolist)
        return key
