"""The options and the printing that the commands share."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from optconform.adapters.paths import ON_REQUEST
from optconform.errors import CannotMeasure
from optconform.reports import wrapping
from optconform.reports.masking import mask

if TYPE_CHECKING:
    from rich.console import Console

    from optconform.reports.comparison import Comparison
    from optconform.reports.model import Results
    from optconform.running.settings import Settings

DEFAULT_OUT = "optconform-out"
FILE = click.Path(dir_okay=False, path_type=Path)
OUT = click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=DEFAULT_OUT,
    metavar="DIR",
    help="Where the report and the other files go.  [default: optconform-out]",
)
WAIVERS = click.option(
    "--waivers",
    type=FILE,
    help="A TOML file of changes to let through.  [default: optconform-waivers.toml beside the baseline]",
)
ENVIRONMENT = [
    click.option("--python", metavar="EXE", help="Measure this interpreter, which need not have optconform."),
    click.option(
        "--with",
        "requirements",
        multiple=True,
        metavar="REQUIREMENT",
        help="Try this release, such as 'torch==2.9.0', without changing your environment. Repeatable.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 86400, min_open=True),
        default=30.0,
        metavar="SECONDS",
        help="How long one short test run may take before it counts as hung.  [default: 30]",
    ),
    click.option("--verbose", is_flag=True, help="Show what the frameworks and your code print."),
]
MEASURING = [
    click.argument("targets", nargs=-1, metavar="[TARGET]..."),
    *ENVIRONMENT,
    click.option(
        "--path",
        "paths",
        multiple=True,
        type=click.Choice(ON_REQUEST),
        help="Also measure torch.compile, or CUDA. Repeatable.",
    ),
    click.option(
        "--steps",
        type=click.IntRange(1, 10_000_000),
        metavar="N",
        help="The number of optimizer steps in training, if your code does not state it.",
    ),
    click.option(
        "--steps-per-epoch",
        type=click.IntRange(1, 10_000_000),
        metavar="N",
        help="The number of optimizer steps in an epoch, if your code does not state it.",
    ),
    OUT,
]


def each(options: list[Any]) -> Callable[[Any], Any]:
    """Returns a decorator that gives a command all of these options, in order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@contextlib.contextmanager
def measuring(
    steps: int | None = None, steps_per_epoch: int | None = None, **options: Any
) -> Iterator["Settings"]:
    """The settings for a measurement, whose progress shows on standard error."""
    from rich.console import Console
    from rich.text import Text

    from optconform import output
    from optconform.running.settings import Settings

    console = Console(stderr=True)
    live = console.is_terminal and not options["verbose"]
    with console.status("Starting") if live else contextlib.nullcontext() as status:

        def progress(message: str) -> None:
            if status:
                status.update(Text(mask(message)))
            else:
                click.echo(f"{mask(message)} …", err=True)

        def on_target(name: str) -> None:
            if status or options["verbose"]:  # in a log, a line for each target would bury the answer
                progress(f"Measuring {name}")

        yield Settings(
            progress=progress,
            on_target=on_target,
            idle=output.warm,
            steps=steps or 0,
            steps_per_epoch=steps_per_epoch or 0,
            **options,
        )


@contextlib.contextmanager
def printing() -> Iterator["Console"]:
    """Standard output. A reader that leaves early, as `head` does, changes neither files nor exit status."""
    from rich.console import Console

    with contextlib.suppress(BrokenPipeError, SystemExit):  # which of the two depends on Rich's version
        yield Console(width=_width())


def _width() -> int:
    """`COLUMNS`, the terminal's width, or else that of a log."""
    return max(shutil.get_terminal_size((wrapping.WIDTH, 24)).columns, 40)


def say(text: str) -> None:
    with printing() as console:
        console.out(wrapping.wrap(text, console.width), highlight=False)


def say_where(what: str, file: Path) -> None:
    """Prints a file's path whole, so that it can be opened."""
    with printing() as console:
        console.out(f"{what} {file}", highlight=False)


def warn(text: str) -> None:
    """Prints to standard error, which the progress line replaces while it shows."""
    print(wrapping.wrap(mask(text), _width()), file=sys.stderr)


def finish(out: Path, results: "Results", comparison: "Comparison | None", status: int, *inputs: Path) -> int:
    """Prints the answer, then writes the files."""
    from optconform import output
    from optconform.reports import terminal

    with printing() as console:
        terminal.show(console, results, comparison)
    if not results.findings and not comparison:
        if (out / "junit.xml").is_file():
            output.write_failure(out, " ".join(results.problems))
        return status
    try:
        output.write_reports(out, results, comparison, inputs)
    except CannotMeasure as error:
        warn(f"Error: {error}")
        return 1 if status == 1 else error.exit_status
    say_where("\nReport:", out / "report.html")
    return status
