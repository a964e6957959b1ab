"""Keeps a worker's frameworks on the CPU, so that a verdict does not depend on the machine's accelerator.

On a GPU they would compute in TF32, may lack float64, and each worker would reserve all of its memory. torch
uses a GPU only on the `cuda` paths, and needs none of this. A training script does not run in a worker.
"""

from __future__ import annotations

import contextlib
import re
import sys

ON_CPU = {
    "JAX_PLATFORMS": "cpu",
    "KERAS_TORCH_DEVICE": "cpu",
    # For a user's module that starts TensorFlow as it is imported, before `hide_from_tensorflow` can act.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
"""A worker's environment variables."""

_EXHAUSTED = re.compile(
    r"out of memory|OutOfMemoryError|ResourceExhaustedError|RESOURCE_EXHAUSTED|can(no|')t allocate memory"
    r"|std::bad_alloc|CUBLAS_STATUS_ALLOC_FAILED|No space left|quota exceeded",
    re.IGNORECASE,
)


def hide_from_tensorflow() -> None:
    """Hides the GPUs from TensorFlow, if it is loaded. No variable does that for Apple's."""
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow:
        with contextlib.suppress(RuntimeError):  # it has started
            tensorflow.config.set_visible_devices([], "GPU")


def is_exhausted(error: BaseException) -> bool:
    """Returns whether the machine ran out of memory or disk, which says nothing about a release."""
    return isinstance(error, MemoryError) or bool(_EXHAUSTED.search(f"{type(error).__name__}: {error}"))
