"""Machines other than the one that runs the tests, as far as they can be played here."""

import os
import subprocess
import sys

import numpy as np
import pytest
from zoo.project import Project

from optconform.adapters import devices


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.thorough
def test_a_glob_is_not_matched_against_files_on_windows(project):
    """click expands arguments where `os.name` is `nt`."""
    project.write("toy.json", "{}")
    project.write(
        "windows.py",
        "import os, types, click.core\n"
        "click.core.os = types.SimpleNamespace(**{**vars(os), 'name': 'nt'})\n"
        "from optconform.cli import main\nmain()",
    )
    env = {**os.environ, **project.env, "PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "windows.py", "run", "toy.*"]
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert project.rules() == {"toy.Momentum": "rule-1"}
    assert "Loading toy …" in done.stderr.decode("utf-8")


@pytest.mark.thorough
def test_formulas_survive_a_code_page_that_lacks_greek(project):
    project.run(0, "check", "toy.Momentum", "--update")
    toy = project.site / "toy.py"
    source = toy.read_text().replace("- self.lr * gradient", "+ gradient")
    toy.write_text(source.replace("param += self", "param -= self.lr * self"))
    printed = project.run(1, "check", env={"PYTHONUTF8": "0", "PYTHONIOENCODING": "cp1252"})
    assert "v ← αv + g" in " ".join(printed.split())


def test_workers_stay_on_the_cpu_whatever_the_shell_says(project):
    toy = project.site / "toy.py"
    toy.write_text(toy.read_text() + "import os\nassert os.environ['JAX_PLATFORMS'] == 'cpu'\n")
    project.run(0, "run", "toy.Momentum", env={"JAX_PLATFORMS": "cuda"})


def test_running_out_of_memory_is_no_change(project):
    project.run(0, "check", "toy.Momentum", "--update")
    toy = project.site / "toy.py"
    full = "def full(*_): raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 MiB')\n"
    toy.write_text(f"{toy.read_text()}{full}Momentum.step = full\n")
    assert "out of memory" in project.run(3, "check")


def test_a_bug_of_the_tool_s_own_is_no_change_and_no_traceback(project):
    project.run(0, "check", "toy.Momentum", "--update")
    project.write(
        "buggy.py",
        "from optconform.recording import survey\nfrom optconform.cli import main\n"
        "survey.Survey.run = lambda _: {}['momentum']\nmain()",
    )
    command, env = [sys.executable, "buggy.py", "check"], {**os.environ, **project.env, "COLUMNS": "1000"}
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 3 and "Traceback" not in done.stderr, done.stdout + done.stderr
    assert "toy.Momentum: optconform itself failed on it (KeyError('momentum'))" in done.stdout + done.stderr


@pytest.mark.slow
def test_each_framework_is_seen_to_run_out_of_memory():
    import jax.numpy as jnp
    import tensorflow as tf
    import torch

    for ones in (np.ones, torch.ones, tf.ones, jnp.ones):
        with pytest.raises(Exception) as raised:
            ones((2**24, 2**24))
        assert devices.is_exhausted(raised.value), raised.value
    assert not devices.is_exhausted(ValueError("shapes differ"))


@pytest.mark.slow
def test_the_suite_passes_where_tf_keras_is_keras_2(tmp_path):
    """A known fault of Keras 3 is not expected of it, whatever TensorFlow's version."""
    command = [sys.executable, "-P", "-m", "pytest", "--pyargs", "optconform", "-k", "keras and Adagrad"]
    env = {**os.environ, "TF_USE_LEGACY_KERAS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
    assert "1 xfailed, 1 xpassed" in done.stdout
