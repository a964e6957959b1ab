"""Counts a script's gradients and updates as they run, for frameworks that trace a step once and replay it.

Python code inside such a step runs only while it is traced. So a watcher puts two callbacks into the
step, one after each gradient and one after each optimizer's call, and both report here, from any thread.
"""

from __future__ import annotations

import math
import statistics
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..recipe import Optimizer, Part, Recipe
from . import clipping
from .session import UPDATES, Session

ELEMENTS = 4
"""How many elements of a tensor are sampled."""
PATIENCE = 24
"""The updates of the busiest optimizer for which a slower one is awaited."""
_HUGE = 2.0**36
"""Its square fits in float32."""
_UNSCALED = 2.0**14
"""Undoing a loss scale does not shrink a huge gradient below this."""


def huge_ends(size: int) -> tuple[float, float]:
    """The first and the last element of a replaced gradient. The rest are 0. It differs between sizes."""
    first = _HUGE * (1 + size % 31 / 32)
    return first, first / 2 if size > 1 else first


def decay_of(one: float, other: float) -> float:
    """The decay of a moving average that blends two tensors with these weights, or 0 if it is none."""
    decay = max(one, other)
    return float(f"{decay:.7g}") if math.isclose(one + other, 1, rel_tol=1e-6) and 0.5 < decay < 1 else 0.0


@dataclass
class Sample:
    """What one call of an optimizer was given, and what it did."""

    edges: np.ndarray
    """A row for each gradient: its first element, and its last."""
    before: np.ndarray
    gradients: np.ndarray
    after: np.ndarray
    rate: np.ndarray
    """The learning rate, where the optimizer can say it."""
    state: np.ndarray
    """Two rows of a few elements of the optimizer's state: as the call found them, and as it left them."""
    replaced: list[bool] = field(default_factory=list)
    """For each gradient computed since the call before, whether it was replaced."""

    @classmethod
    def from_device(cls, fields: Iterable[Any]) -> Sample:
        """The sample of the arrays that a compiled step sent, in the order of the fields."""
        edges, before, gradients, after, rate, state = (np.array(values, float) for values in fields)
        return cls(edges, before, gradients, after, rate, state)


@dataclass(eq=False)
class Track:
    """One optimizer over one set of tensors."""

    subject: Any
    """What the watcher knows of it."""
    tensors: frozenset[Hashable]
    """A gradient is for this optimizer if it covers these."""
    calls_per_update: int = 1
    """More than 1 where the optimizer accumulates by itself."""
    samples: list[Sample] = field(default_factory=list)
    pending: list[bool] = field(default_factory=list)
    clock: list[int] = field(default_factory=list)
    """The updates that the busiest optimizer had made at each call."""
    sources: list[int] = field(default_factory=list)
    """The number of the last gradient that went into each call."""
    source: int = -1

    @property
    def updates(self) -> int:
        return len(self.samples) // self.calls_per_update

    @property
    def untouched(self) -> list[Sample]:
        """The calls before any gradient of it was replaced."""
        ends = [index for index, sample in enumerate(self.samples) if any(sample.replaced)]
        return self.samples[: min(ends, default=len(self.samples))]

    @property
    def probe(self) -> Sample | None:
        """The call that was given only huge gradients."""
        return next((sample for sample in self.samples if sample.replaced and all(sample.replaced)), None)

    @property
    def gradients_per_call(self) -> int:
        """As in most calls: loss scaling may skip one, and an epoch may end on a short one."""
        counts = [len(sample.replaced) for sample in self.samples[1:] or self.samples]
        return max(1, min(statistics.multimode(counts)))


class Tally:
    """Decides when gradients are replaced, and when enough has been seen."""

    def __init__(self, session: Session, awaited: Callable[[], Sequence[Any]]) -> None:
        """`awaited` gives the optimizers that the script has made, and that have no track yet."""
        self.session, self.awaited = session, awaited
        self.tracks: list[Track] = []
        self.gradients = 0
        self.replacing = self.done = False
        self.lock = threading.Lock()

    def on_gradient(self, tensors: frozenset[Hashable]) -> bool:
        """Notes a gradient with respect to these tensors, and says whether to replace it."""
        with self.lock:
            self.gradients += 1
            tracks = [track for track in self.tracks if track.tensors <= tensors]
            replaces = self.replacing and any(track.probe is None for track in tracks)
            for track in tracks:
                track.pending.append(replaces)
                track.source = self.gradients
            return replaces

    def on_update(self, track: Track, sample: Sample) -> None:
        """Notes a call of an optimizer. Afterwards, `done` may be true."""
        with self.lock:
            if self.done:
                return
            sample.replaced, track.pending = track.pending, []
            track.samples.append(sample)
            track.sources.append(track.source)
            updates = self.session.updates = max(other.updates for other in self.tracks)
            track.clock.append(updates)
            self.session.guard.training_starts()
            if self.replacing:
                probed = [each.probe or not each.samples[-1].replaced for each in self.stepped]
                self.done = all(probed) or updates >= 2 * PATIENCE
            elif updates >= UPDATES - 1:
                all_seen = not self.awaited() and all(len(each.samples) >= 2 for each in self.tracks)
                if all_seen or updates >= PATIENCE:
                    self.session.altering()
                    self.replacing = True

    @property
    def stepped(self) -> list[Track]:
        """The optimizers that have been called, in the order in which they were traced."""
        return [track for track in self.tracks if track.samples]

    def period(self, track: Track) -> int:
        """`Optimizer.period`."""
        if len(track.samples) <= track.calls_per_update:
            return 1
        return max(1, track.clock[-1] - track.clock[-1 - track.calls_per_update])

    def shares_backward(self, track: Track) -> bool:
        """`Optimizer.shares_backward`."""
        first = self.stepped[0]
        return track is not first and track.source >= 0 and track.sources[-1] in first.sources

    def as_called(self, track: Track, optimizer: Optimizer) -> Optimizer:
        """`optimizer` with what the loop adds: accumulation by hand, how often it steps, and on what loss."""
        return replace(
            optimizer,
            accumulation=optimizer.accumulation * track.gradients_per_call,
            period=self.period(track),
            shares_backward=optimizer.shares_backward or self.shares_backward(track),
        )


def with_gradient_handling(recipe: Recipe, probes: Sequence[tuple[Sample, Sequence[int]]]) -> Recipe:
    """Adds how the loop clips and scales gradients before it hands them to the optimizer.

    `probes` are the calls that got huge gradients, each with the tensors that its rows are for.
    """
    probed = {}
    for sample, tensors in probes:
        for index, left in zip(tensors, sample.edges):
            tensor = recipe.tensors[index]
            size = math.prod(tensor.shape)
            sent = np.array(huge_ends(size)[:size]) * len(sample.replaced)
            if recipe.loop.loss_scaling and abs(left[0]) > _UNSCALED:
                left = sent
            if size:
                probed[index] = clipping.ProbedGradient(sent, left[:size], tensor.dtype == "bfloat16")
    if not probed:
        return recipe
    batches = len(probes[0][0].replaced)
    clips, factor = clipping.explain(probed, batches)
    is_mean = batches > 1 and factor == 1 / batches
    by_tensor = {}
    if factor is None:  # the tensors have no factor in common, but each may have its own
        by_tensor = {index: clipping.explain({index: gradient})[1] for index, gradient in probed.items()}
    unread = list(recipe.unread)
    if None in by_tensor.values() or any(clip.kind == "other" for clip in clips):
        unread.append("by how much gradients are scaled or clipped, which is no fixed number")
    optimizers = []
    for optimizer in recipe.optimizers:
        held = [index for group in optimizer.groups for index in group.tensors]
        factors = {recipe.tensors[i].name: by_tensor[i] for i in held if by_tensor.get(i) not in (None, 1)}
        wrappers = [*optimizer.wrappers, Part("gradient factors", factors)] if factors else optimizer.wrappers
        optimizers.append(replace(optimizer, averages=optimizer.averages or is_mean, wrappers=wrappers))
    factor = 1.0 if is_mean or factor is None else factor
    loop = replace(recipe.loop, clips=[*clips, *recipe.loop.clips], gradient_factor=factor)
    return replace(recipe, optimizers=optimizers, loop=loop, unread=unread)
