"""What was asked for, checked before anything slow starts."""

import keyword
from dataclasses import dataclass
from pathlib import Path

from optconform.errors import BadInput
from optconform.running import selection

MOST_STEPS = 5_000_000
DESTINATIONS = {"torch": "torch.optim", "keras": "keras", "optax": "optax"}
"""The prefix of each one's targets."""


@dataclass(frozen=True)
class Request:
    """The arguments of `port`."""

    recipe: str
    to: str
    steps: int
    steps_per_epoch: int | None = None
    lr_file: Path | None = None
    lr_column: str | None = None
    verify_all: bool = False

    def __post_init__(self) -> None:
        if not self.recipe.endswith(".py") and not selection.is_own(self.recipe):
            raise BadInput(f"{self.recipe} is not a recipe. Name a function of yours, as in recipe.py:make.")
        selection.check_spelling([self.recipe], [], [])
        if not self.name.isidentifier() or keyword.iskeyword(self.name):
            raise BadInput(f"{self.recipe} does not end in the name of a function, as recipe.py:make does.")
        if self.to not in DESTINATIONS:
            raise BadInput(f"Cannot port to {self.to!r}. Choose from: {', '.join(DESTINATIONS)}.")
        if not 1 <= self.steps <= MOST_STEPS:
            raise BadInput(f"--steps must be between 1 and the limit of {MOST_STEPS:,}.")
        if self.steps_per_epoch is not None and not 1 <= self.steps_per_epoch <= self.steps:
            raise BadInput(
                "--steps-per-epoch must be between 1 and --steps, which counts batches, not epochs."
            )
        if self.lr_column and not self.lr_file:
            raise BadInput("--lr-column names a column of a log, so it needs --lr-file.")

    @property
    def name(self) -> str:
        """Of the recipe's function."""
        return self.recipe.rpartition(":")[2].rpartition(".")[2]

    @property
    def epoch(self) -> int:
        return self.steps_per_epoch or 1
