"""The `port` command as a Python call: read, explain, fix, prove."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from optconform import output
from optconform.adapters.frameworks import Framework
from optconform.errors import BadInput, CannotMeasure
from optconform.reports import porting
from optconform.reports.porting import Port, Proof
from optconform.reports.summary import count, few
from optconform.running import interpreter, selection
from optconform.running.settings import Settings
from optconform.running.subject import LOAD, Subject
from optconform.running.workers import Channel, Failed, Worker

from . import explain, files, plan, prove, summary
from .plan import Plan
from .read import builtin, logs, original, recipe
from .read.original import Original
from .request import DESTINATIONS, Request
from .write import source, to_keras, to_optax, to_torch

_WRITERS = {"torch": to_torch.drafts, "keras": to_keras.drafts, "optax": to_optax.drafts}
_STAND_IN = "A recipe is given a stand-in model, whose layers are called hidden, norm and output."
_SCOPE = "Only SGD, Adam and AdamW can be ported."


@dataclass(frozen=True)
class Side:
    """A worker, and the frameworks that it may be asked about."""

    channel: Channel
    frameworks: list[Framework]


def port(
    recipe: str,
    to: str,
    steps: int,
    *,
    steps_per_epoch: int | None = None,
    lr_file: Path | None = None,
    lr_column: str | None = None,
    verify_all: bool = False,
    out: Path = Path("optconform-out"),
    settings: Settings | None = None,
) -> Port:
    """Ports the function `file.py:name`, and writes `ported.py` and `report.html` to `out`."""
    settings = settings or Settings()
    request = Request(recipe, to, steps, steps_per_epoch, lr_file, lr_column, verify_all)
    if Path(recipe.rpartition(":")[0]).resolve() == (out / "ported.py").resolve():
        raise BadInput(
            f"The port would overwrite {out / 'ported.py'}, which is the recipe. Choose another --out."
        )
    log = logs.read(lr_file, steps, steps_per_epoch, lr_column) if lr_file else None
    output.prepare(out)
    files.check_replaceable(out)

    known = selection.frameworks()
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    installed = [framework for framework in known if set(framework.needs) <= python.installed]
    wanted = [framework for framework in known if framework.prefix == DESTINATIONS[to]]
    destination = next((framework for framework in wanted if framework in installed), None)
    if not destination:
        raise CannotMeasure(
            f"A port is proved by running it, but {to} is not installed for Python {python.version}. "
            f"Run `pip install {wanted[0].install}`, or use --python or --with."
        )
    # The workers close first, so that an error or Ctrl-C does not wait for a thread that waits for one.
    with (
        ThreadPoolExecutor() as pool,
        Worker(python, {}, settings.verbose) as here,
        Worker(python, destination.env, settings.verbose) as there,
    ):
        sides = Side(here, selection.for_own(installed)), Side(there, [destination])
        ported = carry(request, log, *sides, settings, pool)
    write(ported, out)
    return ported


def write(ported: Port, out: Path) -> None:
    """Saves `ported.py` and `report.html`."""
    files.save(ported, out)


def carry(
    request: Request,
    log: logs.Log | None,
    here: Side,
    there: Side,
    settings: Settings,
    pool: ThreadPoolExecutor,
) -> Port:
    """The port, with the recipe in one worker and the destination in another."""
    framework, timeout = there.frameworks[0], settings.timeout
    loading = pool.submit(there.channel.call, "discover", LOAD * timeout, framework=asdict(framework))
    ran = _run_original(request, log, here, settings)
    subject = ran.recipe.subject
    label = Path(request.recipe).name
    ported = Port(label, request.to, request.steps, summary.assumption(ran.recipe), subject.versions)
    if not ran.binding or ran.binding.family.name not in original.FAMILIES:
        ported.reasons = [_no_port(ran)]
        refusal = [f"def {request.name}(model=None):", '    raise NotImplementedError("There is no port.")']
        ported.code = source.assemble(
            source.Draft("none", "There is no working port. The warning says why.", [], [refusal]),
            _origin(request),
            ported.reasons,
        )
        return ported

    settings.progress(f"Proving the port in {request.to}")
    pool.submit(porting.warm)
    try:
        loading.result()
        theirs = builtin.measure(ran, there.channel, framework, timeout)
    except Failed as failure:
        raise CannotMeasure(f"Could not measure {request.to}: {failure}") from None
    drawn = plan.draw(ran, theirs)
    proving = pool.submit(_prove, ported, drawn, ran, there, timeout)
    ported.versions = {**theirs.versions, **subject.versions}
    ported.settings, ported.notes = summary.settings(drawn), summary.notes(drawn)
    ported.schedules = summary.schedules(drawn, request.steps)
    ported.explanation = explain.explain(drawn, ran)
    proving.result()
    return ported


def _run_original(request: Request, log: logs.Log | None, here: Side, settings: Settings) -> Original:
    settings.progress(f"Reading {request.recipe}")
    try:
        subject = Subject(
            request.recipe, here.channel, here.frameworks, request.recipe, timeout=settings.timeout
        )
    except Failed as failure:
        if not failure.raised and not failure.fatal:
            raise BadInput(f"{request.recipe}: {failure}.") from None
        hint = f". {_STAND_IN}" * (failure.raised in ("AttributeError", "KeyError"))
        raise CannotMeasure(f"Could not load {request.recipe}: {failure}{hint}") from None
    try:
        return original.run(recipe.read(subject, request, log))
    except Failed as failure:
        raise CannotMeasure(f"Could not run {request.recipe}: {failure}") from None


def _no_port(ran: Original) -> str:
    if ran.binding:
        return f"The recipe's optimizer follows the rule of {ran.binding.family.name}. {_SCOPE}"
    if ran.refusal:
        return f"The recipe's optimizer cannot take a plain step ({ran.refusal}). {_SCOPE}"
    if (ran.theta == ran.course.thetas[: len(ran.theta)]).all():
        return "The recipe never moves its parameters in these steps, so there is no rule to port."
    options = f" It has: {few(ran.lost, 12)}." if ran.lost else ""
    return f"No known rule accounts for the steps that the recipe takes. {_SCOPE}{options}"


def _origin(request: Request) -> str:
    log = f", with the rates of {request.lr_file.name}" if request.lr_file else ""
    epoch = f" in epochs of {request.epoch:,}" * (request.epoch > 1)
    return f"From {Path(request.recipe).name}, for {count(request.steps, 'step')}{epoch}{log}."


def _prove(ported: Port, drawn: Plan, ran: Original, there: Side, timeout: float) -> None:
    """Fills in the first draft that matches or, if none does, the last, with its grade."""
    request, log = ran.recipe.request, ran.recipe.log
    known = [f"Not carried over: {', '.join(drawn.lost)}."] * bool(drawn.lost)
    known += [log.gap] if log and log.gap else []
    for draft in _WRITERS[request.to](drawn):
        ported.code = source.assemble(draft, _origin(request), known)
        try:
            theta = prove.run(ported.code, ran, there.channel, there.frameworks[0], timeout)
        except Failed as failure:
            if failure.fatal:
                raise CannotMeasure(f"Could not run the port: {failure}") from None
            ported.proof, ported.grade, found = None, "none", [f"The port does not run: {failure}"]
            continue
        ported.proof = prove.judge(theta, ran, drawn)
        found = _mismatch(ported.proof)
        ported.grade = "approximate" if known or found else draft.grade
        if not found:
            break
    ported.reasons = known + found
    ported.code = source.assemble(draft, _origin(request), ported.reasons)


def _mismatch(result: Proof) -> list[str]:
    return [] if result.matches else [f"The port leaves the original at step {result.step:,}."]
