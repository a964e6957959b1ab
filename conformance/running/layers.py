"""The throwaway layer that `--with` puts over an interpreter's packages."""

import atexit
import hashlib
import importlib.metadata
import json
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from optconform.errors import CannotMeasure
from optconform.reports.masking import mask

from . import pip_settings
from .environment import Interpreter

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_LIST_PACKAGES = """
import sys
sys.path = [folder for folder in sys.path if folder]
import importlib.metadata, json
found = [[d.metadata.get("Name"), d.metadata.get("Version"), d.requires or []]
         for d in importlib.metadata.distributions()]
print("\\n" + json.dumps([each for each in found if each[0] and each[1]]))
"""
_ADDRESS = re.compile(r"://(?:(?P<login>[^/\s]+)@)?(?P<host>[^/@\s]+)")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Package:
    version: str
    requires: Sequence[str]


def install(base: Interpreter, requirements: Sequence[str]) -> Path:
    """Returns a folder with just the packages that installing `requirements` would add or replace.

    Each requirement gets the newest release that it allows. The log names each, and any conflict.
    """
    from platformdirs import user_cache_path

    pins = _resolve(base, requirements)
    cache = Path(os.environ.get("OPTCONFORM_CACHE") or user_cache_path("optconform")).absolute()
    elsewhere = "Set OPTCONFORM_CACHE to another folder."
    if os.pathsep in str(cache):
        raise CannotMeasure(f"PYTHONPATH cannot hold {cache}, because of the `{os.pathsep}`. {elsewhere}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        if any("@" in pin for pin in pins):
            # A local file or a branch can change under the same name, so its layer lasts for one run.
            folder = Path(tempfile.mkdtemp(dir=cache))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        else:
            folder = cache
        layer = _build(base, pins, folder)
    except OSError as error:
        raise CannotMeasure(f"Cannot install into {cache}: {error.strerror}. {elsewhere}") from None
    _describe(base, requirements, layer)
    return layer


def _resolve(base: Interpreter, requirements: Sequence[str]) -> list[str]:
    """The exact releases that would be added or replaced."""
    upgrades = [f"--upgrade-package={name}" for name in _names(requirements)]
    wanted = list(requirements) if "numpy" in base.installed else [*requirements, "numpy"]
    plan = uv(base, ["--dry-run", *upgrades], wanted)
    pins = [re.sub(r"==\S+ \(from (.+)\)$", r" @ \1", pin) for pin in re.findall(r"^ \+ (.+)$", plan, re.M)]
    # uv hides the logins of URLs in what it prints, so they are put back.
    logins = {url["host"]: url[0] for url in _ADDRESS.finditer(" ".join(requirements)) if url["login"]}
    return [_ADDRESS.sub(lambda url: logins.get(url["host"], url[0]), pin) for pin in pins]


def _build(base: Interpreter, pins: list[str], cache: Path) -> Path:
    """The layer of `pins` in `cache`. It appears whole or not at all, however many runs want it."""
    from filelock import FileLock

    key = json.dumps([os.path.realpath(base.executable), base.version, sorted(pins)])
    layer = cache / hashlib.sha256(key.encode()).hexdigest()[:16]
    with FileLock(f"{layer}.lock"):
        if not layer.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                staged = Path(scratch, "layer")
                staged.mkdir()
                if pins:
                    uv(base, ["--no-deps", "--compile-bytecode", "--target", str(staged)], pins)
                staged.rename(layer)
    return layer


def uv(base: Interpreter, options: list[str], requirements: list[str]) -> str:
    """Runs `uv pip install`, and returns what it says."""
    from uv import find_uv_bin

    indexes, env = pip_settings.for_uv(base.prefix, os.environ)
    command = [find_uv_bin(), "pip", "install", "--color=never", "--break-system-packages"]
    command += ["--python", base.executable, *indexes, *options, "--", *requirements]
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        said = mask(done.stderr, given=requirements).strip()[-1500:]
        raise CannotMeasure(f"Could not install {', '.join(map(mask, requirements))}. uv says:\n{said}")
    return done.stderr


def _describe(base: Interpreter, requirements: Sequence[str], layer: Path) -> None:
    """Logs the releases that are now in use, and the installed packages that need others."""
    from packaging.utils import canonicalize_name

    in_layer: dict[str, str] = {
        canonicalize_name(package.name): package.version
        for package in importlib.metadata.distributions(path=[str(layer)])
    }
    installed = _packages(base)
    for name in dict.fromkeys([*_names(requirements), *sorted(in_layer)]):
        before = installed.get(name)
        if name in in_layer:
            _log.info(
                "Using %s %s%s", name, in_layer[name], f", in place of {before.version}" if before else ""
            )
        elif before:
            _log.info("Using %s %s, which is installed: no newer release fits", name, before.version)
    for name, package in installed.items():
        if name not in in_layer:
            for unmet in _unmet(package, in_layer, base.version):
                hint = "%s %s stays as it is, but needs %s. If your code uses it, add `--with %s`."
                _log.warning(hint, name, package.version, unmet, name)


def _packages(base: Interpreter) -> dict[str, _Package]:
    """What is installed, by canonical name."""
    from packaging.utils import canonicalize_name

    command = [base.executable, "-c", _LIST_PACKAGES]
    done = subprocess.run(command, env=base.env, stdin=subprocess.DEVNULL, capture_output=True)
    listed = [] if done.returncode else json.loads(done.stdout.splitlines()[-1])
    # Where a package is there twice, Python imports the first.
    return {canonicalize_name(name): _Package(version, needs) for name, version, needs in reversed(listed)}


def _unmet(package: _Package, versions: dict[str, str], python: str) -> Iterator[str]:
    """The package's requirements that `versions` do not meet."""
    from packaging.utils import canonicalize_name

    where = {"extra": "", "python_full_version": python, "python_version": python.rpartition(".")[0]}
    for needed in _parsed(package.requires):
        version = versions.get(canonicalize_name(needed.name))
        if not version or needed.specifier.contains(version, prereleases=True):
            continue
        if not needed.marker or needed.marker.evaluate(where):
            yield f"{needed.name}{needed.specifier}"


def _names(requirements: Sequence[str]) -> list[str]:
    """The packages that `requirements` ask an index for."""
    from packaging.utils import canonicalize_name

    named = _parsed([text for text in requirements if not text.endswith((".whl", ".zip", ".tar.gz"))])
    return [canonicalize_name(requirement.name) for requirement in named if not requirement.url]


def _parsed(requirements: Sequence[str]) -> Iterator["Requirement"]:
    """Those that name a package. A path or a bare URL does not, and uv explains one that is mistyped."""
    from packaging.requirements import InvalidRequirement, Requirement

    for text in requirements:
        try:
            yield Requirement(text)
        except InvalidRequirement:
            continue
