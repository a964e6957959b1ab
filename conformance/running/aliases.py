"""Plays a scenario once for a class that goes by several names, as `tf.keras.X` and `keras.X` do."""

import hashlib
from typing import Any

import msgspec

from .workers import Channel, Failed

Replies = dict[bytes, Any]
"""What one run's workers of one kind have answered, or raised."""


class SharingChannel:
    """A channel to one built-in target, which asks no question that another name of its class has asked."""

    def __init__(self, channel: Channel, replies: Replies) -> None:
        self.channel, self.replies = channel, replies
        self.definition = ""
        self.modes: dict[str, str] = {}
        self.was_asked = False
        """Whether the worker itself had the last request, and so can restart that run."""

    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        if request == "open":
            opened = self.channel.call(request, timeout, **arguments)
            self.definition = opened["info"]["definition"] if arguments["source"] is None else ""
            self.modes = {path["name"]: path["mode"] for path in opened["info"]["paths"]}
            return opened
        if not self.definition:
            return self.channel.call(request, timeout, **arguments)
        key = self._key(request, arguments["scenario"])
        if arguments.get("again") and not self.was_asked:
            arguments["again"] = False
        self.was_asked = key not in self.replies
        if self.was_asked:
            try:
                self.replies[key] = self.channel.call(request, timeout, **arguments)
            except Failed as failure:
                if failure.fatal:
                    raise
                self.replies[key] = failure
        if isinstance(reply := self.replies[key], Failed):
            raise Failed(reply.stage, reply.raised, reply.message)
        return reply

    def _key(self, request: str, scenario: dict[str, Any]) -> bytes:
        asked = [self.definition, request, {**scenario, "path": self.modes[scenario["path"]]}]
        content = msgspec.msgpack.encode(asked, enc_hook=lambda array: (array.shape, array.tobytes()))
        return hashlib.sha256(content).digest()
