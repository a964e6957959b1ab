"""The gate from the command line, on a small framework whose releases are edits of its file."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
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
        env = {"PYTHONPATH": str(self.folder / "site"), "PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "1000"}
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
    for words in ("toy.Momentum", "toy 1.0 → 2.0", "rule-1 to rule-2", "when the learning rate changes"):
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
        ({"lr=0.01": "lr=0.001"}, 1, "the default of `lr` went from 0.01 to 0.001"),
        ({"self.lr * gradient": "self.lr * gradient * 1.0001"}, 1, "updates are up to 0.01% larger"),
        (
            {"        for index": "        1 / (self.momentum - 1)\n        for index"},
            1,
            "with `momentum=1.0`, it now raises",
        ),
        ({"class Momentum": "class Renamed"}, 1, "the target is gone"),
        (SECOND, 0, "toy.Second: the target is new"),
        ({"momentum=0.9": "momentum=0.9, bonus=0.0"}, 0, "the option `bonus` is new"),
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


@pytest.mark.thorough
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


def test_a_probe_that_changed_is_no_change_of_the_framework_and_hides_none(project):
    stored = json.loads(project.baseline.read_bytes())
    for row in stored["findings"]:
        if row[3] == "zero-rate":
            row[5] = "skipped"
    project.baseline.write_text(json.dumps({**stored, "revisions": {"zero-rate": 0, "recording": 0}}))
    assert "not comparable" in project("check")
    project.release({"param += self": "param -= self"})
    assert "updates go the opposite way" in project("check", status=1)


def test_a_pass_says_what_it_covered_and_what_it_did_not(project):
    project.release({"momentum=0.9": "momentum=0.9, bonus=0.0, hook=None"})
    project("check", "--update")
    printed = project("check")
    assert re.search(r"Compared \d+ recorded runs .* 2 options, and \d+ combinations", printed)
    assert "Options that could not be exercised: `bonus`, `hook`" in printed


@pytest.mark.thorough
def test_an_option_that_loses_its_effect_is_said_to_be_ignored(project):
    option = {"momentum=0.9):": "momentum=0.9, decay=0.0):\n        self.decay = decay"}
    project.release({**option, "param += self": "param += (1 - self.decay) * self"})
    project("check", "--update")
    project.release(option)
    assert "- toy.Momentum: `decay` is now ignored" in project("check", status=1)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("default", "before", "after"),
    [
        ("(3, 7)", "len(self.at)", "len(set(self.at))"),
        ("{3: 0.5, 7: 2}", "sum(self.at.values())", "sum(value or 1 for value in self.at.values())"),
    ],
)
def test_lists_and_dicts_are_recorded_at_their_edges(project, default, before, after):
    def release(factor):
        option = f"momentum=0.9, at={default}):\n        self.at = at"
        project.release({"momentum=0.9):": option, "param += self": f"param += (1 + {factor}) * self"})

    release(before)
    project.baseline.unlink()
    project("check", "toy.*", "--update")
    release(after)
    assert "with `at" in project("check", status=1)


@pytest.mark.thorough
def test_no_finding_depends_on_a_name(project):
    faulty = {"param += self": "param += (param.size < 1000) * self"}
    project.release(faulty)
    toy = project.folder / "site" / "toy.py"
    toy.write_text(toy.read_text() + "\n\nclass HeavyBall(Momentum):\n    pass\n")
    assert re.search("toy.HeavyBall, toy.Momentum: .*do not move", project("run", "toy.*"))
    findings = json.loads((project.folder / "optconform-out" / "results.json").read_bytes())["findings"]
    by_name = [
        [(f["path"], f["dtype"], f["trait"], f["answer"]) for f in findings if f["target"] == name]
        for name in ("toy.HeavyBall", "toy.Momentum")
    ]
    assert by_name[0] == by_name[1]


@pytest.mark.thorough
def test_own_files_are_named_from_the_baseline(project, tmp_path):
    (project.folder / "t.py").write_text("import toy\nclass a(toy.Momentum): pass\n")
    project("check", f"{project.folder}/t.py:a", "--update")
    clone = Project(project.cli, shutil.copytree(project.folder, tmp_path / "clone"), project.original)
    (clone.folder / "t.py").write_text("import toy\nclass a(toy.Momentum): step = lambda *_: None\n")
    assert "t.py:a: " in clone("check", status=1)
    assert "t.py:a: " in project("check", "--baseline", clone.baseline, status=1)


@pytest.mark.thorough
def test_a_renamed_target_is_dropped_by_the_printed_command(project):
    (project.folder / "t.py").write_text("import toy\nclass a(toy.Momentum): pass\n")
    project("check", "t.py:a", "--update")
    (project.folder / "t.py").write_text("import toy\nclass b(toy.Momentum): pass\n")
    command = re.search("optconform (check --drop .*)", project("check", status=1))[1]
    project(*shlex.split(command))
    assert "Nothing changed in toy.Momentum." in project("check")


def test_two_updates_at_once_keep_each_others_targets(project):
    (project.folder / "t.py").write_text("import toy\nclass a(toy.Momentum): pass\nclass b(a): pass\n")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: project("check", name, "--update"), ["t.py:a", "t.py:b"]))
    assert json.loads(project.baseline.read_bytes())["targets"].keys() == {"t.py:a", "t.py:b", "toy.Momentum"}


@pytest.mark.parametrize("mistake", [["--baseline", "typo.json"], ["--no-such-option"]])
def test_an_error_leaves_no_earlier_pass_behind(project, mistake):
    project("check", *mistake, status=2)
    out = project.folder / "optconform-out"
    assert ElementTree.parse(out / "junit.xml").find(".//error") is not None
    assert mistake[-1].strip("-") in (out / "summary.md").read_text(encoding="utf-8").replace("\\", "")


def test_update_with_changes_passes_in_junit_too_and_leaves_waivers_in_force(project):
    project.release(RULE_2)
    waivers = project.folder / "optconform-waivers.toml"
    waivers.write_text('[[waiver]]\ntarget = "toy.*"\ntrait = "momentum-rule"\nreason = "agreed"')
    project("check", "--update")
    suite = ElementTree.parse(project.folder / "optconform-out" / "junit.xml").find("testsuite")
    assert suite.get("failures") == "0" and float(suite.get("time")) > 0
    assert "Reason: agreed" in project("check")


@pytest.mark.thorough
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


@pytest.mark.thorough
def test_updating_one_target_keeps_the_others(project):
    project.release(SECOND)
    project("check", "--update")
    project.release({**SECOND, **RULE_2})
    project("check", "toy.Second", "--update")
    project("check", "toy.Second")
    project("check", status=1)


@pytest.mark.thorough
def test_report_merges_by_version(project):
    project.release(RULE_2)
    project("run", "toy.*", "--out", "new")
    printed = project("report", "optconform-out/results.json", "new/results.json", "--out", "merged")
    assert "The versions differ" in printed
    assert re.search(r"toy 1.0 +SGD, momentum rule 1.*\n.*toy 2.0 +SGD, momentum rule 2", printed)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("edits", "check"),
    [
        ({"setattr(self.optimizer, option, value)": "pass"}, "sets the learning rate before each step"),
        ({"return self.params": "return self.params[::-1]"}, "keeps several tensors in order"),
        ({"tensor.astype(self.scenario.dtype)": 'tensor.astype("float32")'}, "computes in float64"),
    ],
)
def test_a_broken_adapter_is_not_blamed_on_its_framework(project, edits, check):
    project.release(edits, "toy_adapter.py")
    assert f"FAILED  {check}" in project("self-check", "toy", status=3)
    assert "The adapter of toy is broken" in project("run", "toy.*", status=3)


@pytest.mark.thorough
def test_a_nonconforming_framework_is_not_blamed_on_its_adapter(project):
    project.release({"param += self": "param += 0 * self"})
    assert "FAILED" not in project("self-check", "toy")


@pytest.mark.thorough
def test_a_check_of_an_unchanged_release_plays_only_the_baseline_s_cases(cli, tmp_path):
    targets = ["torch.optim.SGD", "torch.optim.lr_scheduler.CyclicLR"]
    assert cli("check", *targets, "--update", cwd=tmp_path).returncode == 0
    done = cli("check", cwd=tmp_path)
    assert done.returncode == 0 and "Notices" not in done.stdout, done.stdout
