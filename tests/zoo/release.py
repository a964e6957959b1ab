"""Each case as a target, `release.py:NAME`: correct, or with its edits where ZOO_EDITED is set."""

import functools
import os
import sys
import tomllib
import types
from pathlib import Path

_FOLDER = Path(__file__).parent


def _read(name):
    return tomllib.loads((_FOLDER / name).read_text(encoding="utf-8"))


def _cases(name):
    causes = _read("causes.toml")
    for kind, files in _read(name).items():
        for file, bases in files.items():
            for base, cases in bases.items():
                for label, case in cases.items():
                    fields = case if isinstance(case, dict) else {"edits": case, "cause": causes.get(label)}
                    yield label, types.SimpleNamespace(kind=kind, file=file, base=base, **fields)


CASES = dict([*_cases("cases.toml"), *_cases("blind.toml")])


@functools.cache
def __getattr__(name):
    if name not in CASES:
        raise AttributeError(name)
    case = CASES[name]
    source = (_FOLDER / f"{case.file}.py").read_text(encoding="utf-8")
    if os.environ.get("ZOO_EDITED"):
        for old, new in zip(case.edits[::2], case.edits[1::2], strict=False):
            assert source.count(old) == 1, f"{old!r} is there {source.count(old)} times"
            source = source.replace(old, new)
        source += case.edits[-1] * (len(case.edits) % 2)
    sys.modules[name] = module = types.ModuleType(name)
    exec(source, vars(module))
    return getattr(module, case.base)
