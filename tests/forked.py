"""Reads many torch scripts for the price of one import of torch, each in a forked copy of this process."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import msgspec

from optconform.reports.recipe import StoredRecipe


def read_scripts(folder, sources):
    """For each source, by name, its stored recipe or the text of the refusal."""
    files = {name: folder / f"script_{index}.py" for index, name in enumerate(sources)}
    for name, file in files.items():
        file.write_text(sources[name], encoding="utf-8")
    subprocess.run([sys.executable, "-P", __file__, *map(str, files.values())], cwd=folder, check=True)
    return {
        name: msgspec.json.decode(file.with_suffix(".json").read_bytes(), type=StoredRecipe | str)
        for name, file in files.items()
    }


def _report(file):
    from optconform.adapters.frameworks import FRAMEWORKS
    from optconform.adapters.recipe import Horizon, Recipe
    from optconform.adapters.server import Server
    from optconform.recipes import storing

    arguments = {"name": "", "frameworks": [vars(FRAMEWORKS[0])], "source": [str(file)], "horizon": {}}
    try:
        reply = Server().handle("read", arguments)
        outcome = f"{reply.get('raised')}: {reply.get('message')}"
        if read := reply.get("result"):
            recipe, small = (
                msgspec.convert(read["recipe"], Recipe),
                [each or [] for each in read["miniatures"]],
            )
            outcome = storing.store(recipe, Horizon(), [""] * len(small), small, ".")
        file.with_suffix(".json").write_bytes(msgspec.json.encode(outcome))
    finally:
        os._exit(0)


def _read_in_a_fork(path):
    with tempfile.TemporaryDirectory() as journal:
        if not os.fork():
            torch.seed()
            os.environ[children.JOURNAL] = journal
            threading.Thread(target=_report, args=[Path(path)]).start()
            runner.obey()
        os.wait()


if __name__ == "__main__":
    import gc

    import torch

    from optconform.adapters.watch import children, runner

    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()  # which imports much
    import optconform.adapters.pytorch.adapter
    import optconform.recipes.storing  # noqa: F401

    gc.freeze()
    list(map(_read_in_a_fork, sys.argv[1:]))  # a loop here would be taken for the script's
