"""Changes that a user has looked at and lets through, each with a reason."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec

from optconform.errors import BadInput
from optconform.reports.changes import Change
from optconform.reports.files import read_text
from optconform.reports.findings import Finding

_LARGEST = 2**20
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Waiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Names findings by patterns in which `*` stands for anything."""

    target: _Text
    reason: _Text
    path: str = "*"
    dtype: str = "*"
    trait: str = "*"

    def covers(self, finding: Finding) -> bool:
        patterns = self.target, self.path, self.dtype, self.trait
        texts = finding.target, finding.path, finding.dtype, finding.trait
        return all(fnmatchcase(text, p.replace("[", "[[]")) for text, p in zip(texts, patterns, strict=True))

    def lets_through(self, change: Change) -> bool:
        """Whether it covers either side. A case of format 1 has another label than the same case of today."""
        return any(self.covers(side) for side in (change.old, change.new) if side)

    def __str__(self) -> str:
        names = " ".join(pattern for pattern in (self.path, self.dtype, self.trait) if pattern != "*")
        return f"{self.target} {names}".strip() + f" ({self.reason})"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    waiver: list[Waiver] = []


def load(path: Path) -> list[Waiver]:
    """The `[[waiver]]` tables of a TOML file."""
    text = read_text(path, _LARGEST)
    try:
        return msgspec.convert(tomllib.loads(text), _File).waiver
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise BadInput(f"{path}: {error}. Each [[waiver]] needs a `target` and a `reason`.") from None
