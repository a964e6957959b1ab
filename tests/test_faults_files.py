"""Awkward disks, paths, projects and target names."""

import os
from xml.etree import ElementTree

import pytest
from zoo.project import Project

CLASS = "import toy\nclass Mine(toy.Momentum): pass\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.thorough
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_damages_no_file(project):
    import resource

    project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # Python itself would leave truncated bytecode
    project.run(0, "check", "--update", "toy.Momentum")
    before = contents(project.folder)
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    for command, file in [(["check", "--update"], project.baseline.name), (["run"], "results.json")]:
        printed = project.run(3, *command, "unruly.py:Calm", **full)
        assert "Could not write" in printed
        assert file in printed
        assert contents(project.folder) == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--out", "unruly.py"],
        ["run", "--out", "unruly.py/below"],
        ["check", "--update", "--baseline", "unruly.py/baseline.json"],
    ],
)
def test_an_unwritable_folder_is_refused_before_measuring(project, arguments):
    """A file in the way stops even root, whom permissions do not."""
    assert "Cannot write to the folder unruly.py" in project.run(2, *arguments, "unruly.py:Hangs")
    assert not (project.folder / "hanging").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("name", [".lock", "summary.md"])
def test_an_unwritable_file_leaves_the_others_alone(project, name):
    (project.out / name).mkdir(parents=True)
    assert name in project.run(3, "run", "toy.Momentum").partition("Could not write")[2]
    assert not (project.out / "results.json").exists()


def test_an_error_in_bisect_replaces_an_earlier_verdict(project):
    project.write("optconform-out/junit.xml", "<testsuites/>")
    project.run(2, "bisect", "toy.Momentum", "--package", "toy", "--good", "2", "--bad", "1")
    assert "older release" in ElementTree.parse(project.out / "junit.xml").find(".//error").text


@pytest.mark.thorough
def test_two_runs_that_share_a_folder_leave_the_files_of_one(project):
    project.finish(0, *(project.start("run", target) for target in ("toy.Momentum", "unruly.py:Calm")))
    (winner,) = project.rules()
    assert ElementTree.parse(project.out / "junit.xml").find(".//testcase").get("name") == winner
    assert all(winner in (project.out / name).read_text("utf-8") for name in ("summary.md", "findings.csv"))


@pytest.mark.thorough
def test_paths_with_spaces_colons_and_other_letters(project):
    odd = "mój kod 训练: v2" if os.name == "posix" else "mój kod 训练"
    project.write(f"{odd}/réglé.py", CLASS)
    places = ["--baseline", f"{odd}/base line.json", "--out", f"{odd}/out put"]
    project.run(0, "check", "--update", f"{odd}/réglé.py:Mine", *places)
    project.write(f"{odd}/réglé.py", CLASS + "Mine.step = lambda *_: None\n")
    # What cannot be printed in the terminal's encoding must not end the run.
    assert "gl" in project.run(1, "check", *places, env={"PYTHONIOENCODING": "ascii"})
    failed = ElementTree.parse(project.folder / odd / "out put/junit.xml").find(".//testcase[failure]")
    assert failed.get("name") == f"{odd}/réglé.py:Mine"


LAYOUTS = {
    "train.py:Mine": "import adapters, reports\nassert adapters.MINE and reports.MINE\n",
    "tools/beside.py:Mine": "import neighbour, adapters\n",
    "package/inner/relative.py:Mine": "from .. import shared\nfrom . import sibling\n",
    "package.inner.dotted:Mine": "from package import shared\n",
    "tools/random.py:Mine": "import random\nrandom.seed(0)\n",
    "tools/script.py:Mine": "import argparse\nargparse.ArgumentParser().parse_args()\n"
    "if __name__ == '__main__': raise SystemExit('trained')\n",
    "tools/moves.py:Mine": "import os\nos.chdir(os.path.dirname(__file__))\n",
}
AFTER_THE_MOVE = "tools/moves.py:toy.Momentum"


@pytest.fixture(scope="module")
def laid_out(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("layouts"))
    for name in ("adapters.py", "reports/__init__.py", "tools/neighbour.py"):
        project.write(name, "MINE = True\n")
    for name in ("__init__", "shared", "inner/__init__", "inner/sibling"):
        project.write(f"package/{name}.py", "")
    for name in ("json", "wire", "server", "conformance"):
        project.write(f"{name}.py", "raise ImportError('this is not the module that optconform wants')\n")
    for target, head in LAYOUTS.items():
        project.write(target.partition(":")[0].removesuffix(".py").replace(".", "/") + ".py", head + CLASS)
    project.run(0, "run", *LAYOUTS, AFTER_THE_MOVE)
    return project.rules()


@pytest.mark.thorough
@pytest.mark.parametrize("target", [*LAYOUTS, AFTER_THE_MOVE])
def test_a_project_imports_its_own_modules(laid_out, target):
    assert laid_out[target] == "rule-1"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("toy.Momentun", 2, "Did you mean toy.Momentum?"),
        ("troch.optim.SGD", 2, "torch.optim.SGD"),
        ("__main__.Mine", 2, "No target matches"),
        ("unruly.py", 2, "Say which class or function"),
        ("missing.py:Calm", 2, "no file missing.py"),
        ("missing.module:Calm", 2, "no module missing"),
        ("unruly.py:Clam", 2, "Calm"),
        ("unruly.py:", 2, "Calm"),
        (":Calm", 2, "no module"),
        ("unruly.py:os.sep", 2, "it is a str"),
        ("broken.py:Mine", 3, "SyntaxError"),
        ("needy.py:Mine", 3, "No module named 'absent'"),
    ],
)
def test_a_target_that_leads_nowhere(project, target, status, words):
    project.write("broken.py", "class Mine(:\n")
    project.write("needy.py", "import absent\n")
    assert words in project.run(status, "run", target)


FACTORIES = """
import torch
from settings import RATE

def late(params):
    from choices import OPTIMIZER
    return getattr(torch.optim, OPTIMIZER)(params, lr=RATE, momentum=0.9)

def exits(params):
    raise SystemExit("usage: train.py CONFIG")

def asks(params):
    return torch.optim.SGD(params, lr=float(input("rate? ")))
"""


@pytest.mark.thorough
def test_factories_import_their_neighbours_and_fail_one_by_one(project):
    project.write("src/train.py", FACTORIES)
    project.write("src/settings.py", "RATE = 0.125\n")
    project.write("src/choices.py", "OPTIMIZER = 'SGD'\n")
    printed = project.run(3, "run", *(f"src/train.py:{name}" for name in ("exits", "asks", "late")))
    assert "src/train.py:exits: SystemExit: usage: train.py CONFIG" in printed
    assert "src/train.py:asks: EOFError" in printed
    assert project.rules() == {"src/train.py:late": "rule-2"}


def test_a_matlab_file_without_octave(project):
    project.write("sgd.m", "function model = sgd(prob, prob_v, param, model, net)\nend\n")
    assert "Octave is not on the PATH" in project.run(3, "run", "sgd.m", env={"PATH": str(project.site)})


@pytest.mark.thorough
def test_a_matlab_file_finds_its_neighbour_in_an_odd_folder(project):
    odd = "mój kod: v2" if os.name == "posix" else "mój kod"
    project.write(
        f"{odd}/sgd.m", "function model = sgd(prob, prob_v, param, model, net)\nneighbour();\nend\n"
    )
    project.write(f"{odd}/neighbour.m", "function neighbour()\nerror('the neighbour ran');\nend\n")
    assert "the neighbour ran" in project.run(3, "run", f"{odd}/sgd.m")
