"""The table of cases: the option values and events that a target's recordings combine.

Which there are depends on what the target offers, and never on its name or on the rule that it follows.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from optconform.adapters.scenario import Info
from optconform.reports.findings import Case

from . import fixed, options
from .events import KINDS_OF_EVENT
from .scenarios import Stage

Grade = Literal["default", "ordinary", "edge", "coarse", "alone"]
"""A `coarse` choice, such as half precision, hides what the others do to each other, so its cases cover only
its own pairs. One that is `alone` gets one case: it leaves the others nothing to do, as a learning rate of 0
does, or it is a costly or narrower form of a choice that is in the pairs."""

_STEPS = {"optimizer": 6, "recipe": 6, "schedule": 27}
_DEFAULT_STEPS = {"optimizer": 12, "recipe": 12, "schedule": 27}
_LONG_STEPS = 2000
_STRETCH = 128
_RESUME_POINTS = (1, 3, 4, 5)
_BLOCK = re.compile(r".*(block|chunk)_?size")


@dataclass(frozen=True)
class Choice:
    """One value of an option, or one event. A case has at most one choice of each factor."""

    factor: str
    options: dict[str, Any] = field(default_factory=dict)
    events: dict[str, Any] = field(default_factory=dict)
    grade: Grade = "ordinary"
    slow_to_trace: bool = False
    """On a compiled path it then meets only the ordinary values of the options, all in one case."""

    def is_in(self, case: Case) -> bool:
        """Whether a case has this choice. A default is in every case that sets nothing of its factor."""
        if self.grade == "default":
            return self.factor not in case.options
        pairs = [(self.options, case.options), (self.events, case.events)]
        return all(name in held and held[name] == own[name] for own, held in pairs for name in own)


@dataclass(frozen=True)
class _Happening:
    """A row of the table of events."""

    factor: str
    events: dict[str, Any]
    grade: Grade = "ordinary"
    field: str = ""
    """What `Info.events` must list."""
    unless: str = ""
    """What `Info.lacks` must not list."""
    slow_to_trace: bool = False
    kinds: tuple[str, ...] = ("optimizer",)


_ANY = ("optimizer", "recipe")
_HAPPENINGS = [
    _Happening("dtype", {"dtype": "float64"}, kinds=_ANY),
    _Happening("dtype", {"dtype": "bfloat16"}, "coarse"),
    _Happening("dtype", {"dtype": "float16"}, "coarse"),
    _Happening("dtype", {"mixed-dtypes": "float64"}, field="dtypes"),
    _Happening("dtype", {"mixed-dtypes": "bfloat16"}, "alone", field="dtypes"),
    _Happening("dtype", {"gradient-dtype": "bfloat16"}, "alone", field="gradient_dtype", slow_to_trace=True),
    _Happening("tensors", {"tensors": "square"}),
    _Happening("tensors", {"tensors": "large"}, "alone"),
    _Happening("tensors", {"tensors": "ranks"}),
    _Happening("tensors", {"tensors": "complex"}, field="complex"),
    _Happening("tensors", {"sparse": "rows"}, unless="rows", kinds=_ANY),
    _Happening("tensors", {"sparse": "repeats"}, unless="rows", kinds=_ANY),
    _Happening("tensors", {"tensors": "kernels", "memory": "parameters"}, "alone", field="layout"),
    _Happening("memory", {"memory": "parameters"}, field="layout"),
    _Happening("memory", {"memory": "gradients"}, field="layout"),
    _Happening("no-gradient", {"no-gradient": "sometimes"}, unless="missing", kinds=_ANY),
    _Happening("no-gradient", {"no-gradient": "first"}, unless="missing", kinds=_ANY),
    _Happening("gradients", {"extremes": True}, "edge", kinds=_ANY),
    _Happening("gradients", {"zero-gradient": True}, "edge"),
    _Happening("loop", {"default-calls": True}, field="backward", kinds=_ANY),
    _Happening("loop", {"refilled": True}, field="refill", kinds=_ANY),
    _Happening("loop", {"closure": True}, field="closure"),
    _Happening("constrained", {"constrained": True}, field="constrained", slow_to_trace=True),
    _Happening("zero-parameters", {"zero-parameters": True}, "alone"),
    _Happening("loss-scaling", {"loss-scaling": True}, unless="overflows", slow_to_trace=True),
    _Happening("late", {"late": True}, kinds=_ANY),
    _Happening("tensor-rate", {"tensor-rate": True}, field="tensor_lr", kinds=("optimizer", "schedule")),
    _Happening("second-fit", {"second-fit": 12}, field="second_fit", kinds=("schedule",)),
    _Happening("past-end", {"past-end": True}, field="past_end", kinds=("schedule",)),
]
_CLASHES: list[tuple[dict[str, Any], dict[str, Any]]] = [
    ({"late": True}, {"varying-rate": "scheduler"}),  # the schedule is a table of a few steps
    ({"tensor-rate": True}, {"varying-rate": "scheduler"}),
    ({"closure": True}, {"loss-scaling": True}),
    ({"sparse": "rows"}, {"memory": "gradients"}),
    ({"sparse": "repeats"}, {"memory": "gradients"}),
]
"""Events that no scenario can have together."""


def choices(stage: Stage) -> list[Choice]:
    """Every option value and event of a target."""
    return [*_option_choices(stage.info), *_event_choices(stage)]


def _option_choices(info: Info) -> Iterator[Choice]:
    required = options.required_values(info)
    for name in options.settable(info):
        values = options.values(info, name)
        if values and name not in required:
            yield Choice(name, grade="default")
        for index, value in enumerate(values):
            yield Choice(name, {name: value}, grade=_grade(info, name, value, index))


def _grade(info: Info, name: str, value: Any, index: int) -> Grade:
    if value in ("bfloat16", "float16"):
        return "coarse"
    # Every case has a learning rate, and `varying-rate` changes it, so its own values need no company.
    if name == info.rate or (value == 0 and options.is_scale(name)):
        return "alone"
    return "edge" if index else "ordinary"


def _event_choices(stage: Stage) -> Iterator[Choice]:
    info = stage.info
    for each in _HAPPENINGS:
        is_offered = info.kind in each.kinds and (not each.field or each.field in info.events)
        if (
            is_offered
            and each.unless not in info.lacks
            and not (stage.sparse_only and each.factor in ("tensors", "no-gradient"))
        ):
            yield Choice(each.factor, events=each.events, grade=each.grade, slow_to_trace=each.slow_to_trace)
    for index, method in enumerate(info.resumes):
        yield Choice("resume", events={"resume": method}, slow_to_trace=index > 0)
    for way in info.compositions:
        yield Choice("composed", events={"composed": way})
    for call, moment in itertools.product(info.methods, ("call-before", "call-during")):
        yield Choice("call", events={moment: call}, slow_to_trace=True)
    if info.kind == "optimizer" and info.rate:
        yield Choice("varying-rate", events={"varying-rate": True})
        yield Choice("varying-rate", events={"varying-rate": "scheduler"})
    own = [[name, options.values(info, name)[0]] for name in options.numeric(info)]
    varying = [pair for pair in own if pair[0] != info.rate]
    if varying and "changes" in info.events:
        # All the options together meet every other choice. Each by itself says which is at fault.
        yield Choice("varying", events={"varying-all": varying}, slow_to_trace=True)
        yield from (Choice("varying", events={"varying": pair}, grade="alone") for pair in varying)
    if info.groups and not stage.sparse_only:
        yield Choice("tensors", events={"tensors": "many"}, grade="alone")
        if own:
            yield Choice("group", events={"group-all": own})
        yield from (Choice("group", events={"group": pair}, grade="alone") for pair in own)


def needs(all_choices: Sequence[Choice], choice: Choice) -> list[int]:
    """The indices of the choices without which `choice` does nothing."""
    names = [name for option in choice.options for name in options.enablers(option)]
    if choice.factor == "call":
        names = list(options.ACTED_ON_BY_METHODS)
    return [i for i, other in enumerate(all_choices) if other.factor in names and other.grade == "ordinary"]


def clashes(all_choices: Sequence[Choice]) -> list[frozenset[int]]:
    """The pairs of choices that no scenario can have, or that would take too long."""
    places = {repr(choice.events): index for index, choice in enumerate(all_choices)}
    found = [frozenset(places.get(repr(events), -1) for events in clash) for clash in _CLASHES]
    # Tiny blocks cut a big matrix into thousands, and Shampoo takes the roots of each.
    blocks = [index for index, choice in enumerate(all_choices) if any(map(_BLOCK.fullmatch, choice.options))]
    big = [
        index for index, choice in enumerate(all_choices) if KINDS_OF_EVENT["big"].occurs_in(choice.events)
    ]
    return [*(pair for pair in found if -1 not in pair), *map(frozenset, itertools.product(blocks, big))]


def case_of(info: Info, chosen: Iterable[Choice] = (), /, **events: Any) -> Case:
    """The case with these choices. It states each required option that `fixed.py` does not supply."""
    implied = fixed.required(info)
    own = dict(options.required_values(info))
    events.setdefault("steps", _STEPS[info.kind])
    for choice in chosen:
        own |= choice.options
        events |= choice.events
    stated = {k: v for k, v in own.items() if k not in implied or implied[k] != v or k == info.rate}
    if info.rate in implied and not any(info.rate in choice.options for choice in chosen):
        del stated[info.rate]
    return Case(options=stated, events=events)


def defaults(info: Info) -> Case:
    """The case in which nothing is chosen that need not be, not even the learning rate."""
    return case_of(info, defaults=True, steps=_DEFAULT_STEPS[info.kind])


def special(info: Info, usual: Sequence[Choice], is_own: bool) -> Iterator[Case]:
    """The cases that combine with nothing, because they are long or are about one moment.

    `usual` are the options that most training has on.
    """
    if info.kind == "schedule":
        yield case_of(info, [Choice("", options.stretched(info, _STRETCH))], stretched=_STRETCH)
        for method, step, way in itertools.product(info.resumes, _RESUME_POINTS, ["", *info.compositions]):
            if "tensor_lr" in info.events:  # only a scheduler with a state of its own has moments
                composed = {"composed": way} if way else {}
                yield case_of(info, **{"resume": method, "resume-at": step, **composed})
    elif info.kind == "recipe":
        yield case_of(info, **{"own-schedule": True, "steps": _LONG_STEPS})
        for steps in () if info.at_peak else (50, 10_000):
            yield case_of(info, **{"rates-only": True, "steps": steps})
        for method in info.resumes:
            yield case_of(info, **{"resume": method, "own-schedule": True, "steps": 36})
    else:
        if is_own:
            yield case_of(info, usual, steps=_LONG_STEPS)
        if "layout" in info.events and info.resumes:
            yield case_of(info, usual, tensors="kernels", memory="state", resume=info.resumes[0])
