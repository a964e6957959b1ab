"""Watches a script that trains with optax."""

from __future__ import annotations

import contextlib
import functools
import sys
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import optax

from .. import jax_taps
from ..reading import NotATarget, Reading, plain
from ..recipe import FirstUpdates, Loop, Mistake, Part
from ..watch import traced_loop
from ..watch.imports import after_import
from ..watch.rehearsal import ObservedUpdates
from ..watch.session import Session
from ..watch.tally import ELEMENTS, PATIENCE, Tally, Track, with_treatment
from . import calls
from .hooks import Hooks
from .layout import CLIPS, Layout
from .miniature import OptaxMiniature
from .reader import OptaxReader
from .stages import RATES, name_of
from .trees import Tree

_COUNTERS = ("count", "mini_step", "gradient_step", "trace")
"""The parts of a state that start at zero, and move with the first update."""


@dataclass
class CalledTransformation:
    """A transformation that has been called on one tree."""

    layout: Layout
    path: str
    sampled: list[int]
    """The tensors whose first elements are reported."""
    seen: ObservedUpdates | None
    report: Any = None


def install(session: Session) -> None:
    watcher = OptaxWatcher(session)
    watcher.lasting.enter_context(calls.recording())
    watcher.lasting.enter_context(watcher.hooks.installed())
    jax_taps.tap_gradients(watcher.tally, lambda: [*watcher.signatures])
    jax_taps.tap_averaging(lambda: [*watcher.signatures], lambda d: watcher.note("tree.map", {"decay": d}))
    watcher.tap_incremental_update()
    after_import("flax.training.dynamic_scale", watcher.tap_loss_scaling)


class OptaxWatcher:
    def __init__(self, session: Session) -> None:
        self.session, self.tally = session, Tally(session, self.awaited)
        self.hooks, self.lasting = Hooks(self.on_init, self.on_update), contextlib.ExitStack()
        self.started: dict[Any, Any] = {}
        self.built_at: dict[Any, traced_loop.Lines] = {}
        self.signatures: set[Any] = set()
        self.tracks: dict[Any, Track | None] = {}
        self.averaging: list[Part] = []
        self.loss_scaling: Part | None = None

    def awaited(self) -> list[Any]:
        """The transformations that have a state, but have not been called, nor has any like them."""
        called = {calls.identity(track.subject.layout.transformation) for track in self.tally.tracks}
        names = {"ema", *(name_of(track.subject.layout.transformation) for track in self.tally.tracks)}
        sizes = {track.tensors for track in self.tally.tracks}
        return [
            transformation
            for (key, tensors), transformation in self.started.items()
            if name_of(transformation) != "ema"
            and (tensors not in sizes or (key not in called and name_of(transformation) not in names))
        ]

    def on_init(self, transformation: Any, init: Any, params: Any, **options: Any) -> Any:
        tensors = jax_taps.signature(jax.tree_util.tree_leaves(getattr(params, "fast", params)))
        if tensors:
            self.started[calls.identity(transformation), tensors] = transformation
            self.signatures.add(tensors)
            self.built_at[tensors] = traced_loop.running_lines()
        return init(params, **options)

    def on_update(self, transformation: Any, update: Any, *args: Any, **kwargs: Any) -> Any:
        result = update(*args, **kwargs)
        named = {**dict(zip(("updates", "state", "params"), args)), **kwargs}
        gradients, state, params = named.get("updates"), named.get("state"), named.get("params")
        leaves = jax.tree_util.tree_leaves(gradients)
        tensors, owner = jax_taps.signature(leaves), calls.identity(transformation)
        if (owner, tensors) not in self.started:
            owner = name_of(transformation)  # the loop may build it anew for each step
        key = owner, jax.tree_util.tree_structure(gradients), tensors
        if key not in self.tracks:
            self.tracks[key] = self.track(transformation, gradients, leaves)
        if track := self.tracks[key]:
            watched = track.subject
            moves = jax.tree_util.tree_leaves(getattr(result[0], "fast", result[0]))
            moves = [moves[index] for index in watched.sampled]
            weights = jax.tree_util.tree_leaves(getattr(params, "fast", params))
            before = [weights[index] for index in watched.sampled] if weights else [0 * m for m in moves]
            ruled = _rule_inputs(watched.layout, leaves, state)
            before, moves = ([jax_taps.flat(x)[:ELEMENTS] for x in each] for each in (before, moves))
            watched.report(
                leaves,
                before,
                [ruled[index] for index in watched.sampled],
                [(theta + move).astype(theta.dtype) for theta, move in zip(before, moves)],
                _parts(state, RATES)[:1],
                _parts(state, _COUNTERS)[:4],
                _parts(result[1], _COUNTERS)[:4],
            )
        return result

    def track(self, transformation: Any, gradients: Any, leaves: list[Any]) -> Track | None:
        """Starts to follow a transformation. One that is no optimizer gives None."""
        is_traced = jax_taps.is_traced(leaves)
        try:
            with jax.ensure_compile_time_eval():
                layout = Layout(transformation, Tree(gradients))
                accumulation = layout.accumulation
        except jax.errors.JAXTypeError:
            name = name_of(transformation)
            self.session.fail(NotATarget(f"it builds {name} from traced values, which cannot be read"))
        except Exception as error:
            self.session.fail(error)
        if layout.only_averages:
            self.note("ema", {"decay": plain(layout.stages[0].arguments["decay"])})
            return None
        if not any(group.rule or group.factors for members in layout.optimizers for group in members):
            return None  # it only clips, which the optimizer behind it shows
        sampled = [index for members in layout.optimizers for index in layout.kept(members)]
        tensors = jax_taps.signature(leaves)
        seen = traced_loop.observe_first_call(self.built_at.get(tensors, ()))
        watched = CalledTransformation(layout, "jit" if is_traced else "default", sampled, seen)
        track = Track(watched, tensors, accumulation)
        watched.report = jax_taps.reporter(self.tally, track, jax_taps.stopper(self.finish))
        self.signatures.add(track.tensors)
        self.tally.tracks.append(track)
        return track

    def note(self, name: str, arguments: dict[str, Any]) -> None:
        """Notes a moving average of the weights. One whose decay changes from step to step has its first."""
        if all(part.name != name for part in self.averaging):
            self.averaging.append(Part(name, arguments))

    def tap_incremental_update(self) -> None:
        original = optax.incremental_update

        @functools.wraps(original)
        def incremental_update(new_tensors: Any, old_tensors: Any, step_size: Any) -> Any:
            share = ... if jax_taps.is_traced([step_size]) else plain(step_size)
            self.note("incremental_update", {} if share is ... else {"decay": round(1 - share, 12)})
            return original(new_tensors, old_tensors, step_size)

        optax.incremental_update = incremental_update

    def tap_loss_scaling(self, module: Any) -> None:
        original = module.DynamicScale.value_and_grad

        @functools.wraps(original)
        def value_and_grad(scale: Any, *args: Any, **kwargs: Any) -> Any:
            names = ("growth_factor", "backoff_factor", "growth_interval")
            self.loss_scaling = Part("DynamicScale", {name: getattr(scale, name) for name in names})
            return original(scale, *args, **kwargs)

        module.DynamicScale.value_and_grad = value_and_grad

    def finish(self) -> None:
        self.hooks.active = False
        self.session.finish(self.read)

    def read(self) -> Reading:
        reader, tracks = OptaxReader(self.session.horizon), self.tally.stepped
        probes, mistakes, loop = [], [], Loop()
        for number, track in enumerate(tracks, 1):
            watched, first = track.subject, len(reader.optimizers)
            followed = self.follow(track, reader)
            prefix = f"model {number}/" if len(tracks) > 1 else ""
            start = reader.add(watched.layout, prefix, path=watched.path, course=followed)
            if followed.calls // track.calls_per_update >= loop.updates:
                updates, steps = (
                    n // track.calls_per_update for n in (followed.calls, followed.calls_per_epoch)
                )
                loop = Loop(updates=updates, epochs=followed.epochs, steps_per_epoch=steps)
            if track.probe:
                probes.append((track.probe, range(start, len(reader.tensors))))
            else:
                reader.unread.append(
                    "clipping outside optax, since the gradients did not come from `jax.grad`"
                )
            for index in range(first, len(reader.optimizers)):
                optimizer, miniature = reader.optimizers[index], reader.miniatures[index]
                reader.optimizers[index] = replace(
                    optimizer,
                    accumulation=optimizer.accumulation * track.gradients_per_call,
                    period=self.tally.period(track),
                    shares_backward=optimizer.shares_backward or self.tally.shares_backward(track),
                )
                miniature.first_updates = _first_updates(track, miniature.target)
            found = _mistakes(track, reader.optimizers[first].name)
            mistakes += found
            if any(mistake.kind == "state-discarded" for mistake in found):
                for miniature in reader.miniatures[first:]:
                    miniature.first_updates = None  # that mistake, and not the rule, is why they would differ
        reader.averaging += self.averaging
        for transformation in self.awaited():
            reader.unread.append(f"{name_of(transformation)}, which made no update in the first {PATIENCE}")
        reading = reader.reading(replace(loop, loss_scaling=self.loss_scaling), mistakes=mistakes)
        reading.recipe = with_treatment(reading.recipe, probes)
        reading.took_part += [name for name in ("flax", "equinox", "haiku") if name in sys.modules]
        return reading

    def follow(self, track: Track, reader: OptaxReader) -> traced_loop.LoopSummary:
        """The run of the loop, which may set a rate that `inject_hyperparams` keeps in the state."""
        layout, observed = track.subject.layout, []
        if any(group.injected_rate for members in layout.optimizers for group in members):
            observed = [sample.rate[0] for sample in track.untouched if sample.rate.size]
        options = RATES if observed else ()
        followed = traced_loop.follow(
            track.subject.seen, self.session.horizon, options, observed, traced_loop.keyed_rate
        )
        reader.unread += followed.later
        if followed.unread:
            reader.unread.append(f"the learning rate that the loop sets, because {followed.unread}")
        if followed.rates is not None and not followed.by_epoch:
            followed.rates = followed.rates[track.calls_per_update - 1 :: track.calls_per_update]
        return followed


def _parts(state: Any, names: tuple[str, ...]) -> list[Any]:
    """The first element of each tensor that a state holds under one of these names."""
    return [
        jax_taps.flat(leaf)[:1]
        for path, leaf in jax.tree_util.tree_leaves_with_path(state)
        if any(getattr(key, "name", None) in names for key in path)
        or (len(path) > 1 and getattr(path[-2], "name", "") == "hyperparams" and path[-1].key in names)
    ]


def _rule_inputs(layout: Layout, gradients: list[Any], state: Any) -> list[Any]:
    """The gradients after the stages that clip and accumulate them."""
    gradients = list(gradients)
    clips = {stage for members in layout.optimizers for group in members for stage in group.clips}
    for stage in layout.stages:
        held = sorted(stage.tensors)
        if stage in clips and not callable(limit := next(iter(stage.arguments.values()))):
            clip = optax.clip(limit) if CLIPS[stage.name] == "value" else optax.clip_by_global_norm(limit)
            changed = clip.update([gradients[index] for index in held], optax.EmptyState())[0]
        elif stage is layout.multi_steps:
            nodes = jax.tree_util.tree_leaves(state, lambda node: hasattr(node, "acc_grads"))
            steps = next(node for node in nodes if hasattr(node, "acc_grads"))
            pairs = zip([gradients[index] for index in held], jax.tree_util.tree_leaves(steps.acc_grads))
            changed = [a + (g - a) / (steps.mini_step + 1) if layout.averages else a + g for g, a in pairs]
        else:
            continue
        for index, gradient in zip(held, changed):
            gradients[index] = gradient
    return gradients


def _first_updates(track: Track, miniature: OptaxMiniature) -> FirstUpdates | None:
    watched, stride = track.subject, track.calls_per_update
    samples = track.untouched[stride - 1 :: stride]
    blanks = watched.layout.tree.blanks
    dtypes = {blanks[index].dtype.name for index in miniature.kept}
    if not samples or track.samples[0].state[0].any() or len(dtypes) > 1:
        return None  # it resumed from a checkpoint
    owners = np.repeat(watched.sampled, [min(ELEMENTS, blanks[index].size) for index in watched.sampled])
    columns = np.flatnonzero(np.isin(owners, miniature.kept))
    tensors = [miniature.kept.index(owner) for owner in owners[columns]]
    settings = {name: block[:, tensors] for name, block in miniature.settings(len(samples)).items()}
    for column, tensor in enumerate(tensors):
        group = miniature.groups[tensor]
        if group and group.injected_rate and samples[0].rate.size:  # the loop may have set it
            settings["lr"][:, column] *= [sample.rate[0] / group.injected_rate for sample in samples]
    before, gradients, after = (
        np.array([getattr(sample, name)[columns] for sample in samples])
        for name in ("before", "gradients", "after")
    )
    return FirstUpdates(before, gradients, after, settings, dtypes.pop())


def _mistakes(track: Track, name: str) -> list[Mistake]:
    """A pure function changes nothing unless the loop keeps what it returns."""
    samples, found = track.untouched, []
    pairs = list(zip(samples, samples[1:]))
    moved = [(one, following) for one, following in pairs if (one.state[0] != one.state[1]).any()]
    if len(moved) > 1 and all((following.state[0] == one.state[0]).all() for one, following in moved):
        found.append(Mistake("state-discarded", name))
    moved = [
        (one, following) for one, following in pairs if one.before.any() and (one.before != one.after).any()
    ]
    if len(moved) > 1 and all((following.before == one.before).all() for one, following in moved):
        found.append(Mistake("updates-discarded", name))
    return found
