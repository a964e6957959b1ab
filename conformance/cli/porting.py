"""The commands that move a recipe to another framework."""

from pathlib import Path
from typing import Any

import click

from .shared import ENVIRONMENT, FILE, OUT, each, measuring, printing


@click.command()
@click.argument("recipe", metavar="FILE.py:NAME")
@click.option("--to", required=True, type=click.Choice(["torch", "keras", "optax"], case_sensitive=False))
@click.option("--steps", required=True, type=click.IntRange(1), help="The length of the training run.")
@click.option(
    "--steps-per-epoch", type=click.IntRange(1), help="Say this if the schedule steps once an epoch."
)
@click.option("--lr-file", type=FILE, help="Take the schedule from this log.")
@click.option("--lr-column", metavar="NAME", help="The log's column that holds the rate.")
@click.option("--verify-all", is_flag=True, help="Verify every step, however long that takes.")
@each([*ENVIRONMENT, OUT])
def port(recipe: str, to: str, steps: int, out: Path, **options: Any) -> int:
    """Port a recipe to another framework, and prove that the port matches."""
    from optconform import output
    from optconform.port import api
    from optconform.reports import porting

    output.prepare(out)
    own = {name: options.pop(name) for name in ("steps_per_epoch", "lr_file", "lr_column", "verify_all")}
    with measuring(**options) as settings:
        ported = api.port(recipe, to, steps, out=out, settings=settings, **own)
    with printing() as console:
        porting.show(console, ported)
    return ported.exit_status
