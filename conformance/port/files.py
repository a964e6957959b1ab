"""Saves a port without losing anything. Its last line is a checksum, which shows whether it was edited."""

import ast
import hashlib
import os
import re
from pathlib import Path

from optconform import output
from optconform.errors import BadInput
from optconform.reports import porting
from optconform.reports.porting import Port

CODE, REPORT = "ported.py", "report.html"
_SEAL = "# optconform replaces this file only while it is unedited. Checksum: "


def seal(code: str) -> str:
    """`code` with its checksum after it."""
    return f"{code}\n\n{_SEAL}{hashlib.sha256(code.encode()).hexdigest()[:16]}\n"


def is_unedited(text: str) -> bool:
    """Whether `text` is just as `seal` returned it."""
    return text == seal(text.rpartition(f"\n\n{_SEAL}")[0])


def code_of(target: str) -> str:
    """The text of the file of a `file.py:name` if `port` wrote it, edited since or not; otherwise nothing."""
    file = Path(target.rpartition(":")[0])
    if file.suffix != ".py" or not os.path.isfile(file):
        return ""
    text = file.read_text(encoding="utf-8", errors="replace")
    return text if f"\n{_SEAL}" in text else ""


def contents_of(code: str) -> tuple[set[str], set[str]]:
    """The modules that a port imports, and the functions that it defines. Empty if it is not Python."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError):
        statements = []
    imported = {alias.name for each in statements if isinstance(each, ast.Import) for alias in each.names}
    return imported, {each.name for each in statements if isinstance(each, ast.FunctionDef)}


def steps_of(code: str) -> int:
    """The length of the run that a port was made for, or 0 if it no longer says."""
    found = re.search(r"^STEPS = ([\d_]+)", code, re.MULTILINE)
    return int(found[1]) if found else 0


def check_replaceable(folder: Path) -> None:
    """Raises `BadInput` if a new port in `folder` would overwrite someone's work."""
    file = folder / CODE
    if file.is_file() and not is_unedited(file.read_text(encoding="utf-8", errors="replace")):
        raise BadInput(
            f"The port would overwrite {file}, which is not as optconform wrote it. "
            "Move that file, or choose another --out."
        )


def save(ported: Port, folder: Path) -> None:
    """Writes `ported.py` and `report.html`. Where there is no port, it replaces neither."""
    check_replaceable(folder)  # it may have been edited while the port was being proved
    contents = {REPORT: porting.render(ported).encode()}
    if ported.grade != "none":
        contents[CODE] = seal(ported.code).encode()
    elif (folder / CODE).exists() or (folder / REPORT).exists():
        return
    output.publish(folder, contents)
    ported.out = str(folder)
