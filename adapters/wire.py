"""Messages between the tool and its workers: a line of JSON, then the bytes of each array in it."""

from __future__ import annotations

import json
from typing import IO, Any

import numpy as np

GREETING = b"optconform worker protocol 1\n"
"""A worker's first words. What an interpreter prints while it starts comes before them."""


def send(channel: IO[bytes], message: Any) -> None:
    arrays = []

    def placeholder(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays.append(np.ascontiguousarray(value))
        return {"$array": value.dtype.str, "shape": value.shape}

    channel.write(json.dumps(message, default=placeholder).encode() + b"\n")
    channel.writelines(array.tobytes() for array in arrays)
    channel.flush()


def receive(channel: IO[bytes]) -> Any:
    """The next message. Raises `EOFError` if the other side has gone."""

    def array(item: dict[str, Any]) -> Any:
        if "$array" not in item:
            return item
        values = np.empty(item["shape"], item["$array"])
        if values.size and channel.readinto(values) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        return values

    line = channel.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=array)
