"""The gate from the command line, on a small framework whose releases are edits of its file."""

import json
import shlex
import shutil
from xml.etree import ElementTree

import pytest

BASELINE = "optconform-baseline.json"
RULE_2 = {"- self.lr * gradient": "+ gradient", "param += self": "param -= self.lr * self", '"1.0"': '"2.0"'}
SECOND = {
    "class Momentum(": """class Second(Optimizer):
    def __init__(self, lr=0.5):
        self.lr = lr

    def step(self, params, gradients):
        params[0] -= self.lr * gradients[0]


class Momentum("""
}


class Project:
    def __init__(self, cli, folder, original):
        self.cli, self.folder, self.original = cli, folder, original
        self.baseline = folder / BASELINE

    def release(self, edits, file="toy.py"):
        text = (self.original / file).read_text(encoding="utf-8")
        for old, new in edits.items():
            assert old in text
            text = text.replace(old, new)
        (self.folder / "site" / file).write_text(text, encoding="utf-8")

    def __call__(self, *arguments, status=0):
        env = {"PYTHONPATH": str(self.folder / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = self.cli(*arguments, cwd=self.folder, env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def first(cli, repository, tmp_path_factory):
    project = Project(cli, tmp_path_factory.mktemp("first"), repository / "tests" / "plugin")
    shutil.copytree(project.original, project.folder / "site")
    project("check", "toy.*", "--update")
    return project


@pytest.fixture
def project(first, tmp_path):
    return Project(first.cli, shutil.copytree(first.folder, tmp_path / "project"), first.original)


def test_the_same_release_passes_and_gives_the_same_bytes(project):
    before = project.baseline.read_bytes()
    assert "Nothing changed" in project("check")
    project("check", "--update")
    assert project.baseline.read_bytes() == before
    project.baseline.unlink()
    project("check", "toy.*", "--update")
    assert project.baseline.read_bytes() == before
    assert str(project.folder).encode() not in before


def test_a_failure_says_what_changed_and_how_to_accept_it(project):
    project.release(RULE_2)
    printed = project("check", status=1)
    assert "in 1 way" in printed
    for words in ("toy.Momentum", "toy 1.0 → 2.0", "rule-1 to rule-2", "largest gap is 0.516"):
        assert words in printed
    out = project.folder / "optconform-out"
    assert ElementTree.parse(out / "junit.xml").find(".//failure/..").get("name") == "toy.Momentum"
    assert "rule-1 to rule-2" in (out / "summary.md").read_text(encoding="utf-8")
    project("diff", BASELINE, out / "results.json", status=1)
    project(*shlex.split(printed.partition("To accept these changes, run:")[2].splitlines()[1])[1:])
    project("check")


@pytest.mark.parametrize(
    ("edits", "status", "words"),
    [
        ({"lr=0.01": "lr=0.001"}, 1, "the default of lr went from 0.01 to 0.001"),
        ({"self.lr * gradient": "self.lr * gradient * 1.00001"}, 1, "unknown"),
        ({"        for index": "        1 / (self.momentum - 1)\n        for index"}, 1, "now raises"),
        ({"class Momentum": "class Renamed"}, 1, "the target is gone"),
        (SECOND, 0, "toy.Second: the target is new"),
        ({"momentum=0.9": "momentum=0.9, bonus=0.0"}, 0, "the option bonus is new"),
        ({"- self.lr * gradient": "+ gradient * -self.lr"}, 0, "Nothing changed"),
    ],
)
def test_kinds_of_change(project, edits, status, words):
    if "class Momentum" in edits:  # something must be left to compare
        project.release(SECOND)
        project("check", "--update")
        edits = {**SECOND, "\nclass Momentum(": "\nclass Renamed("}
    project.release(edits)
    assert words in project("check", status=status)


def test_unknown_just_as_before_passes_but_its_recordings_still_gate(project):
    project.release({"self.lr * gradient": "self.lr * gradient**3"})
    project("check", "--update")
    project("check")
    project.release({"self.lr * gradient": "self.lr * gradient**5"})
    project("check", status=1)


def test_waivers(project):
    project.release(RULE_2)
    waivers = '[[waiver]]\ntarget = "toy.*"\nreason = "agreed"\n[[waiver]]\ntarget = "old"\nreason = "stale"'
    (project.folder / "optconform-waivers.toml").write_text(waivers)
    printed = project("check")
    assert "Reason: agreed" in printed
    assert "Waivers that match nothing\n- old (stale)" in printed


def test_a_probe_that_changed_is_no_change_of_the_framework(project):
    stored = json.loads(project.baseline.read_bytes())
    kinds = {row[3].partition(":")[0] for row in stored["findings"]}
    project.release({"lr=0.01": "lr=0.001"})
    project.baseline.write_text(json.dumps({**stored, "revisions": {"default": 0, "recording": 0}}))
    assert "not comparable" in project("check")
    project.baseline.write_text(json.dumps({**stored, "revisions": dict.fromkeys(kinds, 0)}))
    assert "Nothing could be compared" in project("check", status=3)


def test_a_path_that_this_machine_lacks_keeps_its_entries(project):
    def with_gpu(available):
        paths = {'[Path("default")]': f'[Path("default"), Path("gpu", available={available})]'}
        project.release(paths, "toy_adapter.py")

    with_gpu(True)
    project("check", "--update")
    before = project.baseline.read_bytes()
    with_gpu(False)
    assert "needs hardware" in project("check")
    project("check", "--update")
    assert b'"gpu"' in before
    assert project.baseline.read_bytes() == before


def test_updating_one_target_keeps_the_others(project):
    project.release(SECOND)
    project("check", "--update")
    project.release({**SECOND, **RULE_2})
    project("check", "toy.Second", "--update")
    project("check", "toy.Second")
    project("check", status=1)


def test_report_merges_by_version(project):
    project.release(RULE_2)
    project("run", "toy.*", "--out", "new")
    printed = project("report", "optconform-out/results.json", "new/results.json", "--out", "merged")
    assert [line.split()[2:6] for line in printed.splitlines()[1:3]] == [
        ["1.0", "sgd", "rule", "1"],
        ["2.0", "sgd", "rule", "2"],
    ]


@pytest.mark.parametrize(
    ("edits", "check"),
    [
        ({"setattr(self.optimizer, option, value)": "pass"}, "sets the rate before each step"),
        ({"return self.params": "return self.params[::-1]"}, "keeps several tensors in order"),
        ({"tensor.astype(self.scenario.dtype)": 'tensor.astype("float32")'}, "computes in float64"),
    ],
)
def test_a_broken_adapter_is_not_blamed_on_its_framework(project, edits, check):
    project.release(edits, "toy_adapter.py")
    assert f"FAILED  {check}" in project("self-check", "toy", status=3)
    assert "The adapter of toy is broken" in project("run", "toy.*", status=3)


def test_a_nonconforming_framework_is_not_blamed_on_its_adapter(project):
    project.release({"param += self": "param += 0 * self"})
    assert "FAILED" not in project("self-check", "toy")
