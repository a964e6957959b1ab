"""Makes a scheduler of a function of the step that a factory returns."""

from __future__ import annotations

import inspect
from typing import Any

from ..reading import NotATarget

_EARLY_STEPS = (0, 1, 2, 5, 10, 20, 50, 100)
_LATE_STEPS = [round(1.3**power) for power in range(18, 53)]
"""From about 100 to 1,000,000: where a warm-up may peak."""


def as_scheduler(function: Any, optimizer: Any) -> Any:
    """A function that peaks near 1 gives a factor, as for `LambdaLR`. Any other gives the learning rate."""
    name = getattr(function, "__name__", type(function).__name__)
    before = [group["lr"] for group in optimizer.param_groups]
    try:
        inspect.signature(function).bind(0)
        values = [function(step) for step in _EARLY_STEPS]
    except Exception as error:
        raise NotATarget(
            f"it returned `{name}`, which cannot be driven as a function of the step: {error}"
        ) from None
    for group, rate in zip(optimizer.param_groups, before):
        group["lr"] = rate
    if values[0] is None:
        return FunctionScheduler(optimizer, function)
    if not all(isinstance(value, (int, float)) or hasattr(value, "__float__") for value in values):
        raise NotATarget(f"it returned `{name}`, which gives a {type(values[0]).__name__} and not a number")
    top = max(map(float, before))
    peak = max(map(float, [*values, *_late_values(function)]))
    is_factor = abs(peak - 1) < abs(peak - top)
    unit = 1.0 if is_factor or not top else top
    return FunctionScheduler(optimizer, function, [float(rate) / unit for rate in before])


def _late_values(function: Any) -> list[float]:
    values = []
    for step in _LATE_STEPS:
        try:
            values.append(function(step))
        except Exception:  # past its end
            break
    return [value for value in values if isinstance(value, (int, float))]


class FunctionScheduler:
    """Steps a function of the step. With no `shares`, the function sets the rates itself."""

    def __init__(self, optimizer: Any, function: Any, shares: list[float] | None = None) -> None:
        self.optimizer, self.function, self.shares, self.count = optimizer, function, shares, -1
        self.step()

    def step(self) -> None:
        self.count += 1
        value = self.function(self.count)
        for group, share in zip(self.optimizer.param_groups, self.shares or ()):
            group["lr"] = share * float(value)
