"""How to measure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
    """Of the confirmation run."""
    record: bool = True
    """Whether to make recordings, which only a comparison needs."""
    laws: bool = False
    """Whether to check the laws even without recordings."""
    progress: Callable[[str], None] = lambda _: None
    idle: Callable[[], None] = lambda: None
    """Called when a core has no more to measure, to get on with something else."""
