"""Runs first in each Python process that a watched script starts, through PYTHONPATH."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.util.spec_from_file_location(
        "_optconform_watch", os.path.join(here, "..", "__init__.py")
    )
    if spec and sys.version_info >= (3, 9):
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        importlib.import_module(spec.name + ".children").guard_this_process()
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))


main()
