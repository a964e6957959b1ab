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
from ..recipe import FirstUpdates, Loop, Mistake, MistakeKind, Part
from ..watch import traced_loop, varying_clip
from ..watch.imports import after_import
from ..watch.rehearsal import ObservedUpdates
from ..watch.session import Session
from ..watch.tally import ELEMENTS, PATIENCE, Tally, Track, with_gradient_handling
from . import calls
from .hooks import TransformationHooks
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
    watcher.patches.enter_context(calls.recording())
    watcher.patches.enter_context(watcher.hooks.installed())
    jax_taps.tap_gradients(watcher.tally, lambda: [*watcher.signatures])
    jax_taps.tap_averaging(lambda: [*watcher.signatures], lambda d: watcher.note("tree.map", {"decay": d}))
    watcher.tap_incremental_update()
    after_import("flax.training.dynamic_scale", watcher.tap_loss_scaling)


class OptaxWatcher:
    """Follows each transformation that is called, and reads the recipe once its `Tally` has seen enough."""

    def __init__(self, session: Session) -> None:
        self.session, self.tally = session, Tally(session, self.awaited)
        self.hooks, self.patches = TransformationHooks(self.on_init, self.on_update), contextlib.ExitStack()
        self.started: dict[Any, Any] = {}
        self.built_at: dict[Any, traced_loop.Lines] = {}
        self.signatures: set[Any] = set()
        self.tracks: dict[Any, Track | None] = {}
        self.averaging: list[Part] = []
        self.loss_scaling: Part | None = None
        self.later_changes: list[str] = []
        """Clipping and options that the script changes as it trains, as for `Recipe.unread`."""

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
            self.later_changes += varying_clip.later_changes(_injected_names(state) - set(RATES))
        if track := self.tracks[key]:
            _report(track.subject, leaves, params, state, *result)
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
            kinds = _mistakes(track)
            drops_state = "state-discarded" in kinds
            summary = self.follow(track, reader, drops_state)
            prefix = f"model {number}/" if len(tracks) > 1 else ""
            start = reader.add(watched.layout, prefix, path=watched.path, summary=summary)
            reader.optimizers[first:] = [self.tally.as_called(track, o) for o in reader.optimizers[first:]]
            mistakes += [Mistake(kind, reader.optimizers[first].name) for kind in kinds]
            if (updates := summary.calls // track.calls_per_update) >= loop.updates:
                loop = Loop(
                    updates=updates,
                    epochs=summary.epochs,
                    steps_per_epoch=summary.calls_per_epoch // track.calls_per_update,
                    leftover_batches=summary.leftover_batches(track, reader.optimizers[first]),
                )
            if track.probe:
                probes.append((track.probe, range(start, len(reader.tensors))))
            else:
                reader.unread.append("clipping outside optax, as the gradients did not come from `jax.grad`")
            if not drops_state and not self.later_changes:  # either would be taken for another rule
                for miniature in reader.miniatures[first:]:
                    miniature.first_updates = _first_updates(track, miniature.target)
        reader.averaging += self.averaging
        reader.unread += self.later_changes
        for transformation in self.awaited():
            reader.unread.append(f"{name_of(transformation)}, which made no update in the first {PATIENCE}")
        reading = reader.reading(replace(loop, loss_scaling=self.loss_scaling), mistakes=mistakes)
        reading.recipe = with_gradient_handling(reading.recipe, probes)
        reading.took_part += [name for name in ("flax", "equinox", "haiku") if name in sys.modules]
        return reading

    def follow(self, track: Track, reader: OptaxReader, drops_state: bool) -> traced_loop.LoopSummary:
        """The run of the loop, which may set a rate that `inject_hyperparams` keeps in the state."""
        layout, observed = track.subject.layout, []
        if any(group.injected_rate for members in layout.optimizers for group in members):
            observed = [sample.rate[0] for sample in track.untouched if sample.rate.size]
        options, seen, horizon = RATES if observed else (), track.subject.seen, self.session.horizon
        followed = traced_loop.follow(seen, horizon, options, observed, traced_loop.keyed_rate)
        if seen and drops_state and not (followed.calls or followed.epochs):
            # A loop that calls `init` is taken for one over runs. Here it may be the training loop itself.
            seen = replace(seen, built_at=())
            followed = traced_loop.follow(seen, horizon, options, observed, traced_loop.keyed_rate)
        reader.unread += followed.later
        if followed.unread:
            reader.unread.append(f"the learning rate that the loop sets, because {followed.unread}")
        if followed.rates is not None and not followed.by_epoch:
            followed.rates = followed.rates[track.calls_per_update - 1 :: track.calls_per_update]
        return followed


def _report(
    watched: CalledTransformation, gradients: list[Any], params: Any, state: Any, updates: Any, new_state: Any
) -> None:
    """Has one call of `update` reported whenever it runs."""

    def sampled(tree: Any) -> list[Any]:
        leaves = jax.tree_util.tree_leaves(getattr(tree, "fast", tree))  # `lookahead` keeps two sets
        return [jax_taps.flat(leaves[index])[:ELEMENTS] for index in watched.sampled]

    moves = sampled(updates)
    before = sampled(params) if jax.tree_util.tree_leaves(params) else [0 * move for move in moves]
    inputs = _rule_inputs(watched.layout, gradients, state)
    watched.report(
        gradients,
        before,
        [inputs[index] for index in watched.sampled],
        [(theta + move).astype(theta.dtype) for theta, move in zip(before, moves)],
        _state_elements(state, RATES)[:1],
        _state_elements(state, _COUNTERS)[:4],
        _state_elements(new_state, _COUNTERS)[:4],
    )


def _injected_names(state: Any) -> set[str]:
    """The options that `inject_hyperparams` keeps in a state, where a loop can set them."""
    paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(state)]
    return {path[-1].key for path in paths if _is_injected(path)}


def _is_injected(path: Any) -> bool:
    return len(path) > 1 and getattr(path[-2], "name", "") == "hyperparams" and hasattr(path[-1], "key")


def _state_elements(state: Any, names: tuple[str, ...]) -> list[Any]:
    """The first element of each tensor that a state holds under one of these names."""
    return [
        jax_taps.flat(leaf)[:1]
        for path, leaf in jax.tree_util.tree_leaves_with_path(state)
        if any(getattr(key, "name", None) in names for key in path)
        or (_is_injected(path) and path[-1].key in names)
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


def _mistakes(track: Track) -> list[MistakeKind]:
    """A pure function changes nothing unless the loop keeps what it returns."""
    states_repeat, params_repeat = [], []
    for call, following in zip(track.untouched, track.untouched[1:]):
        state, new_state = call.state
        if (state != new_state).any():
            states_repeat.append((following.state[0] == state).all())
        if call.before.any() and (call.before != call.after).any():
            params_repeat.append((following.before == call.before).all())
    found: list[MistakeKind] = []
    if len(states_repeat) > 1 and all(states_repeat):
        found.append("state-discarded")
    if len(params_repeat) > 1 and all(params_repeat):
        found.append("updates-discarded")
    return found
