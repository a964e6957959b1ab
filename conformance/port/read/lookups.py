"""Finds out whether a recipe trains an embedding as it trains any other tensor. A port always does."""

from dataclasses import dataclass, field, replace

import numpy as np

from optconform.adapters.recipe import Recipe
from optconform.running.workers import Failed

from .driving import Driver
from .inputs import ProofInputs

_STEPS = 6
_SOME_ROWS = [[0, 1], [0, 1], [0], [1], [0], [0, 1]]
_REPEATED_ROWS = [[0, 1, 1, 0, 1]] * _STEPS
_STAND_STILL = "how it treats the rows of an embedding that a batch does not use: they stand still"
_SLICES = "how it treats ids that a batch repeats: their gradients are not added up first"


@dataclass(frozen=True)
class Lookups:
    """What a port cannot copy of how a recipe trains embeddings."""

    lost: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def examine(recipe: Recipe, driver: Driver, inputs: ProofInputs) -> Lookups:
    """Gives the miniature's first tensor the same gradients as slices and whole, and compares."""
    groups = recipe.optimizers[driver.number].groups
    has_embedding = any(recipe.tensors[i].layer == "embedding" for group in groups for i in group.tensors)
    if not (has_embedding or recipe.stand_in) or len(inputs.shapes[0]) != 2 or len(inputs.counts) < _STEPS:
        return Lookups()
    # Steps from the middle of the run, since a warm-up may begin by not moving at all.
    counts = np.r_[0, inputs.counts[max(len(inputs.counts) // 2 - _STEPS, 1) :][: _STEPS - 1]]
    steady = ProofInputs.steady(counts, inputs.shapes)
    lost = [_STAND_STILL] if _differs(driver, steady, _SOME_ROWS) else []
    if lost or not _differs(driver, steady, _REPEATED_ROWS):
        return Lookups(lost)
    if has_embedding:
        return Lookups([_SLICES])
    return Lookups(notes=[f"If your model has an embedding, the port does not copy {_SLICES}."])


def _differs(driver: Driver, inputs: ProofInputs, rows: list[list[int]]) -> bool:
    height, width = inputs.shapes[0]
    gradients = inputs.gradients.copy()
    for step, used in enumerate(rows):
        for row in set(range(height)) - set(used):
            gradients[step, row * width : (row + 1) * width] = 0
    inputs = replace(inputs, gradients=gradients)
    try:
        sliced = driver.play(inputs, rows=rows)
    except Failed as failure:
        if failure.fatal:
            raise
        return False  # it takes no slices, so its embeddings have whole gradients
    return not np.allclose(sliced, driver.play(inputs), rtol=1e-5, atol=0)
