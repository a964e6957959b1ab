"""Makes torch tensors as a scenario wants them stored: their dtype, memory layout and identity."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..scenario import Scenario, Unsupported

_COMPLEX = {"float32": torch.complex64, "float64": torch.complex128}


def from_values(array: np.ndarray, is_complex: bool) -> Any:
    """`array` as a tensor. If that is complex, the last axis holds its two parts."""
    tensor = torch.from_numpy(array)
    return torch.view_as_complex(tensor.contiguous()) if is_complex else tensor


def values(param: Any) -> np.ndarray:
    """The reverse of `from_values`. NumPy has no bfloat16, so half precision is widened."""
    tensor = torch.view_as_real(param.detach()) if param.is_complex() else param.detach()
    return tensor.to("cpu", torch.float64 if tensor.dtype == torch.float64 else torch.float32).numpy()


def _rearranged(tensor: Any) -> Any:
    """The same values in another order in memory: `channels_last` for four axes, and otherwise transposed."""
    if tensor.ndim == 4:
        return tensor.contiguous(memory_format=torch.channels_last)
    return tensor.transpose(0, 1).contiguous().transpose(0, 1) if tensor.ndim > 1 else tensor


def parameters(arrays: list[np.ndarray], scenario: Scenario, device: str, is_resumed: bool) -> list[Any]:
    """New parameters with these values."""
    params = []
    for array, name in zip(arrays, scenario.dtypes or [scenario.dtype] * len(arrays)):
        if scenario.complex and name not in _COMPLEX:
            raise Unsupported(f"there is no complex {name}")
        dtype = _COMPLEX[name] if scenario.complex else getattr(torch, name)
        tensor = (
            from_values(array, scenario.complex)
            .to(device, dtype)
            .clone(memory_format=torch.contiguous_format)
        )
        if scenario.layout == "parameters" or (scenario.layout == "state" and is_resumed):
            tensor = _rearranged(tensor)
        params.append(torch.nn.Parameter(tensor))
    return params


def give_gradient(param: Any, array: np.ndarray, scenario: Scenario) -> None:
    """Sets `param.grad`. Autograd would lay it out like its parameter, and so does this."""
    gradient = torch.empty_like(param).copy_(from_values(array, param.is_complex()))
    if scenario.layout == "gradients":
        gradient = _rearranged(gradient)
    if scenario.refill and param.grad is not None:
        param.grad.detach_().zero_().add_(gradient)
    else:
        param.grad = gradient


def with_tensor_rate(flat: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with the learning rate as a tensor."""
    name = signatures.rate_option(defaults)
    rate = {**defaults, **flat}.get(name)
    if not isinstance(rate, (int, float)):
        raise Unsupported("it has no learning rate")
    return {**flat, name: torch.tensor(float(rate))}
