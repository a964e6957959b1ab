"""Finds an optimizer's answer to every trait of its family, on each path and dtype, and confirms them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from optconform.adapters.scenario import Path
from optconform.reference.bounded import PRECISIONS
from optconform.reports.findings import NO_CASE, Case, Question
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import exhibits, probes
from .experiment import Experiment, Schedules, Setup, prepare
from .family import FamilySearch, Member
from .judge import SEPARATION, Trial, Verdict
from .observation import Observation
from .probes import MAIN, Probe
from .roles import Binding

Known = dict[str, Sequence[str]]
"""The answers that are still possible for each trait that has been probed."""


@dataclass(frozen=True)
class Identity:
    """The rule that a target follows."""

    schedules: Schedules
    binding: Binding | None
    """None if no family fits."""
    known: dict[tuple[str, str], Known]
    """By path and dtype."""


def identify(
    subject: Subject,
    notes: Notes,
    seed: int = 0,
    paths: Sequence[Path] = (),
    dtypes: Sequence[str] = (*probes.FULL, *probes.HALF),
    wanted: Sequence[Probe] = probes.ALL,
) -> Identity:
    """Notes which rule the subject follows, by default on all its paths. `seed` is the confirmation run's."""
    search = FamilySearch(subject, notes, seed)
    member = search.run() if subject.info.rate else None
    known: dict[tuple[str, str], Known] = {}
    if not member:
        return Identity(search.schedules, None, known)
    for path in paths or subject.paths:
        for dtype in dtypes:
            # What a probe here does not ask again is taken from this path in float32, or from the first path.
            earlier = known.get((path.name, "float32")) or known.get((subject.paths[0].name, "float32"), {})
            identification = Identification(subject, notes, member, path, dtype, dict(earlier))
            identification.run_probes(wanted)
            known[path.name, dtype] = identification.known
            may_be_other = subject.library or member.main.reads_loss
            if len(known) == 1 and may_be_other and _only_resembles(notes):
                return Identity(search.schedules, None, {})
    return Identity(search.schedules, member.setup.binding, known)


def _only_resembles(notes: Notes) -> bool:
    """Takes the family back if the very first path leaves its rule, and says whether it did.

    Many of a library's algorithms are a known rule on the main probe's one vector, and their own on matrices.
    One that reads the loss may be a known rule only while the loss is large.
    """
    departure = next((finding for finding in notes.findings if finding.status == "unknown"), None)
    if departure:
        detail = f"It follows {notes.family} on the first probe, but is another algorithm. {departure.detail}"
        family = structs.replace(departure, kind="family", case=NO_CASE, detail=detail, rivals={})
        notes.findings = [*(finding for finding in notes.findings if finding.kind == "path"), family]
        notes.family, notes.exhibits = "", []
    return departure is not None


def applies(probe: Probe, setup: Setup) -> bool:
    """Whether a probe has anything to ask of this target."""
    info, binding = setup.info, setup.binding
    needs = {*probe.needs, *probe.fields.get("changes", ())}
    if probe.family and probe.family != binding.family.name:
        return False
    if ("resume" in probe.fields and not info.resumes) or (probe is probes.GROUPS and not info.groups):
        return False
    if info.at_peak and probe is probes.OWN_SCHEDULE:
        return False
    if info.kind == "recipe":  # its hyperparameters are its own
        return not needs and probe is not probes.ALL_OPTIONS and probe.dtypes != probes.HALF
    return needs <= {"lr", *binding.names} and probe is not probes.OWN_SCHEDULE


def reaches(probe: Probe, subject: Subject, path: Path, dtype: str) -> bool:
    """Whether a probe is played on this path and dtype. Slow and compiled paths get fewer."""
    if dtype not in probe.dtypes:
        return False
    if probe.reach == "everywhere":
        if path.slow and path.traced and subject.info.kind != "recipe":
            return dtype == ("float32" if probe is MAIN else "float64")
        return True
    if dtype == "float64" and len(probe.dtypes) > 1 and (path.slow or path.traced):
        return False  # float64 repeats only what can go otherwise in it
    if probe.reach == "first":
        return path == subject.paths[0]
    if probe.reach == "traced" and path.traced:
        first_traced = next(other for other in subject.paths if other.traced)
        return path == first_traced or "confirmation" in probe.asks
    return not path.traced


@dataclass
class Identification:
    """The probes of one path and dtype."""

    subject: Subject
    notes: Notes
    member: Member
    path: Path
    dtype: str
    known: Known

    @property
    def is_first(self) -> bool:
        return (self.path, self.dtype) == (self.subject.paths[0], "float32")

    def run_probes(self, wanted: Sequence[Probe]) -> None:
        """Notes each probe's answers, and then what they all show of the step's inputs and arithmetic."""
        played: list[tuple[Observation, Trial | None]] = []
        for probe in wanted:
            if not applies(probe, self.member.setup):
                continue
            if not reaches(probe, self.subject, self.path, self.dtype):
                continue
            observation = self._observe(prepare(self.member.setup, probe, self.path, self.dtype))
            fits = False
            if observation:
                trial, strict = self._examine(observation)
                played.append((observation, strict))
                fits = bool(trial.fitting)
            if probe is MAIN and not fits:
                return  # every later probe would only repeat this
        if played and self.dtype == "float32" and not self.path.traced:
            self._note_inputs([observation for observation, _ in played])
        if played and self.dtype == "float64" and self.subject.info.kind != "recipe":
            self._note_arithmetic(played)

    def _observe(self, experiment: Experiment) -> Observation | None:
        probe, family = experiment.probe, experiment.binding.family
        if probe is MAIN and self.is_first:
            return Observation(experiment, self.member.main)
        try:
            return Observation(experiment, self.subject.play(experiment.scenario))
        except Failed as failure:
            traits = [t for t in probe.asks if t in ("confirmation", "look-ahead") or family.answers(t)]
            optional = probe.optional or (probe is MAIN and failure.stage == "build")
            for trait in traits or ["momentum-rule" if family.name == "sgd" else "family"]:
                self.notes.add_failure(
                    experiment.scenario, Question(trait, Case(probe.case)), failure, optional
                )
            return None

    def _examine(self, observation: Observation) -> tuple[Trial, Trial | None]:
        """Judges one played probe, notes its traits, and narrows `known`."""
        probe, relevant = observation.experiment.probe, observation.relevant()
        asked = [trait for trait in probe.asks or relevant if trait in relevant]
        trial, strict = observation.judge({t: answers for t, answers in self.known.items() if t not in asked})
        verdicts = {trait: trial.verdict(trait) for trait in asked}
        if "confirmation" in probe.asks or (probe is MAIN and not asked and not trial.fitting):
            verdicts["confirmation"] = trial.overall("confirmed")
        elif "look-ahead" in probe.asks:
            verdicts["look-ahead"] = _look_ahead(observation, trial)
        elif probe is MAIN and self.notes.family == "sgd" and "momentum-rule" not in asked:
            detail = "It has no momentum, and without it the rules are the same."
            verdicts["momentum-rule"] = replace(trial.overall("rule-1", "rule-2"), detail=detail)
        for trait, verdict in verdicts.items():
            verdict.add_to(self.notes, observation.scenario, Question(trait, Case(probe.case)))
        if trial.fitting and not probe.case and "confirmation" not in probe.asks:
            self.known.update({trait: trial.open_answers(trait) for trait in trial.choices})
        if self.is_first and self.notes.family == "sgd":
            exhibits.add(self.notes, observation)
        return trial, strict

    def _note_inputs(self, observations: Sequence[Observation]) -> None:
        altered = [observation for observation in observations if observation.trajectory.altered]
        shown = altered[0] if altered else observations[-1]
        answer = "overwritten" if altered else "untouched"
        self.notes.add(shown.scenario, Question("inputs"), "identified", answer=answer)

    def _note_arithmetic(self, played: Sequence[tuple[Observation, Trial | None]]) -> None:
        question = Question("arithmetic")
        for observation, strict in played:
            if strict:
                rivals = {"float64": strict.best.gap()}
                self.notes.add(observation.scenario, question, "identified", answer="float32", rivals=rivals)
                return
        self.notes.add(played[-1][0].scenario, question, "identified", answer="float64")


def _look_ahead(observation: Observation, stored: Trial) -> Verdict:
    """The textbook's look-ahead point moves by −ηg + α_{k+1}v: rule 1's stored form, with the next α."""
    alpha = observation.hyperparameters["momentum"] + np.zeros((observation.scenario.steps, 1))
    precision = PRECISIONS[observation.scenario.dtype]
    next_momentum = np.vstack([alpha[1:], alpha[-1:]])
    textbook = observation.trial({"momentum-rule": ["rule-1"]}, precision, next_momentum=next_momentum)
    if textbook.fitting:
        return textbook.overall("equals-textbook")
    if textbook.best.margin < SEPARATION:
        return stored.overall("equals-textbook", "differs")
    return replace(stored.overall("differs"), rivals={"equals-textbook": textbook.best.gap()})
