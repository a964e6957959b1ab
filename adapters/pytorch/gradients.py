"""Follows gradients from the backward pass to the update.

In ordinary updates it counts them. In the last it replaces them by huge ones, and what is left of those at
the update shows the clipping, whatever code does it. Only two elements of each are not zero, so that their
norm is exact however large the model is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..watch.clipping import SMALLEST_FACTOR, ProbedGradient

_HUGE = 2.0**30
_SECOND = -0.59375
"""The second element, as a share of the first."""


@dataclass
class GradientFlow:
    """What has reached one parameter's `grad`."""

    param: Any
    size: float
    """Of its huge gradient, relative to the others'."""
    passes: list[int] = field(default_factory=list)
    """The number of the backward pass of each gradient since it was cleared or last used."""
    is_used: bool = False
    """Whether it still holds what an update has used."""
    sent: Any = None
    """The sum of the huge gradients since it was cleared."""
    shrank_early: bool = False


class Gradients:
    """Hooks on parameters, which count their gradients and, after `start_replacing`, replace them."""

    def __init__(self) -> None:
        self.flows: dict[int, GradientFlow] = {}
        self.trained: set[int] = set()
        """The `id` of each parameter that has had a gradient."""
        self.backward_calls = 0
        self.huge, self.loss_scale = 0.0, 1.0
        self.probed: dict[int, ProbedGradient] = {}
        self.handles: list[Any] = []

    def follow(self, params: Iterable[Any]) -> None:
        for param in params:
            if id(param) in self.flows or not param.requires_grad:
                continue
            flow = self.flows[id(param)] = GradientFlow(param, 1 + len(self.flows) % 16 / 16)
            if param.grad is not None:
                flow.passes.append(self.backward_calls)
                self.trained.add(id(param))
            hook = torch.utils.hooks.unserializable_hook(functools.partial(self._arrives, flow))
            self.handles.append(param.register_hook(hook))
            hooks = param._backward_hooks
            for key in list(hooks)[:-1]:  # the user's own hooks may clip, so they must come after this one
                hooks[key] = hooks.pop(key)

    def release(self) -> None:
        for handle in self.handles:
            handle.remove()

    def of(self, params: Iterable[Any]) -> list[GradientFlow]:
        return [self.flows[id(param)] for param in params if id(param) in self.flows]

    def start_replacing(self, accumulation: int) -> None:
        self.huge = _HUGE
        if any(flow.param.dtype == torch.float16 for flow in self.flows.values()):
            self.huge = 2.0 ** math.floor(math.log2(2**14 / accumulation / math.sqrt(len(self.flows))))

    def _arrives(self, flow: GradientFlow, gradient: Any) -> Any:
        held = flow.param.grad
        if held is None or not (held._nnz() if held.is_sparse else held.count_nonzero()):
            flow.passes, flow.is_used, flow.sent = [], False, None
        flow.passes.append(self.backward_calls)
        self.trained.add(id(flow.param))
        if not self.huge or gradient is None or gradient.is_sparse or not gradient.is_floating_point():
            return None
        if flow.sent is not None and self.has_shrunk([flow]):
            flow.shrank_early = True
        replaced = torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device)
        first = replaced.view(-1)[:2]
        first.copy_(torch.tensor([1, _SECOND])[: len(first)] * (self.huge * flow.size * self.loss_scale))
        flow.sent = _ends(replaced) / self.loss_scale + (0 if flow.sent is None else flow.sent)
        return replaced

    def has_shrunk(self, flows: Sequence[GradientFlow]) -> bool:
        """Whether any huge gradient, still scaled, is far smaller than what was sent."""
        sent = [flow for flow in flows if flow.sent is not None and flow.param.grad is not None]
        return any(np.abs(_ends(f.param.grad)).sum() < np.abs(f.sent).sum() * SMALLEST_FACTOR for f in sent)

    def note_probed(self, flows: Sequence[GradientFlow], factor: float = 1.0) -> None:
        """Notes what is left of the huge gradients now, times `factor`."""
        for flow in flows:
            if flow.sent is not None and len(flow.sent) and flow.param.grad is not None:
                coarse = flow.param.dtype in (torch.float16, torch.bfloat16)
                left = _ends(flow.param.grad) * factor
                self.probed[id(flow.param)] = ProbedGradient(flow.sent, left, coarse, flow.shrank_early)


def backward_passes(flows: Sequence[GradientFlow]) -> list[int]:
    """`Update.passes`. A tensor that the last pass did not reach may have been cleared since, unseen."""
    last = max((flow.passes[-1] for flow in flows if flow.passes), default=None)
    return sorted({number for flow in flows if last in flow.passes for number in flow.passes})


def _ends(tensor: Any) -> np.ndarray:
    return sample(tensor, list(range(min(2, tensor.numel()))))


def sample(tensor: Any, elements: Sequence[int]) -> np.ndarray:
    """Some elements of a tensor of any layout and device."""
    chosen = torch.tensor(elements, dtype=torch.long, device=tensor.device)
    return np.array(torch.take(tensor.detach(), chosen).tolist(), float)


def constant_factors(loss: Any) -> list[float]:
    """The plain numbers by which a loss was last multiplied or divided, as in `loss / 4`."""
    factors, node = [], getattr(loss, "grad_fn", None)
    while node is not None and node.name().startswith(("Div", "Mul", "ToCopy", "Clone")):
        other = getattr(node, "_saved_other", None) if node.name().startswith(("Div", "Mul")) else None
        if other is not None and not getattr(other, "requires_grad", False) and np.prod(np.shape(other)) == 1:
            factors.append(1 / (float(other) or math.inf) if node.name().startswith("Div") else float(other))
        node = next((parent for parent, _ in node.next_functions if parent is not None), None)
    return factors
