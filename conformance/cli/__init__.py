"""The command line. It parses and prints, and imports the rest only once a command runs."""

import contextlib
import gc
import io
import logging
import os
import signal
import sys
from pathlib import Path

import click

from optconform.errors import BadInput, CannotMeasure
from optconform.reports.masking import mask

from . import bisecting, gating, porting
from .shared import DEFAULT_OUT, warn

_COMMANDS = [
    gating.run,
    gating.check,
    gating.diff,
    gating.report,
    gating.self_check,
    bisecting.bisect,
    porting.port,
    porting.compare,
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="optconform")
def commands() -> None:
    """Measures which update rule an optimizer follows, and fails CI when a release changes it.

    A TARGET is a training script ("python train.py --lr 0.1"), a dotted name (torch.optim.SGD), a glob over
    those ('tf.keras.*') or over a module ('timm.optim:*'), your own file.py:name or module:name, or a
    simpleNN sgd.m.

    Exit status: 0 fine; 1 behaviour changed, no port matches, or two recipes differ; 2 bad usage or input;
    3 something could not be loaded or finished.
    """


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def _replace_old_verdict(problem: str) -> None:
    """Keeps an earlier run's files in `--out` from passing for those of a run that ended in an error."""
    command = commands.commands.get(sys.argv[1]) if len(sys.argv) > 1 else None
    if command not in (gating.run, gating.check, gating.diff, gating.report, bisecting.bisect):
        return
    asked = command.make_context(None, sys.argv[2:], resilient_parsing=True, ignore_unknown_options=True)
    out = Path(asked.params.get("out") or DEFAULT_OUT)
    if os.path.isfile(out / "junit.xml"):
        from optconform import output

        with contextlib.suppress(CannotMeasure):  # the error that matters has been printed
            output.write_failure(out, mask(problem))


def main() -> None:
    """Runs a command, and exits with its status."""
    gc.set_threshold(200_000)  # libraries and findings are many objects, and nearly all stay to the end
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    log = logging.getLogger("optconform")
    log.setLevel(logging.INFO)
    log.addHandler(_ToStandardError())
    try:
        # On Windows, click would match a glob such as 'optax.*' against the files of the folder.
        status = commands(standalone_mode=False, prog_name="optconform", windows_expand_args=False)
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        click.echo(mask(usage.getvalue()), err=True, nl=False)
        _replace_old_verdict(error.format_message())
        status = 2
    except click.Abort:
        click.echo("Interrupted before the run was complete.", err=True)
        _replace_old_verdict("It was interrupted before the run was complete.")
        status = 130
    except (BadInput, CannotMeasure, OSError) as error:
        warn(f"Error: {error}")
        _replace_old_verdict(str(error))
        status = BadInput.exit_status if isinstance(error, BadInput) else CannotMeasure.exit_status
    gc.freeze()  # or Python would search them all for garbage on its way out
    sys.exit(status)
