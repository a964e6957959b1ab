"""Sets up the pinned frameworks with tox, then runs the tests or an optconform command.

python launch.py test
python launch.py run torch.optim.SGD
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = "Scripts" if os.name == "nt" else "bin"
PROGRAMS = {"octave-cli": "octave", "chromium": "chromium"}
"""What the tests need besides Python, with its Debian package."""


def call(*command: object) -> None:
    if status := subprocess.call(list(map(str, command))):
        sys.exit(status)


def tox(*arguments: str) -> None:
    folder = ROOT / ".tox" / "launcher"
    if not shutil.which("tox", path=folder / BIN):
        venv.create(folder, clear=True, with_pip=True)
        call(folder / BIN / "python", "-m", "pip", "install", "--quiet", "tox>=4.20")
    call(folder / BIN / "tox", "run", "--conf", ROOT / "tox.ini", "-e", "current", *arguments)


def install_programs() -> None:
    if missing := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        if not shutil.which("apt-get"):
            sys.exit(f"The tests need {' and '.join(missing)} on the PATH. Install that, and run this again.")
        print(f"Installing {' and '.join(missing)} for the tests", flush=True)
        apt = ["sudo"] * (os.geteuid() != 0) + ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        call(*apt, "update")
        call(*apt, "install", "--yes", "--no-install-recommends", *missing)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("optconform needs Python 3.11 or newer.")
    if not arguments:
        sys.exit(__doc__)
    if arguments == ["test"]:
        install_programs()
        tox()
    else:
        print("Setting up torch, TensorFlow and optax. The first time takes a few minutes.", flush=True)
        tox("--notest", "-qq")
        call(ROOT / ".tox" / "current" / BIN / "optconform", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
