"""Files that commit 23584de wrote, in `format_1/`, keep opening and keep gating. Never make them anew."""

import gzip
import json
import shutil

import pytest
from zoo.project import Project

from optconform.reports import files


@pytest.fixture
def stored(repository, tmp_path):
    folder = shutil.copytree(repository / "tests" / "format_1", tmp_path / "stored")
    (folder / "toy-results.json").write_bytes(gzip.decompress((folder / "toy-results.json.gz").read_bytes()))
    return folder


@pytest.mark.parametrize(
    "name", ["toy-baseline.json", "toy-results.json", "torch-baseline.json", "own-model-baseline.json"]
)
def test_every_finding_is_there_under_its_old_name(stored, name):
    rows = json.loads((stored / name).read_bytes())["findings"]
    if name == "toy-results.json":
        rows = [[row[field] for field in ("target", "path", "dtype", "trait", "answer")] for row in rows]
    frame = files.load(stored / name).to_frame()
    assert frame[["target", "path", "dtype", "trait", "answer"]].values.tolist() == [row[:5] for row in rows]


@pytest.mark.parametrize("name", ["toy-baseline.json", "toy-results.json"])
def test_it_passes_the_same_release_and_fails_another(stored, tmp_path, name):
    project = Project(tmp_path)
    assert "Nothing changed" in project.run(0, "check", "--baseline", stored / name)
    toy = project.site / "toy.py"
    # Only a recording has a momentum of 1.
    toy.write_text(toy.read_text().replace("self.momentum *", "min(self.momentum, 0.99) *"))
    assert "momentum=1.0" in project.run(1, "check", "--baseline", stored / name)


@pytest.mark.thorough
def test_a_baseline_of_torch_and_a_factory_keeps_gating(cli, stored):
    done = cli("check", "--baseline", "torch-baseline.json", cwd=stored)
    assert done.returncode == 0, done.stdout + done.stderr
    factory = stored / "train.py"
    factory.write_text(factory.read_text().replace("T_max=1000", "T_max=1100"))
    done = cli("check", "train.py:make_optimizer", "--baseline", "torch-baseline.json", cwd=stored)
    assert done.returncode == 1, done.stdout + done.stderr
