"""Turns the targets that a user typed into work for each kind of worker."""

import difflib
import fnmatch
import importlib.metadata
import importlib.util
import os
import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from optconform.adapters.frameworks import FRAMEWORKS, OCTAVE, Framework
from optconform.errors import BadInput
from optconform.recipes import command
from optconform.reports.recipe import OPTIMIZER_SEPARATOR

from .environment import Interpreter
from .workers import Channel, Failed

EVERYTHING = "*"
_IN_A_GLOB = 99
"""A guess at how many targets a glob matches."""
_EXAMPLES = (
    "\"python train.py\", torch.optim.SGD, 'tf.keras.*', 'timm.optim:*', "
    "train.py:make_optimizer or path/to/sgd.m"
)


def frameworks() -> list[Framework]:
    """The built-in frameworks, then those that other packages add through an entry point."""
    added = []
    for entry in sorted(importlib.metadata.entry_points(group="optconform.adapters"), key=lambda e: e.name):
        try:
            spec = importlib.util.find_spec(entry.module)
        except ImportError:  # of the package that should hold the module
            spec = None
        if not spec or not spec.origin:
            raise BadInput(
                f"The adapter entry point `{entry.name}` names {entry.module}, which is not installed."
            )
        package = entry.name.partition(".")[0]
        added.append(Framework(entry.name, spec.origin, (package,), package, entry.name))
    return [*FRAMEWORKS, *added]


@dataclass(frozen=True)
class Job:
    """One target to measure."""

    name: str
    frameworks: list[Framework]
    source: Any = None


@dataclass
class Host:
    """The work for one kind of worker."""

    name: str
    env: dict[str, str]
    frameworks: list[Framework] = field(default_factory=list)
    """Those whose targets must be discovered."""
    globs: list[str] = field(default_factory=list)
    """The patterns over a module, such as `timm.optim:*`, whose targets must be discovered."""
    candidates: list[Framework] = field(default_factory=list)
    """The frameworks that a module's targets may belong to."""
    jobs: deque[Job] = field(default_factory=deque)
    expected: int = 0
    """How many targets its frameworks and globs are likely to have, until they are discovered."""
    discovered: bool = False
    workers: int = 0
    compiles: bool | None = None
    """Whether its cases are compiled one by one. For a user's own code, None until a target is open."""


def is_own(target: str) -> bool:
    """Whether `target` is in the user's code or in a library, and not a framework's built-in."""
    return ":" in target or target.endswith(".m") or command.is_script(target)


def is_module_glob(target: str) -> bool:
    """Whether `target` asks for all the optimizers and schedules of a module that fit a pattern."""
    return not command.is_script(target) and bool(re.fullmatch(r".+:\w*[*?\[][\w*?\[\]!-]*", target))


def matches(name: str, pattern: str) -> bool:
    """Whether a target's name is among those that `pattern` asks for."""
    if is_module_glob(pattern):
        module, _, wanted = pattern.rpartition(":")
        source, _, member = name.rpartition(":")
        return source == module and fnmatch.fnmatchcase(member, wanted)
    if is_own(pattern) or is_own(name):
        return name == pattern or name.startswith(pattern + OPTIMIZER_SEPARATOR)
    return fnmatch.fnmatchcase(name, pattern)


def tidy(targets: Sequence[str]) -> list[str]:
    """Each target once, spelled so that a baseline made on one system serves on another."""
    return list(dict.fromkeys(map(_spelled, targets)))


def _spelled(target: str) -> str:
    if command.is_script(target):
        return command.name_of(target)
    return re.sub(r"^(\./)+", "", target.strip().replace(os.sep, "/"))


def reaches(pattern: str, framework: Framework) -> bool:
    """Whether `pattern` can match any of the framework's built-in targets."""
    if is_own(pattern):
        return False
    before_wildcard, prefix = re.split(r"[*?\[]", pattern)[0], framework.prefix + "."
    is_glob = before_wildcard != pattern
    return before_wildcard.startswith(prefix) or (is_glob and prefix.startswith(before_wildcard))


def check_spelling(patterns: Sequence[str], known: Sequence[Framework], remembered: Collection[str]) -> None:
    """Refuses what cannot be a target, before anything slow has started."""
    for pattern in patterns:
        command.refuse_other_commands(pattern)
        file = pattern if pattern.endswith(".m") else pattern.rpartition(":")[0]
        if pattern.endswith(".py"):
            raise BadInput(
                f"Say which class or function of {pattern} to measure, as in {pattern}:make_optimizer. "
                f'To watch it train, give "python {pattern}".'
            )
        if file.endswith((".py", ".m")) and not os.path.isfile(file) and pattern not in remembered:
            raise BadInput(f"{pattern}: there is no file {file}.")
        if not is_own(pattern) and not any(reaches(pattern, framework) for framework in known):
            module, _, last = pattern.rpartition(".")
            if _is_importable(module.partition(".")[0]):
                raise BadInput(f"No target matches {pattern!r}. For a module, write '{module}:{last}'.")
            raise unmatched(pattern, _likely_names(pattern, known))


def _likely_names(pattern: str, known: Sequence[Framework]) -> list[str]:
    """What a mistyped target may have meant, as far as that is known before any framework is imported."""
    names = [f"{framework.prefix}.*" for framework in known]
    if "." in pattern:
        for framework in known:
            module = f"{framework.prefix}.optimizers" if "keras" in framework.prefix else framework.prefix
            names.append(f"{module}.{pattern.rpartition('.')[2]}")
    return names


def _is_importable(package: str) -> bool:
    """Whether it is a file or folder here, or an installed package that is no framework's."""
    if not package.isidentifier() or any(package in (*f.needs, "tf") for f in FRAMEWORKS):
        return False
    if os.path.exists(f"{package}.py") or os.path.isdir(package):
        return True
    return package != "__main__" and bool(importlib.util.find_spec(package))  # which raises for that name


def members(host: Host, channel: Channel, timeout: float, remembered: Collection[str]) -> list[Job]:
    """A job for each target that the host's globs match. Raises `Failed` if its module does not import."""
    names: list[str] = []
    for glob in host.globs:
        try:
            found = channel.call("members", timeout, glob=glob, frameworks=list(map(asdict, host.candidates)))
        except Failed as failure:
            if failure.raised or failure.fatal or glob in remembered:
                raise
            raise BadInput(f"{glob}: {failure}.") from None
        if not found and glob not in remembered:
            raise BadInput(f"No target matches {glob!r}: {host.name} has no such optimizer or schedule.")
        names += found
    return [Job(name, host.candidates, name) for name in dict.fromkeys(names)]


def unmatched(pattern: str, names: Collection[str]) -> BadInput:
    """The error for a name that is no target."""
    by_case = {name.lower(): name for name in names}
    close = [by_case[name] for name in difflib.get_close_matches(pattern.lower(), by_case, 3, 0.7)]
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Targets look like {_EXAMPLES}."
    return BadInput(f"No target matches {pattern!r}. {hint}")


def plan(
    patterns: Sequence[str], known: Sequence[Framework], interpreter: Interpreter
) -> tuple[list[Host], list[str], list[str]]:
    """The hosts, the problems with what was asked for, and notes on what is skipped."""
    hosts: dict[str, Host] = {}
    problems, skipped = [], []
    installed = [f for f in known if set(f.needs) <= interpreter.installed]
    for pattern in patterns:
        if pattern.endswith(".m"):
            hosts.setdefault(OCTAVE.host, Host(OCTAVE.host, {})).jobs.append(Job(pattern, [OCTAVE], pattern))
        elif is_own(pattern):
            source = pattern.rpartition(":")[0]
            host = hosts.setdefault(source, Host(source, {}, candidates=for_own(installed)))
            if is_module_glob(pattern):
                host.globs.append(pattern)
                host.expected += _IN_A_GLOB
            elif not any(is_module_glob(other) and matches(pattern, other) for other in patterns):
                host.jobs.append(Job(pattern, host.candidates, pattern))
        else:
            wanted = [f for f in known if reaches(pattern, f)]
            for framework in (f for f in wanted if f in installed):
                host = hosts.setdefault(framework.host, Host(framework.host, framework.env))
                if framework not in host.frameworks:
                    host.frameworks.append(framework)
                host.compiles = host.compiles or framework.compiles
                host.expected += _IN_A_GLOB if "*" in pattern else 1
            if not any(f in installed for f in wanted):
                problems.append(_not_installed(pattern, wanted, interpreter))
            else:
                skipped += [
                    f"{f.prefix}: needs `pip install {f.install}`." for f in wanted if f not in installed
                ]
    return list(hosts.values()), problems, skipped


def _not_installed(pattern: str, wanted: Sequence[Framework], interpreter: Interpreter) -> str:
    """The problem that none of the frameworks which `pattern` asks for is there."""
    # For `*`, that leaves out those which need two packages, such as Keras with a backend.
    simplest = [framework for framework in wanted if len(framework.needs) == len(wanted[0].needs)]
    commands = " or ".join(dict.fromkeys(f"`pip install {framework.install}`" for framework in simplest))
    what = "No framework is" if pattern == EVERYTHING else f"The framework of {pattern} is not"
    return f"{what} installed for Python {interpreter.version}. Run {commands}, or use --python or --with."


def for_own(known: Sequence[Framework]) -> list[Framework]:
    """The frameworks that a user's own target may belong to. Keras runs on the backend that they chose."""
    by_prefix = {framework.prefix: framework for framework in known}
    asked_first = [by_prefix.pop(prefix) for prefix in ("torch.optim", "keras") if prefix in by_prefix]
    return [*asked_first, *by_prefix.values()]
