"""Runs a written port in its real framework, and holds every step against the original's."""

import tempfile
from pathlib import Path

import numpy as np

from optconform.adapters.frameworks import Framework
from optconform.probing.judge import Fit, number
from optconform.reports.porting import Proof
from optconform.running.subject import Subject
from optconform.running.workers import Channel

from .plan import Plan
from .read.original import Original
from .read.recipe import SIZES
from .write.masks import TENSORS

_POINTS = 200


def run(text: str, original: Original, channel: Channel, framework: Framework, timeout: float) -> np.ndarray:
    """θ after each step of the original's course, by the function that `text` defines. Raises `Failed`."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "ported.py")).write_text(text, encoding="utf-8")
        target = f"{file}:{original.recipe.request.name}"
        return original.course.play(Subject("ported.py", channel, [framework], target, timeout=timeout))


def judge(theta: np.ndarray, original: Original, plan: Plan) -> Proof:
    """Each side may be one rounding bound from the rule, so the two may be twice that apart."""
    assert original.binding
    course = original.course
    expected = course.expect(plan.rule, course.hyperparameters(original.recipe, original.binding))
    theta = np.vstack([theta, np.full((len(course.counts) - len(theta), theta.shape[1]), np.nan)])
    fit = Fit(theta, original.theta, 2 * (expected.error + expected.precision.floor))
    gap = fit.gap(curves=False)
    row = gap.step - 1
    chunks = np.array_split(np.arange(len(theta)), min(_POINTS, len(theta)))
    return Proof(
        matches=bool(fit.fits),
        verified=len(theta),
        stretches=int(np.count_nonzero(np.diff(course.counts) > 1)) + 1,
        step=int(course.counts[row]) + 1,
        tensor=TENSORS[np.searchsorted(np.cumsum(SIZES), gap.coordinate, "right")],
        residual=number(fit.errors[row, gap.coordinate]) if gap.observed is not None else None,
        bound=gap.bound,
        margin=gap.margin,
        margins=[(int(course.counts[chunk[0]]) + 1, number(fit.ratios[chunk].max())) for chunk in chunks],
    )
