"""Sets up the pinned frameworks with tox, then runs the tests or an optconform command.

python launch.py test
python launch.py run torch.optim.SGD
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = "Scripts" if os.name == "nt" else "bin"
LAUNCHER = ROOT / ".tox" / "launcher"
FRAMEWORKS = ROOT / ".tox" / "current"
PYTHON = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
"""The newest that TensorFlow has a build for. tox finds it, whichever Python runs this file."""
PROGRAMS = {"octave-cli": "octave", "chromium": "chromium"}
"""What the tests need besides Python, with its Debian package."""
PIP_SETTINGS_FOR_UV = """
import json, os, sys
from optconform.running import pip_settings
print(json.dumps(pip_settings.for_uv(sys.prefix, os.environ)))
"""


def call(*command: object, env: dict[str, str] | None = None) -> None:
    status = subprocess.call([str(word) for word in command], env=env)
    if status:
        sys.exit(status)


def pinned(package: str) -> str:
    """Returns the version that tox.ini gives a package."""
    found = re.search(rf"^ +{package}==([\d.]+)", (ROOT / "tox.ini").read_text(encoding="utf-8"), re.M)
    assert found
    return found[1]


def torch_build(python: Path) -> str:
    """Returns `+cpu` if the indexes that pip is set to have that build of the pinned torch."""
    command = [str(python), "-m", "pip", "index", "versions", "--python-version", PYTHON, "torch"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    offered = listed.partition("Available versions:")[2].partition("\n")[0]
    return "+cpu" if f"{pinned('torch')}+cpu" in offered else ""


def announcement(build: str) -> str:
    """Returns what the first run says before it downloads the frameworks."""
    lines = [
        f"Downloading torch {pinned('torch')}{build}, TensorFlow {pinned('tensorflow')}, "
        f"JAX {pinned('jax')}, their training libraries and the test tools.",
        f"They need Python {PYTHON}, and go in {FRAMEWORKS} and uv's cache. Nothing else is changed.",
    ]
    if build or sys.platform != "linux":
        return "\n".join([*lines, "That is about 1 GB to download and 4 GB on disk, in a few minutes."])
    return "\n".join(
        [
            *lines,
            "Your package index has no CPU build of torch, so its CUDA build comes instead:",
            "about 4 GB to download and 9 GB on disk. For a quarter of that download, press Ctrl-C,",
            "and set PIP_EXTRA_INDEX_URL to the CPU index that PyTorch's installation page gives.",
        ]
    )


def set_up_launcher() -> None:
    """Installs tox and uv, and this project's code for reading pip's settings."""
    if all(shutil.which(program, path=LAUNCHER / BIN) for program in ("tox", "uv", "optconform")):
        return
    print(f"Downloading tox and uv, about 30 MB, into {LAUNCHER}.", flush=True)
    venv.create(LAUNCHER, clear=True, with_pip=True)
    install = [LAUNCHER / BIN / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    call(*install, "tox", "uv")
    call(*install, "--no-deps", "--editable", ROOT)


def announced_build() -> str:
    """Returns the build of torch to use. If the frameworks are still to be downloaded, it says so."""
    # The choice is kept, because tox would make the environment again if it changed.
    choice = LAUNCHER / "torch-build"
    if not choice.exists() or not shutil.which("optconform", path=FRAMEWORKS / BIN):
        choice.write_text(torch_build(LAUNCHER / BIN / "python"))
        print(announcement(choice.read_text()), flush=True)
    return choice.read_text()


def uv_environment() -> dict[str, str]:
    """Returns the variables with which tox installs through uv, from the indexes that pip is set to."""
    command = [str(LAUNCHER / BIN / "python"), "-c", PIP_SETTINGS_FOR_UV]
    arguments, env = json.loads(subprocess.check_output(command))
    path = os.pathsep.join([str(LAUNCHER / BIN), env.get("PATH", "")])
    return {**env, "PATH": path, "INSTALLER": shlex.join(["uv", "pip", "install", *arguments])}


def tox(env: dict[str, str], build: str, *arguments: str) -> None:
    command = [LAUNCHER / BIN / "tox", "run", "--conf", ROOT / "tox.ini", "-e", "current", *arguments]
    call(*command, env={**env, "TORCH_BUILD": build})


def set_up_frameworks() -> str:
    """Installs the frameworks and this project in `FRAMEWORKS`, and returns the build of torch."""
    set_up_launcher()
    build = announced_build()
    tox(uv_environment(), build, "--notest", "-qq")
    return build


def install_programs() -> None:
    """Installs what is missing of `PROGRAMS` with apt. A user who is not root is asked first."""
    missing = [package for program, package in PROGRAMS.items() if not shutil.which(program)]
    if not missing:
        return
    need = f"The tests need {' and '.join(missing)} on the PATH."
    if not shutil.which("apt-get"):
        sys.exit(f"{need} Install that, and run this again.")
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if os.geteuid() != 0:
        apt.insert(0, "sudo")
    commands = [[*apt, "update"], [*apt, "install", "--yes", "--no-install-recommends", *missing]]
    print(f"{need} This installs them:", *map(shlex.join, commands), sep="\n    ", flush=True)
    if os.geteuid() != 0 and not agrees("Run that now? [y/N] "):
        sys.exit("Nothing was installed. Run those commands yourself, and then this again.")
    for command in commands:
        call(*command)


def agrees(question: str) -> bool:
    try:
        return input(question).strip().lower() in ("y", "yes")
    except EOFError:
        return False


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("optconform needs Python 3.11 or newer.")
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
    elif arguments == ["test"]:
        install_programs()
        tox(dict(os.environ), set_up_frameworks(), "--skip-pkg-install")
    else:
        set_up_frameworks()
        # tox.ini installs no bytecode, so Python must be allowed to write it.
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        call(FRAMEWORKS / BIN / "optconform", *arguments, env=env)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
