"""The commands that move a recipe to another framework, and that hold two recipes side by side."""

from pathlib import Path
from typing import Any

import click

from .shared import ENVIRONMENT, OUT, each, measuring, printing

_LENGTH = [
    click.option(
        "--steps", type=click.IntRange(1), help="The updates in the run, if the recipe does not say."
    ),
    click.option(
        "--steps-per-epoch", type=click.IntRange(1), help="Say this if the schedule steps once an epoch."
    ),
]


@click.command()
@click.argument("recipe", metavar="TARGET")
@click.option("--to", required=True, type=click.Choice(["torch", "keras", "optax"], case_sensitive=False))
@each(_LENGTH)
@click.option(
    "--lr-file",
    type=click.Path(path_type=Path),
    help="A log of a run's learning rates: CSV, JSON, or TensorBoard's event file or folder.",
)
@click.option("--lr-column", metavar="NAME", help="The log's column that holds the learning rate.")
@click.option("--verify-all", is_flag=True, help="Verify every step, however long that takes.")
@each([*ENVIRONMENT, OUT])
def port(recipe: str, to: str, steps: int | None, out: Path, **options: Any) -> int:
    """Port a recipe to another framework, and prove that the port matches.

    TARGET is a script, as in "python train.py --lr 0.1", or a function, as in recipe.py:make.
    """
    from optconform.port import api
    from optconform.reports import porting

    own = {name: options.pop(name) for name in ("steps_per_epoch", "lr_file", "lr_column", "verify_all")}
    with measuring(**options) as settings:
        ported = api.port(recipe, to, steps, out=out, settings=settings, **own)
    with printing() as console:
        porting.show(console, ported)
    return ported.exit_status


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@each([*_LENGTH, *ENVIRONMENT, OUT])
def compare(
    first: str, second: str, steps: int | None, steps_per_epoch: int | None, out: Path, **options: Any
) -> int:
    """Say why two recipes do not train alike, largest effect first.

    A and B are scripts ("python train.py"), functions (recipe.py:make) or built-in optimizers
    (torch.optim.AdamW), in one framework or in two.
    """
    from optconform.port import comparing
    from optconform.reports import comparing as report

    with measuring(**options) as settings:
        compared = comparing.compare(
            first, second, steps, steps_per_epoch=steps_per_epoch, out=out, settings=settings
        )
    with printing() as console:
        report.show(console, compared)
    return compared.exit_status
