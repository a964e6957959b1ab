"""Ways to install. The usual test run is on a wheel that tox builds from the sdist.

The slow tests download packages. Those marked `releases` also need Python 3.9 and 3.11, on the PATH or in
`PYTHON_3_9` and `PYTHON_3_11`.
"""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from uv import find_uv_bin
from zoo.project import Project

OLDEST = os.environ.get("PYTHON_3_11", "python3.11")
"""The oldest Python that optconform itself runs on."""

KERAS_SCRIPT = """
import numpy as np
from tensorflow import keras

model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
model.fit(np.ones((64, 3)), np.ones(64), batch_size=4, epochs=3)
"""

OPTAX_SCRIPT = """
import jax.numpy as jnp
import optax

params = {"w": jnp.ones(3)}
optimizer = optax.sgd(0.1, momentum=0.9)
state = optimizer.init(params)
for _ in range(50):
    updates, state = optimizer.update(params, state, params)
    params = optax.apply_updates(params, updates)
"""


def call(*command, status=0, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def environment(folder, *requirements, python=sys.executable):
    """The `bin` folder of a new environment with pip and `requirements`."""
    call(find_uv_bin(), "venv", "--seed", "--python", python, folder)
    if requirements:
        call(find_uv_bin(), "pip", "install", "--python", folder, *requirements)
    return folder / "bin"


def frozen(programs):
    return set(call(programs / "pip", "freeze").splitlines())


def floors(repository):
    """The lowest release that pyproject.toml allows of each dependency, and of pytest and pandas."""
    project = tomllib.loads((repository / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    return [
        each.replace(">=", "==") for each in project["dependencies"] + extras["pytest"] + extras["pandas"]
    ]


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(find_uv_bin(), "build", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


def test_no_dependency_can_move_numpy(repository):
    """What depends on NumPy sets a lowest version for it, and raises that with time."""
    from importlib.metadata import requires

    project = tomllib.loads((repository / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    waiting = [Requirement(each).name for each in project["dependencies"]]
    while waiting:
        name = waiting.pop()
        needs = [Requirement(each) for each in requires(name) or []]
        names = [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
        assert "numpy" not in names, name
        waiting += names


def test_every_file_is_written_without_pandas_and_matplotlib(tmp_path):
    project = Project(tmp_path)
    for name in ("pandas", "matplotlib"):
        (project.site / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    project.run(0, "run", "toy.Momentum")
    assert "toy.Momentum,default,float32,momentum-rule,identified,rule-1" in (
        project.out / "findings.csv"
    ).read_text(encoding="utf-8")
    assert "<svg" in (project.out / "report.html").read_text(encoding="utf-8")


def test_a_data_frame_says_that_it_needs_pandas(monkeypatch):
    from optconform.reports.model import Results

    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pandas"):
        Results(environments=[], findings=[]).to_frame()


@pytest.mark.releases
def test_the_lowest_versions_work_and_stay(repository, wheel, tmp_path):
    programs = environment(tmp_path / "lowest", *floors(repository), python=OLDEST)
    before = frozen(programs)
    call(programs / "pip", "install", wheel)
    assert before < frozen(programs)
    project = Project(tmp_path)
    options = {"cwd": project.folder, "env": {**os.environ, **project.env}}
    call(programs / "optconform", "check", "toy.*", "--update", **options)
    toy = project.site / "toy.py"
    toy.write_text(toy.read_text().replace("momentum=0.9", "momentum=0.75"))
    assert "toy.Momentum" in call(programs / "optconform", "check", status=1, **options)
    call(programs / "optconform", "diff", project.baseline, project.out / "results.json", status=1, **options)
    assert "follows momentum rule 1" in call(programs / "optconform", "run", "--with", "six", **options)
    project.write("test_mine.py", "import optconform\ndef test(): assert len(optconform.run().to_frame())\n")
    assert "1 passed" in call(programs / "pytest", **options)


@pytest.mark.slow
def test_the_action_is_one_step(repository, tmp_path):
    """Runs the action's own scripts, with the variables that a runner would give them."""
    action = yaml.safe_load((repository / "action.yml").read_text(encoding="utf-8"))
    steps = {step.get("id"): step for step in action["runs"]["steps"]}
    shutil.copy(repository / "examples" / "handwritten.py", tmp_path / "my code.py")
    call(sys.executable, "-P", "-m", "optconform", "check", "my code.py:Tutorial", "--update", cwd=tmp_path)
    with open(tmp_path / "my code.py", "a", encoding="utf-8") as file:
        file.write("\nTutorial = Printed\n")
    ignored = shutil.ignore_patterns(".*", "build", "optconform-out")
    env = {
        **os.environ,
        **{f"INPUT_{name.upper()}": each["default"] for name, each in action["inputs"].items()},
        "INPUT_TARGETS": "my code.py:Tutorial\n",
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
        "TOOL_PYTHON": sys.executable,
        "RUNNER_OS": "Linux",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_ACTION_PATH": str(shutil.copytree(repository, tmp_path / "action", ignore=ignored)),
        "GITHUB_OUTPUT": str(tmp_path / "outputs"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
    }
    call("bash", "-eo", "pipefail", "-c", steps["install"]["run"], cwd=tmp_path, env=env)
    env["PROGRAM"] = (tmp_path / "outputs").read_text().strip().removeprefix("program=")
    call("bash", "-eo", "pipefail", "-c", steps["check"]["run"], cwd=tmp_path, env=env, status=1)
    assert "my code.py:Tutorial" in (tmp_path / "summary").read_text(encoding="utf-8")
    assert f"report={tmp_path / 'optconform-out'}" in (tmp_path / "outputs").read_text()


def gate_a_script(script, program, folder, env):
    folder.mkdir()
    options = {"cwd": folder, "env": {**os.environ, **env}}
    (folder / "train.py").write_text(script)
    call(program, "check", "python train.py", "--update", **options)
    call(program, "check", **options)
    (folder / "train.py").write_text(script.replace("0.9", "0.8"))
    assert "0.9 to 0.8" in " ".join(call(program, "check", status=1, **options).split())


@pytest.mark.releases
def test_beside_tensorflow_2_15_nothing_moves(wheel, tmp_path):
    programs = environment(tmp_path / "project", "tensorflow-cpu==2.15.1", "numpy==1.23.5", python=OLDEST)
    before = frozen(programs)
    call(programs / "pip", "install", wheel)
    assert before < frozen(programs)
    gate_a_script(KERAS_SCRIPT, programs / "optconform", tmp_path / "work", {})


@pytest.mark.releases
def test_as_a_tool_from_a_git_url_it_measures_python_3_9(repository, tmp_path):
    old = os.environ.get("PYTHON_3_9", "python3.9")
    programs = environment(tmp_path / "project", "optax==0.2.4", python=old)
    env = {**os.environ, "UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    call(find_uv_bin(), "tool", "install", "--python", sys.executable, f"git+{repository.as_uri()}", env=env)
    gate_a_script(
        OPTAX_SCRIPT,
        tmp_path / "bin" / "optconform",
        tmp_path / "work",
        {"VIRTUAL_ENV": str(programs.parent)},
    )
