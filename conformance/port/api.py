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

from . import destination_worker, files, prove
from .destination_worker import DestinationWorker
from .explain import naive, summary
from .plan import Plan, make_plan
from .prove import Candidate
from .read import builtin, logs, recipes, sources
from .read.builtin import Builtin
from .read.original import Original
from .read.rules import NoRule
from .read.sources import Source
from .read.treatments import IdentifiedRule
from .request import Request, label_of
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
        destination_worker.opened(to, settings) as worker,
        sources.opened(recipe, settings, steps, steps_per_epoch) as source,
    ):
        ported = port_source(request, source, worker, settings)
    files.save(ported, out)
    return ported


def write(ported: Port, out: Path) -> None:
    """Saves `ported.py` and `report.html` again, as after `training` has been filled in."""
    files.save(ported, out)


def port_source(request: Request, source: Source, worker: DestinationWorker, settings: Settings) -> Port:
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
        original.short_run  # noqa: B018  (run now, so that a failure is reported as the recipe's)
    except NoRule as reason:
        ported.reasons = [f"{reason} {_SCOPE}"]
        return ported
    except Failed as failure:
        raise CannotMeasure(f"Could not run {ported.recipe}: {failure}") from None

    try:
        plan = make_plan(request.function, original, functools.partial(_measure_builtin, request.to, worker))
        with ThreadPoolExecutor(1) as pool:
            explaining = pool.submit(naive.explain, plan, original)
            _write_and_prove(ported, plan, original, worker, _origin(ported, request, epoch))
            ported.explanation = explaining.result()
    except Failed as failure:
        raise CannotMeasure(f"Could not run the port in {request.to}: {failure}") from None
    ported.naive = " and ".join(dict.fromkeys(update.builtin.name for update in plan.updates))
    ported.versions = {**plan.updates[0].builtin.versions, **ported.versions}
    assumed = [*original.log_notes, summary.assumption(original, request.is_script)]
    ported.assumption = " ".join(filter(None, assumed))
    ported.settings = summary.settings(plan)
    ported.notes = [*summary.notes(plan, original, request.is_script), *original.notes]
    ported.schedules = [line for role in plan.roles for line in summary.lines(role, plan.values(role), steps)]
    return ported


def _measure_builtin(to: str, worker: DestinationWorker, method: IdentifiedRule) -> Builtin:
    """The destination's optimizer that goes by the usual name of this rule."""
    offered = DESTINATIONS[to].optimizers
    name = next(offered[usual] for usual in builtin.usual_names(method) if usual in offered)
    return builtin.measure(name, method, worker, worker.framework, worker.timeout)


def _origin(ported: Port, request: Request, epoch: int) -> str:
    origin = f"From {ported.recipe}, for {count(ported.steps, 'step')}"
    if epoch > 1:
        origin += f" in epochs of {epoch:,}"
    if request.lr_file:
        origin += f", with the log {request.lr_file.name}"
    return f"{origin}."


def _write_and_prove(
    ported: Port, plan: Plan, original: Original, worker: DestinationWorker, origin: str
) -> None:
    """Fills in the first draft that passes every trial or, if none does, the last."""
    known = [f"Not carried over: {part}." for part in plan.lost] + original.doubts
    has_empty_group = any(not group.tensors for each in original.recipe.optimizers for group in each.groups)
    if plan.stand_in and (plan.sorts or has_empty_group or original.recipe.selects):
        known.append(_ON_STAND_IN)
    drafts = DESTINATIONS[ported.to].drafts
    # The port of another recipe, which must not disturb this one when both are imported.
    *_, other = drafts(plan.with_lr_times(0.5))
    for draft in drafts(plan):
        candidate = Candidate(draft.render(origin), plan.function, beside=other.render(origin))
        outcome = prove.prove(candidate, original, worker)
        if not outcome.failures:
            break
    ported.proof, ported.reasons = outcome.proof, known + outcome.failures
    ported.code = draft.render(origin, ported.reasons)
    if outcome.proof:
        ported.grade = "approximate" if ported.reasons else draft.grade
