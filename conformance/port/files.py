"""Saves a port without losing anything. Its last line is a checksum, which shows whether it was edited."""

import hashlib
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
