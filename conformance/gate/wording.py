"""Says when a change happens, in the terms of the user's own code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from optconform.recording.events import EVENTS, KINDS_OF_EVENT
from optconform.reports import phrases, summary
from optconform.reports.changes import Change
from optconform.reports.findings import Case, Finding, option_text

from .conditions import MOST_RIVALS, Cluster
from .terms import Term


@dataclass(frozen=True)
class Situation:
    """What a probe stands for in real training."""

    when: str = ""
    affects: str = ""
    advice: str = ""


_LOSS_SCALING = "Mixed-precision training with loss scaling."
_EMBEDDINGS = "Models with an embedding layer whose gradient is sparse."
_SITUATIONS = {
    ("overflow-step", "first-step"): Situation(
        "when loss scaling skips the first step",
        "Mixed-precision training with loss scaling, where an overflow in the first step is common.",
    ),
    ("overflow-step", ""): Situation("when loss scaling skips a step", _LOSS_SCALING),
    ("overflow-count", ""): Situation("when loss scaling skips a step", _LOSS_SCALING),
    ("sparse-rows", ""): Situation("with sparse gradients", _EMBEDDINGS),
    ("sparse-repeats", ""): Situation(
        "when an embedding id repeats in a batch",
        "Models with an embedding layer: the more often a token repeats, the more its row is off.",
        "Make the embedding's gradient dense, or add up its repeated rows, before the optimizer gets it.",
    ),
    ("no-gradient", ""): Situation("when a parameter gets no gradient", "Models with unused parameters."),
    ("step-count", ""): Situation("when a parameter gets no gradient", "Models with unused parameters."),
    ("restore", ""): Situation("after resuming from a checkpoint", "Runs that are resumed."),
    ("inputs", ""): Situation(
        "", "Code that reads a gradient after the step, or goes on accumulating into it without clearing it."
    ),
    ("momentum-rule", ""): Situation("with momentum, when the learning rate changes"),
    ("zero-rate", ""): Situation("at a learning rate of 0"),
    ("look-ahead", ""): Situation("with Nesterov momentum"),
    ("epsilon-with-momentum", ""): Situation("with momentum"),
    ("nesterov", ""): Situation("with Nesterov momentum"),
    ("dampening", ""): Situation("with dampening"),
    ("amsgrad", ""): Situation("with AMSGrad"),
    ("weight-decay", ""): Situation("with weight decay"),
    ("zero-momentum", ""): Situation("when the momentum goes to 0 and back"),
    ("schedule-start", ""): Situation("under a learning rate schedule"),
    ("confirmation", "large"): Situation("for large tensors"),
    ("confirmation", "groups"): Situation("with parameter groups"),
    ("confirmation", "all-options"): Situation("with all its options on"),
    ("confirmation", "own-schedule"): Situation("under its own schedule"),
}
"""By kind and case. A case that is not here has its kind's entry."""


def situation_of(finding: Finding) -> Situation:
    """What a probe's finding stands for."""
    general = _SITUATIONS.get((finding.kind, ""), Situation())
    return _SITUATIONS.get((finding.kind, finding.case.name), general)


def of_cluster(cluster: Cluster) -> str:
    """The cluster's condition, as in "with `momentum` for large tensors", and its likeliest rivals."""
    if cluster.is_rest:
        return "in some other cases"
    cases = [change.finding.case for change in cluster.changes]
    common = [term for term in cluster.terms if all(term in rival for rival in cluster.rivals)]
    if len(cluster.rivals) > MOST_RIVALS and common:
        return f"{_condition(common, cases)}, in some cases"
    best, *rivals = dict.fromkeys(_condition(terms, cases) for terms in (cluster.terms, *cluster.rivals))
    return f"{best} (or else {'; or '.join(rivals[:MOST_RIVALS])})" if rivals else best


def _condition(terms: Sequence[Term], cases: Sequence[Case]) -> str:
    # An option that is off only where a case sets it to 0 is named with that value.
    stated = [
        term for term in terms if term.test == "off" and all(term.name in case.options for case in cases)
    ]
    terms = [term._replace(test="is") if term in stated else term for term in terms]
    given = [_option(term, cases) for term in terms if term.test in ("on", "given", "is")]
    parts = [f"with {summary.listed(given)}"] if given else []
    for term in terms:
        if term.test == "off":
            parts.append(f"without `{term.name}`")
        elif term.test == "unset":
            parts.append(f"at the default `{term.name}`")
        elif term.test == "sets":
            parts.append(EVENTS[term.name].says(term.value))
        elif term.test == "kind":
            parts.append(KINDS_OF_EVENT[term.name].words)
        elif term.test in ("event", "event-is"):
            parts.append(_any_value(term.name, cases))
    parts += [f"unless `{term.name}` is off" for term in terms if term.test == "kept-on"]
    return _in_a_row(filter(None, parts))


def _in_a_row(parts: Iterable[str]) -> str:
    """A clause needs an "and" before whatever follows it."""
    text = ""
    for part in parts:
        is_clause = text.startswith(("when ", "after ")) or " when " in text
        joint = " and " if is_clause and not part.startswith("unless ") else " "
        text = f"{text}{joint}{part}".strip()
    return text


def _option(term: Term, cases: Sequence[Case]) -> str:
    """With its value, if that is a switch, a count, or the same edge value in each case."""
    values = [case.options.get(term.name) for case in cases]
    is_one_value = all(value == values[0] for value in values) and values[0] is not None
    if is_one_value and (term.test == "is" or not isinstance(values[0], float)):
        return f"`{option_text(term.name, values[0])}`"
    return f"`{term.name}`"


def _any_value(name: str, cases: Sequence[Case]) -> str:
    """An event, as all these cases have it."""
    each = list(dict.fromkeys(_event(name, case) for case in cases))
    if len(each) > 1 and EVENTS[name].any_value:
        return EVENTS[name].any_value
    return " or ".join(each)


def _event(name: str, case: Case) -> str:
    if name == "steps":
        return "in a long run"
    return EVENTS[name].says(case.events[name]) if name in EVENTS else name


def of_case(case: Case) -> str:
    """All of a recording's case."""
    options = [f"`{option_text(name, value)}`" for name, value in case.options.items()]
    parts = [f"with {summary.listed(options)}"] if options else []
    parts += [_event(name, case) for name in case.events if name != "steps"]
    return ", ".join(filter(None, parts)) or "at its defaults"


def of_dtypes(changes: Iterable[Change]) -> str:
    """The dtypes, unless the usual one is among them."""
    dtypes = {change.finding.dtype for change in changes}
    return "" if dtypes & {"float32", ""} else f"in {' or '.join(sorted(dtypes))}"


def joined(*parts: str) -> str:
    """The distinct parts of a condition."""
    kept: list[str] = []
    for part in parts:
        if part and not any(part in other for other in kept):
            kept.append(part)
    return _in_a_row(kept)


def of_answers(old: Finding, new: Finding) -> str:
    """A named answer that became another."""
    if new.kind == "default":
        return f"the default of `{new.case.name}` went from {old.answer} to {new.answer}"
    return f"{phrases.subject(new.kind)} went from {old.outcome} to {new.outcome}"
