"""Watches a script that trains with Keras: through `fit`, or in a loop of its own."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..reading import Reading
from ..recipe import FirstUpdates, Mistake, Part, Recipe
from ..watch import traced_loop, varying_clip
from ..watch.rehearsal import ObservedUpdates
from ..watch.session import Session
from ..watch.tally import ELEMENTS, PATIENCE, Tally, Track, with_gradient_handling
from . import rates
from .adapter import KerasAdapter
from .miniature import KerasMiniature, decays
from .reader import FitArguments, KerasReader, TrainedOptimizer, accumulation_of, loss_scaling_of
from .taps import TAPS
from .weights import ModelWeight, dtype_of, key_of, models_of, weights_of

_PACKAGES = ("keras", "tf_keras")


@dataclass
class CalledOptimizer:
    """An optimizer that has been called."""

    optimizer: Any
    variables: list[Any]
    """Those that got a gradient."""
    path: str
    seen: ObservedUpdates | None
    sparse: bool
    sampled: list[int] = field(default_factory=list)
    """Which of `variables` have their first elements reported."""


def install(session: Session) -> None:
    for package in _PACKAGES:
        keras: Any = sys.modules.get(package)
        if hasattr(keras, "optimizers") and not hasattr(keras, "_optconform_watcher"):
            keras._optconform_watcher = KerasWatcher(session, keras)


def _replace(owner: Any, name: str, hook: Any) -> None:
    """Has `hook(original, *arguments)` called for a method, until the script has been stopped."""
    original = getattr(owner, name)

    @functools.wraps(original)  # AutoGraph leaves alone what seems to be Keras's own
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if hook.__self__.tally.done else hook(original, *args, **kwargs)

    setattr(owner, name, hooked)


class KerasWatcher:
    """Hooks into one Keras package, and reads the recipe once its `Tally` has seen enough."""

    def __init__(self, session: Session, keras: Any) -> None:
        self.session, self.keras, self.is_keras_3 = session, keras, hasattr(keras, "ops")
        self.tally = Tally(session, self.awaited)
        self.tracks: dict[Any, Track] = {}
        self.made: list[Any] = []
        """The optimizers that the script's own code has made."""
        self.later_changes: list[str] = []
        """Clipping and options that the script changes as it trains, as for `Recipe.unread`."""
        self.unused: set[Any] = set()
        """The variables that were handed to an optimizer with no gradient."""
        self.scalers: list[Any] = []
        self.fit, self.fit_summary = FitArguments(), traced_loop.LoopSummary()
        self.built_at: dict[int, traced_loop.Lines] = {}
        self.starting_rates: dict[int, float | None] = {}
        backend = keras.backend.backend()
        if backend not in TAPS:
            return
        self.taps = TAPS[backend](self.tally, self.finish)
        method = "apply" if self.is_keras_3 else "apply_gradients"
        spaces = [keras.optimizers] if self.is_keras_3 else [keras.optimizers, keras.optimizers.legacy]
        owners = [[c for c in space.Optimizer.__mro__ if method in vars(c)][-1] for space in spaces]
        for base in dict.fromkeys(owners):
            _replace(base, method, self.on_apply if self.is_keras_3 else self.on_apply_gradients)
            _replace(base, "__init__", self.on_create)
        if self.is_keras_3:
            _replace(owners[0], "build", self.on_build)
        _replace(keras.callbacks.CallbackList, "on_train_begin", self.on_train_begin)

    def awaited(self) -> list[Any]:
        """The optimizers that have not been called, apart from wrappers."""
        called = {id(track.subject.optimizer) for track in self.tally.tracks}
        return [each for each in self.made if id(each) not in called and not _is_wrapper(each)]

    def on_create(self, create: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        create(optimizer, *args, **kwargs)
        caller = sys._getframe(2)
        while caller.f_back and caller.f_code.co_name in ("__init__", "hooked", "__call__"):
            caller = caller.f_back
        if "LossScale" in type(optimizer).__name__:
            self.scalers.append(optimizer)
        elif caller.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES:
            self.made.append(optimizer)
            self.built_at[id(optimizer)] = traced_loop.running_lines()

    def on_build(self, build: Any, optimizer: Any, variables: Any) -> None:
        build(optimizer, variables)
        self.taps.built(variables)

    def on_train_begin(self, begin: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.tally.stepped and getattr(callbacks, "model", None) is not None:
            given = [rates.snapshot(callback) for callback in callbacks.callbacks]
            params = getattr(callbacks, "params", None) or {}
            epochs, steps = int(params.get("epochs") or 0), max(0, int(params.get("steps") or 0))
            self.fit = FitArguments(callbacks.model, given)
            self.fit_summary = traced_loop.LoopSummary(epochs * steps, epochs, steps)
            outer = getattr(callbacks.model, "optimizer", None)
            outer = getattr(outer, "inner_optimizer", outer)
            for optimizer in filter(None, [*self.made, *getattr(outer, "optimizers", [outer])]):
                if not _is_wrapper(optimizer):
                    self.starting_rates[id(optimizer)] = rates.constant_rate(optimizer, self.keras)
        return begin(callbacks, *args, **kwargs)

    def on_apply_gradients(
        self, apply: Any, optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pairs = list(grads_and_vars)
        return self.watch(optimizer, pairs, lambda: apply(optimizer, pairs, *args, **kwargs))

    def on_apply(self, apply: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        variables = None if trainable_variables is None else list(trainable_variables)
        if variables and not optimizer.built:
            with self.keras.name_scope(optimizer.name, caller=optimizer):
                optimizer.build(variables)
            optimizer.built = True
        pairs = list(zip(grads, variables or optimizer._trainable_variables))
        return self.watch(optimizer, pairs, lambda: apply(optimizer, grads, variables))

    def watch(self, optimizer: Any, pairs: list[tuple[Any, Any]], apply: Any) -> Any:
        """Makes one call of an optimizer, and has it reported whenever it runs."""
        self.unused.update(key_of(variable) for gradient, variable in pairs if gradient is None)
        pairs = [
            (gradient, variable)
            for gradient, variable in pairs
            if gradient is not None and 0 not in variable.shape
        ]
        if not pairs:
            return apply()
        gradients, variables = map(list, zip(*pairs))
        track, first = self.track(optimizer, gradients, variables), self.taps.first
        sampled = track.subject.sampled
        inputs = self.rule_inputs(optimizer, gradients, variables) if sampled else []
        inputs = [first(inputs[index]) for index in sampled]
        counter = getattr(optimizer, "_iterations", None)
        counter = optimizer.iterations if counter is None else counter
        before, count = [first(variables[index]) for index in sampled], [first(counter)]
        rate = rates.held_rate(optimizer)
        rate = [] if callable(rate) else [first(rate)]
        result = apply()
        after = [first(variables[index]) for index in sampled]
        self.taps.report(track, gradients, before, inputs, after, rate, count, [first(counter)])
        return result

    def track(self, optimizer: Any, gradients: list[Any], variables: list[Any]) -> Track:
        key = id(optimizer), tuple(map(key_of, variables))
        if key not in self.tracks:
            kinds: dict[Any, int] = {}
            for index, (gradient, variable) in enumerate(zip(gradients, variables)):
                if variable.constraint is None and not hasattr(gradient, "dense_shape"):
                    kinds.setdefault((len(variable.shape), decays(optimizer, variable)), index)
            sampled = list(kinds.values()) if self.taps.replicas() == 1 else []
            seen = None
            if not self.fit.model:
                seen = traced_loop.observe_first_call(self.built_at.get(id(optimizer), ()))
            options = {*vars(optimizer), *getattr(optimizer, "_hyper", ())} - {"learning_rate", "lr"}
            self.later_changes += varying_clip.later_changes(options, _hooks_of(self.fit))
            sparse = any(hasattr(gradient, "dense_shape") for gradient in gradients)
            watched = CalledOptimizer(optimizer, variables, self.taps.path(gradients), seen, sparse, sampled)
            self.tracks[key] = Track(watched, self.taps.signature(variables), accumulation_of(optimizer))
            self.tally.tracks.append(self.tracks[key])
        return self.tracks[key]

    def rule_inputs(self, optimizer: Any, gradients: list[Any], variables: list[Any]) -> list[Any]:
        """The gradients after the optimizer has unscaled, accumulated and clipped them."""
        if factor := getattr(optimizer, "loss_scale_factor", None):
            gradients = [gradient / factor for gradient in gradients]
        if (steps := accumulation_of(optimizer)) > 1:
            sums = [optimizer._accumulated_gradients[optimizer._get_variable_index(v)] for v in variables]
            gradients = [(gradient + total.value) / steps for gradient, total in zip(gradients, sums)]
        if hasattr(optimizer, "_clip_gradients"):
            return list(optimizer._clip_gradients(gradients))
        return [gradient for gradient, _ in optimizer._transform_gradients(list(zip(gradients, variables)))]

    def finish(self) -> None:
        self.session.finish(self.read)

    def read(self) -> Reading:
        tracks, name = self.tally.stepped, self.keras.__name__
        adapter = KerasAdapter("tf.keras" if name == "keras" and not self.is_keras_3 else name)
        variables = [variable for track in tracks for variable in track.subject.variables]
        models = models_of(variables, self.keras) if self.fit.model is None else [self.fit.model]
        reader = KerasReader(adapter, self.session.horizon, self.weights(models, variables), self.fit)
        called = [track.subject.optimizer for track in tracks]
        scalers = [scaler for scaler in self.scalers if _wraps(scaler, called)]
        trained = [self.trained(track) for track in tracks]
        reading = reader.read(trained, loss_scaling_of(scalers[0]) if scalers else None)
        optimizers, probes, unread = [], [], [*reading.recipe.unread, *self.later_changes]
        for track, optimizer, miniature in zip(tracks, reading.recipe.optimizers, reading.miniatures):
            optimizers.append(self.tally.as_called(track, optimizer))
            if track.probe:
                probes.append((track.probe, [reader.index[key_of(v)] for v in track.subject.variables]))
            else:
                unread.append(f"clipping ahead of {optimizer.name}, whose gradients were not seen being made")
            if miniature.target and not self.later_changes:  # the options of each update must be known
                miniature.first_updates = _first_updates(track, miniature.target)
        for optimizer in self.awaited():
            unread.append(f"{type(optimizer).__name__}, which made no update in the first {PATIENCE}")
        averaging = [Part(name, {"decay": decay}) for name, decay in self.taps.averaging.items()]
        loop = replace(
            reading.recipe.loop,
            averaging=[*reading.recipe.loop.averaging, *averaging],
            leftover_batches=trained[0].summary.leftover_batches(tracks[0], optimizers[0]),
        )
        recipe = replace(reading.recipe, optimizers=optimizers, loop=loop, unread=list(dict.fromkeys(unread)))
        recipe = with_gradient_handling(recipe, probes)
        clips_by_hand = len(recipe.loop.clips) > len(loop.clips)
        reading.recipe = replace(recipe, mistakes=self.mistakes(recipe, clips_by_hand))
        return reading

    def mistakes(self, recipe: Recipe, clips_by_hand: bool) -> list[Mistake]:
        found, name = [], recipe.optimizers[0].name
        if clips_by_hand and recipe.loop.loss_scaling and self.is_keras_3:  # it unscales only in `apply`
            found.append(Mistake("clipped-while-scaled", name))
        if self.taps.never_cleared:
            found.append(Mistake("never-cleared", name))
        return found

    def weights(self, models: list[Any], trained: list[Any]) -> list[ModelWeight]:
        """A model of which nothing is trained, such as a teacher, is not left out by mistake."""
        weights, keys = weights_of(models, trained), set(map(key_of, trained))
        in_training = {weight.model for weight in weights if key_of(weight.variable) in keys}
        for index, weight in enumerate(weights):
            if weight.model not in in_training or key_of(weight.variable) in self.unused - keys:
                weights[index] = replace(weight, tensor=replace(weight.tensor, gets_gradient=False))
        return weights

    def trained(self, track: Track) -> TrainedOptimizer:
        watched, seen = track.subject, track.samples[0].rate
        rate = self.starting_rates.get(id(watched.optimizer))
        if rate is None:
            rate = rates.number(seen[0]) if seen.size else rates.constant_rate(watched.optimizer, self.keras)
        run = self.fit_summary if self.fit.model else self.follow(track, rate or 0.0)
        return TrainedOptimizer(watched.optimizer, watched.variables, rate, watched.path, run, watched.sparse)

    def follow(self, track: Track, rate: float) -> traced_loop.LoopSummary:
        """The run of the script's own loop."""
        optimizers = [each.subject.optimizer for each in self.tally.stepped]
        optimizers = list({id(each): each for each in (track.subject.optimizer, *optimizers)}.values())
        observed = [sample.rate[0] for sample in track.untouched if sample.rate.size]
        dry = rates.DryFit([], None, optimizers, [rate] * len(optimizers))

        def rewind() -> None:
            dry.now[0] = rate

        with dry.stubbed():
            options, horizon = [".learning_rate", ".lr"] if observed else [], self.session.horizon
            return traced_loop.follow(
                track.subject.seen, horizon, options, observed, lambda _: lambda: dry.now[0], rewind
            )


def _hooks_of(fit: FitArguments) -> list[Any]:
    """The functions that `fit` calls again and again."""
    if fit.model is None:
        return []
    hooks = [getattr(callback, name) for callback in fit.callbacks for name in rates.TRAINING_HOOKS]
    return [fit.model.train_step, *hooks]


def _is_wrapper(optimizer: Any) -> bool:
    return hasattr(optimizer, "inner_optimizer") or hasattr(optimizer, "optimizers")


def _wraps(wrapper: Any, optimizers: list[Any]) -> bool:
    inner = wrapper.inner_optimizer
    return any(
        each is optimizer for each in getattr(inner, "optimizers", [inner]) for optimizer in optimizers
    )


def _first_updates(track: Track, miniature: KerasMiniature) -> FirstUpdates | None:
    watched, stride = track.subject, track.calls_per_update
    samples = track.untouched[stride - 1 :: stride]
    variables = [watched.variables[index] for index in watched.sampled]
    dtypes = set(map(dtype_of, variables))
    counts = [int(sample.state[0, 0]) for sample in track.untouched]
    if getattr(watched.optimizer, "use_ema", False) and watched.optimizer.ema_overwrite_frequency:
        samples = samples[: watched.optimizer.ema_overwrite_frequency - 1]  # the average then replaces θ
    if not samples or counts != list(range(len(counts))) or len(dtypes) != 1:
        return None  # it resumed from a checkpoint, or one optimizer takes turns on several models
    sizes = [min(ELEMENTS, int(np.prod(variable.shape))) for variable in variables]
    decayed = np.repeat([decays(watched.optimizer, variable) for variable in variables], sizes)
    ones = np.ones((len(samples), len(decayed)))
    settings = {name: np.max(value) * ones for name, value in miniature.options.items()}
    if "weight_decay" in settings:
        settings["weight_decay"] = settings["weight_decay"] * decayed
    if samples[0].rate.size:
        settings["lr"] = np.array([sample.rate for sample in samples]) * ones
    else:
        steps = np.minimum(np.arange(len(samples)), len(miniature.curve) - 1)
        settings["lr"] = miniature.curve[steps, None] * ones
    before, gradients, after = (
        np.array([getattr(sample, name) for sample in samples]) for name in ("before", "gradients", "after")
    )
    return FirstUpdates(before, gradients, after, settings, dtypes.pop())
