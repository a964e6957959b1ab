"""The worker in which a port's destination is measured, and the port is trained."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from optconform.adapters.frameworks import Framework
from optconform.errors import CannotMeasure
from optconform.running import interpreter, selection
from optconform.running.settings import Settings
from optconform.running.subject import LOAD
from optconform.running.workers import Channel, Worker

from .write.destinations import DESTINATIONS


@dataclass(frozen=True)
class DestinationWorker:
    """A `Channel` to a destination, whose import may still be under way."""

    worker: Channel
    framework: Framework
    timeout: float
    loop: str
    """How a port is trained there, in words."""
    importing: Future[Any] | None = None

    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        if self.importing:
            self.importing.result()
        return self.worker.call(request, timeout, **arguments)


@contextlib.contextmanager
def opened(to: str, settings: Settings) -> Iterator[DestinationWorker]:
    """Starts to import the destination, so that the recipe can be read meanwhile."""
    known, destination = selection.frameworks(), DESTINATIONS[to]
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    wanted = [framework for framework in known if framework.prefix == destination.prefix]
    framework = next((each for each in wanted if set(each.needs) <= python.installed), None)
    if not framework:
        raise CannotMeasure(
            f"A port is proved by running it, but {to} is not installed for Python {python.version}. "
            f"Run `pip install {wanted[0].install}`, or use --python or --with."
        )
    # The worker closes first, so that an error or Ctrl-C does not wait for the thread that waits for it.
    with ThreadPoolExecutor(1) as pool, Worker(python, framework.env, settings.verbose) as worker:
        importing = pool.submit(worker.call, "discover", LOAD * settings.timeout, framework=asdict(framework))
        yield DestinationWorker(worker, framework, settings.timeout, destination.loop, importing)
