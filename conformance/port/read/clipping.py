"""Gradient clipping, ahead of the update rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

KINDS = {
    "value": "each element is clipped to ±{:g}",
    "tensor-norm": "each tensor's norm is clipped to {:g}",
    "global-norm": "the norm of all gradients together is clipped to {:g}",
}


@dataclass(frozen=True)
class Clipping:
    """One of `KINDS`, over all tensors that are not frozen."""

    kind: str
    limit: float

    def __call__(self, g: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
        """Clips gradients whose last axis joins tensors of these sizes."""
        if self.kind == "value":
            return np.clip(g, -self.limit, self.limit)
        sizes = sizes if self.kind == "tensor-norm" else [sum(sizes)]
        norms = np.sqrt(np.add.reduceat(g * g, np.cumsum(sizes) - sizes, axis=-1))
        return g * np.repeat(self.limit / np.maximum(norms, self.limit), sizes, axis=-1)

    def __str__(self) -> str:
        return KINDS[self.kind].format(self.limit)
