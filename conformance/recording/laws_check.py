"""Holds one target against every law, and notes a finding for each law, path and dtype."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optconform.adapters.scenario import Path, Scenario
from optconform.probing.judge import Fit
from optconform.reports.findings import LAW, OBJECT, Case, Question
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import laws_pairs, options
from .laws import BROKEN, HOLDS, LAWS, VARIATIONS, Variation
from .laws_pairs import Size
from .laws_runs import Pair, Player, Ruling

_ZERO_GRADIENT = VARIATIONS["zero-gradient"]


def check(subject: Subject, notes: Notes) -> None:
    """Adds the findings about laws. A recipe gets none: its optimizer's class is the target for that."""
    if subject.info.kind == "recipe":
        return
    player = Player(subject)
    for path in subject.paths:
        # Each run on a traced path costs a compilation, which is spent only on what the user singled out.
        if not path.traced or subject.is_own or path.on_request:
            _PathCheck(player, path, notes).run()


class _PathCheck:
    def __init__(self, player: Player, path: Path, notes: Notes) -> None:
        self.player, self.path, self.notes = player, path, notes
        self.info = player.subject.info
        self.is_brief = path.slow or path.traced
        self.info_with_one_resume = replace(self.info, resumes=self.info.resumes[:1])
        self.usual = laws_pairs.usual_options(self.info)

    def run(self) -> None:
        size = self.find_start()
        if size is None:
            return
        featured = self.with_features(size)
        laws = ["resume", "maximize"] if self.is_brief else [law for law in LAWS if law != "finite"]
        for law in laws:
            variations = [variation for variation in VARIATIONS.values() if variation.law == law]
            self.note([ruling for each in variations for ruling in self.rulings(each, size, featured)])
        if self.info.kind != "optimizer":
            return
        if not self.path.traced and (self.player.subject.is_own or not self.path.slow):
            self.note(self.in_half_precision(laws_pairs.in_half_precision(size)))
        dtypes = ["float32", "float16"] if self.is_brief else ["float32", "float16", "bfloat16"]
        for dtype in dtypes:
            self.note([self.finite(size, dtype)])

    def find_start(self) -> Size | None:
        """Settles on options and tensors that the target takes. If there are none, notes why."""
        required = options.required(self.info)
        without_rate = {name: value for name, value in self.usual.items() if name != self.info.rate}
        for given in (self.usual, {**required, **without_rate}, required):
            for size in self.sizes():
                if self.accepts(size, given):
                    self.usual = given
                    return size
        plain = self.plain(self.sizes()[0], required)
        try:
            self.player.rows(plain)
            why = "Its plain run is not finite."
        except Failed as failure:
            why = str(failure)
        question = Question(LAW, Case("resume"))
        self.notes.add(plain, question, "unsupported", failure="inexpressible", detail=why)
        self.notes.skipped.append(f"{self.notes.target}: no law could be checked. {why}")
        return None

    def sizes(self) -> list[Size]:
        """Tried in turn, because some optimizers take only matrices."""
        if self.info.kind == "schedule":
            return [
                replace(laws_pairs.SCHEDULE, resume_points=(5,)) if self.is_brief else laws_pairs.SCHEDULE
            ]
        if self.is_brief:
            return [laws_pairs.BRIEF, replace(laws_pairs.BRIEF, shapes=[[2, 2], [1, 3]])]
        return [laws_pairs.USUAL, laws_pairs.MATRICES]

    def plain(self, size: Size, given: dict[str, Any], dtype: str = "float32") -> Scenario:
        return laws_pairs.scenario(self.info, self.path, size, given, dtype)

    def accepts(self, size: Size, given: dict[str, Any]) -> bool:
        plain = self.plain(size, given)
        if not self.is_brief and self.info.kind == "optimizer" and not self.player.played:
            # Watching is slow, so only this one step says whether the target computes in half precision.
            self.stays_finite(replace(plain, gradients=plain.gradients[:1], watch=True))
        return self.stays_finite(plain)

    def stays_finite(self, scenario: Scenario) -> bool:
        try:
            return bool(np.isfinite(self.player.rows(scenario)).all())
        except Failed:
            return False

    def with_features(self, size: Size) -> dict[str, Any]:
        """The usual options, with as many features on as the target takes together."""
        features = laws_pairs.features(self.info, self.path)
        everything = {name: value for feature in features for name, value in feature.items()}
        if self.accepts(size, {**everything, **self.usual}):
            return {**everything, **self.usual}
        chosen = self.usual
        for feature in features:
            if self.accepts(size, {**feature, **chosen}):
                chosen = {**feature, **chosen}
        return chosen

    def rulings(self, variation: Variation, size: Size, featured: dict[str, Any]) -> list[Ruling]:
        """One variation's rulings, up to the first that is broken."""
        found = []
        if self.is_brief:
            option_sets = [featured]
        elif variation.name == "own-options":  # it has a pair for each option already
            option_sets = [self.usual]
        else:
            option_sets = [self.usual, featured]
        for given in option_sets:
            for ruling in self.each_ruling(variation, size, given, every_method=given == featured):
                if ruling.outcome == BROKEN:
                    return [self.simplest(ruling, size, given)]
                found.append(ruling)
        return found

    def each_ruling(
        self, variation: Variation, size: Size, given: dict[str, Any], every_method: bool = True
    ) -> Iterator[Ruling]:
        plain = self.plain(size, given)
        # Saving through a file is slow, and one run with every feature on shows what it leaves out.
        info = self.info if every_method or not plain.gradients.size else self.info_with_one_resume
        for pair in laws_pairs.pairs(variation, info, plain, size):
            ruling = self.player.judge(pair)
            if ruling.outcome == BROKEN and (reason := self.exemption(pair, plain)):
                ruling = Ruling(pair, "refused", reason=reason)
            yield ruling

    def simplest(self, ruling: Ruling, size: Size, given: dict[str, Any]) -> Ruling:
        """The same fault, with every option taken away that it does not need."""
        variation = VARIATIONS[ruling.pair.variation.name]
        for name in [name for name in given if name not in {*options.required(self.info), self.info.rate}]:
            fewer = {other: value for other, value in given.items() if other != name}
            broken = (each for each in self.each_ruling(variation, size, fewer) if each.outcome == BROKEN)
            if simpler := next(broken, None):
                ruling, given = simpler, fewer
        return ruling

    def exemption(self, pair: Pair, plain: Scenario) -> str:
        """Why the algorithm is not meant to keep this law; empty if it is."""
        if self.info.kind == "optimizer" and pair.variation.law == "groups":
            return self.exemption_from_groups(pair, plain)
        if self.info.kind == "optimizer" and pair.variation.law == "complex":
            return self.exemption_from_complex(pair)
        return ""

    def agree(self, pair: Pair, first: Sequence[Scenario], second: Scenario) -> bool:
        """Whether two other runs take the same steps, by the standard of this pair."""
        return self.player.judge(Pair(pair.variation, first, second)).outcome == HOLDS

    def exemption_from_groups(self, pair: Pair, plain: Scenario) -> str:
        # One that estimates its own step size starts with tiny steps, and grows them on steady gradients.
        steady = replace(plain, theta0=np.zeros_like(plain.theta0), gradients=np.abs(plain.gradients))
        if not all(self.agree(pair, laws_pairs.alone(run), run) for run in (plain, steady)):
            return "It couples its tensors by design: they train differently together and apart."
        groups = pair.varied.own_groups
        if groups and not self.agree(pair, [plain], pair.varied):
            apart = zip(laws_pairs.alone(plain), groups, strict=True)
            if self.agree(pair, [replace(one, own_groups=[group]) for one, group in apart], pair.varied):
                return "It obeys a group's option, and by design also uses the constructor's value."
        return ""

    def exemption_from_complex(self, pair: Pair) -> str:
        parts, varied = pair.plain[0], pair.varied
        flattened = replace(parts, shapes=[[math.prod(shape)] for shape in parts.shapes])
        if not self.agree(pair, [parts], flattened):
            return "Its steps depend on a tensor's shape, and the real parts have one axis more."
        rotated = replace(
            varied, theta0=laws_pairs.rotated(varied.theta0), gradients=laws_pairs.rotated(varied.gradients)
        )
        expected = laws_pairs.rotated(self.player.rows(varied))
        if self.stays_finite(rotated) and self.player.close(pair, self.player.rows(rotated), expected):
            return "It takes a complex number by its modulus, by design: rotating inputs rotates the steps."
        return ""

    def in_half_precision(self, size: Size) -> list[Ruling]:
        plain = self.plain(size, self.usual, "bfloat16")
        pairs = laws_pairs.pairs(VARIATIONS["resumed"], self.info_with_one_resume, plain, size)
        return [self.player.judge(pair) for pair in pairs]

    def finite(self, size: Size, dtype: str) -> Ruling:
        """The one law that needs no second run, unless it is broken."""
        moving = self.plain(
            replace(size, steps=1) if self.is_brief else size, options.required(self.info), dtype
        )
        pair = Pair(_ZERO_GRADIENT, [moving], laws_pairs.with_zero_gradient(moving))
        try:
            rows = self.player.rows(pair.varied)
        except Failed as failure:
            # If it takes a step in this dtype at all, then it is the defaults that fail.
            epsilons = options.ordinary(self.info, "eps", "epsilon")
            takes_dtype = self.stays_finite(replace(moving, options={**moving.options, **epsilons}))
            if takes_dtype and failure.stage in ("build", "step"):
                return Ruling(pair, BROKEN, failure=failure)
            return Ruling(pair, "refused", reason=str(failure))
        if np.isfinite(rows).all():
            return Ruling(pair, HOLDS)
        if not self.stays_finite(moving):
            return Ruling(pair, "undecidable", reason="It is not finite with other gradients either.")
        start = np.broadcast_to(pair.varied.theta0, rows.shape)
        return Ruling(pair, BROKEN, Fit(rows, start, np.finfo("float32").max).gap())

    def note(self, rulings: Sequence[Ruling]) -> None:
        """Adds one law's finding. A broken pair outweighs any that hold, and those any that are undecided."""
        order = (BROKEN, HOLDS, "undecidable", "refused")
        ruling = min(rulings, key=lambda each: order.index(each.outcome), default=None)
        if ruling is None:
            return
        varied, law = ruling.pair.varied, ruling.pair.variation.law
        fields: dict[str, Any] = {"detail": ruling.reason}
        if ruling.outcome == "refused":
            self.notes.add(varied, Question(LAW, Case(law)), "unsupported", failure="inexpressible", **fields)
        elif ruling.outcome == "undecidable":
            question = Question(LAW, Case(law))
            self.notes.add(varied, question, "indistinguishable", candidates=(HOLDS, BROKEN), **fields)
        elif ruling.outcome == HOLDS:
            self.notes.add(varied, Question(LAW, Case(law)), "identified", answer=HOLDS)
        else:
            broken = [each for each in rulings if each.outcome == BROKEN]
            fields = {"detail": str(ruling.failure), "failure": "raises"} if ruling.failure else {}
            question = Question(LAW, self.case(broken))
            self.notes.add(varied, question, "identified", answer=BROKEN, gap=ruling.gap, **fields)

    def case(self, broken: Sequence[Ruling]) -> Case:
        """The ways in which the law is broken, and the options that the first of them needs."""
        varied, variation = broken[0].pair.varied, broken[0].pair.variation
        unremarkable = {*options.required(self.info), self.info.rate, "maximize"}
        if varied.dtype != "float32":
            unremarkable |= self.usual.keys()  # nothing was taken away to see whether it is needed
        needed = {
            name: OBJECT if isinstance(value, dict) else value
            for name, value in varied.options.items()
            if name not in unremarkable
        }
        # One script shows every layout, so they are told together where they go wrong in the same way.
        first = varied.options, bool(broken[0].failure)
        alike = [each for each in broken if (each.pair.varied.options, bool(each.failure)) == first]
        told = alike if variation.law == "layout" else broken[:1]
        events: dict[str, Any] = {"variations": [each.pair.variation.name for each in told]}
        if varied.own_groups:
            events["group"] = sorted(varied.own_groups[1])
        if variation.law == "resume":
            events["resume"] = varied.resume
        return Case(variation.law, needed, events)
