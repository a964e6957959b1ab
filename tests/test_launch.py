"""launch.py, with stand-ins for apt and sudo that only note how they were called."""

import importlib.util
import io
import os
import sys
import zipfile

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no apt")


@pytest.fixture
def launch(repository):
    spec = importlib.util.spec_from_file_location("launch", repository / "launch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("user", "typed", "called"),
    [(0, None, ["env", "env"]), (1000, "y\n", ["sudo", "sudo"]), (1000, "\n", []), (1000, "", [])],
)
def test_sudo_is_asked_for_and_root_needs_no_input(launch, tmp_path, monkeypatch, user, typed, called):
    log = tmp_path / "log"
    log.touch()
    for name in ("sudo", "env", "apt-get"):
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} >> '{log}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setattr(sys, "stdin", None if typed is None else io.StringIO(typed))
    if called:
        launch.install_programs()
    else:
        with pytest.raises(SystemExit, match="Nothing was installed"):
            launch.install_programs()
    assert log.read_text().split() == called


@pytest.mark.parametrize(("build", "said"), [("+cpu", "about 1 GB"), ("", "CUDA build")])
def test_it_takes_the_cpu_build_where_the_index_has_it(launch, tmp_path, monkeypatch, build, said):
    zipfile.ZipFile(tmp_path / f"torch-{launch.pinned('torch')}{build}-py3-none-any.whl", "w").close()
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setattr(sys, "platform", "linux")
    assert launch.torch_build(sys.executable) == build
    assert said in launch.announcement(build)
