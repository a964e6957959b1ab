"""A recipe as results and baselines hold it: repeated layers folded, and each curve at a few dozen steps."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=2**53)]
Options = dict[str, Any]
OPTIMIZER_SEPARATOR = " / optimizer "


def optimizer_target(recipe: str, index: int) -> str:
    """Returns the target name of a recipe's optimizer. The first goes by the recipe's own name."""
    return f"{recipe}{OPTIMIZER_SEPARATOR}{index + 1}" if index else recipe


class StoredTensors(Struct, frozen=True, array_like=True):
    """Tensors that are alike but for the numbers in their names."""

    names: str
    """With braces as in a shell: `layers.{0..11}.norm{1,2}.weight`."""
    shape: list[int]
    dtype: str
    layer: str


class StoredPart(Struct, frozen=True, array_like=True):
    """A scheduler, schedule function, wrapper or averager."""

    name: str
    arguments: Options


class Point(Struct, frozen=True, array_like=True):
    """One step of a curve. Values are shares of the peak, and None if they are not finite."""

    step: Count
    value: float | None
    mean: float | None
    """Of every step since the last point, so that no change between two points goes unseen."""


class StoredGroup(Struct, frozen=True, omit_defaults=True):
    """A parameter group."""

    options: Options = {}
    """Those that are not the same in all of its optimizer's groups."""
    curves: dict[str, Count] = {}
    """For each option that changes, an index of `StoredOptimizer.curves`. The option holds its peak."""
    tensors: list[StoredTensors] = []


class StoredOptimizer(Struct, frozen=True, omit_defaults=True):
    """One optimizer. The fields are those of `adapters.recipe.Optimizer` and its `Schedule`."""

    name: str
    options: Options
    """What all of its groups share, and its other arguments."""
    groups: list[StoredGroup]
    path: str = "default"
    wrappers: list[StoredPart] = []
    schedule: list[StoredPart] = []
    advances: str = "never"
    follows_metric: bool = False
    curves: list[Annotated[list[Point], Meta(min_length=1)]] = []
    accumulation: Count = 1
    averages: bool = False
    period: Count = 1
    miniature: list[str] = []
    """The names of the real tensors that those of its miniature stand for."""
    first_updates: str = ""
    """Whether its rule predicts the script's real updates: `confirmed`, `differs`, or empty if not tried."""
    is_stock_chain: bool = False

    def __post_init__(self) -> None:
        if any(index >= len(self.curves) for group in self.groups for index in group.curves.values()):
            raise ValueError("a group follows a curve that is not there")


class StoredClip(Struct, frozen=True, omit_defaults=True):
    """As `adapters.recipe.Clip`."""

    kind: str
    limit: float
    order: str = "2"
    each_micro_batch: bool = False
    tensors: list[str] = []


class StoredMistake(Struct, frozen=True, omit_defaults=True):
    """As `adapters.recipe.Mistake`."""

    kind: str
    subject: str = ""
    tensors: list[str] = []


class StoredRecipe(Struct, frozen=True, omit_defaults=True):
    """What a script or factory sets up. The fields are those of `adapters.recipe.Recipe` and its `Loop`."""

    versions: dict[str, str]
    optimizers: list[StoredOptimizer]
    frozen: list[StoredTensors] = []
    left_out: list[StoredTensors] = []
    clips: list[StoredClip] = []
    gradient_factor: float = 1.0
    loss_scaling: list[StoredPart] = []
    averaging: list[StoredPart] = []
    updates: Count = 0
    epochs: Count = 0
    steps_per_epoch: Count = 0
    mistakes: list[StoredMistake] = []
    unread: list[str] = []
    later_phases: list[str] = []
    stand_in: bool = False
    given_steps: Count = 0
    given_steps_per_epoch: Count = 0
    """`--steps` and `--steps-per-epoch`, which later checks use again."""
    folder: str = ""
    """Where a script runs. It is relative to the folder that the run's own targets are named from."""
