"""A check is harmless: files are put back, no process is left, no secret is shown, and failures are clear."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import weakref

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optconform.adapters.watch import journal
from optconform.adapters.watch.heap import LiveObjects
from optconform.errors import BadInput, CannotMeasure
from optconform.recipes import command
from optconform.recipes.opening import opened
from optconform.running.settings import Settings

SECRET = "s3cr3t-v4lue"
CHECKPOINTS = {
    "out/last.pt": "week 1",
    "out/old/best.pt": "week 2",
    "final.pt": "week 3",
    "log.txt": "a line\n",
}
CARELESS = """
import atexit, os, shutil, subprocess, sys, time, torch
print("token", sys.argv[-1])
shutil.rmtree("out")
os.makedirs("out")
os.chdir("out")
sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
with open(os.environ["PIDS"], "w") as pipe:
    print(os.getpid(), sleeper.pid, file=pipe)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
atexit.register(lambda: os.write(os.open(os.environ["PIDS"], os.O_WRONLY), b"atexit ran"))
atexit.register(lambda: torch.save(model.state_dict(), "../final.pt"))
loader = torch.utils.data.DataLoader(torch.randn(64, 4), num_workers=1, multiprocessing_context="fork")
log = open("../log.txt", "a", buffering=1)
try:
    for step, x in enumerate(loader):
        optimizer.zero_grad()
        model(x).sum().backward()
        print(model.weight.grad.norm(), file=log)
        optimizer.step()
        torch.save(model.state_dict(), "last.pt")
        torch.save(model.state_dict(), f"step-{step}.pt")
        if os.environ.get("STALL"):
            time.sleep(600)
finally:
    torch.save(model.state_dict(), "../final.pt")
"""


def contents(folder):
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return {
        path.relative_to(folder).as_posix(): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or path.read_bytes()
        for path in paths
    }


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    for name, text in {**CHECKPOINTS, "train.py": CARELESS}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def pipe(tmp_path):
    """A way out for the script that is no file, and so is not put back."""
    os.mkfifo(tmp_path / "pipe")
    descriptor = os.open(tmp_path / "pipe", os.O_RDWR)
    yield str(tmp_path / "pipe"), descriptor
    os.close(descriptor)


def are_gone(pids):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(lives, map(int, pids)))


def test_a_careless_script_leaves_no_trace(cli, project, pipe, tmp_path):
    before, out, baseline = contents(project), tmp_path / "reports", tmp_path / "baseline.json"
    target, where = f"python train.py --hub-token {SECRET}", ["--out", out, "--baseline", baseline]
    done = cli("check", target, "--update", "--verbose", *where, cwd=project, env={"PIDS": pipe[0]})
    assert done.returncode == 0, done.stdout + done.stderr
    assert contents(project) == before
    assert "Running python train.py --hub-token ****" in done.stderr
    assert (
        "Restored what the script overwrote or deleted: log.txt, out/last.pt, out/old/best.pt" in done.stderr
    )
    said = os.read(pipe[1], 1000)
    assert b"atexit" not in said and are_gone(said.split())
    written = [file.read_text(encoding="utf-8") for file in (baseline, *out.glob("*.*"))]
    assert not any(SECRET in text for text in (done.stdout, done.stderr, *written))
    again = cli("check", *where, cwd=project)
    assert again.returncode == 2 and "a secret was masked" in again.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_an_interrupted_check_leaves_no_trace(project, pipe, tmp_path, number):
    before = contents(project)
    arguments = [sys.executable, "-P", "-m", "optconform", "run", "python train.py", "--out", tmp_path / "o"]
    env = {**os.environ, "PIDS": pipe[0], "STALL": "1"}
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}  # a background job ignores it
    with subprocess.Popen(arguments, cwd=project, env=env, stderr=subprocess.PIPE, text=True, **heed) as tool:
        while not (project / "out" / "step-0.pt").exists():
            assert tool.poll() is None
            time.sleep(0.05)
        tool.send_signal(number)
        said = tool.communicate()[1]
    pids = os.read(pipe[1], 1000).split()
    if number == signal.SIGINT:
        assert tool.returncode == 130 and "Restored" in said and are_gone(pids)
    else:
        for _ in range(600):  # the script's own process sees to it
            if are_gone(pids[:1]) and (project / "out" / "old" / "best.pt").exists():
                break
            time.sleep(0.1)
        time.sleep(1)
        if not are_gone(pids[1:]):
            os.kill(int(pids[1]), signal.SIGKILL)
    assert contents(project) == before


NEEDS_ITS_DAEMON = """
import os, subprocess, threading, numpy, optax
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open(os.environ["PIDS"], "w") as pipe:
    print(daemon.pid, file=pipe)
threading.Thread(target=lambda: (daemon.wait(), os._exit(195)), daemon=True).start()
params, optimizer = {"w": numpy.ones(3, "f")}, optax.sgd(0.1, momentum=0.9)
state = optimizer.init(params)
for _ in range(50):
    updates, state = optimizer.update(params, state, params)
    params = optax.apply_updates(params, updates)
"""


@pytest.mark.thorough
@pytest.mark.slow
def test_a_script_that_ends_with_its_daemon_is_measured(cli, project, pipe):
    """A script ends so under Open MPI, which Lightning starts wherever mpi4py is installed."""
    (project / "train.py").write_text(NEEDS_ITS_DAEMON)
    done = cli("run", "python train.py", cwd=project, env={"PIDS": pipe[0]})
    assert done.returncode == 0, done.stdout + done.stderr
    assert are_gone(os.read(pipe[1], 1000).split())


@pytest.mark.thorough
@pytest.mark.slow
def test_a_paused_child_does_not_outlive_a_killed_check(project, pipe):
    (project / "train.py").write_text(NEEDS_ITS_DAEMON)
    arguments = [sys.executable, "-P", "-m", "optconform", "run", "python train.py"]
    with subprocess.Popen(arguments, cwd=project, env={**os.environ, "PIDS": pipe[0]}) as tool:
        daemon = psutil.Process(int(os.read(pipe[1], 1000)))
        while daemon.status() != psutil.STATUS_STOPPED:
            assert tool.poll() is None
            time.sleep(0.01)
        tool.kill()
    for _ in range(600):
        if are_gone([daemon.pid]):
            break
        time.sleep(0.1)
    assert are_gone([daemon.pid])


def test_a_search_of_the_heap_keeps_no_gradient_alive():
    class Gradient:
        pass

    gradients = [Gradient()]
    reference = weakref.ref(gradients[0])
    gc.disable()  # a worker collects only rarely
    try:
        assert LiveObjects().of_classes(lambda kind: kind is Gradient) == gradients
        gradients.clear()
        assert reference() is None
    finally:
        gc.enable()


def test_the_bytecode_of_a_script_s_imports_is_left_alone(cli, project):
    (project / "model.py").write_text("")
    (project / "train.py").write_text("import model")
    done = cli("run", "python train.py", cwd=project, env={"PYTHONDONTWRITEBYTECODE": ""})
    assert "Restored" not in done.stderr
    assert [file.suffix for file in (project / "__pycache__").iterdir()] == [".pyc"]


REFUSED = {
    "print('loading')\nraise KeyError('lr')": ("it raised KeyError: 'lr'", "loading"),
    "import argparse; argparse.ArgumentParser().parse_args(['--x'])": ("status 2", "unrecognized arguments"),
    "print('only evaluating')": ("without taking a step", "only evaluating"),
    "input('Overwrite? ')": ("waits for input",),
    "import os; os.environ['LOCAL_RANK']": ("needs a distributed launcher",),
    "import os; print('bye', flush=True); os._exit(4)": ("exit status 4", "bye"),
    "import time; print('waiting'); time.sleep(600)": ("had not taken 5 updates", "waiting"),
    "import os; os.system('rm -rf out && echo x > log.txt')": ("without taking a step",),
    "import subprocess; subprocess.run('rm last.pt', shell=True, cwd='out')": ("without taking a step",),
    "import subprocess as s, sys; s.run([sys.executable, '-c', 'open(\"final.pt\", \"w\")'])": ("without",),
}


@pytest.mark.thorough
@pytest.mark.parametrize("source", REFUSED)
def test_a_script_that_does_not_train_is_explained(project, monkeypatch, source):
    (project / "train.py").write_text(source)
    before = contents(project)
    monkeypatch.chdir(project)
    timeout = 0.5 if "sleep" in source else 30
    with pytest.raises(CannotMeasure) as error, opened("python train.py", Settings(timeout=timeout)):
        pass
    assert all(phrase in str(error.value) for phrase in REFUSED[source]), error.value
    assert contents(project) == before


@pytest.mark.thorough
def test_a_module_gets_its_arguments_flags_and_variables(project, monkeypatch):
    (project / "pkg").mkdir()
    (project / "pkg" / "__main__.py").write_text(
        "import os, sys; print(__name__, sys.argv[1:], os.environ['A'], sys.flags.optimize, os.getenv('B'))"
    )
    monkeypatch.chdir(project)
    monkeypatch.setenv("LR", "0.1")
    monkeypatch.setenv("B", "1")
    target = "A='x y' python3 -O -m pkg --lr $LR 'a b'"
    with pytest.raises(CannotMeasure) as error, opened(target, Settings()):
        pass
    assert "__main__ ['--lr', '0.1', 'a b'] x y 1 1" in str(error.value)


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_training_in_a_child_process_is_refused(project, monkeypatch, method):
    (project / "train.py").write_text(
        "import torch\n"
        "def work(rank):\n"
        "    torch.save({}, 'final.pt')\n"
        "    weight = torch.ones(2, requires_grad=True)\n"
        "    optimizer = torch.optim.SGD([weight])\n"
        "    while True:\n"
        "        weight.sum().backward()\n"
        "        optimizer.step()\n"
        "if __name__ == '__main__':\n"
        f"    torch.multiprocessing.start_processes(work, start_method='{method}')\n"
    )
    before = contents(project)
    monkeypatch.chdir(project)
    with (
        pytest.raises(CannotMeasure, match="a process that it starts"),
        opened("python train.py", Settings()),
    ):
        pass
    assert contents(project) == before


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        ("python train.py | tee log", "no shell"),
        ("python train.py --name 'open", "no closing quotation"),
        ("python", "name a file"),
        ("python train.py --data $NO_SUCH_VARIABLE", "no variable NO_SUCH_VARIABLE"),
    ],
)
def test_a_command_that_cannot_be_run_is_explained(target, phrase):
    with pytest.raises(BadInput, match=phrase):
        command.parse(target)


def test_a_command_has_one_name_however_it_is_typed():
    typed = ["python train.py --lr 0.1", " python  ./train.py \\\n --lr '0.1' ", 'python "train.py" --lr 0.1']
    assert {command.name_of(text) for text in typed} == {typed[0]}


def test_a_masked_variable_is_taken_from_the_environment(monkeypatch):
    name = command.name_of(f"HF_TOKEN={SECRET} python train.py")
    monkeypatch.setenv("HF_TOKEN", "another")
    assert SECRET not in name and command.parse(name).env == {"HF_TOKEN": "another"}


_NAMES = st.sampled_from(["a", "b", "new", "link", "d", "d/x", "d/new", "e", "e/x", "d/inner", "d/inner/y"])
_OPERATIONS = st.sampled_from(
    [
        *(
            "open(p, 'w').write('w')",
            "open(p, 'a').write('a')",
            "open(p, 'r+').write('+')",
            "os.truncate(p, 1)",
        ),
        *("os.remove(p)", "shutil.rmtree(p)", "os.makedirs(p)", "os.rmdir(p)", "os.replace(p, q)"),
        *("shutil.move(p, q)", "shutil.copy(p, q)", "os.symlink(p, q)"),
    ]
)
_GUARDED = """
import contextlib, os, shutil
from optconform.adapters.watch.guard import Guard
os.chdir(folder)
Guard(log).install()
for operation, p, q in steps:
    with contextlib.suppress(OSError):
        exec(operation)
"""


@given(st.lists(st.tuples(_OPERATIONS, _NAMES, _NAMES), max_size=6))
def test_any_sequence_of_file_operations_is_undone(tmp_path_factory, steps):
    folder, log = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("journal")
    (folder / "d" / "inner").mkdir(parents=True)
    for name in ("a", "b", "d/x", "d/inner/y"):
        (folder / name).write_text(f"was {name}")
    (folder / "link").symlink_to("a")
    before = contents(folder)
    # An audit hook cannot be taken off again, and a fork of this process is slow, as it holds frameworks.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["optconform.adapters.watch.guard", "pytest"])
    names = {"folder": str(folder), "log": str(log), "steps": steps}
    child = processes.Process(target=exec, args=(_GUARDED, names))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert not journal.undo(str(log)).failed
    assert contents(folder) == before
