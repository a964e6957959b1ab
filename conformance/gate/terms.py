"""What a cause's condition can say of a case: that an option is on, or that an event occurs."""

from typing import Literal, NamedTuple

from optconform.recording.events import KINDS_OF_EVENT, options_set_by
from optconform.recording.options import is_scale
from optconform.reports.findings import Case

_LONG = 100
"""A run of more steps than this counts as an event."""
_SETTING_OPTIONS = ("group", "varying")
_UNLIKE_VALUES = ("tensors", "dtype")
"""Events whose values have nothing in common."""


class Term(NamedTuple):
    """One fact about a case.

    An option is switched `on`, `kept-on` as it is by default, `given` with any value, `off`, `unset`, or `is`
    a value. An `event` occurs, or `event-is` a value. One of several events of a `kind` occurs. A group, or a
    change during the run, `sets` an option.
    """

    test: Literal["on", "kept-on", "given", "off", "unset", "is", "event", "event-is", "kind", "sets"]
    name: str
    value: str = ""


Condition = tuple[Term, ...]
"""A case meets it if all of its terms hold. Every case meets the empty one."""


def _switch(name: str, is_on: bool, is_on_by_default: bool) -> Term:
    if not is_on:
        return Term("off", name)
    return Term("kept-on" if is_on_by_default else "on", name)


def terms_of(case: Case, on_by_default: dict[str, bool]) -> frozenset[Term]:
    """Everything that a condition could say of a case."""
    terms = set()
    set_later = {}
    for event in _SETTING_OPTIONS:
        for option in options_set_by(event, case.events):
            terms.add(Term("sets", event, option))
            set_later[option] = True
    given = {name: bool(value) for name, value in case.options.items()}
    for name, is_on in (on_by_default | given | set_later).items():
        if not is_scale(name):  # to say that there is a learning rate is to say nothing
            terms.add(_switch(name, is_on, on_by_default.get(name, False)))
        if name in given and not on_by_default.get(name):
            terms.add(Term("given", name))
        terms.add(Term("is", name, repr(case.options[name])) if name in case.options else Term("unset", name))
    for name, value in case.events.items():
        if name == "steps" and (not isinstance(value, int) or value <= _LONG):
            continue
        if name.removesuffix("-all") in _SETTING_OPTIONS:
            continue  # its kind, and the options that it sets, say it all
        if name not in _UNLIKE_VALUES:
            terms.add(Term("event", name))
        if name != "steps":
            terms.add(Term("event-is", name, repr(value)))
    terms.update(Term("kind", name) for name, kind in KINDS_OF_EVENT.items() if kind.occurs_in(case.events))
    return frozenset(terms)
