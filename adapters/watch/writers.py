"""Tells the guard of files that TensorFlow, h5py and TensorStore write. They do so from compiled code."""

from __future__ import annotations

import functools
import glob
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .imports import after_import, rebind

_SHARDS = 4
"""A TensorFlow checkpoint has a data file for each device. New ones are foreseen for up to this many."""


def _before(owner: Any, name: str, note: Callable[..., None]) -> None:
    """Calls `note` with the arguments of each call of `owner.name`, ahead of it."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original, updated=())
    def noted(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, noted)


def _local(path: Any) -> str:
    """The path as text. It is empty for an open file, a remote one, or one that a graph computes."""
    path = path.numpy() if hasattr(path, "numpy") else path
    if not isinstance(path, (str, bytes, os.PathLike)):
        return ""
    text = os.fsdecode(path).removeprefix("file://")
    return "" if "://" in text else text


def _audit(event: str, path: Any, *rest: Any) -> None:
    """Raises the event that Python's own function would."""
    if _local(path):
        sys.audit(event, _local(path), *rest)


def _write(path: Any, mode: str | bytes = "w") -> None:
    _audit("open", path, mode, os.O_WRONLY | (os.O_APPEND if "a" in os.fsdecode(mode) else os.O_TRUNC))


def _make_folders(path: Any) -> None:
    if _local(path) and not os.path.lexists(whole := os.path.abspath(_local(path))):
        _make_folders(os.path.dirname(whole))
        _audit("os.mkdir", whole, 0o777, -1)


def _write_with_folders(path: Any) -> None:
    if _local(path):
        _make_folders(os.path.dirname(os.path.abspath(_local(path))))
        _write(path)


def _file_io(module: Any) -> None:
    native = module._pywrap_file_io
    _before(native, "WritableFile", _write)
    _before(native, "DeleteFile", lambda path, *_: _audit("os.remove", path, -1))
    _before(native, "DeleteRecursively", lambda path, *_: _audit("shutil.rmtree", path, None))
    _before(native, "CopyFile", lambda source, path, *_: _copy(source, path))
    _before(native, "RenameFile", lambda old, new, *_: _audit("os.rename", old, _local(new), -1, -1))
    _before(native, "CreateDir", lambda path, *_: _make_folders(path))
    _before(native, "RecursivelyCreateDir", lambda path, *_: _make_folders(path))


def _copy(source: Any, path: Any) -> None:
    into_folder = os.path.isdir(_local(path))
    _write(os.path.join(_local(path), os.path.basename(_local(source))) if into_folder else path)


def _checkpoint(prefix: Any, number: Any = None) -> None:
    if stem := _local(prefix):
        stem += f"-{number}" if isinstance(number, int) else ""
        shards = [f".data-{i:05}-of-{n:05}" for n in range(1, _SHARDS + 1) for i in range(n)]
        existing = glob.glob(glob.escape(stem) + "*.index") + glob.glob(glob.escape(stem) + "*.data-*")
        for path in [*existing, *(stem + suffix for suffix in (".index", *shards))]:
            _write_with_folders(path)


def _write_file(module: Any) -> None:
    original = module.write_file
    _before(module, "write_file", lambda filename, *args, **kwargs: _write_with_folders(filename))
    rebind(original, module.write_file)


def _summaries(guard: Any, module: Any) -> None:
    """An event file's name holds the time, so it is only known once it is there."""
    create = module.create_file_writer_v2

    @functools.wraps(create)
    def create_file_writer(logdir: Any, *args: Any, **kwargs: Any) -> Any:
        _make_folders(logdir)
        pattern = os.path.join(glob.escape(_local(logdir)), "events.out.tfevents.*")
        before = set(glob.glob(pattern))
        writer = create(logdir, *args, **kwargs)
        for path in set(glob.glob(pattern)) - before:
            guard.made(path)
        return writer

    rebind(create, create_file_writer)


def _places(spec: Any) -> Iterator[str]:
    """The local paths in the description of a TensorStore."""
    if isinstance(spec, str) and spec.startswith("file://"):
        yield _local(spec)
    elif isinstance(spec, Mapping):
        if spec.get("driver") == "file":
            yield spec.get("path", "")
        yield from _places(spec.get("kvstore", spec.get("base")))


def install(guard: Any) -> None:
    def open_hdf5(_: Any, name: Any = None, mode: str | None = "r", *args: Any, **kwargs: Any) -> None:
        if mode not in ("r", None):
            guard.protect(name)

    def open_store(spec: Any, **options: Any) -> None:
        spec = spec.to_json() if hasattr(spec, "to_json") else spec
        options = {**spec, **options} if isinstance(spec, Mapping) else options
        if any(options.get(flag) for flag in ("create", "write", "delete_existing")):
            for path in filter(None, _places(spec)):
                _make_folders(path)
                guard.protect(path)

    def save_variables(
        _: Any, file_prefix: Any, checkpoint_number: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        _checkpoint(file_prefix, checkpoint_number)

    def save_session(
        _: Any, sess: Any, save_path: Any, global_step: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        _checkpoint(save_path, global_step)

    hooks: dict[str, Callable[[Any], None]] = {
        "h5py": lambda m: _before(m.File, "__init__", open_hdf5),
        "tensorstore": lambda m: _before(m, "open", open_store),
        "tensorflow.python.lib.io.file_io": _file_io,
        "tensorflow.python.checkpoint.checkpoint": lambda m: _before(
            m.TrackableSaver, "save", save_variables
        ),
        "tensorflow.python.training.saver": lambda m: _before(m.Saver, "save", save_session),
        "tensorflow.python.lib.io.tf_record": lambda m: _before(
            m.TFRecordWriter, "__init__", lambda _, path, options=None: _write(path)
        ),
        "tensorflow.python.ops.gen_io_ops": _write_file,
        "tensorflow.python.ops.summary_ops_v2": functools.partial(_summaries, guard),
    }
    for module, hook in hooks.items():
        after_import(module, hook)
