"""Runs a written port in its real framework, and compares its steps with the original's."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec
import numpy as np

from optconform.adapters.recipe import Tensor
from optconform.probing.judge import Fit, number
from optconform.reference.bounded import PRECISIONS, ROUNDINGS
from optconform.reports.porting import Proof, percent
from optconform.running.subject import LOAD
from optconform.running.workers import Failed

from .destination_worker import DestinationWorker
from .read.original import Original

_POINTS = 200


@dataclass(frozen=True)
class Candidate:
    """The text of a port, with what its trials need."""

    code: str
    function: str
    beside: str
    """The port of another recipe, which is imported between saving and loading."""

    def run(self, worker: DestinationWorker, tensors: Sequence[Tensor], trial: str, **arguments: Any) -> Any:
        """The result of a method of `adapters.twin.PortTrials`, on a twin with these tensors."""
        port = {"code": self.code, "function": self.function, "tensors": [asdict(each) for each in tensors]}
        allowed = worker.timeout * (LOAD + len(arguments.get("counts", ())) / 500)
        framework = asdict(worker.framework)
        return worker.call("try_port", allowed, framework=framework, port=port, trial=trial, **arguments)


@dataclass(frozen=True)
class ProofOutcome:
    """What the trials of one port showed."""

    proof: Proof | None
    """None if it does not run."""
    failures: list[str]


def prove(candidate: Candidate, original: Original, worker: DestinationWorker) -> ProofOutcome:
    """Tries a port until a trial fails. Raises `Failed` only if the worker is lost."""
    proof = None
    try:
        proof = _whole_run(candidate, original, worker)
        if not proof.matches:
            return ProofOutcome(
                proof, [f"The port leaves the original at step {proof.step:,}, in {proof.tensor}."]
            )
        failure = (
            _sorts_wrongly(candidate, original, worker)
            or _differs_in_loop(candidate, original, worker, proof.precision)
            or _differs_in_bfloat16(candidate, original, worker)
        )
    except Failed as error:
        if error.fatal:
            raise
        where = f" {worker.loop}" if proof else ""
        return ProofOutcome(proof, [f"The port does not run{where}: {error}"])
    if failure:
        return ProofOutcome(proof, [failure])
    embedding = ", with an embedding whose ids repeat" if _looked_up(original) else ""
    beside = ", beside another port" if candidate.beside else ""
    also = f"It also matched {worker.loop}{embedding}; across save and load{beside}; and in bfloat16."
    return ProofOutcome(msgspec.structs.replace(proof, also=also), [])


def _whole_run(candidate: Candidate, original: Original, worker: DestinationWorker) -> Proof:
    """The proof over the whole run.

    Each side may be one rounding bound from the rule, so the two may be twice that apart.
    """
    inputs, tensors = original.whole_run.inputs, original.sample_tensors
    gradients = inputs.batches(original.accumulation, original.averages)
    swept = candidate.run(
        worker, tensors, "sweep", thetas=inputs.thetas, gradients=gradients, counts=inputs.counts
    )
    precision = "float32" if "float32" in (swept["arithmetic"], original.precision) else "float64"
    fit = Fit(swept["theta"], original.whole_run.theta, 2 * original.expect(inputs, precision).error)
    row = fit.step
    column = int(fit.ratios[row].argmax())
    chunks = np.array_split(np.arange(len(inputs.counts)), min(_POINTS, len(inputs.counts)))
    return Proof(
        matches=bool(fit.fits),
        verified=len(inputs.counts),
        stretches=int(np.count_nonzero(np.diff(inputs.counts) > 1)) + 1,
        step=int(inputs.counts[row]) + 1,
        tensor=_tensor_at(original, column),
        residual=number(fit.errors[row, column]) if np.isfinite(swept["theta"][row, column]) else None,
        bound=number(fit.bound[row, column]),
        margin=number(fit.margin),
        margins=[(int(inputs.counts[chunk[0]]) + 1, number(fit.ratios[chunk].max())) for chunk in chunks],
        precision=precision,
    )


def _tensor_at(original: Original, column: int) -> str:
    position = np.searchsorted(np.cumsum(original.inputs.sizes), column, "right")
    return original.recipe.tensors[original.sample[position]].name


def _looked_up(original: Original) -> list[int]:
    """The tensors of the sample that are trained as embeddings. A stand-in's first matrix may be one."""
    matrices = {at: tensor for at, tensor in enumerate(original.sample_tensors) if len(tensor.shape) == 2}
    if original.recipe.stand_in:
        return list(matrices)[:1]
    return [at for at, tensor in matrices.items() if tensor.layer == "embedding"]


def _sorts_wrongly(candidate: Candidate, original: Original, worker: DestinationWorker) -> str:
    """The failure, if the port groups a tensor of the model unlike the sample's tensor of that kind."""
    tensors = [replace(tensor, shape=[1] * len(tensor.shape)) for tensor in original.recipe.tensors]
    groups = candidate.run(worker, tensors, "groups")
    proved = {(groups[index], original.treatments[index]) for index in original.sample}
    for tensor, group, treatment in zip(tensors, groups, original.treatments, strict=True):
        if (group, treatment) not in proved:
            return f"The port puts {tensor.name} in a wrong group: {group}."
    return ""


def _train(
    candidate: Candidate, original: Original, worker: DestinationWorker, dtype: str, beside: str | None
) -> np.ndarray:
    inputs = original.short_run.inputs
    return candidate.run(
        worker,
        original.sample_tensors,
        "train",
        dtype=dtype,
        looked_up=_looked_up(original),
        gradients=inputs.batches(original.accumulation, original.averages),
        counts=inputs.counts,
        beside=beside,
    )


def _differs_in_loop(
    candidate: Candidate, original: Original, worker: DestinationWorker, precision: str
) -> str:
    """The failure in a real training loop, if any. θ is not reset between steps, so their bounds add up."""
    theta, run = _train(candidate, original, worker, "float64", candidate.beside), original.short_run
    bound = 2 * original.expect(run.inputs, precision).error.sum(axis=0)
    fit = Fit(theta[None], run.theta[-1:], bound)
    if fit.fits:
        return ""
    where = _tensor_at(original, int(fit.ratios.argmax()))
    return f"Trained {worker.loop}, saved and loaded, the port leaves the original in {where}."


def _differs_in_bfloat16(candidate: Candidate, original: Original, worker: DestinationWorker) -> str:
    """The failure in bfloat16, if any. All steps have one sign, so rounding grows with the distance moved."""
    theta, run = _train(candidate, original, worker, "bfloat16", None), original.short_run
    allowed = ROUNDINGS * PRECISIONS["bfloat16"].u * (len(run.theta) + original.accumulation)
    for position, tensor in enumerate(original.sample_tensors):
        columns = run.inputs.columns([position])
        apart, moved = (np.linalg.norm(x[columns]) for x in (theta - run.theta[-1], run.theta[-1]))
        if not apart <= allowed * moved:
            size = f"off by {percent(float(apart / moved))}" if moved and np.isfinite(apart) else "wrong"
            return f"With bfloat16 parameters, the port's updates of {tensor.name} are {size}."
    return ""
