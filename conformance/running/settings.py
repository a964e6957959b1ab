"""How to measure."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .subject import TIMEOUT


@dataclass(frozen=True)
class Settings:
    """The options that the measuring commands share."""

    python: str | None = None
    requirements: Sequence[str] = ()
    paths: Sequence[str] = ()
    """The paths that run only on request: `compile`, `cuda`."""
    timeout: float = TIMEOUT
    verbose: bool = False
    seed: int = 0
    """The seed of the confirmation run."""
    record: bool = True
    """Whether to make recordings, which only a comparison needs."""
    laws: bool = False
    """Whether to check the laws even without recordings."""
    steps: int = 0
    steps_per_epoch: int = 0
    """The length of a recipe's run and of its epochs, where it does not state them."""
    typed_in: Path | None = None
    """The folder in which a new script is run, if that is not the working folder."""
    compiled_code: str = field(default_factory=lambda: os.environ.get("OPTCONFORM_COMPILED_CODE", ""))
    """A folder in which JAX keeps what it compiles. Without one, that lasts for one measurement."""
    progress: Callable[[str], None] = lambda _: None
    """Called with a line for each slow stage, such as an installation."""
    on_target: Callable[[str], None] = lambda _: None
    """Called with each target's name as its measurement starts."""
    idle: Callable[[], None] = lambda: None
    """Called when a core has no more to measure, to get on with something else."""

    @contextlib.contextmanager
    def keeping_compiled_code(self) -> Iterator["Settings"]:
        """These settings with a `compiled_code` folder: their own, or one that lasts for this block."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield replace(self, compiled_code=os.path.abspath(self.compiled_code or scratch))
