"""The command that finds the release in which behaviour changed."""

from pathlib import Path
from typing import Any

import click

from .shared import MEASURING, each, finish, measuring, say


@click.command()
@each(MEASURING)
@click.option("--package", required=True, metavar="NAME", help="The package whose releases are searched.")
@click.option("--good", required=True, metavar="VERSION", help="A release with the old behaviour.")
@click.option("--bad", required=True, metavar="VERSION", help="A later release with the new behaviour.")
def bisect(targets: tuple[str, ...], package: str, good: str, bad: str, out: Path, **options: Any) -> int:
    """Find the first release of a package at which a TARGET changes, and say what changed."""
    if not targets:
        raise click.UsageError("Name at least one TARGET, such as optax.adabelief.")
    from optconform import output
    from optconform.gate import bisect as bisection

    output.prepare(out)
    # Neighbouring releases give JAX much the same programs, and compiling them is most of the time.
    with measuring(**options) as given, given.keeping_compiled_code() as settings:
        found = bisection.bisect(targets, package, good, bad, settings, say)
    say("")
    status = finish(out, found.comparison.new, found.comparison, 0)
    if found.untested:
        suspects = ", ".join(found.untested)
        say(f"\nThe change came after {package} {found.last_good}, and is there in {found.first_bad}.")
        say(f"It may have come in a release that was skipped: {suspects}.")
        return 3
    say(f"\nThe first release that changed is {package} {found.first_bad}. To keep the old behaviour, pin:")
    say(f"    {package}<={found.last_good}")
    return status
