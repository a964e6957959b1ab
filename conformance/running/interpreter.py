"""Finds the Python that is measured."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from optconform.errors import BadInput, CannotMeasure

from . import layers
from .environment import Interpreter

_OLDEST = (3, 9)
_ASK = """
import sys
sys.path = [folder for folder in sys.path if folder]
import json
found = []
if sys.version_info[0] > 2:
    from importlib.util import find_spec
    found = [name for name in sys.argv[1:] if find_spec(name)]
print("")
print(json.dumps([list(sys.version_info[:3]), sys.prefix, found]))
"""
_TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")
"""`uv tool install` and pipx leave these in the environment that they make for a tool."""

_log = logging.getLogger(__name__)


def find(python: str | None, requirements: Sequence[str], modules: Iterable[str]) -> Interpreter:
    """Returns `python`, by default the project's, with `requirements` laid over its own packages.

    `modules` are the frameworks to look for.
    """
    names = sorted({"numpy", *modules})
    if not python:
        found = _default(names, will_install=bool(requirements))
    elif executable := shutil.which(python):
        found = _ask(executable, dict(os.environ), names)
    else:
        raise BadInput(f"--python {python}: there is no such program. Give the path of a Python executable.")
    if tuple(map(int, found.version.split("."))) < _OLDEST:
        raise CannotMeasure(
            f"{found.executable} is Python {found.version}, but measuring needs Python 3.9 or newer."
        )
    if requirements:
        layer = layers.install(found, requirements)
        path = os.pathsep.join(filter(None, [str(layer), found.env.get("PYTHONPATH")]))
        found = _ask(found.executable, {**found.env, "PYTHONPATH": path}, names)
    if "numpy" not in found.installed:
        command = f"{found.executable} -m pip install numpy"
        raise CannotMeasure(f"{found.executable} lacks NumPy. To install it, run:\n    {command}")
    return found


def _default(modules: list[str], will_install: bool) -> Interpreter:
    """The Python that runs optconform if it was installed beside a framework, and otherwise the project's."""
    own = _ask(sys.executable, dict(os.environ), modules)
    is_tool = any(Path(sys.prefix, receipt).exists() for receipt in _TOOL_RECEIPTS)
    if own.has_framework and not is_tool:
        return own
    environment = _project_environment()
    if environment:
        project = _ask(_python_in(environment), dict(os.environ), modules)
    else:
        project = _on_path(modules) or own
    if project.prefix == own.prefix:
        return own
    if project.has_framework or will_install:
        _log.info("Using %s (Python %s)", project.executable, project.version)
        return project
    _log.warning("%s has no framework. Activate your environment, or give --python.", project.executable)
    return own


def _project_environment() -> Path | None:
    """The activated environment, or else the nearest `.venv`."""
    folders = [os.environ.get("VIRTUAL_ENV")]
    # conda activates `base` in every shell, so that says nothing about the project.
    if os.environ.get("CONDA_DEFAULT_ENV") != "base":
        folders.append(os.environ.get("CONDA_PREFIX"))
    folders += [str(folder / ".venv") for folder in (Path.cwd(), *Path.cwd().parents)]
    return next((Path(folder) for folder in folders if folder and _python_in(Path(folder))), None)


def _python_in(environment: Path) -> str:
    """The environment's executable; empty if it has none."""
    folders = os.pathsep.join(str(environment / name) for name in ("bin", "Scripts", ""))
    return shutil.which("python", path=folders) or ""


def _on_path(modules: list[str]) -> Interpreter | None:
    """The first of `python` and `python3` that has a framework."""
    # `uvx` and `pipx run` put optconform's own environment first on the PATH.
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    for name in ("python", "python3"):
        executable = shutil.which(name, path=os.pathsep.join(folders))
        try:
            found = _ask(executable, dict(os.environ), modules) if executable else None
        except BadInput:
            continue  # such as the placeholder that Windows has for Python
        if found and found.has_framework:
            return found
    return None


def _ask(executable: str, env: dict[str, str], modules: list[str]) -> Interpreter:
    executable = os.path.abspath(executable)
    try:
        command = [executable, "-c", _ASK, *modules]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        version, prefix, found = json.loads(done.stdout.splitlines()[-1])
        return Interpreter(executable, "{:d}.{:d}.{:d}".format(*version), frozenset(found), env, prefix)
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired):
        raise BadInput(f"{executable} does not run as a Python interpreter.") from None
