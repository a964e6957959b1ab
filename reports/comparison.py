"""What `check` and `diff` conclude from two runs."""

from msgspec import Struct

from .changes import Cause
from .model import Results


class Comparison(Struct, kw_only=True):
    """Two runs side by side."""

    old: Results
    new: Results
    compared: int
    """How many findings were measured on both sides."""
    uncompared: list[str] = []
    """A sentence for each target of which nothing could be compared."""
    failures: list[Cause]
    notices: list[Cause]
    waived: list[Cause] = []
    stale_waivers: list[str] = []
    covered: str = ""
    """A sentence that says what was compared."""
    not_covered: list[str] = []
    """What was not."""
    accept: str = ""
    """The command that accepts the failures into the baseline; empty after `diff`."""
    accepted: bool = False
    """Whether `--update` has written the failures into the baseline."""

    @property
    def exit_status(self) -> int:
        if self.compared and self.failures and not self.accepted and not self.uncompared:
            return 1
        return 3 if self.new.problems or not self.compared else 0
