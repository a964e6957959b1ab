"""The files in `--out`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from optconform.reports import files
from optconform.reports.comparison import Comparison
from optconform.reports.model import Environment, Results

from .errors import BadInput, CannotMeasure


def prepare(folder: Path) -> None:
    """Makes sure of the folder before anything slow is done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"Cannot write to the folder {folder}: {error.strerror}.") from None


def warm() -> None:
    """Gets the report's templates ready, so that a core with nothing to measure can do it early."""
    from optconform.reports.html import pages

    pages.compile_templates()


def save(contents: Mapping[Path, bytes]) -> None:
    """Writes all of these files, or none."""
    try:
        files.write(contents)
    except OSError as error:
        names = ", ".join(map(str, contents))
        raise CannotMeasure(f"Could not write {names}: {error.strerror}. No file was damaged.") from None


def publish(folder: Path, contents: Mapping[str, bytes], inputs: Sequence[Path] = ()) -> None:
    """Saves files in `folder`, one run at a time. A file that is among `inputs` is left as it is."""
    from filelock import FileLock

    kept = {path.resolve() for path in inputs}
    wanted = {folder / name: data for name, data in contents.items() if (folder / name).resolve() not in kept}
    lock = folder / ".lock"
    # Only the last step of saving would meet a folder, with some of the files already replaced.
    if in_the_way := next(filter(Path.is_dir, [lock, *wanted]), None):
        raise CannotMeasure(f"Could not write {in_the_way}: it is a folder. No file was damaged.")
    try:
        with FileLock(lock):
            save(wanted)
    except OSError as error:
        raise CannotMeasure(f"Could not write {lock}: {error.strerror}. No file was damaged.") from None


def write_failure(folder: Path, problem: str) -> None:
    """Rewrites the files that carry a verdict, to say that there is none. The measurements stay."""
    from optconform.reports import html, junit, markdown

    nothing = Results(environments=[Environment("", {})], findings=[], problems=[problem])
    contents = {
        "report.html": html.render(nothing).encode(),
        "junit.xml": junit.render(nothing),
        "summary.md": markdown.render(nothing).encode(),
    }
    publish(folder, contents)


def write_reports(
    folder: Path, results: Results, comparison: Comparison | None = None, inputs: Sequence[Path] = ()
) -> None:
    """Writes the results and every rendering of them."""
    from optconform.reports import html, junit, markdown, table

    contents = {
        "results.json": files.results_bytes(results),
        "report.html": html.render(results, comparison).encode(),
        "junit.xml": junit.render(results, comparison),
        "summary.md": markdown.render(results, comparison).encode(),
        "findings.csv": table.csv(results.rows()).encode(),
    }
    publish(folder, contents, inputs)
