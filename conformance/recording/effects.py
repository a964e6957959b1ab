"""Plays each choice by itself, beside the same case without it, to learn which options have an effect."""

from optconform.adapters.scenario import Path
from optconform.gate.difference import between

from . import options, tolerance
from .choice_table import ChoiceTable
from .covering import Row
from .recorder import Played

_NO_EFFECT = "it had no effect in the cases tried."


class OptionEffects:
    """What one target's choices do on its first path."""

    def __init__(self, table: ChoiceTable, path: Path) -> None:
        self.table, self.path = table, path
        self.choices, self.recordings = table.choices, table.recordings
        self.usual = frozenset(table.having("ordinary", names=options.USUALLY_ON))
        """The options that each choice is tried on top of."""
        self.effective: set[str] = set()
        """The factors that were seen to change a step."""
        self.doubts: dict[str, str] = {}
        """For a factor, why one of its values showed nothing. Another value may yet."""

    def measure(self) -> None:
        """Plays the cases."""
        plain = self.table.case(())
        self.recordings.keep(plain, self.path.name, self.recordings.record(plain, self.path.name))
        if not self.recordings.record(self.table.case(self.usual), self.path.name).recording:
            self.usual = frozenset()
        for index, choice in enumerate(self.choices):
            is_weighed = bool(choice.options) or choice.factor == "call"
            if choice.grade == "default" or (self.path.slow and not is_weighed):
                continue
            if self.path.slow and choice.grade == "edge" and choice.factor in self.effective:
                # Its steps can wait for the pairs.
                self.table.ask_if_accepted(self._completed({index}), self.path)
                continue
            row, played = self._play(index)
            if is_weighed:
                self._weigh(index, row, played)
            if choice.options and choice.grade == "ordinary" and not self.path.slow:
                self._try_without_each_usual(index, row)
            if choice.factor == "loop":
                self._try_loop(index, row, played)
            if self.table.info.kind == "schedule" and choice.options and choice.grade == "ordinary":
                self._try_with_namesakes(index, row)

    def exercised(self) -> set[str]:
        """The options that were seen to change a step."""
        return self.effective - {"call"}

    def missed(self) -> dict[str, str]:
        """The other options, each with the reason."""
        missed = {name: why for name, why in self.doubts.items() if name not in (*self.effective, "call")}
        for name in options.settable(self.table.info):
            if not options.values(self.table.info, name):
                missed[name] = "there is no value to try for it."
        return dict(sorted(missed.items()))

    def ignored(self) -> list[str]:
        """The options that the target accepts, and that had no effect."""
        return [name for name, why in self.missed().items() if why == _NO_EFFECT]

    def _completed(self, row: Row | set[int]) -> Row:
        return self.table.covering(self.path).completed(row)

    def _play(self, index: int) -> tuple[Row, Played]:
        """Plays a choice on top of the usual options, or alone if it is refused beside them."""
        factor = self.choices[index].factor
        row = self._completed(
            {index, *(other for other in self.usual if self.choices[other].factor != factor)}
        )
        played = self.table.record(row, self.path)
        alone = self._completed({index})
        if played.failure and not any(conflict <= alone for conflict in self.table.conflicts[self.path.name]):
            return alone, self.table.record(alone, self.path)
        return row, played

    def _try_without_each_usual(self, index: int, row: Row) -> None:
        """These cases say which of the usual options a fault of this one needs."""
        for usual in sorted(self.usual - self._completed({index})):
            self.table.record(row - {usual}, self.path)

    def _try_loop(self, index: int, row: Row, played: Played) -> None:
        """Tries a way to hand over gradients. A target may ignore it, as some do a closure."""
        if played.recording and not tolerance.is_telling(played.recording):
            self.table.idle.add(index)
        # Weight decay copies the gradient, and so hides state that is the gradient itself.
        self.table.record(row - set(self.table.having("ordinary", names=["weight_decay"])), self.path)

    def _try_with_namesakes(self, index: int, row: Row) -> None:
        """Tries an option that did nothing beside each that starts with the same word, such as `warmup`."""
        factor = self.choices[index].factor
        for other in self.table.having("ordinary"):
            name = self.choices[other].factor
            is_namesake = name != factor and name.split("_")[0] == factor.split("_")[0]
            if is_namesake and factor not in self.effective:
                together = self._completed(row | {other})
                self._weigh(index, together, self.table.record(together, self.path))

    def _weigh(self, index: int, row: Row, played: Played) -> None:
        """Finds out whether a choice made a difference."""
        factor = self.choices[index].factor
        if not played.recording:
            self.doubts.setdefault(factor, f"it refuses the value. {played.failure}")
            return
        case, without = self.table.case(row), self.table.case(row - {index})
        if without == case:  # the option is required, so it is compared with another of its values
            other_value = self.table.having("edge", "alone", names=[factor])[:1]
            without = self.table.case((row - {index}).union(other_value))
        reference = self.recordings.record(without, self.path.name).recording
        if without == case or not reference or between(reference, played.recording):
            self.effective.add(factor)
        elif factor == "call":
            self.table.idle.add(index)
        else:
            self.doubts[factor] = _NO_EFFECT
        if reference and tolerance.is_telling(reference) and not tolerance.is_telling(played.recording):
            self.table.idle.add(index)
