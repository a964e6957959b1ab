"""Records what a target does, so that the gate needs no reference for it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from optconform.adapters.scenario import REQUIRED, Path, Scenario, Trajectory, model_shapes
from optconform.probing import inputs
from optconform.reference.bounded import PRECISIONS
from optconform.reports.model import Case, Finding, Question, Recording, Results
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import options

UNITS = 64
"""A step's tolerance, in unit roundoffs of max|Δθ| + max|θ|. Harmless differences reach about 10."""
_RATE = 0.125
_BRIEF_STEPS, _STEPS, _DEFAULT_STEPS, _SCHEDULE_STEPS = 4, 6, 12, 27
_LONG_STEPS, _RECIPE_RATES, _ROWS = 2000, 10_000, 50
_LATE = 2**20 - 4
"""Takes the step counter past a million, and across a point where 16 bits would wrap."""
_EXTREMES = (1, 0, 2.0**24, 1)
"""Factors of each step's gradient. One that is all zeros, or huge, tempts a release to skip or clip it."""
_MANY = 130
"""More tensors than a multi-tensor kernel takes in one batch."""
_LAYOUTS: list[dict[str, Any]] = [
    {"shapes": [[2, 2], [3]]},
    {"shapes": [[2, 2], [1, 3]]},
    {"shapes": [[3, 2]], "rows": True},
]
"""Tried in turn, because some optimizers take only matrices, and some only sparse gradients."""
_STRETCH = 128
_RANKS = [[2, 1, 1, 2], [1, 2, 1], []]
_TALL = [[1031, 4], [1, 17]]


def record(subject: Subject, notes: Notes, own_rate: bool = False, baseline: Results | None = None) -> None:
    """Adds the subject's defaults and recordings. `own_rate` leaves a recipe's rate alone."""
    info, first = subject.info, subject.paths[0]
    for name, default in info.options.items():
        if not options.NOT_MATHS.fullmatch(name) and default not in (REQUIRED, "<object>"):
            # None, 0 and False all mean "off", and releases swap them freely.
            text = (
                "off" if not default else f"{default:.12g}" if type(default) in (int, float) else str(default)
            )
            notes.findings.append(
                Finding(subject.name, first.name, "", "default", "recorded", text, case=Case(name))
            )
    if untried := [name for name in options.settable(info) if not options.values(info, name)]:
        notes.skipped.append(f"{subject.name}: no value to try for {', '.join(untried)}.")
    recorder = Recorder(subject, notes, own_rate)
    if recorder.find_layout():
        for path in subject.paths:
            cases = recorder.schedule_cases() if info.kind == "schedule" else recorder.optimizer_cases(path)
            for name, fields in dict(cases).items():
                recorder.record(name, path, fields)


def _label(*words: str, **chosen: Any) -> str:
    pairs = (name if isinstance(value, dict) else f"{name}={value}" for name, value in sorted(chosen.items()))
    return ",".join([*words, *pairs]).replace(", ", " ")


class Recorder:
    """Makes the recordings of one target."""

    def __init__(self, subject: Subject, notes: Notes, own_rate: bool) -> None:
        self.subject, self.info, self.own_rate = subject, subject.info, own_rate
        self.layout: dict[str, Any] = (
            {"shapes": model_shapes(2, self.info.ranks)} if self.info.kind == "recipe" else _LAYOUTS[0]
        )
        self.notes, self.inner_dtype, self.searches = notes, "", False

    def find_layout(self) -> bool:
        """Records the defaults, on the first layout that the target takes."""
        path, refusals = self.subject.paths[0], []
        steps = _SCHEDULE_STEPS if self.info.kind == "schedule" else _DEFAULT_STEPS
        for layout in _LAYOUTS if self.info.kind == "optimizer" else [self.layout]:
            self.layout = layout
            scenario = self.scenario(path, steps=steps, watch=True)
            try:
                trajectory = self.subject.play(scenario)
            except Failed as failure:
                refusals.append((scenario, failure))
                if failure.fatal:
                    break
            else:
                self.inner_dtype, self.searches = trajectory.inner_dtype, trajectory.updates > 1
                self.store("defaults", scenario, trajectory)
                return True
        scenario, refusal = refusals[0]
        # A built-in that no table can drive may only want other inputs, so that is no error of its own.
        optional = not self.subject.is_own and not self.notes.family
        self.notes.add_failure(scenario, Question("recording", Case("defaults")), refusal, optional)
        self.notes.skipped.append(f"{self.subject.name}: could not be exercised. {refusal}")
        return False

    def scenario(
        self, path: Path, steps: int = _STEPS, rates: bool = False, extreme: bool = False, **fields: Any
    ) -> Scenario:
        fields = {
            **self.layout,
            **fields,
            "options": {**options.required(self.info), **fields.get("options", {})},
        }
        if self.info.kind == "schedule" or rates:
            fields["shapes"] = fields["shapes"] if rates else []
            size = sum(map(math.prod, fields["shapes"]))
            return Scenario(np.zeros(size), np.zeros((steps, 0)), path=path.name, **fields)
        size = sum(map(math.prod, fields["shapes"]))
        if size > 100:
            fields["lanes"] = inputs.lanes(fields["shapes"], 3) % 6
            size = int(fields["lanes"].max()) + 1
        gradients = inputs.dyadic(5, steps, size) * 2.0 ** -np.resize([0, 0, 3, 5, 1, 0, 2], steps)[:, None]
        if "lanes" not in fields:
            gradients[:, -3:] *= 2.0 ** np.array([-10, -24, -48])  # where a default ε matters
        if extreme:
            gradients *= np.resize(_EXTREMES, steps)[:, None]
            gradients[-1, 0] = np.inf
        # θ is small in most steps, so that a small move shows, and large in some, so that decay does.
        thetas = inputs.dyadic(6, steps, size) * 2.0 ** np.resize([-10, 0, -10, 3, -10, -10], steps)[:, None]
        if fields.get("rows") is True:
            fields["rows"] = [[0, 1], [1], [1], [0]]
        if fields.get("rows"):
            fields["rows"] = [fields["rows"][k % len(fields["rows"])] for k in range(steps)]
            for k, rows in enumerate(fields["rows"]):
                shape = fields["shapes"][0]
                gradients[k, : math.prod(shape)].reshape(shape)[np.setdiff1d(range(shape[0]), rows)] = 0
        return Scenario(thetas[0], gradients, thetas=thetas, path=path.name, **fields)

    def schedule_cases(self) -> Iterator[tuple[str, dict[str, Any]]]:
        steps = {"steps": _SCHEDULE_STEPS}
        for chosen in options.variations(self.info):
            yield _label(**chosen), {**steps, "options": chosen}
        counts = np.arange(_SCHEDULE_STEPS) * _STRETCH + np.arange(_SCHEDULE_STEPS) % 3
        slowly = {**steps, "options": options.stretched(self.info, _STRETCH), "counts": counts}
        yield f"one-step-in-{_STRETCH}", slowly
        for method in self.info.resumes:
            yield _label(resume=method), {**steps, "resume": method}
        for name in options.settable(self.info) if self.info.resumes else ():
            if isinstance(self.info.options[name], bool):  # a flag is easily left out of what is saved
                chosen, method = options.ordinary(self.info, name), self.info.resumes[0]
                yield _label(resume=method, **chosen), {**steps, "options": chosen, "resume": method}
        for way in self.info.compositions:
            yield _label(composed=way), {**steps, "compose": way}
            yield (
                _label(composed=way, resume=self.info.resumes[0]),
                {**steps, "compose": way, "resume": self.info.resumes[0]},
            )

    def optimizer_cases(self, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        info, is_recipe = self.info, self.info.kind == "recipe"
        moving = options.ordinary(info, "momentum")
        decaying = options.ordinary(info, "momentum", "weight_decay")

        def case(*words: str, chosen: dict[str, Any] = moving, **fields: Any) -> tuple[str, dict[str, Any]]:
            """The rate is fixed and large, unless an option is the rate, or may be an older name for it."""
            if is_recipe and not self.own_rate:
                fields["lr"] = np.full(fields.get("steps", _STEPS), _RATE)
            rate = {info.rate: _RATE} if info.rate and not is_recipe and "lr" not in chosen else {}
            return _label(*words, **chosen), {"options": {**rate, **chosen}, **fields}

        if (is_recipe or self.subject.is_own) and not path.slow:
            long = case("long", steps=_LONG_STEPS)
            yield ("long", {"steps": _LONG_STEPS}) if is_recipe else long
        if not self.notes.family and any(other.traced for other in self.subject.paths):
            # A compiler folds constants, and with β near 1 a formula such as RAdam's magnifies that rounding.
            near_one = (
                k for k in options.settable(info) if type(v := info.options[k]) is float and 0.95 < v < 1
            )
            # So does a line search, once scripted gradients have given it a curvature that no loss has.
            steps = _BRIEF_STEPS if self.searches else _DEFAULT_STEPS
            yield case("every-path", chosen={**moving, **dict.fromkeys(near_one, 0.875)}, steps=steps)
        if path.traced:  # with a family, the probes have been here
            return
        if path != self.subject.paths[0]:
            yield "defaults", {"steps": _DEFAULT_STEPS}
        yield case("plain", chosen={})
        if is_recipe:
            yield "rates", {"steps": _ROWS, "rates": True}
            yield "rates,long", {"steps": _RECIPE_RATES, "rates": True}
        # Probes hold a family's members to their rule over many steps and tensors, so less will do here.
        brief = {"steps": _BRIEF_STEPS} if self.notes.family else {}
        singles = [options.ordinary(info, name) for name in options.settable(info)]
        for chosen in options.variations(info):
            alone = {"shapes": [[2, 3]]} if brief and chosen not in singles else {}
            yield case(chosen=chosen, **brief, **alone)
        if info.rate and not is_recipe:
            yield case("varying-rate", lr=inputs.IMPULSE_RATES)
        yield case("late", jump=_LATE)
        yield case("extremes", steps=len(_EXTREMES), extreme=True)
        yield case("wide", dtype="float64")
        for index, method in enumerate(info.resumes):
            yield case(f"resume={method}", resume=method)
            if is_recipe:
                yield f"resume={method},own-schedule", {"steps": 3 * _DEFAULT_STEPS, "resume": method}
            for flag in options.STATEFUL if not index else ():
                if chosen := options.ordinary(info, flag):
                    yield case(f"resume={method}", chosen={**moving, **chosen}, resume=method, steps=9)
        if "rows" in self.layout:
            return
        yield case("no-gradient", missing=[1, 3])
        yield case("no-gradient", chosen=decaying, missing=[0])
        yield case("sparse", rows=True)
        yield case("sparse", "repeats", rows=[[0, 0, 1], [1, 0, 1]])
        if info.groups:
            yield case("many", steps=2, shapes=[[1] * len(self.layout["shapes"][1])] * _MANY)
        if not is_recipe:
            yield case("ranks", chosen=decaying, shapes=_RANKS, steps=3)
            shapes = [_TALL[0], _TALL[1][-len(self.layout["shapes"][1]) :]]
            yield case("large", shapes=shapes)
            if not path.slow:
                yield case("half", shapes=shapes, dtype="bfloat16")
        for name in options.settable(info) if info.groups else ():
            if type(info.options[name]) is float or name in ("momentum", "dampening", "weight_decay"):
                value = options.values(info, name)[0]
                yield case(f"group-{name}", groups=[{"lr" if name == info.rate else name: value}, {}])
                if name != info.rate:
                    values = value * np.array([1, 1, 0.75, 0.75])
                    yield case(f"varying-{name}", changes={name: values}, steps=len(values))

    def record(self, name: str, path: Path, fields: dict[str, Any]) -> None:
        scenario = self.scenario(path, **fields)
        try:
            self.store(name, scenario, self.subject.play(scenario))
        except Failed as failure:
            essential = name in ("plain", "long") and failure.stage == "step"
            self.notes.add_failure(
                scenario, Question("recording", Case(name)), failure, optional=not essential
            )

    def store(self, name: str, scenario: Scenario, trajectory: Trajectory) -> None:
        dtypes = ["float32", scenario.dtype, self.inner_dtype or "float32"]
        tolerance = UNITS * trajectory.updates * max(PRECISIONS[dtype].u for dtype in dtypes)
        if scenario.thetas is None:
            rows = trajectory.theta if trajectory.theta.size else _recipe_rates(trajectory)
            rates = np.abs(np.nan_to_num(rows[:, :2] if trajectory.theta.size else rows, posinf=0))
            moves, scale = rows, np.maximum.accumulate(rates.max(axis=1))
        else:
            rows, before = _by_lane(scenario, trajectory)
            moves = rows - before
            # Whether 1 − β is rounded before or after the subtraction moves a step by u/(1 − β).
            betas = [
                v
                for v in {**self.info.options, **scenario.options}.values()
                if type(v) is float and 0.5 < v < 1
            ]
            condition = max((1 / (1 - beta) for beta in betas), default=0)
            condition += 0 if scenario.lanes is None else 4 * len(scenario.lanes) ** 0.5  # a norm's long sum
            size = np.where(np.isfinite(moves), np.abs(moves), 0).max(axis=1)
            scale = size * (1 + condition * PRECISIONS["float32"].u / tolerance) + np.abs(before).max(axis=1)
        stride = max(1, scenario.steps // _ROWS)
        table = np.column_stack([rows if stride == 1 else moves, tolerance * scale])
        starts = np.arange(0, len(table), stride)
        table = np.add.reduceat(table, starts) / np.diff(starts, append=len(table))[:, None]
        with np.errstate(over="ignore"):
            values = np.where(np.isnan(table), np.nan, table + 0.0).astype("<f4").tobytes()
        recording = Recording(rows.shape[1], stride, trajectory.altered, values)
        key = recording.key
        self.notes.recordings[key] = recording
        self.notes.add(scenario, Question("recording", Case(name)), "recorded", recording=key)


def _recipe_rates(trajectory: Trajectory) -> np.ndarray:
    """Each tensor's rate, then the momentum if it changes."""
    settings = trajectory.settings
    varying = [
        block[:, :1] for name, block in sorted(settings.items()) if name != "lr" and np.ptp(block[:, 0])
    ]
    return np.hstack([settings.get("lr", np.zeros((1, 1))), *varying])


def _by_lane(scenario: Scenario, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray]:
    """θ after and before each step. A lane gives two columns: its least and its greatest element."""
    assert scenario.thetas is not None
    after, before = trajectory.theta, scenario.thetas[: len(trajectory.theta)]
    if scenario.lanes is None:
        return after, before
    lanes = scenario.lanes[trajectory.elements]
    ends = [
        end(after[:, lanes == lane], axis=1) for lane in range(before.shape[1]) for end in (np.min, np.max)
    ]
    return np.column_stack(ends), np.repeat(before, 2, axis=1)
