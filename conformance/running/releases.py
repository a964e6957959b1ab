"""Lists a package's releases, on the indexes that `--with` installs from."""

import re

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from optconform.errors import BadInput, CannotMeasure

from . import layers
from .environment import Interpreter


def between(python: Interpreter, package: str, oldest: str, newest: str) -> list[str]:
    """Returns `oldest`, the releases after it in order, and `newest`.

    Pre-releases, yanked releases and those that do not support `python` are left out.
    """
    try:
        name, first, last = canonicalize_name(package, validate=True), Version(oldest), Version(newest)
    except InvalidName:
        raise BadInput(f"--package {package}: give only the name under which pip installs it.") from None
    except InvalidVersion as error:
        raise BadInput(f"{error}. Give one release, such as 2.1.0.") from None
    if first >= last:
        raise BadInput(f"--good {oldest} must be an older release than --bad {newest}.")
    for option, version in (("--good", first), ("--bad", last)):
        if not _newest(python, name, f"=={version}"):
            newest_there = _newest(python, name, "")
            hint = f"The newest is {newest_there}." if newest_there else "It has none for this Python."
            raise BadInput(f"{option} {version}: {name} has no such release that can be installed. {hint}")
    found = [last]
    # uv has no command that lists releases, but it says which is the newest in a range.
    while (earlier := _newest(python, name, f">{first},<{found[-1].public}")) and earlier < found[-1]:
        found.append(earlier)
    return [str(version) for version in [first, *reversed(found)]]


def _newest(python: Interpreter, name: str, specifier: str) -> Version | None:
    options = ["--dry-run", "--no-deps", "--reinstall", "--upgrade"]
    if not specifier.startswith("=="):
        options.append("--prerelease=disallow")
    try:
        named = re.search(r"^ \+ \S+?==(\S+)", layers.uv(python, options, [name + specifier]), re.M)
    except CannotMeasure as error:
        if "No solution found" in str(error) or "unsatisfiable" in str(error):
            return None
        named = re.search(r"Failed to [\w ]*(?:build|download) `\S+?==([^`\s]+)`", str(error))
        if not named:
            raise
    return Version(named[1]) if named else None
