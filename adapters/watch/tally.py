"""Counts a script's gradients and updates as they run, for frameworks that trace a step once and replay it.

Python code inside such a step runs only while it is traced. So a watcher puts two callbacks into the
step, one after each gradient and one after each optimizer's call, and both report here, from any thread.
"""

from __future__ import annotations

import math
import statistics
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..recipe import Clip, Part, Recipe
from .session import UPDATES, Session

HUGE = 2.0**36
"""Each element of a replaced gradient but the first, which is twice this. Its square fits in float32."""
ELEMENTS = 4
"""How many elements of a tensor are sampled."""
PATIENCE = 24
"""The updates of the busiest optimizer for which a slower one is awaited."""
_CLIPPED = 2.0**14
"""No loop shrinks a huge gradient below this but by clipping it."""


@dataclass
class Sample:
    """What one call of an optimizer was given, and what it did."""

    edges: np.ndarray
    """A row for each gradient: its first element, its last, and how many it has."""
    before: np.ndarray
    gradients: np.ndarray
    after: np.ndarray
    rate: np.ndarray
    """The learning rate, where the optimizer can say it."""
    state: np.ndarray
    """Two rows of a few elements of the optimizer's state: as the call found them, and as it left them."""
    replaced: list[bool] = field(default_factory=list)
    """For each gradient computed since the call before, whether it was replaced."""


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
        return max(1, len(self.samples[-1].replaced))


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


@dataclass
class Treatment:
    """What the loop does to gradients between computing them and handing them to the optimizer."""

    clips: list[Clip] = field(default_factory=list)
    factors: dict[int, float] = field(default_factory=dict)
    """For each tensor that is not clipped, what its gradients' sum is multiplied by."""

    def added_to(self, recipe: Recipe) -> Recipe:
        """`recipe`, with all this in its loop."""
        factors = {tensor: _if_constant(factor) for tensor, factor in self.factors.items()}
        usual = statistics.mode(filter(None, factors.values())) if any(factors.values()) else 1.0
        optimizers, is_mean = [], False
        for optimizer in recipe.optimizers:
            held = [tensor for group in optimizer.groups for tensor in group.tensors]
            apart = {recipe.tensors[t].name: factors[t] for t in held if factors.get(t, usual) != usual}
            scaling = [Part("gradient factors", apart)] if apart else []
            averages = usual != 1 and math.isclose(usual * optimizer.accumulation, 1, rel_tol=1e-3)
            is_mean = is_mean or averages
            wrappers = [*optimizer.wrappers, *scaling]
            optimizers.append(replace(optimizer, averages=optimizer.averages or averages, wrappers=wrappers))
        clips = [*self.clips, *recipe.loop.clips]
        loop = replace(recipe.loop, clips=clips, gradient_factor=1.0 if is_mean else usual)
        return replace(recipe, optimizers=optimizers, loop=loop)


def _if_constant(factor: float) -> float:
    """A factor that a person would write, or else 1: any other follows the data, as a count of tokens does."""
    is_short = math.isclose(abs(factor), _rounded(factor), rel_tol=1e-5)
    is_share = factor > 1 / 65 and math.isclose(1 / factor, round(1 / factor), rel_tol=1e-5)
    return float(f"{factor:.5g}") if is_short or is_share else 1.0


def treatment(probes: Sequence[tuple[Sample, Sequence[int]]], is_scaled: bool = False) -> Treatment:
    """Reads clipping from the calls that got huge gradients, each with the tensors that its rows are for.

    Where the loss `is_scaled`, factors say nothing.
    """
    found = Treatment()
    by_value: dict[float, list[int]] = {}
    by_factor: dict[float, dict[int, float]] = {}
    for sample, tensors in probes:
        for tensor, (first, last, size) in zip(tensors, sample.edges.tolist()):
            usual = last if size > 1 else first / 2
            if abs(usual) >= _CLIPPED and math.isfinite(usual):
                found.factors[tensor] = usual / HUGE / len(sample.replaced)
            elif not usual or not math.isfinite(usual):
                found.factors[tensor] = 0.0
            elif size > 1 and math.isclose(first, last, rel_tol=1e-3):
                by_value.setdefault(_rounded(first), []).append(tensor)
            elif size == 1 and _rounded(first) in by_value:
                by_value[_rounded(first)].append(tensor)
            else:
                same = next((key for key in by_factor if math.isclose(key, usual, rel_tol=1e-5)), usual)
                by_factor.setdefault(same, {})[tensor] = abs(usual) * math.sqrt(size + 3)
    found.clips += [Clip("value", limit, tensors) for limit, tensors in by_value.items()]
    found.clips += _by_norm(list(by_factor.values()))
    if is_scaled:
        found.factors = {}
    everything = sum(len(tensors) for _, tensors in probes)
    if len(found.clips) == 1 and len(found.clips[0].tensors) == everything:
        found.clips = [Clip(found.clips[0].kind, found.clips[0].limit)]
    return found


def _by_norm(scaled_alike: list[dict[int, float]]) -> list[Clip]:
    """Each item holds the norms of tensors that were shrunk by one factor."""
    norms = {tensor: norm for alike in scaled_alike for tensor, norm in alike.items()}
    if not norms:
        return []
    if len(scaled_alike) > 1 and math.isclose(min(norms.values()), max(norms.values()), rel_tol=1e-2):
        return [Clip("tensor-norm", _rounded(min(norms.values())), sorted(norms))]
    if len(scaled_alike) > 1 and any(
        len({_rounded(n) for n in alike.values()}) == 1 for alike in scaled_alike
    ):
        return [Clip("other", 0.0, sorted(norms))]  # its limits may follow the parameters' values
    return [
        Clip("global-norm", _rounded(math.hypot(*alike.values())), sorted(alike)) for alike in scaled_alike
    ]


def _rounded(limit: float) -> float:
    """A long float32 sum is good to about three digits."""
    return float(f"{abs(limit):.3g}")
