"""What `port` was asked for, checked before anything slow starts."""

import keyword
from dataclasses import dataclass
from pathlib import Path

from optconform.errors import BadInput
from optconform.recipes import command
from optconform.running import selection

from .read.curves import MOST_STEPS
from .write.destinations import DESTINATIONS


def check_length(steps: int | None, steps_per_epoch: int | None) -> None:
    """Raises `BadInput` if `--steps` or `--steps-per-epoch` is out of range."""
    if steps is not None and not 1 <= steps <= MOST_STEPS:
        raise BadInput(f"--steps must be between 1 and the limit of {MOST_STEPS:,}.")
    if steps_per_epoch is not None and not 1 <= steps_per_epoch <= (steps or MOST_STEPS):
        raise BadInput("--steps-per-epoch must be between 1 and --steps, which counts batches, not epochs.")


def label_of(target: str) -> str:
    """A target as it may be published: without its folders, and without any secret in its arguments."""
    return command.name_of(target) if command.is_script(target) else Path(target).name


@dataclass(frozen=True)
class Request:
    """The arguments of `port`."""

    target: str
    to: str
    steps: int | None = None
    steps_per_epoch: int | None = None
    lr_file: Path | None = None
    lr_column: str | None = None
    verify_all: bool = False

    def __post_init__(self) -> None:
        if not self.is_script:
            command.refuse_other_commands(self.target)
            if not self.target.endswith(".py") and not selection.is_own(self.target):
                raise BadInput(
                    f"{self.target} is not a recipe. Name a function of yours, as in recipe.py:make, "
                    'or a command, as in "python train.py".'
                )
            selection.check_spelling([self.target], [], [])
        if not self.function.isidentifier() or keyword.iskeyword(self.function):
            raise BadInput(f"{self.target} does not end in the name of a function, as recipe.py:make does.")
        if self.to not in DESTINATIONS:
            raise BadInput(f"Cannot port to {self.to!r}. Choose from: {', '.join(DESTINATIONS)}.")
        check_length(self.steps, self.steps_per_epoch)
        if self.lr_column and not self.lr_file:
            raise BadInput("--lr-column names a column of a log, so it needs --lr-file.")

    @property
    def is_script(self) -> bool:
        return command.is_script(self.target)

    @property
    def function(self) -> str:
        """What the function in `ported.py` is called."""
        return "make_optimizer" if self.is_script else self.target.rpartition(":")[2].rpartition(".")[2]
