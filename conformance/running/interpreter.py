"""The Python that is measured, and the throwaway layer that `--with` puts over its packages."""

import atexit
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from optconform.errors import BadInput, CannotMeasure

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
print(json.dumps([list(sys.version_info[:3]), found]))
"""


@dataclass(frozen=True)
class Interpreter:
    """An interpreter that can run workers."""

    executable: str
    version: str
    installed: frozenset[str]
    """Which of the modules that were asked about it can import."""
    env: dict[str, str]


def find(python: str | None, requirements: Sequence[str], modules: Iterable[str]) -> Interpreter:
    """Checks `python`, by default this one, with `requirements` laid over its own packages."""
    executable = shutil.which(python) if python else sys.executable
    if not executable:
        raise BadInput(f"--python {python}: there is no such program. Give the path of a Python executable.")
    names = sorted({"numpy", *modules})
    found = _ask(os.path.abspath(executable), dict(os.environ), names)
    if requirements:
        layer = _layer(found, [*requirements, "numpy"])
        path = os.pathsep.join(filter(None, [str(layer), found.env.get("PYTHONPATH")]))
        found = _ask(found.executable, {**found.env, "PYTHONPATH": path}, names)
    if "numpy" not in found.installed:
        raise CannotMeasure(f"{executable} lacks NumPy. Install it with: {executable} -m pip install numpy")
    return found


def _ask(executable: str, env: dict[str, str], modules: list[str]) -> Interpreter:
    try:
        command = [executable, "-c", _ASK, *modules]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        version, found = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, TypeError, subprocess.TimeoutExpired):
        raise BadInput(f"{executable} does not run as a Python interpreter.") from None
    text = ".".join(map(str, version))
    if tuple(version) < _OLDEST:
        raise CannotMeasure(f"{executable} is Python {text}, but measuring needs Python 3.9 or newer.")
    return Interpreter(executable, text, frozenset(found), env)


def _layer(base: Interpreter, requirements: list[str]) -> Path:
    """A folder with just the packages that installing `requirements` would add or replace."""
    from platformdirs import user_cache_path

    plan = _uv(base, "--dry-run", "--", *requirements)
    pins = [re.sub(r"==\S+ \(from (.+)\)$", r" @ \1", pin) for pin in re.findall(r"^ \+ (.+)$", plan, re.M)]
    cache = Path(os.environ.get("OPTCONFORM_CACHE") or user_cache_path("optconform")).absolute()
    elsewhere = "Set OPTCONFORM_CACHE to another folder."
    if os.pathsep in str(cache):
        raise CannotMeasure(f"PYTHONPATH cannot hold {cache}, because of the `{os.pathsep}`. {elsewhere}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        if not any("@" in pin for pin in pins):
            return _installed(base, pins, cache)
        # A local file or a branch can change under the same name, so its layer lasts for one run.
        own = tempfile.mkdtemp(dir=cache)
        atexit.register(shutil.rmtree, own, ignore_errors=True)
        return _installed(base, pins, Path(own))
    except OSError as error:
        raise CannotMeasure(f"Cannot install into {cache}: {error.strerror}. {elsewhere}") from None


def _installed(base: Interpreter, pins: list[str], cache: Path) -> Path:
    """The layer of `pins` in `cache`. It appears whole or not at all, however many runs want it."""
    from filelock import FileLock

    key = json.dumps([os.path.realpath(base.executable), base.version, sorted(pins)])
    layer = cache / hashlib.sha256(key.encode()).hexdigest()[:16]
    with FileLock(f"{layer}.lock"):
        if not layer.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                (staged := Path(scratch, "layer")).mkdir()
                if pins:
                    _uv(base, "--no-deps", "--compile-bytecode", "--target", str(staged), "--", *pins)
                staged.rename(layer)
    return layer


def _uv(base: Interpreter, *arguments: str) -> str:
    from uv import find_uv_bin

    command = [
        find_uv_bin(),
        "pip",
        "install",
        "--color=never",
        "--break-system-packages",
        "-p",
        base.executable,
    ]
    done = subprocess.run([*command, *arguments], capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        wanted = ", ".join(arguments[arguments.index("--") + 1 :])
        raise CannotMeasure(f"Could not install {wanted}. uv says:\n{done.stderr.strip()[-1500:]}")
    return done.stderr
