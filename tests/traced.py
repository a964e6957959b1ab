"""Reads many Keras or optax scripts for the price of one import, each in a forked copy of this process."""

import dataclasses
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

from optconform.adapters.frameworks import FRAMEWORKS
from optconform.adapters.recipe import Horizon, Recipe
from optconform.adapters.watch import children, journal, runner
from optconform.probing import identify, probes
from optconform.recipes import comparing, confirming, opening, storing
from optconform.reports.recipe import StoredRecipe
from optconform.running.notes import Notes
from optconform.running.settings import Settings
from optconform.running.workers import Failed, InProcess

_SECONDS = 120


@dataclasses.dataclass
class Read:
    recipe: Recipe
    stored: StoredRecipe
    families: list[str]
    first_updates: list[str]


def summed_up(live, identifies=True):
    """What was read of an open recipe, with each optimizer's family by the main probe."""
    families, verdicts = [], []
    for subject, first in zip(live.subjects, live.first_updates, strict=True):
        identity = None
        if subject and identifies:
            paths = subject.paths[:1]
            identity = identify.identify(subject, Notes(subject.name), 0, paths, ["float32"], [probes.MAIN])
        families.append(identity.binding.family.name if identity and identity.binding else "")
        verdicts.append(confirming.confirm(identity, first, subject.info.peak_rate if subject else 0))
    stored = storing.store(live.recipe, Horizon(), verdicts, live.miniatures, ".")
    return Read(live.recipe, stored, families, verdicts)


def read(source, identifies=True):
    """A factory, or a script's words, read in this process. A refusal gives its text."""
    try:
        return summed_up(
            opening.read("target", InProcess(), FRAMEWORKS[1:], source, Settings(), Horizon()), identifies
        )
    except Failed as failure:
        return str(failure)


def changes(old, new):
    """What would fail the gate between two readings, as one text."""
    return "\n".join(found.what for found in comparing.differences(old.stored, new.stored) if found.fails)


def read_scripts(folder, sources, imports, env=None):
    """For each source, by name, its `Read` or the text of the refusal. Each runs in `folder`."""
    files = {name: folder / f"script_{index}.py" for index, name in enumerate(sources)}
    for name, file in files.items():
        file.write_text(sources[name], encoding="utf-8")
    command = [sys.executable, "-c", "import traced; traced.main()", imports, *map(str, files.values())]
    paths = os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    own = {"PYTHONPATH": paths, "TF_CPP_MIN_LOG_LEVEL": "2", "JAX_PLATFORMS": "cpu", **(env or {})}
    subprocess.run(command, cwd=folder, check=True, env=os.environ | own)
    return {name: pickle.loads(file.with_suffix(".read").read_bytes()) for name, file in files.items()}


def main():
    for module in sys.argv[1].split():
        importlib.import_module(module)
    gc.freeze()
    if forked := _fork_for_each(map(Path, sys.argv[2:])):
        signal.alarm(_SECONDS)
        threading.Thread(target=_report, args=forked).start()
        runner.obey()  # outside any loop, which would be taken for one of the script's


def _fork_for_each(files):
    """In each child, returns its script and the file for its outcome."""
    for file in files:
        folder = os.environ[children.JOURNAL] = tempfile.mkdtemp()
        outcome = tempfile.TemporaryFile()  # noqa: SIM115
        if not os.fork():
            return file, outcome
        os.wait()
        journal.undo(folder)
        outcome.seek(0)
        file.with_suffix(".read").write_bytes(outcome.read() or pickle.dumps("its process died"))
    return None


def _report(file, outcome):
    try:
        pickle.dump(read([str(file)]), outcome)
    except Exception:
        pickle.dump(traceback.format_exc(), outcome)
    finally:
        outcome.flush()
        os._exit(0)
