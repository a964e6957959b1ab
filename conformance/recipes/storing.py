"""Turns a recipe as it was read into the form that results and baselines hold."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from optconform.adapters.recipe import Horizon, Optimizer, Part, Recipe, Tensor
from optconform.reports import summary
from optconform.reports.masking import MASK, mask
from optconform.reports.recipe import (
    Point,
    StoredClip,
    StoredGroup,
    StoredMistake,
    StoredOptimizer,
    StoredPart,
    StoredRecipe,
    StoredTensors,
)

from . import names

_GRID = sorted({0, *(int(lead * 10**power) for power in range(8) for lead in (1, 1.5, 2, 3, 4, 5, 6, 8))})
"""The steps at which a curve is stored. They are the same for every length, so that two can be compared."""


def store(
    recipe: Recipe,
    horizon: Horizon,
    first_updates: Sequence[str],
    miniatures: Sequence[list[int]],
    folder: str = "",
) -> StoredRecipe:
    """`first_updates` and `miniatures` have an item for each optimizer."""
    tensors, loop = recipe.tensors, recipe.loop
    held = {index for optimizer in recipe.optimizers for group in optimizer.groups for index in group.tensors}
    parts = zip(recipe.optimizers, first_updates, miniatures, strict=True)

    def folded(indices: Iterable[int]) -> list[str]:
        return names.fold(names.tidy(tensors[index].name) for index in sorted(indices))

    return StoredRecipe(
        dict(recipe.versions),
        [_optimizer(optimizer, tensors, verdict, small) for optimizer, verdict, small in parts],
        frozen=_rows(tensor for tensor in tensors if not tensor.trainable),
        left_out=_rows(t for index, t in enumerate(tensors) if t.trainable and index not in held),
        clips=[
            StoredClip(c.kind, c.limit, c.order, c.each_micro_batch, folded(c.tensors)) for c in loop.clips
        ],
        gradient_factor=loop.gradient_factor,
        loss_scaling=_parts([loop.loss_scaling] if loop.loss_scaling else []),
        averaging=_parts(loop.averaging),
        updates=loop.updates,
        epochs=loop.epochs,
        steps_per_epoch=loop.steps_per_epoch,
        mistakes=[StoredMistake(m.kind, m.subject, folded(m.tensors)) for m in recipe.mistakes],
        unread=[mask(phrase) for phrase in dict.fromkeys(recipe.unread)],
        later_phases=[mask(phrase) for phrase in recipe.later_phases],
        stand_in=recipe.stand_in,
        given_steps=horizon.steps,
        given_steps_per_epoch=horizon.steps_per_epoch,
        folder=folder,
    )


def _optimizer(
    optimizer: Optimizer, tensors: Sequence[Tensor], first_updates: str, miniature: list[int]
) -> StoredOptimizer:
    options = [_tidied(group.options) for group in optimizer.groups]
    shared = {
        k: v for k, v in (options or [{}])[0].items() if all(k in own and own[k] == v for own in options)
    }
    groups = [
        StoredGroup(
            {name: value for name, value in own.items() if name not in shared},
            dict(group.curves),
            _rows(tensors[index] for index in sorted(group.tensors) if tensors[index].trainable),
        )
        for group, own in zip(optimizer.groups, options, strict=True)
    ]
    schedule = optimizer.schedule
    return StoredOptimizer(
        optimizer.name,
        {**_tidied(optimizer.arguments), **shared},
        groups,
        optimizer.path,
        _parts(optimizer.wrappers),
        _parts(schedule.parts),
        schedule.advances,
        schedule.follows_metric,
        [points(curve) for curve in schedule.curves],
        optimizer.accumulation,
        optimizer.averages,
        optimizer.period,
        [tensors[index].name for index in miniature],
        first_updates,
        optimizer.is_stock_chain,
    )


def _rows(tensors: Iterable[Tensor]) -> list[StoredTensors]:
    alike = summary.grouped(tensors, lambda t: (tuple(t.shape), t.dtype, t.layer_class or t.layer))
    return [
        StoredTensors(pattern, list(shape), dtype, layer)
        for (shape, dtype, layer), own in alike.items()
        for pattern in names.fold(names.tidy(tensor.name) for tensor in own)
    ]


def _parts(parts: Iterable[Part]) -> list[StoredPart]:
    return [StoredPart(part.name, _tidied(part.arguments)) for part in parts]


def _tidied(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the last digits of arithmetic, any secret that a setting holds, and seeds."""

    def tidy(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [tidy(name, item) for item in value]
        if isinstance(value, str):
            return MASK if mask(f"{name}={value}") != f"{name}={value}" else value
        if isinstance(value, float):
            return float(f"{value:.12g}") if np.isfinite(value) else str(value)
        return value

    return {name: tidy(name, value) for name, value in values.items() if "seed" not in name.lower()}


def points(curve: np.ndarray) -> list[Point]:
    steps = [*(step for step in _GRID if step < len(curve) - 1), len(curve) - 1]
    stretches = np.split(curve, [step + 1 for step in steps[:-1]])
    return [
        Point(step, _share(stretch[-1]), _share(stretch.mean()))
        for step, stretch in zip(steps, stretches, strict=True)
    ]


def _share(value: float) -> float | None:
    return float(f"{round(float(value), 15):.7g}") if np.isfinite(value) else None
