"""Finds a script's objects by their class, wherever it keeps them."""

from __future__ import annotations

import collections
import gc
from collections.abc import Callable
from typing import Any


class LiveObjects:
    """The objects that are alive when it is made. Listing them is slow, so one serves many searches."""

    def __init__(self) -> None:
        # If the lists held this object or themselves, that cycle would keep all the script's gradients alive.
        things = gc.get_objects()
        self._by_class: dict[type, list[Any]] = collections.defaultdict(list)
        for thing in things:
            if thing is not self:
                self._by_class[type(thing)].append(thing)

    def of_classes(self, wanted: Callable[[type], bool]) -> list[Any]:
        """Returns those whose class is `wanted`. No object is asked anything, as a proxy may act on that."""
        return [thing for kind, things in self._by_class.items() if wanted(kind) for thing in things]
