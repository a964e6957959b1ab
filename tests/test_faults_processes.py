"""Code that misbehaves, and runs that are cut short."""

import os
import shutil
import signal
from xml.etree import ElementTree

import pytest
from zoo.project import Project

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or fork")
FAILING = {
    "Raises": "ValueError: no step today",
    "Exits": "SystemExit: 7",
    "Aborts": "the worker died: exit status 0",
    "Asks": "EOFError",
    "Segfaults": "Segmentation fault" if os.name == "posix" else "access violation",
}
NOISY = ["Reads", "Floods", "Calm"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def unruly(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unruly"))
    return project, project.run(3, "run", *(f"unruly.py:{name}" for name in [*FAILING, *NOISY]))


@pytest.fixture(scope="module")
def good_baseline(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("baseline"))
    project.run(0, "check", "--update", "toy.Momentum", "unruly.py:HangsOnRequest")
    return project.baseline.read_bytes()


@pytest.fixture
def gated(project, good_baseline):
    """A project with a baseline, which must come through the test unchanged."""
    project.baseline.write_bytes(good_baseline)
    yield project
    assert project.baseline.read_bytes() == good_baseline


@pytest.mark.parametrize(("name", "words"), FAILING.items())
def test_an_optimizer_that_cannot_step_is_named_with_the_reason(unruly, name, words):
    project, printed = unruly
    assert any(
        name in line and words in line for line in printed.partition("Could not finish")[2].splitlines()
    )
    assert f"unruly.py:{name}" not in project.rules()


@pytest.mark.parametrize("name", NOISY)
def test_the_run_goes_on_past_them_whatever_is_read_or_printed(unruly, name):
    project, printed = unruly
    assert project.rules()[f"unruly.py:{name}"] == "rule-1"
    assert "flood flood" not in printed


def test_an_incomplete_run_does_not_look_complete(unruly):
    project, _ = unruly
    assert ElementTree.parse(project.out / "junit.xml").find(".//error") is not None
    assert "incomplete" in project.run(2, "check", "--baseline", project.out / "results.json")


@posix
def test_a_reader_that_leaves_early_changes_neither_status_nor_files(project):
    def close_the_pipe():
        reader, writer = os.pipe()
        os.dup2(writer, 1)
        os.close(reader)

    project.run(0, "run", "toy.Momentum", preexec_fn=close_the_pipe)
    assert project.rules() == {"toy.Momentum": "rule-1"}


def test_a_step_that_runs_out_of_disk_blames_no_release(gated):
    toy = gated.site / "toy.py"
    full = "def full(*_): raise OSError(28, 'No space left on device')\nMomentum.step = full\n"
    toy.write_text(toy.read_text() + full)
    assert "No space left" in gated.run(3, "check")


@pytest.mark.thorough
def test_a_hang_is_stopped(project):
    printed = project.run(3, "run", "unruly.py:Hangs", "--timeout", "3")
    assert "no answer in 3" in printed
    assert "--timeout" in printed


@pytest.mark.thorough
@pytest.mark.parametrize(("stalls", "status"), [(1, 0), (2, 3)])
def test_a_step_that_stalls_is_tried_again_and_blames_no_release(gated, stalls, status):
    stall = f"""
import os, time
plain_step = Momentum.step
def step(self, params, gradients):
    if self.momentum == 1 and len(os.listdir("stalls")) < {stalls}:
        os.mkdir(f"stalls/{{os.getpid()}}")
        time.sleep(600)
    plain_step(self, params, gradients)
Momentum.step = step
"""
    (gated.folder / "stalls").mkdir()
    toy = gated.site / "toy.py"
    toy.write_text(toy.read_text() + stall)
    assert "changed in toy.Momentum," not in gated.run(status, "check", "toy.Momentum", "--timeout", "3")
    assert len(os.listdir(gated.folder / "stalls")) == stalls


@pytest.mark.thorough
@posix
def test_a_death_is_seen_although_a_fork_holds_the_pipes(project):
    assert "exit status 5" in project.run(3, "run", "unruly.py:Forks", "--timeout", "3000")


@posix
def test_a_killed_worker_makes_the_check_incomplete_and_blames_no_release(gated):
    process = gated.start("check", "--timeout", "3000", env={"HANG": "1"})
    worker = gated.hanging_worker()
    source = (gated.folder / "unruly.py").read_text(encoding="utf-8")
    gated.write("unruly.py", source + "HangsOnRequest = Calm\n")
    worker.kill()
    assert "signal 9" in gated.finish(3, process)
    assert gated.rules()["toy.Momentum"] == "rule-1"


@pytest.mark.thorough
@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_an_interrupted_update_leaves_the_baseline_and_no_process(gated, name, status):
    process = gated.start(
        *("check", "--update", "--timeout", "3000"),
        env={"HANG": "1"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    gated.hanging_worker()
    os.killpg(process.pid, getattr(signal, name))  # a terminal signals the whole group
    assert ("Interrupted" in gated.finish(status, process)) == (name != "SIGKILL")
    assert not (gated.out / "results.json").exists()


def test_a_partly_failed_update_leaves_the_baseline(gated):
    assert "was not written" in gated.run(3, "check", "--update", "toy.Momentum", "unruly.py:Raises")


def test_a_framework_that_fails_to_import_is_not_a_pass(gated):
    (gated.site / "toy.py").write_text("raise ImportError('libtoy.so is missing')")
    printed = gated.run(3, "check")
    assert "Could not import toy: ImportError: libtoy.so is missing" in printed
    assert "To accept" not in printed


def test_a_framework_that_crashes_on_import_is_named(project):
    (project.site / "toy.py").write_text("import os; print('no AVX here', flush=True); os._exit(4)")
    printed = project.run(3, "run", "toy.*")
    assert "Could not import toy" in printed
    assert "no AVX here" in printed


@pytest.mark.parametrize("command", [["check"], ["check", "--update"]])
def test_an_uninstalled_framework_is_not_a_pass(gated, command):
    (gated.site / "toy.py").unlink()
    assert "pip install toy" in gated.run(3, *command)


def test_an_uninstalled_adapter_is_not_a_pass(gated):
    shutil.rmtree(gated.site / "toy-1.0.dist-info")
    assert "toy.Momentum" in gated.run(2, "check")


@pytest.mark.thorough
def test_a_waiver_lets_a_change_through_and_a_stale_one_is_reported(gated):
    toy = gated.site / "toy.py"
    toy.write_text(toy.read_text().replace("lr=0.01", "lr=0.125"))
    gated.write("optconform-waivers.toml", '[[waiver]]\ntarget = "toy.*"\nreason = "we set the rate"\n')
    assert "HangsOnRequest" in gated.run(1, "check").partition("Waived")[0]
    gated.write(
        "optconform-waivers.toml",
        '[[waiver]]\ntarget = "*"\nreason = "we set the rate"\n[[waiver]]\ntarget = "gone"\nreason = "old"\n',
    )
    printed = gated.run(0, "check")
    assert "we set the rate" in printed
    assert "gone (old)" in printed.partition("match nothing")[2]
