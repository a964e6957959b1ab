"""The commands that measure targets and compare their results."""

import glob
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from optconform.reports.masking import mask

from .shared import ENVIRONMENT, FILE, MEASURING, OUT, WAIVERS, each, finish, measuring, say


@click.command()
@each(MEASURING)
def run(targets: tuple[str, ...], out: Path, **options: Any) -> int:
    """Say which rule each TARGET follows. With none, measure all that is installed."""
    from optconform import output
    from optconform.running import measure

    output.prepare(out)
    with measuring(**options) as settings:
        results = measure.measure(targets, settings)
    return finish(out, results, None, 3 if results.problems else 0)


@click.command()
@each(MEASURING)
@click.option(
    "--baseline",
    type=FILE,
    default="optconform-baseline.json",
    show_default=True,
    help="The stored behaviour to compare with.",
)
@click.option("--update", is_flag=True, help="Write the baseline, accepting every change that is not waived.")
@click.option(
    "--drop", multiple=True, metavar="TARGET", help="Take a target out of the baseline. Repeatable."
)
@WAIVERS
def check(
    targets: tuple[str, ...],
    out: Path,
    baseline: Path,
    update: bool,
    drop: tuple[str, ...],
    waivers: Path | None,
    **options: Any,
) -> int:
    """Fail if a TARGET has changed since the baseline. With no TARGET, check all that the baseline has."""
    from optconform import output
    from optconform.gate import check as gate

    if drop:
        if targets or update:
            raise click.UsageError("--drop measures nothing, so it goes with no TARGET and no --update.")
        gate.drop(drop, baseline)
        say(f"Dropped {', '.join(drop)} from {baseline}")
        return 0
    output.prepare(out)
    if not update:
        quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
        accept = quote(["optconform", "check", "--update", *map(mask, sys.argv[2:])])
        with measuring(**options) as settings:
            comparison = gate.check(targets, baseline, settings, waivers, accept)
        return finish(out, comparison.new, comparison, comparison.exit_status, baseline)
    with measuring(**options) as settings:
        results, changes = gate.update(targets, baseline, settings, waivers)
    status = finish(out, results, changes, 3 if results.problems else 0, baseline)
    say(f"The run is incomplete, so {baseline} was not written." if results.problems else f"Wrote {baseline}")
    return status


@click.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@OUT
@WAIVERS
def diff(old: Path, new: Path, out: Path, waivers: Path | None) -> int:
    """Compare two results files or baselines."""
    from optconform import output
    from optconform.gate import check as gate

    comparison = gate.diff(old, new, waivers)
    output.prepare(out)
    return finish(out, comparison.new, comparison, comparison.exit_status, old, new)


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE, metavar="RESULTS...")
@OUT
def report(files: tuple[Path, ...], out: Path) -> int:
    """Merge results files into one report, by version."""
    from optconform import output
    from optconform.gate import check as gate

    if os.name == "nt":  # whose shells expand no globs
        files = tuple(Path(match) for file in files for match in sorted(glob.glob(str(file))) or [str(file)])
    results = gate.report(files)
    output.prepare(out)
    return finish(out, results, None, 3 if results.problems else 0, *files)


@click.command("self-check")
@click.argument("prefix")
@each(ENVIRONMENT)
def self_check(prefix: str, **options: Any) -> int:
    """Check the adapter for the targets under PREFIX, such as torch.optim."""
    from optconform import api

    with measuring(**options) as settings:
        outcomes = api.self_check(prefix, settings)
    for name, fault in outcomes:
        say(f"FAILED  {name}: {fault}" if fault else f"ok      {name}")
    return 3 if any(fault for _, fault in outcomes) else 0
