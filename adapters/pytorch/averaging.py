"""Finds weight averaging: by the objects that do it, and by nudging each copy of one parameter.

What is left of the nudge after the next update is the average's decay, whatever code keeps it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import torch

from ..reading import constants_of
from ..recipe import Part
from ..watch.heap import LiveObjects
from .constructors import ConstructorLog
from .gradients import sample

_NUDGE = 4.0
_AVERAGER = re.compile(r"EMA|Ema(?![a-z])|ExponentialMovingAverage|Averag(ed|ing|er)|Polyak")
_SETTING = re.compile(r"decay|beta|momentum|alpha|tau|every|after|power|gamma|warmup|start|freq")


class WeightCopies:
    """The tensors that follow one parameter. `history` has the values that its `elements` have had."""

    def __init__(self, param: Any, elements: list[int], history: np.ndarray, skip: Collection[int]) -> None:
        self.param, self.elements, self.skip = param, elements, skip
        self.now = sample(param, elements)
        self.reach = np.abs(history - self.now).max(axis=0) * 1.01 + np.abs(self.now) * 1e-6
        """How far from the parameter a copy that follows it can be."""
        self.nudged: list[float] = []

    def _find(self, tensors: list[Any]) -> list[Any]:
        param = self.param
        return [
            tensor
            for tensor in tensors
            if id(tensor) not in self.skip
            and (tensor.layout, tensor.is_meta, tensor.dtype) == (torch.strided, False, param.dtype)
            and tensor.shape == param.shape
            and tensor.data_ptr() != param.data_ptr()
            and (np.abs(sample(tensor, self.elements) - self.now) <= self.reach)[1:].all()
        ]

    def nudge(self, tensors: list[Any]) -> None:
        for copy in {tensor.data_ptr(): tensor for tensor in self._find(tensors)}.values():
            if not copy.is_inference():
                copy.data[(0,) * copy.ndim] = float(self.now[0] + _NUDGE)
                self.nudged.append(sample(copy, [0])[0] - self.now[0])

    def decays(self, live: LiveObjects) -> set[float]:
        """Returns the share of the nudge that each moving average has kept."""
        if not self.nudged or self.param.dtype not in (torch.float32, torch.float64):
            return set()
        copies = self._find(plain_tensors(live))
        kept = [(sample(copy, [0])[0] - self.now[0]) / self.nudged[0] for copy in copies]
        # A copy that is left alone keeps all of it, and one that is overwritten keeps none.
        return {round(float(share), 6) for share in kept if 0.05 < share < 1 - 5e-7}


def plain_tensors(live: LiveObjects) -> list[Any]:
    return live.of_classes(lambda kind: kind in (torch.Tensor, torch.nn.Parameter))


def _averages(kind: type) -> bool:
    return any(_AVERAGER.search(base.__name__) for base in kind.__mro__)


def among(things: Iterable[Any], constructors: ConstructorLog) -> list[Part]:
    """Describes those of `things` that average weights."""
    parts = []
    for thing in things:
        if not _averages(type(thing)):
            continue
        arguments = {k: v for k, v in constructors.plain_arguments(thing).items() if _SETTING.search(k)}
        is_torchs = isinstance(thing, torch.optim.swa_utils.AveragedModel)
        if is_torchs:
            arguments.update(constants_of(getattr(thing, "multi_avg_fn", None) or thing.avg_fn))
        if arguments or is_torchs:
            parts.append(Part(type(thing).__name__, arguments))
    return sorted(parts, key=repr)


def in_script(constructors: ConstructorLog, live: LiveObjects, decays: Collection[float]) -> list[Part]:
    """Describes the live objects that average weights, and the measured `decays` that none of them states."""
    parts = among(live.of_classes(_averages), constructors)
    for part in parts:
        part.arguments["each_update"] = bool(decays)  # whether the loop uses it shows in the nudge
    stated = [value for part in parts for value in part.arguments.values() if type(value) is float]
    parts += [Part("moving average", {"decay": decay}) for decay in decays if decay not in stated]
    return sorted(parts, key=repr)
