"""The `port` command as a Python call: read, plan, write, prove and explain."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from optconform import output
from optconform.errors import BadInput, CannotMeasure
from optconform.reports.porting import Port
from optconform.reports.summary import count
from optconform.running.settings import Settings
from optconform.running.workers import Failed

from . import files, plan, prove, stages
from .explain import naive, summary
from .plan import Plan
from .prove import Candidate
from .read import builtin, logs, recipes, sources
from .read.builtin import Builtin
from .read.original import Original
from .read.recipes import NoRule
from .read.sources import Source
from .read.treatments import Method
from .request import Request, label_of
from .stages import DestinationWorker
from .write.destinations import DESTINATIONS

_FAMILIES = ("sgd", "adam")
_SCOPE = "Only SGD, Adam and AdamW can be ported."
_ON_STAND_IN = (
    "The groups were seen only on a stand-in model, whose layers are called hidden, norm and output. "
    "To port them as they are on your own model, port your script, or a function that builds the model."
)


def port(
    recipe: str,
    to: str,
    steps: int | None = None,
    *,
    steps_per_epoch: int | None = None,
    lr_file: Path | None = None,
    lr_column: str | None = None,
    verify_all: bool = False,
    out: Path = Path("optconform-out"),
    settings: Settings | None = None,
) -> Port:
    """Ports `file.py:name` or `python script.py …`, and writes `ported.py` and `report.html` to `out`."""
    settings = settings or Settings()
    request = Request(recipe, to, steps, steps_per_epoch, lr_file, lr_column, verify_all)
    if not request.is_script and Path(recipe.rpartition(":")[0]).resolve() == (out / files.CODE).resolve():
        raise BadInput(
            f"The port would overwrite {out / files.CODE}, which is the recipe. Choose another --out."
        )
    if lr_file and not request.is_script:
        logs.read(lr_file, steps, steps_per_epoch, lr_column)  # a bad log is refused before any import
    output.prepare(out)
    files.check_replaceable(out)
    with (
        stages.opened(to, settings) as stage,
        sources.opened(recipe, settings, steps, steps_per_epoch) as source,
    ):
        ported = port_source(request, source, stage, settings)
    write(ported, out)
    return ported


def write(ported: Port, out: Path) -> None:
    """Saves `ported.py` and `report.html`."""
    files.save(ported, out)


def port_source(request: Request, source: Source, stage: DestinationWorker, settings: Settings) -> Port:
    """The port of an open recipe, proved on an open destination."""
    epoch = sources.epoch_length(source.recipe, request.steps_per_epoch)
    steps, log = request.steps or sources.stated_length(source.recipe, epoch), None
    if request.lr_file:
        log = logs.read(request.lr_file, steps, epoch if epoch > 1 else None, request.lr_column)
        steps = steps or int(log.steps[-1]) + 1
    steps = steps or sources.length_without_schedule(source.recipe)
    ported = Port(label_of(request.target), request.to, steps, versions=source.versions)
    try:
        original = recipes.read(source, steps, epoch, log, request.verify_all)
        families = [each.method.family.name for each in original.optimizers]
        if other := next((name for name in families if name not in _FAMILIES), None):
            raise NoRule(f"The recipe's optimizer follows the rule of {other}.")
        settings.progress(f"Proving the port in {request.to}")
        original.short_run  # noqa: B018  (taken now, so that a failure is laid to the recipe)
    except NoRule as reason:
        ported.reasons = [f"{reason} {_SCOPE}"]
        return ported
    except Failed as failure:
        raise CannotMeasure(f"Could not run {ported.recipe}: {failure}") from None

    try:
        drawn = plan.draw(request.function, original, functools.partial(_namesake, request.to, stage))
        with ThreadPoolExecutor(1) as pool:
            explaining = pool.submit(naive.explain, drawn, original)
            _write_and_prove(ported, drawn, original, stage, _origin(ported, request, epoch))
            ported.explanation = explaining.result()
    except Failed as failure:
        raise CannotMeasure(f"Could not run the port in {request.to}: {failure}") from None
    ported.naive = " and ".join(dict.fromkeys(update.builtin.name for update in drawn.updates))
    ported.versions = {**drawn.updates[0].builtin.versions, **ported.versions}
    ported.assumption = " ".join(
        [*original.log_notes, summary.assumption(original, request.is_script)]
    ).strip()
    ported.settings = summary.settings(drawn)
    ported.notes = [*summary.notes(drawn, original, request.is_script), *original.notes]
    ported.schedules = [
        line for role in drawn.roles for line in summary.lines(role, drawn.values(role), steps)
    ]
    return ported


def _namesake(to: str, stage: DestinationWorker, method: Method) -> Builtin:
    offered = DESTINATIONS[to].optimizers
    name = next(offered[usual] for usual in builtin.usual_names(method) if usual in offered)
    return builtin.measure(name, method, stage, stage.framework, stage.timeout)


def _origin(ported: Port, request: Request, epoch: int) -> str:
    origin = f"From {ported.recipe}, for {count(ported.steps, 'step')}"
    if epoch > 1:
        origin += f" in epochs of {epoch:,}"
    if request.lr_file:
        origin += f", with the log {request.lr_file.name}"
    return f"{origin}."


def _write_and_prove(
    ported: Port, drawn: Plan, original: Original, stage: DestinationWorker, origin: str
) -> None:
    """Fills in the first draft that passes every trial or, if none does, the last."""
    known = [f"Not carried over: {part}." for part in drawn.lost] + original.doubts
    has_empty_group = any(not group.tensors for each in original.recipe.optimizers for group in each.groups)
    if drawn.stand_in and (drawn.sorts or has_empty_group or original.recipe.selects):
        known.append(_ON_STAND_IN)
    drafts = DESTINATIONS[ported.to].drafts
    *_, other = drafts(drawn.with_rates_times(0.5))
    for draft in drafts(drawn):
        candidate = Candidate(draft.render(origin), drawn.function, beside=other.render(origin))
        outcome = prove.prove(candidate, original, stage)
        if not outcome.failures:
            break
    ported.proof, ported.reasons = outcome.proof, known + outcome.failures
    ported.code = draft.render(origin, ported.reasons)
    if outcome.proof:
        ported.grade = "approximate" if ported.reasons else draft.grade
