"""Notes in the journal, before it happens, each change that a script makes to a file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import os
import re
import shlex
import shutil
import stat
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from . import journal, writers
from .imports import after_import
from .journal import JournalEntry

NATIVE_WRITERS = [
    ("torch", "save", 1, "f"),
    ("torch.jit", "save", 1, "f"),
    ("safetensors", "serialize_file", 1, "filename"),
]
"""Functions that write from compiled code: module, name, and the position and keyword of the path."""

_WRITES = os.O_WRONLY | os.O_RDWR
_CACHE = re.compile(r"(^|[\W_])caches?($|[\W_])|__pycache__|torchinductor|\.triton", re.I)
_CLOCK_TICK = 20_000_000
"""File times lag the clock by up to this many nanoseconds."""
_DOWNLOADERS = {"wget", "curl", "aws", "gsutil", "gdown", "kaggle", "scp"}
_SEPARATORS = (";", "&&", "||", "|", "&")
_SHELL_WRITERS = {"rm", "rmdir", "mv", "cp", "ln", "tee", "touch", "truncate", "rsync", "del", "rd", "move"}


class Guard:
    """Lets the script do as it would, but keeps what is needed to put every file back."""

    def __init__(self, folder: str) -> None:
        self.folder, self.home = folder, os.getcwd()
        self.sealed = False
        self.downloading = self.is_training = False
        self.covered: set[str] = set()
        """The paths whose present state the journal can already undo."""
        self.kept: set[str] = set()
        """The new files that stay, as downloads or caches."""
        self.links: dict[int, list[str]] = {}
        """The copies that are hard links, by inode."""
        self.lock, self.local = threading.RLock(), threading.local()

    def install(self) -> None:
        sys.addaudithook(self._audit)
        writers.install(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.RLock()))
        for module, name, position, keyword in NATIVE_WRITERS:
            after_import(module, functools.partial(self.wrap, name=name, position=position, keyword=keyword))

    def wrap(self, owner: Any, name: str, position: int, keyword: str) -> None:
        """Makes `owner.name` protect the path that it is given."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def protected(*args: Any, **kwargs: Any) -> Any:
            self.protect(args[position] if len(args) > position else kwargs.get(keyword))
            return original(*args, **kwargs)

        setattr(owner, name, protected)

    def protect(self, path: Any) -> None:
        """Call this before a file or folder is written, replaced or deleted. A file object is ignored."""
        if isinstance(path, (str, bytes, os.PathLike)):
            with self._own_work():
                self._save_tree(os.path.realpath(os.fsdecode(path)))

    def made(self, path: str) -> None:
        """Call this after compiled code has made a new file whose name could not be foreseen."""
        with self._own_work():
            self._note(JournalEntry("created", os.path.realpath(path)))

    def training_starts(self) -> None:
        """From now on, a new file is an output of the run, and no longer data that it fetched."""
        self.downloading, self.is_training = False, True

    def seal(self) -> None:
        """From now on, even new files in caches are removed afterwards."""
        if not self.sealed:
            self.sealed = True
            self.training_starts()
            with self._own_work():
                self.covered -= self.kept
                for path in filter(os.path.isfile, self.kept):  # one may be a log that is still open
                    self._note(JournalEntry("appended", path, number=os.path.getsize(path)))

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        with self.lock:
            was_busy, self.local.busy = getattr(self.local, "busy", False), True
            try:
                self._settle_move()
                yield
            finally:
                self.local.busy = was_busy

    def _settle_move(self) -> None:
        """Takes back this thread's last rename if it failed. Later, that could no longer be told."""
        move, self.local.move = getattr(self.local, "move", None), None
        if move and journal.is_unmoved(move):
            self._note(dataclasses.replace(move, action="not-moved"))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        handler = _HANDLERS.get(event)
        if handler and not getattr(self.local, "busy", False):
            if event == "open" and not arguments[2] & _WRITES:
                return
            # If no copy can be made, the error stops the operation, and the file stays whole.
            with self._own_work():
                getattr(self, handler)(*arguments)

    def _on_open(self, path: Any, mode: Any, flags: int) -> None:
        if isinstance(path, int):
            return
        path = os.path.realpath(os.fsdecode(path))
        if flags & os.O_APPEND and not flags & (os.O_TRUNC | os.O_RDWR) and os.path.isfile(path):
            if os.lstat(path).st_ino in self.links:
                self._save(path)
            elif path not in self.covered and not self._ignores(path):
                self._note(JournalEntry("appended", path, number=os.path.getsize(path)))
        elif not os.path.isdir(path):
            self._save(path)

    def _on_truncate(self, path: Any, *_: Any) -> None:
        if not isinstance(path, int) and path not in ("", ":memory:"):
            self._save(os.path.realpath(os.fsdecode(path)))

    def _on_remove(self, path: Any, folder: Any = None) -> None:
        if located := _locate(path, folder):
            self._save(located, unlinked=True)
            self.covered.discard(located)

    def _on_remove_tree(self, path: Any, folder: Any = None) -> None:
        if located := _locate(path, folder):
            self._save_tree(located, unlinked=True)

    def _on_make_folder(self, path: Any, mode: int, folder: Any = None) -> None:
        if (located := _locate(path, folder)) and not os.path.lexists(located):
            self._save(located)

    def _on_link(self, source: Any, path: Any, *folders: Any) -> None:
        self._on_make_folder(path, 0, folders[-1])

    def _on_rename(self, source: Any, target: Any, source_folder: Any, target_folder: Any) -> None:
        old, new = _locate(source, source_folder), _locate(target, target_folder)
        if not old or not new or not os.path.lexists(old) or old == new:
            return
        if self._ignores(old) and self._ignores(new):
            return  # Python writes its bytecode under another name first
        if not os.path.lexists(new) and self._keeps(new) and old in self.kept:
            self._note(JournalEntry("kept", new))  # a download takes its final name
            return
        self.covered.discard(new)
        if os.path.lexists(new):
            self._save(new, unlinked=True)
        self.local.move = JournalEntry("moved", old, new, os.lstat(old).st_ino)
        self._note(self.local.move)
        self.covered -= {old, new}
        if os.path.isdir(old):
            self.covered = {
                path for path in self.covered if not path.startswith((old + os.sep, new + os.sep))
            }

    def _on_connect(self, _: Any, address: Any) -> None:
        if isinstance(address, tuple) and not self.is_training:
            self.downloading = True

    def _on_shell(self, command: Any, folder: Any = None) -> None:
        """Saves what a plain `rm -rf out` or `… > log` names, since another program's writes are unseen."""
        lexer = shlex.shlex(os.fsdecode(command), posix=os.name != "nt", punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):
            self._save_named(list(lexer), os.fsdecode(folder or os.getcwd()))

    def _on_process(self, program: Any, words: Any, folder: Any, _: Any) -> None:
        words = [os.fsdecode(word) for word in ([words] if isinstance(words, (str, bytes)) else words)]
        if len(words) == 1 or words[-2] == "-c":
            self._on_shell(words[-1], folder)
        else:
            self._save_named(words, os.fsdecode(folder or os.getcwd()))

    def _save_named(self, words: list[str], folder: str) -> None:
        """Saves each path that a shell command, run in `folder`, is about to write or delete."""
        program = ""
        for before, word, after in zip(["", *words], words, [*words[1:], ";"]):
            if word in _SEPARATORS:
                program = ""
            elif not program:
                program = os.path.basename(word)
                downloads = program in _DOWNLOADERS or (program, after) == ("git", "clone")
                if downloads and not self.is_training:
                    self.downloading = True
                    self._note(JournalEntry("kept", journal.EVERYTHING))
            elif program == "cd":
                folder = os.path.join(folder, word)
            elif before in (">", ">>") or (program in _SHELL_WRITERS and word[:1] not in "->"):
                if program in ("cp", "ln", "rsync") and after not in _SEPARATORS:
                    continue  # all but the last of their paths are only read
                pattern = os.path.join(glob.escape(folder), os.path.expandvars(os.path.expanduser(word)))
                for path in glob.glob(pattern):
                    self._save_tree(_locate(path, None))

    def _ignores(self, path: str) -> bool:
        special = path.startswith(("/dev/", "/proc/", "/sys/", self.folder + os.sep))
        return special or "__pycache__" in path.split(os.sep)

    def _keeps(self, path: str) -> bool:
        """Whether a new file is a download or a cache, which the next run would only have to make again."""
        inside = os.path.relpath(path, self.home) if path.startswith(self.home + os.sep) else path
        return not self.sealed and (self.downloading or bool(_CACHE.search(os.path.dirname(inside))))

    def _save_tree(self, path: str, unlinked: bool = False) -> None:
        self._save(path, unlinked)
        if os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                self._save_tree(os.path.join(path, name), unlinked)

    def _save(self, path: str, unlinked: bool = False) -> None:
        """`unlinked` says that the file only loses its name, so that a hard link is as good as a copy."""
        if path in self.covered or self._ignores(path):
            return
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            if self._keeps(path):
                self.kept.add(path)
                self._note(JournalEntry("kept", path))
            else:
                self._note(JournalEntry("created", path, number=time.time_ns() - _CLOCK_TICK))
            self.covered.add(path)
            return
        if stat.S_ISDIR(mode):
            self._note(JournalEntry("folder-removed", path, number=mode))
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            copy = os.path.join(self.folder, uuid.uuid4().hex)
            inode = os.lstat(path).st_ino
            if unlinked and stat.S_ISREG(mode) and _linked(path, copy):
                self.links.setdefault(inode, []).append(copy)
            else:
                for link in self.links.pop(inode, []):  # it was not unlinked after all, and now changes
                    shutil.copy2(link, copy)
                    os.replace(copy, link)
                shutil.copy2(path, copy, follow_symlinks=False)
                self.covered.add(path)
            self._note(JournalEntry("saved", path, copy))

    def _note(self, entry: JournalEntry) -> None:
        journal.append(self.folder, entry)


_HANDLERS = {
    "open": "_on_open",
    "os.truncate": "_on_truncate",
    "sqlite3.connect": "_on_truncate",
    "os.remove": "_on_remove",
    "os.rmdir": "_on_remove",
    "shutil.rmtree": "_on_remove_tree",
    "os.mkdir": "_on_make_folder",
    "os.link": "_on_link",
    "os.symlink": "_on_link",
    "os.rename": "_on_rename",
    "os.system": "_on_shell",
    "subprocess.Popen": "_on_process",
    "socket.connect": "_on_connect",
}


def _linked(path: str, copy: str) -> bool:
    try:
        os.link(path, copy)
    except OSError:
        return False
    return True


def _locate(path: Any, folder: Any) -> str:
    """The absolute path of the entry itself, not of what it links to. Empty if it cannot be told."""
    path = os.fsdecode(path)
    if folder not in (None, -1) and not os.path.isabs(path):
        if not os.path.isdir(f"/proc/self/fd/{folder}"):
            return ""  # `shutil.rmtree` deletes in this way, and has an event of its own
        path = os.path.join(f"/proc/self/fd/{folder}", path)
    parent, name = os.path.split(path.rstrip(os.sep) or os.sep)
    if name in (".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(parent), name)
