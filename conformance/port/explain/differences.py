"""The differences between two ways of training one model. `port` and `compare` both find them here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from optconform.adapters.recipe import Tensor
from optconform.reference.engine import OFF, Rule
from optconform.reference.traits import TRAITS
from optconform.reports.summary import few

from ..read.clipping import Clipping
from ..read.curves import FLOAT32_ERROR, allowance
from ..read.values import Value

_TITLES = {
    "epsilon": "Where ε goes",
    "epsilon-with-momentum": "Where ε goes",
    "weight-decay": "How weight decay is applied",
    "amsgrad": "AMSGrad's maximum",
    "nesterov": "Nesterov momentum",
    "dampening": "Dampening",
    "bias-correction": "Bias correction",
}
_WORDS = {"lr": "the learning rate", "weight_decay": "weight decay", "eps": "ε", "beta1": "β₁", "beta2": "β₂"}


@dataclass(frozen=True, eq=False)
class TensorSetup:
    """How one tensor is trained. A role that is off is left out."""

    rule: Rule
    flags: frozenset[str]
    values: Mapping[str, Value]
    defaults: frozenset[str] = frozenset()
    """The roles whose value is known to be the optimizer's default."""

    def value(self, role: str) -> Value:
        return self.values.get(role, Value(0.0))


@dataclass(frozen=True)
class TrainingSetup:
    """How a model is trained."""

    settings: Sequence[TensorSetup | None]
    """For each tensor. None if it is frozen."""
    clipping: Clipping | None = None
    accumulation: int = 1
    averages: bool = True


@dataclass(frozen=True)
class SetupDifference:
    """One difference: what each side does, and the change that makes the first side act as the second."""

    title: str
    first: str
    second: str
    change: Callable[[TrainingSetup], TrainingSetup] = field(compare=False)


def title_of(trait: str) -> str:
    return _TITLES.get(trait, f"The {trait.replace('-', ' ')}")


def word_for(role: str) -> str:
    return _WORDS.get(role, role)


class SetupPair:
    """Two setups over the same tensors, for a run of `steps`."""

    def __init__(
        self, tensors: Sequence[Tensor], first: TrainingSetup, second: TrainingSetup, steps: int
    ) -> None:
        self.tensors, self.first, self.second, self.steps = tensors, first, second, np.arange(steps)
        self.pairs = list(zip(first.settings, second.settings, strict=True))
        self.trained = [(a, b) for a, b in dict.fromkeys(self.pairs) if a and b]
        self.alike = [(a, b) for a, b in self.trained if a.rule.family == b.rule.family]
        self._gaps: dict[object, int | None] = {}

    def differences(self) -> Iterator[SetupDifference]:
        """In the order rule, values, groups, schedule, loop."""
        yield from self._families()
        yield from self._traits()
        yield from self._flags()
        # The other roles mean something else in another family.
        for role in dict.fromkeys(role for pair in self.alike for each in pair for role in each.values):
            if role not in ("lr", "weight_decay"):
                yield from self._values(role, self.alike)
        for role in ("lr", "weight_decay"):
            yield from self._values(role, self.trained)
        yield from self._frozen()
        yield from self._loop()

    def _swap(
        self,
        pairs: Sequence[tuple[TensorSetup | None, TensorSetup | None]],
        edit: Callable[..., TensorSetup | None],
    ) -> Callable[[TrainingSetup], TrainingSetup]:
        """The change that gives the tensors of these pairs `edit(their setting now, the second's)`."""
        chosen = set(pairs)

        def change(setup: TrainingSetup) -> TrainingSetup:
            each = list(zip(setup.settings, self.pairs, strict=True))
            edited = {(now, pair): edit(now, pair[1]) if pair in chosen else now for now, pair in set(each)}
            return replace(setup, settings=[edited[key] for key in each])

        return change

    def _where(self, pairs: Sequence[tuple[TensorSetup | None, TensorSetup | None]]) -> str:
        """The tensors of these pairs, unless they are all that are trained."""
        chosen = set(pairs)
        if chosen == set(self.trained):
            return ""
        names = [tensor.name for tensor, pair in zip(self.tensors, self.pairs, strict=True) if pair in chosen]
        return f", on {names[0]}" + (f" and {len(names) - 1:,} more" if names[1:] else "")

    def _families(self) -> Iterator[SetupDifference]:
        if unlike := [pair for pair in self.trained if pair not in self.alike]:
            first, second = (few(pair[side].rule.family.name for pair in unlike) for side in (0, 1))

            def edit(now: TensorSetup, theirs: TensorSetup) -> TensorSetup:
                kept = {role: now.value(role) for role in ("lr", "weight_decay")}
                return replace(theirs, values={**theirs.values, **kept})

            yield SetupDifference(
                f"The update rule{self._where(unlike)}", first, second, self._swap(unlike, edit)
            )

    def _traits(self) -> Iterator[SetupDifference]:
        for trait, meaning in TRAITS.items():
            asked = [(a, b) for a, b in self.alike if trait in a.rule.answers and trait in b.rule.answers]
            if pairs := [(a, b) for a, b in asked if a.rule[trait] != b.rule[trait]]:

                def edit(now: TensorSetup, theirs: TensorSetup, trait: str = trait) -> TensorSetup:
                    return replace(
                        now, rule=Rule(now.rule.family, {**now.rule.answers, trait: theirs.rule[trait]})
                    )

                first, second = (meaning.answers[each.rule[trait]] for each in pairs[0])
                yield SetupDifference(title_of(trait), first, second, self._swap(pairs, edit))

    def _flags(self) -> Iterator[SetupDifference]:
        for flag in sorted({flag for a, b in self.alike for flag in a.flags ^ b.flags}):
            pairs = [(a, b) for a, b in self.alike if flag in a.flags ^ b.flags]

            def edit(now: TensorSetup, theirs: TensorSetup, flag: str = flag) -> TensorSetup:
                return replace(_with_missing_answers(now, theirs), flags=now.flags ^ {flag})

            first, second = ("on" if flag in each.flags else "off" for each in pairs[0])
            yield SetupDifference(
                f"The option {flag}{self._where(pairs)}", first, second, self._swap(pairs, edit)
            )

    def _values(
        self, role: str, pairs: Sequence[tuple[TensorSetup, TensorSetup]]
    ) -> Iterator[SetupDifference]:
        word = word_for(role)
        sized = [(a, b) for a, b in pairs if not _near(a.value(role).peak, b.value(role).peak)]
        if sized:

            def resize(now: TensorSetup, theirs: TensorSetup) -> TensorSetup:
                mine, wanted = now.value(role), theirs.value(role)
                return _with(now, theirs, role, mine.scaled(wanted.peak / mine.peak) if mine else wanted)

            first, second = (few(f"{pair[side].value(role).peak:g}" for pair in sized) for side in (0, 1))
            title = f"The value of {word}"
            if all(role in each.defaults for pair in sized for each in pair):
                title = f"The default of {word}"
            elif any(len({pair[side].value(role).peak for pair in pairs}) > 1 for side in (0, 1)):
                title = f"The groups of {word}"
            yield SetupDifference(title + self._where(sized), first, second, self._swap(sized, resize))

        gaps = {(a, b): self._widest_gap(a.value(role), b.value(role)) for a, b in pairs}
        if shaped := {pair: step for pair, step in gaps.items() if step is not None}:

            def reshape(now: TensorSetup, theirs: TensorSetup) -> TensorSetup:
                wanted = theirs.value(role)
                return _with(now, theirs, role, wanted.scaled(now.value(role).peak / wanted.peak))

            pair, step = max(shaped.items(), key=lambda item: item[0][0].value(role).peak)
            first, second = (_value_at(each.value(role), step) for each in pair)
            title = f"The schedule of {word}{self._where(list(shaped))}"
            yield SetupDifference(title, first, second, self._swap(list(shaped), reshape))

    def _widest_gap(self, first: Value, second: Value) -> int | None:
        """The step at which two values are furthest apart as shares of their peaks, if they ever are."""
        if not first or not second or not (first.curve or second.curve):
            return None
        if (key := (first.curve, second.curve)) not in self._gaps:
            a, b = (value(self.steps) / value.peak for value in (first, second))
            # Each is a formula that may miss the recipe's numbers by the rounding of float32.
            beyond = np.abs(a - b) - allowance(self.steps, a) - allowance(self.steps, b)
            self._gaps[key] = int(beyond.argmax()) if beyond.max() > 0 else None
        return self._gaps[key]

    def _frozen(self) -> Iterator[SetupDifference]:
        for side, words in enumerate([("frozen", "trained"), ("trained", "frozen")]):
            if pairs := [pair for pair in dict.fromkeys(self.pairs) if not pair[side] and pair[1 - side]]:
                change = self._swap(pairs, lambda _, theirs: theirs)
                yield SetupDifference(f"What is trained{self._where(pairs)}", *words, change)

    def _loop(self) -> Iterator[SetupDifference]:
        first, second = self.first, self.second
        a, b = first.clipping, second.clipping
        if not (a is b or (a and b and a.kind == b.kind and _near(a.limit, b.limit))):
            yield SetupDifference(
                "Gradient clipping", str(a or "none"), str(b or "none"), lambda r: replace(r, clipping=b)
            )
        if _accumulation(first) != _accumulation(second):

            def change(setup: TrainingSetup) -> TrainingSetup:
                return replace(setup, accumulation=second.accumulation, averages=second.averages)

            yield SetupDifference(
                "Gradient accumulation", _accumulation(first), _accumulation(second), change
            )


def _near(a: float, b: float) -> bool:
    return abs(a - b) <= FLOAT32_ERROR * max(abs(a), abs(b))


def _with_missing_answers(now: TensorSetup, theirs: TensorSetup) -> TensorSetup:
    """`now`, with the other side's answers to the traits that only matter once an option is on."""
    if now.rule.family != theirs.rule.family:
        return now
    return replace(now, rule=Rule(now.rule.family, {**theirs.rule.answers, **now.rule.answers}))


def _with(now: TensorSetup, theirs: TensorSetup, role: str, value: Value) -> TensorSetup:
    values = {**now.values, role: value}
    if not value and role in OFF:
        del values[role]
    return replace(_with_missing_answers(now, theirs), values=values)


def _value_at(value: Value, step: int) -> str:
    if not value.curve:
        return f"it stays at {value.factor:g}"
    return f"{value(np.array([step]))[0]:.4g} at step {step:,} ({value.curve.describe()})"


def _accumulation(setup: TrainingSetup) -> str:
    if setup.accumulation == 1:
        return "none"
    return f"the {'mean' if setup.averages else 'sum'} of {setup.accumulation} batches"
