"""Counts, lists, numbers and versions as words."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from .comparison import Comparison
from .model import Results

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def count(number: int, noun: str) -> str:
    """Returns, for example, "1 target" or "1,200 targets"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def few(items: Iterable[str], most: int = 3) -> str:
    """Returns the first distinct items, and how many more there are."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) <= most + 1:
        return ", ".join(distinct)
    return f"{', '.join(distinct[:most])} and {len(distinct) - most} more"


def listed(items: Iterable[str]) -> str:
    """Returns all the distinct items, as in "a, b and c"."""
    *others, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def number(value: float | None, digits: int = 7) -> str:
    return "NaN or infinite" if value is None else f"{value:.{digits}g}"


def sentence(text: str) -> str:
    """Returns a phrase as a sentence. A name such as `torch.optim` keeps its case."""
    text = text.strip()
    first_word = text.partition(" ")[0]
    if first_word.isascii() and first_word.isalpha() and first_word.islower():
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith((".", "?", "!", "…")) or "\n" in text else text + "."


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items under their keys, in the order in which they came."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def natural_order(words: Iterable[str]) -> list[str]:
    """Returns a key under which version 2.9 comes before 2.10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(9), word) for word in words]


def releases(results: Results) -> list[str]:
    """Returns each package that was measured, with its versions."""
    pairs = (pair for environment in results.environments for pair in environment.versions.items())
    by_name = grouped(dict.fromkeys(pairs), lambda pair: pair[0])
    return [f"{name} {' / '.join(version for _, version in own)}" for name, own in by_name.items()]


def versions(results: Results) -> str:
    return ", ".join(releases(results))


def moves(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Returns each package that both sides have in different versions, as in "optax 0.2.3 → 0.2.4"."""
    both = sorted(old.keys() & new.keys())
    both.sort(key=lambda name: name == "numpy")  # last, as the least likely cause
    return [f"{name} {old[name]} → {new[name]}" for name in both if old[name] != new[name]]


def compared_releases(comparison: Comparison) -> tuple[list[str], list[str]]:
    """Returns the packages that moved or went, and the others."""
    old, new = (side.environments[0].versions for side in (comparison.old, comparison.new))
    targets = [comparison.old.targets.get(name) for name in {f.target for f in comparison.old.findings}]
    needed = {target.framework for target in targets if target}
    installed = set(comparison.new.installed or ())
    gone = [f"{name} {old[name]} → absent" for name in sorted(needed & old.keys() - new.keys() - installed)]
    others = [f"{name} {version}" for name, version in new.items() if old.get(name, version) == version]
    return moves(old, new) + gone, others
