"""The command line. It parses and prints, and imports the rest only once a command runs."""

import contextlib
import functools
import gc
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .errors import BadInput, CannotMeasure

if TYPE_CHECKING:
    from rich.console import Console

    from optconform.reports.model import Comparison, Results

    from .measure import Settings

_FILE = click.Path(dir_okay=False, path_type=Path)
_OUT = click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="optconform-out",
    metavar="DIR",
    help="Where the report and the other files go.  [default: optconform-out]",
)
_WAIVERS = click.option(
    "--waivers",
    type=_FILE,
    help="Changes to let through.  [default: optconform-waivers.toml by the baseline]",
)
_ENVIRONMENT = [
    click.option("--python", metavar="EXE", help="Measure this interpreter, which need not have optconform."),
    click.option(
        "--with",
        "requirements",
        multiple=True,
        metavar="REQUIREMENT",
        help="Measure with this installed in a cached throwaway layer. Repeatable.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=30.0,
        metavar="SECONDS",
        help="How long one short scenario may take.  [default: 30]",
    ),
    click.option("--verbose", is_flag=True, help="Show what the frameworks and your code print."),
]
_MEASURING = [
    click.argument("targets", nargs=-1, metavar="[TARGET]..."),
    *_ENVIRONMENT,
    click.option(
        "--path",
        "paths",
        multiple=True,
        type=click.Choice(["compile", "cuda"]),
        help="Also measure torch.compile, or CUDA. Repeatable.",
    ),
    _OUT,
]


def _each(options: list[Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda f, option: option(f), reversed(options), command)


@contextlib.contextmanager
def _measuring(**options: Any) -> Iterator["Settings"]:
    """The settings for a measurement, whose progress shows on standard error."""
    from rich.console import Console
    from rich.text import Text

    from . import output
    from .measure import Settings

    console = Console(stderr=True)
    live = console.is_terminal and not options["verbose"]
    with console.status("Starting") if live else contextlib.nullcontext() as status:

        def progress(message: str) -> None:
            if status:
                status.update(Text(message))
            elif options["verbose"] or not message.startswith("Measuring"):
                click.echo(f"{message} …", err=True)

        yield Settings(progress=progress, idle=output.warm, **options)


@contextlib.contextmanager
def _printing() -> Iterator["Console"]:
    """Standard output. A reader that leaves early, as `head` does, changes neither files nor exit status."""
    from rich.console import Console

    with contextlib.suppress(BrokenPipeError, SystemExit):  # which of the two depends on Rich's version
        yield Console(width=None if sys.stdout.isatty() else 200)


def _say(text: str) -> None:
    with _printing() as console:
        console.out(text, highlight=False)


def _finish(
    out: Path, results: "Results", comparison: "Comparison | None", status: int, *inputs: Path
) -> int:
    """Prints the answer, then writes the files."""
    from optconform.reports import terminal

    from . import output

    with _printing() as console:
        terminal.show(console, results, comparison)
    if not results.findings and not comparison:
        return status
    try:
        output.write_reports(out, results, comparison, inputs)
    except CannotMeasure as error:
        click.echo(f"Error: {error}", err=True)
        return 1 if status == 1 else error.exit_status
    _say(f"\nReport: {out / 'report.html'}")
    return status


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="optconform")
def commands() -> None:
    """Measures which update rule an optimizer follows, and fails CI when a release changes it.

    A TARGET is a dotted name (torch.optim.SGD), a glob over those ('tf.keras.*'), your own file.py:name or
    module:name, or the path of a simpleNN sgd.m.

    Exit status: 0 fine; 1 behaviour changed, or no port matches; 2 bad usage or input; 3 something could
    not be loaded or finished.
    """


@commands.command()
@_each(_MEASURING)
def run(targets: tuple[str, ...], out: Path, **options: Any) -> int:
    """Say which rule each TARGET follows. With none, measure all that is installed."""
    from . import measure, output

    output.prepare(out)
    with _measuring(**options) as settings:
        results = measure.measure(targets, settings)
    return _finish(out, results, None, 3 if results.problems else 0)


@commands.command()
@_each(_MEASURING)
@click.option("--baseline", type=_FILE, default="optconform-baseline.json", show_default=True)
@click.option("--update", is_flag=True, help="Write the baseline, accepting every change.")
@_WAIVERS
def check(
    targets: tuple[str, ...], out: Path, baseline: Path, update: bool, waivers: Path | None, **options: Any
) -> int:
    """Fail if a TARGET behaves otherwise than in the baseline. With none, take those that it chose."""
    from . import api, output

    output.prepare(out)
    if not update:
        quote = subprocess.list2cmdline if os.name == "nt" else shlex.join
        accept = quote(["optconform", "check", "--update", *sys.argv[2:]])
        with _measuring(**options) as settings:
            comparison = api.check(targets, baseline, settings, waivers, accept)
        return _finish(out, comparison.new, comparison, comparison.exit_status, baseline)
    with _measuring(**options) as settings:
        results, changes = api.update(targets, baseline, settings)
    status = _finish(out, results, changes, 3 if results.problems else 0, baseline)
    _say(
        f"The run is incomplete, so {baseline} was not written." if results.problems else f"Wrote {baseline}"
    )
    return status


@commands.command()
@click.argument("old", type=_FILE)
@click.argument("new", type=_FILE)
@_OUT
@_WAIVERS
def diff(old: Path, new: Path, out: Path, waivers: Path | None) -> int:
    """Compare two results files or baselines."""
    from . import api, output

    comparison = api.diff(old, new, waivers)
    output.prepare(out)
    return _finish(out, comparison.new, comparison, comparison.exit_status, old, new)


@commands.command()
@click.argument("files", nargs=-1, required=True, type=_FILE, metavar="RESULTS...")
@_OUT
def report(files: tuple[Path, ...], out: Path) -> int:
    """Merge results files into one report, by version."""
    from optconform.reports.files import merge

    from . import api, output

    results = merge([api.load(file) for file in files])
    output.prepare(out)
    return _finish(out, results, None, 3 if results.problems else 0, *files)


@commands.command()
@click.argument("recipe", metavar="FILE.py:NAME")
@click.option("--to", required=True, type=click.Choice(["torch", "keras", "optax"], case_sensitive=False))
@click.option("--steps", required=True, type=click.IntRange(1), help="The length of the training run.")
@click.option(
    "--steps-per-epoch", type=click.IntRange(1), help="Say this if the schedule steps once an epoch."
)
@click.option("--lr-file", type=_FILE, help="Take the schedule from this log.")
@click.option("--lr-column", metavar="NAME", help="The log's column that holds the rate.")
@click.option("--verify-all", is_flag=True, help="Verify every step, however long that takes.")
@_each([*_ENVIRONMENT, _OUT])
def port(recipe: str, to: str, steps: int, out: Path, **options: Any) -> int:
    """Port a recipe to another framework, and prove that the port matches."""
    from optconform.reports import porting

    from . import output
    from .port import api

    output.prepare(out)
    own = {name: options.pop(name) for name in ("steps_per_epoch", "lr_file", "lr_column", "verify_all")}
    with _measuring(**options) as settings:
        ported = api.port(recipe, to, steps, out=out, settings=settings, **own)
    with _printing() as console:
        porting.show(console, ported)
    return ported.exit_status


@commands.command("self-check")
@click.argument("prefix")
@_each(_ENVIRONMENT)
def self_check(prefix: str, **options: Any) -> int:
    """Check the adapter for the targets under PREFIX, such as torch.optim."""
    from . import api

    with _measuring(**options) as settings:
        outcomes = api.self_check(prefix, settings)
    for name, fault in outcomes:
        _say(f"FAILED  {name}: {fault}" if fault else f"ok      {name}")
    return 3 if any(fault for _, fault in outcomes) else 0


def main() -> None:
    """Runs a command, and exits with its status."""
    gc.set_threshold(200_000)  # libraries and findings are many objects, and nearly all stay to the end
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        status = commands(standalone_mode=False, prog_name="optconform")
    except click.ClickException as error:
        error.show()
        status = 2
    except click.Abort:
        click.echo("Interrupted before the run was complete.", err=True)
        status = 130
    except (BadInput, CannotMeasure) as error:
        click.echo(f"Error: {error}", err=True)
        status = error.exit_status
    except OSError as error:
        click.echo(f"Error: {error}", err=True)
        status = CannotMeasure.exit_status
    gc.freeze()  # or Python would search them all for garbage on its way out
    sys.exit(status)
