"""Finds an optimizer's family, then its answer to every trait on each path and dtype, then confirms them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from optconform.adapters.scenario import Path, Trajectory
from optconform.reference.bounded import PRECISIONS
from optconform.running.subject import Subject
from optconform.running.workers import Failed

from . import exhibits, probes, roles
from .experiment import Experiment
from .judge import SEPARATION, Trial, Verdict
from .probes import MAIN, Probe
from .roles import Binding

Known = dict[str, Sequence[str]]
"""The answers that are still possible for each trait that has been probed."""

_FAMILY_WORDS = (
    "sgd",
    "momentum",
    "adam",
    "adamw",
    "amsgrad",
    "nadam",
    "adamax",
    "rmsprop",
    "adagrad",
    "adadelta",
    "lion",
)


def identify(subject: Subject, seed: int = 0) -> "Study":
    """Adds the subject's findings about named rules. `seed` is the confirmation run's."""
    study = Study(subject, seed)
    if subject.info.rate and study.find_family():
        for path in subject.paths:
            for dtype in (*probes.FULL, *probes.HALF):
                study.sit(path, dtype)
                if not study.expected and any(
                    f.status == "unknown" and f.dtype == "float32" for f in subject.findings
                ):
                    # It only resembles the family, as sign descent does on impulses. Recordings describe it.
                    subject.findings = [finding for finding in subject.findings if finding.kind == "path"]
                    subject.family, subject.exhibits = "", []
                    return study
    return study


class Study:
    """What is known so far about one optimizer."""

    binding: Binding
    main: Trajectory
    """The main probe's, from which the family was found."""

    def __init__(self, subject: Subject, seed: int) -> None:
        self.subject, self.seed, self.rates = subject, seed, "any"
        self.known: dict[tuple[str, str], Known] = {}
        # A name never decides an answer. It only says whether finding none deserves attention.
        word = subject.name.rpartition(".")[2].lower().removesuffix("optimizer")
        self.expected = subject.is_own or word in _FAMILY_WORDS

    def experiment(self, probe: Probe, binding: Binding, path: Path, dtype: str) -> Experiment:
        return Experiment(probe, self.subject.info, binding, path, dtype, self.rates, self.seed)

    def judge(self, experiment: Experiment, known: Known, asked: Sequence[str]) -> tuple[Trial, Trial | None]:
        """The trial and, if float64 fits only as precisely as float32, the one at its own precision."""
        family, dtype = experiment.binding.family, experiment.scenario.dtype
        choices = {t: (t not in asked and known.get(t)) or family.answers(t) for t in experiment.relevant()}
        trial = experiment.trial(choices, PRECISIONS[dtype])
        if not trial.fitting and dtype == "float64":
            coarse = experiment.trial(choices, PRECISIONS["float32"])
            if coarse.fitting:
                return coarse, trial
        return trial, None

    def find_family(self) -> bool:
        """Tries the main probe of each family that the target's options allow."""
        subject, misses, failure = self.subject, [], None
        for binding in self.bindings():
            try:
                experiment, trajectory = self.play_main(binding)
            except Failed as error:
                failure = failure or (self.experiment(MAIN, binding, subject.paths[0], "float32"), error)
                continue
            for experiment.binding in binding.variants():
                experiment.observe(trajectory)
                trial, _ = self.judge(experiment, {}, ())
                if trial.fitting and not trial.vacuous:
                    self.binding, self.main = experiment.binding, trajectory
                    subject.family = binding.family.name
                    self.report(experiment, "family", trial.overall(subject.family))
                    return True
                if experiment.binding is binding:
                    misses.append((binding, experiment, trial))

        if misses and self.expected:
            self.report_miss(*max(misses, key=lambda miss: (miss[2].best.step, len(miss[0].names))))
        elif failure and self.expected:
            for trait in ["family"] + ["momentum-rule"] * (failure[0].binding.family.name == "sgd"):
                subject.note_failure(failure[0].scenario, trait, failure[1], optional=False)
        return False

    def bindings(self) -> Iterator[Binding]:
        yield from roles.guesses(self.subject.info, self.subject.is_own)
        if binding := roles.plain_sgd(self.subject.info):
            yield replace(binding, built_in={"momentum": self.reveal_momentum(binding)})

    def reveal_momentum(self, binding: Binding) -> float:
        """The factor by which an impulse fades from step to step at a constant rate."""
        probe = replace(MAIN, fields={"lr": np.full(6, 0.25)} if self.rates == "any" else {})
        try:
            theta = self.subject.play(
                self.experiment(probe, binding, self.subject.paths[0], "float64").scenario
            ).theta
        except Failed:
            return 0.0
        moves = np.diff(theta[:3, 0])
        return (
            float(f"{moves[1] / moves[0]:.7g}") if len(moves) == 2 and abs(moves[1]) < abs(moves[0]) else 0.0
        )

    def play_main(self, binding: Binding) -> tuple[Experiment, Trajectory]:
        """Plays the main probe with the freest kind of schedule that the target can express."""
        while True:
            experiment = self.experiment(MAIN, binding, self.subject.paths[0], "float32")
            try:
                return experiment, self.subject.play(experiment.scenario)
            except Failed as failure:
                if failure.stage != "unsupported" or self.rates != "any":
                    raise
                self.rates = "own" if self.subject.info.kind == "recipe" else "inverse-time"

    def report(self, experiment: Experiment, trait: str, verdict: Verdict) -> None:
        evidence = {"gap": verdict.gap, "rivals": verdict.rivals, "detail": verdict.detail}
        self.subject.note(experiment.scenario, trait, verdict.status, verdict.answer, **evidence)

    def report_miss(self, binding: Binding, experiment: Experiment, trial: Trial) -> None:
        experiment.binding, hint = binding, " Recordings still gate it."
        experiment.observe(experiment.trajectory)
        lr = experiment.scenario.lr
        if (
            lr is not None
            and experiment.trial(trial.choices, PRECISIONS["float32"], lr=0 * lr[:, None] + lr.max()).fitting
        ):
            hint = " It ignored the learning rate that was set, and kept the one that it was built with."
        whole = trial.overall(binding.family.name)
        self.report(experiment, "family", replace(whole, detail=whole.detail + hint))
        if binding.family.name == "sgd":
            verdict = trial.verdict("momentum-rule") if "momentum-rule" in trial.choices else whole
            self.report(experiment, "momentum-rule", replace(verdict, detail=verdict.detail + hint))
            exhibits.add(self.subject, experiment)

    def wanted(self, path: Path, dtype: str) -> Iterator[Probe]:
        """The probes for one path and dtype."""
        info, paths, names = self.subject.info, self.subject.paths, {"lr", *self.binding.names}
        is_recipe, first_traced = info.kind == "recipe", next((p for p in paths if p.traced), None)
        for probe in [MAIN, *probes.PROBES, *probes.CONFIRMATIONS, *[probes.OWN_SCHEDULE] * is_recipe]:
            # Where steps are dear, float64 repeats only what can go otherwise in it.
            repeated = dtype == "float64" and len(probe.dtypes) > 1 and (path.slow or path.traced)
            here = {
                "everywhere": not (path.slow and path.traced)
                or (probe is MAIN) == (dtype == "float32")
                or is_recipe,
                "traced": not repeated
                and (not path.traced or path == first_traced or "confirmation" in probe.asks),
                "untraced": not repeated and not path.traced,
                "first": not repeated and path == paths[0],
            }[probe.reach]
            needs = {*probe.needs, *probe.fields.get("changes", ())}
            if (
                here
                and dtype in probe.dtypes
                and probe.family in ("", self.binding.family.name)
                and (not needs or (needs <= names and not is_recipe))
                and (info.resumes or "resume" not in probe.fields)
                and (info.groups or probe.case != "groups")
                and not (is_recipe and (dtype in probes.HALF or probe.case == "all-options"))
            ):
                yield probe

    def sit(self, path: Path, dtype: str) -> None:
        """Runs every probe that one path and dtype gets."""
        subject = self.subject
        earlier = self.known.get((path.name, "float32")) or self.known.get(
            (subject.paths[0].name, "float32"), {}
        )
        known = self.known[path.name, dtype] = dict(earlier)
        altered, strict, last = None, None, None
        for probe in self.wanted(path, dtype):
            experiment = self.experiment(probe, self.binding, path, dtype)
            try:
                again = probe is MAIN and (path, dtype) == (subject.paths[0], "float32")
                trajectory = self.main if again else subject.play(experiment.scenario)
            except Failed as failure:
                own = [
                    t
                    for t in probe.asks
                    if t in ("confirmation", "look-ahead") or self.binding.family.answers(t)
                ]
                for trait in own or ["momentum-rule" if subject.family == "sgd" else "family"]:
                    optional = probe.optional or (probe is MAIN and failure.stage == "build")
                    subject.note_failure(experiment.scenario, _named(trait, probe), failure, optional)
                if probe is MAIN:
                    return
                continue
            experiment.observe(trajectory)
            last, altered = experiment, altered or (experiment if trajectory.altered else None)
            trial, finer = self.examine(experiment, known)
            strict = strict or (finer and (experiment, finer))
            if path == subject.paths[0] and dtype == "float32" and subject.family == "sgd":
                exhibits.add(subject, experiment)
            if probe is MAIN and not trial.fitting:
                return  # every later probe would only repeat this
        if last and dtype == "float32" and not path.traced:
            subject.note(
                (altered or last).scenario, "inputs", "identified", "overwritten" if altered else "untouched"
            )
        if last and dtype == "float64" and subject.info.kind != "recipe":
            rivals = {"float64": strict[1].best.gap()} if strict else {}
            scenario = (strict[0] if strict else last).scenario
            subject.note(
                scenario, "arithmetic", "identified", "float32" if strict else "float64", rivals=rivals
            )

    def examine(self, experiment: Experiment, known: Known) -> tuple[Trial, Trial | None]:
        """Judges one played probe, reports its traits, and narrows `known`."""
        probe, relevant = experiment.probe, experiment.relevant()
        asked = [trait for trait in probe.asks or relevant if trait in relevant]
        trial, finer = self.judge(experiment, known, asked)
        for trait in asked:
            self.report(experiment, _named(trait, probe), trial.verdict(trait))
        if trial.fitting and not probe.case and "confirmation" not in probe.asks:
            known.update({trait: trial.open_answers(trait) for trait in trial.choices})
        if "confirmation" in probe.asks:
            self.report(experiment, _named("confirmation", probe), trial.overall("confirmed"))
        elif "look-ahead" in probe.asks:
            self.report(experiment, _named("look-ahead", probe), _look_ahead(experiment, trial))
        elif probe is MAIN and not asked and not trial.fitting:
            self.report(experiment, "confirmation", trial.overall("confirmed"))
        elif probe is MAIN and self.subject.family == "sgd" and "momentum-rule" not in asked:
            detail = "It has no momentum, and without it the rules are the same."
            verdict = replace(trial.overall("rule-1 | rule-2"), detail=detail)
            self.report(
                experiment,
                "momentum-rule",
                replace(verdict, status="indistinguishable") if trial.fitting else verdict,
            )
        return trial, finer


def _named(trait: str, probe: Probe) -> str:
    return f"{trait}:{probe.case}" if probe.case else trait


def _look_ahead(experiment: Experiment, stored: Trial) -> Verdict:
    """The textbook's look-ahead point moves by −ηg + α_{k+1}v: rule 1's stored form, with the next α."""
    alpha = experiment.exact["momentum"] + np.zeros((experiment.scenario.steps, 1))
    precision = PRECISIONS[experiment.scenario.dtype]
    choices = {"momentum-rule": ["rule-1"]}
    next_momentum = np.vstack([alpha[1:], alpha[-1:]])
    textbook = experiment.trial(choices, precision, next_momentum=next_momentum)
    if not textbook.fitting and textbook.best.margin < SEPARATION:
        return replace(stored.overall("equals-textbook | differs"), status="indistinguishable")
    if textbook.fitting:
        return textbook.overall("equals-textbook")
    return replace(stored.overall("differs"), rivals={"equals-textbook": textbook.best.gap()})
