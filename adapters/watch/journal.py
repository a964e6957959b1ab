"""A log of what a script is about to do to files, kept on disk so that any process can undo it."""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import shutil
import stat
import sys
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

EVERYTHING = "*"
"""As the path that is `kept`: another program is downloading, and nobody sees where to."""
_LOG = "journal.jsonl"


@dataclass(frozen=True)
class JournalEntry:
    """One thing to undo. It is written before the operation, which may then fail."""

    action: Literal["saved", "appended", "created", "moved", "not-moved", "folder-removed", "kept"]
    path: str
    other: str = ""
    """For `saved`, the copy. For `moved`, where the path went."""
    number: int = 0
    """For `appended`, the size before. For `folder-removed`, its mode. For `created`, the time.
    For `moved`, the inode."""


@dataclass
class Undone:
    """What `undo` did."""

    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    """Sentences. The journal's folder then still holds the copies."""


def append(folder: str, entry: JournalEntry) -> None:
    with open(os.path.join(folder, _LOG), "a", encoding="utf-8") as log:
        log.write(json.dumps(asdict(entry)) + "\n")


def undo(folder: str) -> Undone:
    """Puts everything back, last change first, and removes the journal unless something failed."""
    entries, undone = [], Undone()
    with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, _LOG), encoding="utf-8") as log:
        entries = [JournalEntry(**json.loads(line)) for line in log if line.endswith("\n")]
    kept = {entry.path for entry in entries if entry.action == "kept"}
    failed_moves = [entry for entry in entries[-1:] if entry.action == "moved" and is_unmoved(entry)]
    for entry in reversed([entry for entry in entries if entry.action != "kept"]):
        if entry.action == "not-moved":
            failed_moves.append(replace(entry, action="moved"))
            continue
        if entry in failed_moves:
            failed_moves.remove(entry)
            continue
        try:
            if entry.action == "created" and EVERYTHING not in kept:
                undone.removed += _empty_new_folder(entry.path, entry.number, kept)
            changed = _UNDO[entry.action](entry)
        except OSError as error:
            copy = f" Its copy is {entry.other}." if entry.other else ""
            undone.failed.append(f"Could not put back {entry.path}: {error.strerror}.{copy}")
            continue
        if changed and entry.action == "created":
            undone.removed.append(entry.path)
        elif changed:
            undone.restored.append(entry.path)
    undone.restored = sorted({path for path in undone.restored if os.path.lexists(path)})
    undone.removed = sorted({path for path in undone.removed if not os.path.lexists(path)})
    if not undone.failed:
        shutil.rmtree(folder, ignore_errors=True)
    return undone


def is_unmoved(move: JournalEntry) -> bool:
    return os.path.lexists(move.path) and os.lstat(move.path).st_ino == move.number


def _put_back(entry: JournalEntry) -> bool:
    path, copy = entry.path, entry.other
    os.makedirs(os.path.dirname(path), exist_ok=True)
    is_link = os.path.islink(copy)
    if not is_link and not os.path.islink(path) and os.path.isfile(path):
        if os.path.samefile(copy, path):
            return False
        if filecmp.cmp(copy, path, shallow=False):
            touched = os.stat(copy).st_mtime_ns != os.stat(path).st_mtime_ns
            if touched:
                shutil.copystat(copy, path)
            return touched
        if os.stat(path).st_nlink > 1:  # its other names must get the content too
            shutil.copy2(copy, path)
            return True
    staged = f"{path}.optconform-{os.getpid()}"
    try:
        os.rename(copy, staged)
    except OSError:  # another file system
        shutil.copy2(copy, staged, follow_symlinks=False)
    os.replace(staged, path)
    return True


def _cut_back(entry: JournalEntry) -> bool:
    if not os.path.isfile(entry.path) or os.path.getsize(entry.path) <= entry.number:
        return False
    os.truncate(entry.path, entry.number)
    return True


def _empty_new_folder(folder: str, since: int, kept: set[str]) -> list[str]:
    """Removes what compiled code has written there. An older file was moved there, and stays."""
    removed: list[str] = []
    if os.path.isdir(folder) and not os.path.islink(folder):
        for item in list(os.scandir(folder)):
            if item.path in kept:
                continue
            if item.is_dir(follow_symlinks=False):
                removed += _empty_new_folder(item.path, since, kept)
                with contextlib.suppress(OSError):
                    os.rmdir(item.path)
            elif item.stat(follow_symlinks=False).st_mtime_ns >= since:
                os.remove(item.path)
                removed.append(item.path)
    return removed


def _remove(entry: JournalEntry) -> bool:
    if os.path.isdir(entry.path) and not os.path.islink(entry.path):
        with contextlib.suppress(OSError):  # it holds something that is kept
            os.rmdir(entry.path)
        return False
    if not os.path.lexists(entry.path):
        return False
    os.remove(entry.path)
    return True


def _move_back(entry: JournalEntry) -> bool:
    if os.path.lexists(entry.path) and not _is_empty_folder(entry.path):
        return False  # the move failed
    if not os.path.lexists(entry.other):
        return False
    os.makedirs(os.path.dirname(entry.path), exist_ok=True)
    os.replace(entry.other, entry.path)
    return True


def _is_empty_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and not os.listdir(path)


def _make_again(entry: JournalEntry) -> bool:
    os.makedirs(entry.path, exist_ok=True)
    os.chmod(entry.path, stat.S_IMODE(entry.number))
    return False


_UNDO = {
    "saved": _put_back,
    "appended": _cut_back,
    "created": _remove,
    "moved": _move_back,
    "folder-removed": _make_again,
}

if __name__ == "__main__":  # a script's worker starts this when it finds that the tool has been killed
    sys.stdin.read()  # which returns once the worker has gone too
    undo(sys.argv[1])
