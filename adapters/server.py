"""Answers the requests of a measurement, in a worker or in the caller's own process."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import importlib.util
import pathlib
import random
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import compiling, devices, libraries, own
from .base import Adapter, Run
from .frameworks import Framework
from .recipe_server import Readings
from .scenario import Scenario, Unsupported

CONTROL = "<control>"
"""The source of an adapter's own control."""


class Server:
    """Each public method is a request. Arguments and answers are plain data and arrays."""

    def __init__(self, in_worker: bool = False) -> None:
        self.in_worker = in_worker
        self.adapters: dict[tuple[str, str], Adapter] = {}
        self.opened: dict[str, tuple[Adapter, Any]] = {}
        self.readings = Readings(self.adapter)
        self.unused: list[str] = []
        """What the built-in targets' framework would import on its way, for nothing that is measured."""
        self.stage = ""
        self.last_run: Any = None

    def handle(self, request: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns `{"result": …}`, or what was `raised` at which `stage`."""
        self.stage = "build"
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return {"result": getattr(self, request)(**arguments)}
        except (Exception, SystemExit) as error:
            ours = isinstance(error, (Unsupported, own.NotATarget))
            stage = "unsupported" if isinstance(error, Unsupported) else self.stage
            if devices.is_exhausted(error):
                stage = "stopped"  # the machine's doing, which must not be held against a release
            return {"raised": "" if ours else type(error).__name__, "message": str(error), "stage": stage}

    def adapter(self, framework: Framework) -> Adapter:
        key = framework.module, framework.prefix
        if key not in self.adapters:
            self.adapters[key] = _adapter_module(framework.module).ADAPTER(framework.prefix)
            if self.in_worker:  # the devices of a caller's own process are theirs to choose
                devices.hide_from_tensorflow()
        return self.adapters[key]

    def discover(self, framework: dict[str, Any]) -> list[str]:
        """The names of a framework's targets."""
        with _hidden(framework["unused"]):
            adapter = self.adapter(Framework(**framework))
            targets = adapter.targets()
        adapter.by_backend = True
        if self.in_worker:
            self.unused = framework["unused"]
        self.opened.update({name: (adapter, target) for name, target in targets.items()})
        return sorted(targets)

    def members(self, glob: str, frameworks: list[dict[str, Any]]) -> list[str]:
        """The targets that a `module:pattern` asks for, each as `module:name`."""
        source, _, pattern = glob.rpartition(":")
        known = [Framework(**framework) for framework in frameworks]
        names = libraries.members(own.load_module(source), pattern, known, self.adapter)
        return [f"{source}:{name}" for name in names]

    def read(self, name: str, frameworks: list[dict[str, Any]], source: Any, horizon: dict[str, int]) -> Any:
        """The recipe of a script or factory; None for any other target. `open` then gives its miniatures."""
        return self.readings.report(name, [Framework(**each) for each in frameworks], source, horizon)

    def open(self, name: str, frameworks: list[dict[str, Any]], source: Any = None) -> dict[str, Any]:
        """Describes a target. `source` is a user's own: its `file.py:name`, its `.m` file, or the object."""
        known = [Framework(**framework) for framework in frameworks]
        release: dict[str, str] = {}
        if source is None and name not in self.opened:
            self.discover(frameworks[0])
        elif isinstance(source, dict):
            self.opened[name] = self.readings.miniature(known, **source)
        elif source == CONTROL:
            self.opened[name] = self.adapter(known[0]), self.adapter(known[0]).control()
        elif isinstance(source, str) and source.endswith(".m"):
            self.opened[name] = self.adapter(known[0]), pathlib.Path(source).resolve()
        elif source is not None:
            thing = own.load(source) if isinstance(source, str) else source
            offering = libraries.offering(thing, known, self.adapter)
            self.opened[name] = (offering, thing) if offering else own.adopt(thing, known, self.adapter)
            release = libraries.release(thing) if offering else {}
        adapter, target = self.opened[name]
        versions = {**release, **adapter.versions(), "numpy": np.__version__}
        info = dataclasses.asdict(adapter.describe(target))
        return {"info": info, "versions": versions, "library": next(iter(release), "")}

    def build(self, name: str, scenario: dict[str, Any]) -> None:
        """Builds an open target as a scenario asks, and takes no step."""
        adapter, target = self.opened[name]
        with _hidden(self.unused), compiling.quickly():
            adapter.start(target, Scenario(**scenario))

    def play(self, name: str, scenario: dict[str, Any], again: bool = False) -> dict[str, Any]:
        """Runs a scenario on an open target. With `again`, only its numbers differ from the last one's."""
        adapter, target = self.opened[name]
        asked = Scenario(**scenario)
        random.seed(asked.seed)
        np.random.seed(asked.seed)
        run, self.last_run = self.last_run, None
        with _hidden(self.unused), compiling.quickly():
            if not (again and isinstance(run, Run) and run.restart(asked)):
                run = adapter.start(target, asked)
            self.last_run = run
            self.stage = "step"
            return vars(run.play())

    def try_port(self, framework: dict[str, Any], port: dict[str, Any], trial: str, **arguments: Any) -> Any:
        """Runs a port on a twin of the recipe's model. `trial` is a method of `twin.PortTrials`."""
        home = framework["module"].partition(".")[0]
        with _hidden(framework["unused"]):
            twin_class = importlib.import_module(f"{__package__}.{home}.twin").TWIN
        trials = importlib.import_module(f"{__package__}.twin").PortTrials(twin_class, **port)
        return getattr(trials, trial)(**arguments)


@contextlib.contextmanager
def _hidden(names: list[str]) -> Iterator[None]:
    """Makes these packages look absent for a while."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def _adapter_module(module: str) -> Any:
    if not module.endswith(".py"):
        return importlib.import_module(f"{__package__}.{module}")
    # Another package's adapter imports this one by its public name, which a worker does not have.
    for name in ("", ".adapters", ".adapters.base", ".adapters.scenario", ".adapters.signatures"):
        private = __package__ + name.replace(".adapters", "")
        sys.modules.setdefault("optconform" + name, importlib.import_module(private))
    spec = importlib.util.spec_from_file_location("_optconform_plugin", module)
    assert spec and spec.loader
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
