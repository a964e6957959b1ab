"""Reads a constructor's options as flat plain data, and calls it with such data."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

from .scenario import RATE_NAMES, REQUIRED, Scenario

_THROUGH_KWARGS = ("lr", "decay", "clipnorm", "clipvalue", "global_clipnorm")
"""Options that releases have accepted through `**kwargs` alone, where no signature shows them."""
PARAMETER_LISTS = ("var_list", "variables", "trainable_variables", "params", "parameters")
NAME_LISTS = ("var_names", "names")
_NOT_EVENTS = ("_", "get_", "is_", "step", "build", "zero_grad", "update_", "add_")
"""The starts of the names of methods that only read, or that are parts of every step."""
_OPTIONAL = {"class", "typing", "optional", "union", "none", "nonetype"}


@functools.cache
def _defaults(target: Any) -> dict[str, Any]:
    constructors = [target]
    if inspect.isclass(target):
        constructors = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
        if not constructors and "__call__" in vars(type(target)) and type(target) is not type:
            constructors = [type(target).__call__]  # its metaclass picks the class that is built
    defaults: dict[str, Any] = {}
    for constructor in constructors:
        options = list(inspect.signature(constructor).parameters.values())
        if inspect.isclass(target):
            options = options[1:]  # `self`
        only_forwards = all(option.kind in (option.VAR_POSITIONAL, option.VAR_KEYWORD) for option in options)
        own = not defaults  # a subclass supplies what its bases require
        for option in options:
            if option.kind is option.VAR_POSITIONAL and not inspect.isclass(target):
                defaults["*" + option.name] = REQUIRED
            elif option.default is not option.empty:
                defaults.setdefault(option.name, option.default)
            elif own and not only_forwards and option.kind not in (option.VAR_KEYWORD, option.VAR_POSITIONAL):
                defaults[option.name] = REQUIRED
        if not any(option.kind is option.VAR_KEYWORD for option in options):
            return defaults
    return {**defaults, **{name: None for name in _THROUGH_KWARGS if name not in defaults}}


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Splits tuples into `name[i]`, and replaces what is not plain data by `<object>`."""
    flat = {}
    for name, value in values.items():
        if type(value) in (tuple, list) and value:
            flat.update(flatten({f"{name}[{i}]": item for i, item in enumerate(value)}))
        elif value is None or isinstance(value, (bool, int, float, str)):
            flat[name] = value
        elif type(value) is dict and value and all(_is_number_pair(pair) for pair in value.items()):
            flat[name] = {"items": [list(pair) for pair in value.items()]}
        else:
            flat[name] = REQUIRED if "required" in repr(value) else "<object>"
    return flat


def _is_number_pair(pair: tuple[Any, Any]) -> bool:
    return type(pair[0]) in (int, str) and type(pair[1]) in (int, float)


def numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers and flags among `values`, flattened."""
    return {name: value for name, value in flatten(values).items() if isinstance(value, (bool, int, float))}


def options(target: Any, skip: int = 0) -> dict[str, Any]:
    """Every option with its default, inherited ones too, apart from the first `skip`."""
    return flatten(dict(list(_defaults(target).items())[skip:]))


def required(target: Any) -> list[str]:
    """The options that have no default."""
    return [name for name, default in options(target).items() if default == REQUIRED]


def type_words(target: Any) -> dict[str, set[str]]:
    """The words of each annotated option's type, in lower case, whether or not it may be None."""
    written = getattr(target.__init__ if inspect.isclass(target) else target, "__annotations__", {})
    return {
        name: set(re.findall(r"\w+", str(written[name]).lower())) - _OPTIONAL
        for name in options(target)
        if name in written
    }


def integers(target: Any) -> list[str]:
    """The options that are annotated as whole numbers."""
    return [name for name, words in type_words(target).items() if words == {"int"}]


def rate_option(names: Mapping[str, Any]) -> str:
    """Which of these options is the learning rate; empty if none is."""
    usual_names, rare_names = RATE_NAMES[:2], RATE_NAMES[2:]
    usual = [name for name in names if name in usual_names]
    if usual == ["lr"] and names["lr"] is None and "decay" in names:
        usual = []  # only a guess of `_THROUGH_KWARGS`
    return next(iter(usual + [name for name in rare_names if name in names]), "")


def join(flat: Mapping[str, Any], whole: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flatten`: `whole` supplies the items of a tuple that `flat` lacks."""
    joined: dict[str, Any] = {}
    for key, value in flat.items():
        name, _, index = key.rstrip("]").partition("[")
        if index:
            items = list(joined.get(name, whole[name]))
            items[int(index)] = value
            value = tuple(items)
        joined[name] = value
    return joined


def whole(target: Any, flat: Mapping[str, Any]) -> dict[str, Any]:
    """Every keyword argument that `target` gets, when it is called with `flat`."""
    return {**_defaults(target), **join(flat, _defaults(target))}


def construct(target: Any, flat: Mapping[str, Any], namespace: dict[str, Any], *first: Any) -> Any:
    """Calls `target`. The expressions among the options are evaluated in `namespace`."""
    keywords = {name: _argument(value, namespace) for name, value in join(flat, _defaults(target)).items()}
    starred = [item for name in list(keywords) if name.startswith("*") for item in keywords.pop(name)]
    return target(*first, *starred, **keywords)


def _argument(value: Any, namespace: dict[str, Any]) -> Any:
    if not isinstance(value, dict):
        return value
    return dict(value["items"]) if "items" in value else eval(value["code"], dict(namespace))


def with_inner(flat: Mapping[str, Any], inner_call: str) -> dict[str, Any]:
    """The options, with each `inner_call` among their expressions also given the namespace's `inner`."""
    opened = inner_call.removesuffix(")") + ", **inner)"
    return {
        name: {"code": value["code"].replace(inner_call, opened)}
        if isinstance(value, dict) and "code" in value
        else value
        for name, value in flat.items()
    }


def inner_options(target: Any, stand_ins: Mapping[str, str], inner_call: str, inner: Any) -> dict[str, Any]:
    """`Info.inner`, if `target` must be given a stand-in that holds `inner_call`, which builds an `inner`."""
    if not any(inner_call in stand_ins.get(name, "") for name in required(target)):
        return {}
    return {name: v for name, v in options(inner).items() if name not in ("learning_rate", "lr", "momentum")}


def methods(target: type) -> list[list[str]]:
    """`Info.methods`: those that need no argument, or only parameters. Whether they matter is measured."""
    found = []
    for name, method in inspect.getmembers(target, inspect.isfunction):
        if name.startswith(_NOT_EVENTS) or isinstance(inspect.getattr_static(target, name), staticmethod):
            continue
        arguments = list(inspect.signature(method).parameters.values())[1:]
        starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        needed = {each.name for each in arguments if each.default is each.empty and each.kind not in starred}
        takers = [each.name for each in arguments if each.name in (*PARAMETER_LISTS, *NAME_LISTS)]
        for taker in takers or [""]:  # the argument that is given the parameters, if there is one
            if needed <= {taker}:
                found.append([name, taker])
    return found


def with_rate(target: Any, scenario: Scenario, rate: Any = None) -> dict[str, Any]:
    """The scenario's options and, if it sets the learning rate, `rate` or else its largest one."""
    if scenario.lr is None:
        return dict(scenario.options)
    rate = float(scenario.lr.max()) if rate is None else rate
    return {**scenario.options, rate_option(options(target)) or "lr": rate}
