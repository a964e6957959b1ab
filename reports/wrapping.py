"""Makes text fit a terminal. This imports nothing slow, because error messages need it too."""

import re
import textwrap

WIDTH = 100
"""The columns of a log or a pipe."""
_CODE = re.compile(r"`[^`]{1,80}`")


def printable(text: str) -> str:
    """Returns `text` without the control characters that a terminal would obey and XML forbids."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def wrap(text: str, width: int, first: str = "", rest: str = "") -> str:
    """Returns `text` within `width` columns. `first` starts its first line, and `rest` the others.

    An indented line is a command. It stays whole, so that it can be pasted, and so does code in backticks.
    """
    lines = []
    for line in printable(text).split("\n"):
        if line.startswith(" "):
            lines.append(rest + line)
        else:
            # While it is wrapped, the spaces of code stand as a character that `printable` has removed.
            joined = _CODE.sub(lambda code: code[0].replace(" ", "\0"), line)
            wrapper = textwrap.TextWrapper(width, first, rest, break_on_hyphens=False)
            lines.append(wrapper.fill(joined).replace("\0", " "))
        first = rest
    return "\n".join(lines)
