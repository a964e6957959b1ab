"""Other interpreters, and the layers that `--with` installs."""

import importlib.metadata
import os
import venv
import zipfile

import pytest
from zoo.project import Project


@pytest.fixture
def project(tmp_path):
    """uv may use only the wheels in the project's folder."""
    project = Project(tmp_path)
    (tmp_path / "temporary").mkdir()
    project.env |= {
        "OPTCONFORM_CACHE": str(tmp_path / "the cache"),
        "TMPDIR": str(tmp_path / "temporary"),
        "UV_CACHE_DIR": str(tmp_path / "uv"),
        "UV_FIND_LINKS": str(project.folder),
        "UV_OFFLINE": "1",
    }
    return project


@pytest.fixture
def bare(tmp_path):
    """A Python with no packages, and its site-packages."""
    venv.create(tmp_path / "bare", symlinks=os.name == "posix")
    python = tmp_path / "bare" / ("bin/python" if os.name == "posix" else "Scripts/python.exe")
    return python, next((tmp_path / "bare").rglob("site-packages"))


def add_numpy(site):
    distribution = importlib.metadata.distribution("numpy")
    for name in {file.parts[0] for file in distribution.files} - {".."}:
        (site / name).symlink_to(distribution.locate_file(name))


def release(project, version):
    """A wheel of the toy framework, which calls itself `version`."""
    source = (project.site / "toy.py").read_text().replace('"1.0"', f'"{version}"')
    path = project.folder / "toy-2.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("toy.py", source)
        wheel.writestr("toy-2.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: toy\nVersion: 2.0\n")
        wheel.writestr("toy-2.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("toy-2.0.dist-info/RECORD", "")
    return path


def measured(project):
    return project.results().environments[0].versions["toy"]


def layers(tmp_path):
    return [file for name in ("the cache", "temporary") for file in (tmp_path / name).rglob("toy.py")]


@pytest.mark.parametrize("python", ["no-such-python", "unruly.py", "."])
def test_an_interpreter_that_does_not_exist(project, python):
    assert "no such program" in project.run(2, "run", "toy.Momentum", "--python", python)


def test_a_program_that_is_not_python(project):
    from uv import find_uv_bin

    assert "does not run as a Python" in project.run(2, "run", "toy.Momentum", "--python", find_uv_bin())


def test_an_interpreter_that_is_too_old(project, bare):
    python, site = bare
    (site / "old.pth").write_text("import sys; sys.version_info = (3, 8, 20, 'final', 0)\n")
    assert "3.8.20, but measuring needs Python 3.9" in project.run(3, "run", "--python", python)


def test_an_interpreter_without_numpy(project, bare):
    assert "pip install numpy" in project.run(3, "run", "--python", bare[0])


def test_an_interpreter_without_a_framework(project, bare):
    python, site = bare
    add_numpy(site)
    printed = project.run(3, "check", "--update", "--python", python, env={"PYTHONPATH": ""})
    assert "No framework is installed" in printed
    assert "pip install torch" in printed
    assert not project.baseline.exists()


def test_an_interpreter_needs_only_numpy_and_the_framework(project, bare):
    python, site = bare
    add_numpy(site)
    project.run(0, "run", "--python", python, env={"PYTHONSAFEPATH": "1"})
    assert project.rules() == {"toy.Momentum": "rule-1"}


@pytest.mark.parametrize("requirement", ["toy==99", "toy >< 2", "./missing.whl"])
def test_a_requirement_that_cannot_be_installed(project, tmp_path, requirement):
    assert f"Could not install {requirement}" in project.run(3, "run", "toy.*", "--with", requirement)
    assert not layers(tmp_path)


def test_two_runs_share_one_layer(project, tmp_path):
    release(project, "2.0")
    project.finish(0, *(project.start("run", "toy.*", "--with", "toy==2.0") for _ in range(2)))
    assert measured(project) == "2.0"
    assert len(layers(tmp_path)) == 1


def test_a_local_file_is_installed_anew_and_not_kept(project, tmp_path):
    for version in ("2.0+first", "2.0+second"):
        project.run(0, "run", "toy.*", "--with", release(project, version))
        assert measured(project) == version
        assert not layers(tmp_path)


@pytest.mark.parametrize("cache", ["unruly.py/cache", f"a{os.pathsep}b"])
def test_a_cache_that_cannot_serve_is_refused(project, cache):
    """PYTHONPATH would split the second, and the old release would be measured in silence."""
    release(project, "2.0")
    printed = project.run(3, "run", "toy.*", "--with", "toy==2.0", env={"OPTCONFORM_CACHE": cache})
    assert "OPTCONFORM_CACHE" in printed
