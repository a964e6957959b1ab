"""Other interpreters, and the layers that `--with` installs."""

import base64
import functools
import http.server
import importlib.metadata
import os
import shutil
import sys
import threading
import venv
import zipfile

import pytest
from zoo.project import Project

from optconform.running import interpreter, pip_settings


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
        "PIP_CONFIG_FILE": os.devnull,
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


@pytest.mark.thorough
def test_an_interpreter_needs_only_numpy_and_the_framework(project, bare):
    python, site = bare
    add_numpy(site)
    project.run(0, "run", "--python", python, env={"PYTHONSAFEPATH": "1"})
    assert project.rules() == {"toy.Momentum": "rule-1"}


@pytest.mark.thorough
@pytest.mark.parametrize("requirement", ["toy==99", "toy >< 2", "./missing.whl"])
def test_a_requirement_that_cannot_be_installed(project, tmp_path, requirement):
    assert f"Could not install {requirement}" in project.run(3, "run", "toy.*", "--with", requirement)
    assert not layers(tmp_path)


@pytest.mark.thorough
def test_two_runs_share_one_layer(project, tmp_path):
    release(project, "2.0")
    project.finish(0, *(project.start("run", "toy.*", "--with", "toy==2.0") for _ in range(2)))
    assert measured(project) == "2.0"
    assert len(layers(tmp_path)) == 1


@pytest.mark.thorough
def test_a_local_file_is_installed_anew_and_not_kept(project, tmp_path):
    for version in ("2.0+first", "2.0+second"):
        project.run(0, "run", "toy.*", "--with", release(project, version))
        assert measured(project) == version
        assert not layers(tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize("cache", ["unruly.py/cache", f"a{os.pathsep}b"])
def test_a_cache_that_cannot_serve_is_refused(project, cache):
    """PYTHONPATH would split the second, and the old release would be measured in silence."""
    release(project, "2.0")
    printed = project.run(3, "run", "toy.*", "--with", "toy==2.0", env={"OPTCONFORM_CACHE": cache})
    assert "OPTCONFORM_CACHE" in printed


def install_toy(project, site):
    """Moves the toy framework into `site`. The tool keeps its adapter."""
    add_numpy(site)
    shutil.move(project.site / "toy.py", site)
    shutil.copytree(project.site / "toy-1.0.dist-info", site / "toy-1.0.dist-info")


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["VIRTUAL_ENV", "CONDA_PREFIX", ".venv", "PATH"])
def test_installed_apart_it_finds_the_environment_of_the_project(project, bare, how, monkeypatch):
    python, site = bare
    install_toy(project, site)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
        monkeypatch.delenv(name, raising=False)
    (project.folder / "src").mkdir()
    monkeypatch.chdir(project.folder / "src")
    if how == ".venv":
        (project.folder / how).symlink_to(python.parent.parent)
    else:
        monkeypatch.setenv(how, str(python.parent if how == "PATH" else python.parent.parent))
    assert "toy" in interpreter.find(None, [], ["toy"]).installed
    assert interpreter.find(None, [], ["toy", "torch"]).executable == sys.executable, "it is beside torch"


@pytest.mark.thorough
def test_a_requirement_with_no_version_takes_the_newest_and_says_so(project, bare):
    python, site = bare
    install_toy(project, site)
    (project.site / "toy.py").symlink_to(site / "toy.py")
    release(project, "2.0")
    for name, needs in [("vision", "toy==1.0"), ("easy", "toy>=1"), ("odd", "toy<2; extra == 'old'")]:
        (site / f"{name}-0.5.dist-info").mkdir()
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.5\nRequires-Dist: {needs}\n"
        (site / f"{name}-0.5.dist-info" / "METADATA").write_text(metadata)
    printed = project.run(0, "run", "toy.*", "--python", python, "--with", "toy")
    assert measured(project) == "2.0"
    assert "Using toy 2.0, in place of 1.0" in printed
    assert (
        "vision 0.5 stays as it is, but needs toy==1.0. If your code uses it, add `--with vision`" in printed
    )
    assert printed.count("stays as it is") == 1


class Private(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter22").decode():
            return super().send_head()
        return self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def index(project):
    """The address of an index that needs a password. It has toy 2.0, which uv finds nowhere else."""
    folder = project.folder / "index"
    (folder / "toy").mkdir(parents=True)
    shutil.move(release(project, "2.0"), folder / "toy")
    project.env |= {"UV_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
    handler = functools.partial(Private, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://me:hunter22@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.thorough
def test_the_index_that_pip_is_set_to_is_used(project, index):
    project.write("pip.conf", f"[global]\nindex-url = {index}\n")
    project.run(0, "run", "toy.*", "--with", "toy==2.0", env={"PIP_CONFIG_FILE": "pip.conf"})
    assert measured(project) == "2.0"


def test_the_secrets_of_a_requirement_are_used_and_shown_nowhere(project, index):
    project.run(0, "check", "toy.Momentum", "--update")
    source = project.site / "toy.py"
    source.write_text(source.read_text().replace("momentum=0.9", "momentum=0.5"))
    shutil.move(release(project, "2.0"), project.folder / "index" / "toy-2.0-py3-none-any.whl")
    wheel = f"toy @ {index}/toy-2.0-py3-none-any.whl#token=opensesame"
    shown = project.run(1, "check", "--with", wheel)
    assert "check --update --with 'toy @ http://****@127.0.0.1" in shown
    shown += "".join(file.read_text(encoding="utf-8") for file in project.out.iterdir())
    shown += project.run(3, "check", "--with", wheel.replace("2.0", "3.0"))
    assert "hunter22" not in shown and "opensesame" not in shown


def test_the_settings_of_pip_are_read_in_its_order(tmp_path):
    text = "[global]\nindex-url = file:///a\ncert = a.pem\n[install]\nextra_index_url =\n file:///b\n file:///c\n"
    (tmp_path / "pip.conf").write_text(text)
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "PIP_CERT": "b.pem", "PIP_NO_INDEX": "1"}
    arguments, given = pip_settings.for_uv("", env | {"PIP_FIND_LINKS": f"{tmp_path} {tmp_path / 'gone'}"})
    assert arguments == ["--no-index"]
    assert (given["UV_INDEX_URL"], given["UV_EXTRA_INDEX_URL"]) == ("file:///a", "file:///b file:///c")
    assert (given["SSL_CERT_FILE"], given["UV_FIND_LINKS"]) == ("b.pem", str(tmp_path))
    assert "UV_INDEX_URL" not in pip_settings.for_uv("", env | {"UV_DEFAULT_INDEX": "file:///d"})[1]
