"""Prints each interface's time as a ratio to its floor, which is measured in turn with it.

python benchmarks/speed.py [--repeats N] [WORD…]     only the rows that have one of the words
"""

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from optconform import reference

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
FLOORS = {
    "F": "import tensorflow as tf; tf.keras.optimizers.SGD()",
    "T": "import torch; torch.optim.SGD([torch.zeros(1)])",
    "O": "import optax; optax.sgd(0.1)",
}
_SGDS = "torch.optim.SGD tf.keras.optimizers.SGD tf.compat.v1.train.MomentumOptimizer"
_PORT = "-m optconform port recipes.py:nesterov --to keras --steps-per-epoch"
_LIGHTNING = shlex.quote(shlex.join(["python", str(EXAMPLES / "torch/with_lightning.py")]))
_LOOP = shlex.quote(shlex.join(["python", str(EXAMPLES / "torch/bare_loop.py")]))
_COMPARE = "-m optconform compare"
_FOLLOWS = (
    '-c "import handwritten, optconform; '
    "[optconform.assert_follows(handwritten.Tutorial, momentum_rule='rule-2') for _ in range({})]\""
)
_BISECT = "-m optconform bisect {} --package optax --good 0.2.2 --bad 0.2.8"
_SUITE = "-m pytest -q -p no:cacheprovider --pyargs optconform"
_TEN = " ".join(f"all-{index}.json" for index in range(10))
COMMANDS = [
    # name, Python's arguments, floor, the ratio aimed at, exit status
    ("run, the three SGDs", f"-m optconform run {_SGDS}", "F", 1.5, 0),
    ("run 'tf.keras.*'", "-m optconform run tf.keras.*", "F", None, 0),
    ("run 'torch.*' 'tf.*'", "-m optconform run torch.* tf.*", "F", None, 0),
    ("--help", "-m optconform --help", "F", 0.05, 0),
    ("a usage error", "-m optconform run --no-such-option", "F", 0.05, 2),
    ("diff, everything", "-m optconform diff all-0.json all-1.json", "F", 0.5, 0),
    ("report, everything", "-m optconform report all-0.json", "F", 0.5, 0),
    ("report, everything in 10 environments", f"-m optconform report {_TEN}", "F", None, 0),
    ("run, one torch recipe", "-m optconform run train.py:make_optimizer", "T", None, 0),
    ("run 'transformers.optimization:*'", "-m optconform run transformers.optimization:*", "T", None, 0),
    ("run 'pytorch_optimizer:*'", "-m optconform run pytorch_optimizer:*", "T", None, 0),
    ("bisect, 1 target over 7 releases", _BISECT.format("optax.adabelief"), "O", None, 0),
    ("bisect, 10 targets over 7 releases", _BISECT.format("optax.ada*"), "O", None, 0),
    ("port, 4,500 steps", f"{_PORT} 50 --steps 4500", "F", None, 0),
    ("port, 45,000 steps", f"{_PORT} 500 --steps 45000", "F", None, 0),
    ("port, 500,000 steps", f"{_PORT} 5000 --steps 500000", "F", None, 0),
    ("port, a Lightning script to optax", f"-m optconform port {_LIGHTNING} --to optax", "T", None, 0),
    ("compare, the two AdamWs", f"{_COMPARE} torch.optim.AdamW keras.optimizers.AdamW", "F", None, 1),
    ("compare, two scripts, 10,000 steps", f"{_COMPARE} {_LOOP} {_LOOP} --steps 10000", "T", None, 0),
    ("compare, two scripts, 100,000 steps", f"{_COMPARE} {_LOOP} {_LOOP} --steps 100000", "T", None, 0),
    ("assert_follows, 1 call", _FOLLOWS.format(1), "T", None, 0),
    ("assert_follows, 10 calls", _FOLLOWS.format(10), "T", None, 0),
    ("pytest suite, the 5 SGDs", f"{_SUITE} -k 'SGD or MomentumOptimizer'", "F", None, 0),
    ("pytest suite, all targets", _SUITE, "F", None, 0),
]
RELEASED = "23584de"
AGAINST_RELEASE = [
    # name, targets, the ratio aimed at
    ("the three SGDs", _SGDS, 1.0),
    ("'tf.keras.*'", "tf.keras.*", 0.8),
    ("'torch.*' 'tf.*'", "torch.* tf.*", 0.8),
    ("all that it measured", "torch.* tf.* tf_keras.* keras.* optax.*", 0.5),
]
SCRIPTS = [
    *sorted(EXAMPLES.glob("torch/*.py")),
    *sorted(Path(__file__).resolve().parent.glob("scripts/*.py")),
]
_TO_FIFTH_UPDATE = """
import itertools, os, runpy, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
counts = {}
def count(optimizer, *_):
    if next(counts.setdefault(id(optimizer), itertools.count(1))) == 5:
        os._exit(0)
register_optimizer_step_post_hook(count)
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""
SIZES = [(10**6, 8, 0.1), (10**7, 8, None), (100, 10**5, 1.5), (100, 10**6, None)]
"""The reference's steps and parameters, and the ratio aimed at."""


def timed(arguments: list[str], folder: Path, status: int = 0, **variables: str) -> tuple[float, int]:
    """The wall time of a Python process, and the peak of its tree's resident bytes."""
    with tempfile.TemporaryFile() as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]))
                process.wait(0.25)
        seconds = time.perf_counter() - start
        if process.returncode != status:
            log.seek(0)
            sys.exit(f"{shlex.join(arguments)} exited {process.returncode}:\n{log.read().decode()}")
    return seconds, peak


def measure_everything(folder: Path) -> None:
    """Leaves the results of everything in ten files, each as if from another Python."""
    floor = timed(["-c", FLOORS["F"]], folder)[0]
    seconds, peak = timed(["-m", "optconform", "run"], folder)
    row("run, everything (once)", [(seconds, floor)], "F", None, peak)
    results = json.loads((folder / "optconform-out" / "results.json").read_bytes())
    for index in range(10):
        results["environments"][0]["python"] = f"3.{index}"
        (folder / f"all-{index}.json").write_text(json.dumps(results))


def against_release(name: str, targets: str, aim: float, repeats: int) -> None:
    """`run` against the same command of the released commit, R, on the same frameworks."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, released = Path(scratch), str(Path(scratch, "released"))
        source = f"git+{EXAMPLES.parent.as_uri()}@{RELEASED}"
        timed(["-m", "pip", "install", "--no-deps", "--target", released, source], folder)
        command = ["-m", "optconform", "run", *targets.split()]
        runs = [
            (*timed(command, folder), timed(command, folder, PYTHONPATH=released)[0]) for _ in range(repeats)
        ]
    row(name, [(seconds, base) for seconds, _, base in runs], "R", aim, max(peak for _, peak, _ in runs))


def check_script(script: Path, name: str, repeats: int) -> None:
    """`check` against the script's own time to its fifth update, S, and against its own peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / script.name).write_bytes(script.read_bytes())
        timed(["-m", "optconform", "check", f"python {script.name}", "--update"], folder)
        runs = [
            (
                *timed(["-m", "optconform", "check"], folder),
                *timed(["-c", _TO_FIFTH_UPDATE, script.name], folder),
            )
            for _ in range(repeats)
        ]
    peak, own_peak = (max(run[index] for run in runs) for index in (1, 3))
    row(f"{name} ({peak / own_peak:.2f} of its memory)", [(run[0], run[2]) for run in runs], "S", 2, peak)


def loop(gradients: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Rule 2, a step at a time."""
    thetas, theta, velocity = np.empty_like(gradients), 0.0, 0.0
    for k, (gradient, rate) in enumerate(zip(gradients, rates, strict=True)):
        velocity = 0.9 * velocity + gradient
        theta = thetas[k] = theta - rate * velocity
    return thetas


def seconds_of(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def row(name: str, pairs: list[tuple[float, float]], floor: str, aim: float | None, peak: int = 0) -> None:
    ratios = [seconds / base for seconds, base in pairs]
    spread, seconds = f"{min(ratios):.2g}–{max(ratios):.2g}", statistics.median(s for s, _ in pairs)
    ratio = f"{statistics.median(ratios):#.3g} {floor}"
    memory = f"{peak / 1e9:.1f}" if peak else ""
    print(f"| {name} | {ratio} | {spread} | {aim or ''} | {seconds:.2f} | {memory} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    rounds = range(given.repeats)
    print(f"{os.cpu_count()} cores\n\n| what | ratio | range | aim | seconds | peak GB |\n{'|---' * 6}|")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for example in EXAMPLES.glob("*.py"):
            (folder / example.name).write_bytes(example.read_bytes())
        for code in FLOORS.values():
            timed(["-c", code], folder)  # fills the disk cache
        for name, command, floor, aim, status in COMMANDS:
            if any(word in name for word in given.words):
                if "everything" in name and not (folder / "all-0.json").exists():
                    measure_everything(folder)
                runs = [
                    (timed(["-c", FLOORS[floor]], folder)[0], *timed(shlex.split(command), folder, status))
                    for _ in rounds
                ]
                peak = max(memory for _, _, memory in runs)
                row(name, [(seconds, base) for base, seconds, _ in runs], floor, aim, peak)

    for targets_name, targets, aim in AGAINST_RELEASE:
        name = f"against {RELEASED}: {targets_name}"
        if any(word in name for word in given.words):
            against_release(name, targets, aim, given.repeats)

    for script in SCRIPTS:
        name = f"check, script {script.stem}"
        if any(word in name for word in given.words):
            check_script(script, name, given.repeats)

    for steps, size, aim in SIZES:
        name = f"reference, {steps:,} steps × {size:,}"
        if any(word in name for word in given.words):
            gradients, rates = np.random.default_rng(0).normal(size=(steps, size)), np.linspace(0.1, 0, steps)
            closed = reference.trajectory, "rule-2", np.zeros(size), gradients, rates, 0.9
            row(name, [(seconds_of(*closed), seconds_of(loop, gradients, rates)) for _ in rounds], "L", aim)


if __name__ == "__main__":
    main()
