"""An optimizer with the interface of simpleNN's `MATLAB/opt/sgd.m`, run unmodified under GNU Octave."""

from __future__ import annotations

import os
import pathlib
import shutil
import subprocess
import tempfile
from typing import Any

import numpy as np

from ..base import Adapter, Run
from ..scenario import Info, Path, Scenario, Unsupported

_OPTIONS = {"lr": 0.01, "decay": 0.0, "momentum": 0.0, "weight_decay": 0.0}
"""What `param` is given unless the scenario says otherwise; `weight_decay` is 1/C."""


def _octave(*arguments: str, folder: str | None = None) -> str:
    program = shutil.which("octave-cli")
    if not program:
        raise RuntimeError("GNU Octave is not on the PATH. Install it, for example with `apt install octave`")
    done = subprocess.run([program, "--norc", "--quiet", *arguments], cwd=folder, capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise RuntimeError(
            next((x for x in lines if x.startswith("error")), f"exit status {done.returncode}")
        )
    return done.stdout.decode(errors="replace")


class OctaveRun(Run):
    """The file owns its loop, so θ cannot be scripted: a recording runs free from θ₀."""

    def __init__(self, target: pathlib.Path, scenario: Scenario) -> None:
        super().__init__(target, scenario)
        self.param = {**_OPTIONS, **scenario.options}
        if scenario.dtype not in ("float32", "float64"):
            raise Unsupported("Octave has no half precision")
        if scenario.lr is not None:
            lr = scenario.lr
            if not lr.all() or not np.allclose(
                lr[0] / lr, 1 + (lr[0] / lr[1] - 1) * np.arange(len(lr)), 1e-13, 0
            ):
                raise Unsupported("it can express only an inverse-time schedule")
            self.param.update(lr=lr[0], decay=lr[0] / lr[1] - 1)

    def loop(self) -> None:
        scenario, param = self.scenario, self.param
        lanes = slice(None) if scenario.lanes is None else scenario.lanes
        sizes = [tensor.size for tensor in scenario.split(scenario.theta0)]
        c = 1 / param["weight_decay"] if param["weight_decay"] else np.inf
        head = [
            param["lr"],
            param["decay"],
            param["momentum"],
            c,
            scenario.steps,
            sum(sizes),
            len(sizes),
            *sizes,
        ]
        curvature = np.zeros_like(scenario.theta0) if scenario.curvature is None else scenario.curvature
        blocks: list[Any] = [
            head,
            scenario.theta0[lanes],
            curvature[lanes],
            scenario.gradients[:, lanes].ravel(),
        ]
        with tempfile.TemporaryDirectory() as folder:
            for neighbour in self.target.parent.glob("*.m"):
                shutil.copyfile(neighbour, os.path.join(folder, neighbour.name))
            # The stand-in replaces a real `lossgrad_subset`.
            shutil.copytree(pathlib.Path(__file__).parent / "octave", folder, dirs_exist_ok=True)
            shutil.copyfile(self.target, os.path.join(folder, "under_test.m"))
            np.concatenate(blocks).tofile(os.path.join(folder, "in.bin"))
            precision = "single" if scenario.dtype == "float32" else "double"
            call = f"optconform_drive('under_test', '{precision}')"
            _octave("--eval", call, folder=folder)
            self.thetas = list(np.fromfile(os.path.join(folder, "out.bin")).reshape(-1, sum(sizes))[1:])


class OctaveAdapter(Adapter):
    def versions(self) -> dict[str, str]:
        return {"octave": _octave("--eval", "disp(version)").strip()}

    def describe(self, target: Any) -> Info:
        return Info("optimizer", "octave", _OPTIONS, [Path("default")], rate="lr")

    def start(self, target: Any, scenario: Scenario) -> Any:
        return OctaveRun(target, scenario)


ADAPTER = OctaveAdapter
