"""Real upgrades fail the gate and name their change; what is no upgrade passes."""

import os
import re

import pytest

from optconform.probing import identify, probes
from optconform.probing.experiment import Setup, prepare
from optconform.probing.observation import Observation
from optconform.running import selection
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import InProcess

SGD, RMSPROP, LION = (f"tf.keras.optimizers.{name}" for name in ("SGD", "RMSprop", "Lion"))
OLD_PYTHON = ["--python", os.environ.get("PYTHON_3_10", "python3.10"), "--with", "numpy<2"]


def layer(requirement):
    return ["--with", requirement]


def old(requirement):
    return [*OLD_PYTHON, *layer(requirement)]


def large(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.releases)


UPGRADES = [
    pytest.param(
        layer("keras==3.4.1"),
        layer("keras==3.5.0"),
        {SGD: ["gradient_accumulation_steps=2.*weight_decay"]},
        id="keras-3.4.1-3.5.0",
    ),
    pytest.param(
        layer("optax==0.2.3"),
        layer("optax==0.2.4"),
        {"optax.adabelief": ["its trajectory changed"], "optax.sgd": []},
        id="optax-0.2.3-0.2.4",
    ),
    large(
        old("torch==1.12.1"),
        old("torch==1.13.1"),
        {
            "torch.optim.SGD": ["maximize=True,weight_decay"],
            "torch.optim.Adam": ["amsgrad went from ignored to of-raw, on foreach only"],
            "torch.optim.lr_scheduler.SequentialLR": ["its trajectory changed"],
        },
        id="torch-1.12.1-1.13.1",
    ),
    large(
        old("tensorflow-cpu==2.10.1"),
        old("tensorflow-cpu==2.11.1"),
        {
            SGD: ["sparse-rows went from stand-still to coast", "trajectory with lr=.* changed"],
            RMSPROP: ["epsilon went from outside-root to inside-root"],
        },
        id="tensorflow-2.10.1-2.11.1",
    ),
    large(
        old("tensorflow-cpu==2.15.1"),
        [],
        {LION: ["the default of learning_rate went from 0.0001 to 0.001"]},
        id="tensorflow-2.15.1-current",
    ),
]


@pytest.mark.parametrize(("before", "after", "changes"), UPGRADES)
def test_upgrade(cli, tmp_path, before, after, changes):
    made = cli("check", *changes, "--update", *before, cwd=tmp_path)
    assert made.returncode == 0, made.stdout + made.stderr
    done = cli("check", *after, cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    titles = re.findall(r"^- (.*)", done.stdout.partition("\nNotices")[0], re.M)
    for target, patterns in changes.items():
        own = "\n".join(title for title in titles if target in title)
        assert [pattern for pattern in patterns if not re.search(pattern, own)] == [], done.stdout
        assert bool(own) == bool(patterns), done.stdout


@pytest.mark.releases
@pytest.mark.parametrize(
    ("targets", "release"),
    [("torch.*", f"torch=={version}") for version in ("1.12.1", "2.0.0")]
    + [("tf.*", f"tensorflow-cpu=={version}") for version in ("2.10.1", "2.11.1", "2.15.1")],
)
def test_everything_of_an_old_release_is_measured(cli, targets, release):
    done = cli("run", targets, *old(release))
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"optim(izers)?\.SGD .* sgd +rule [12] +0 ", done.stdout)


@pytest.mark.parametrize(
    ("targets", "repeats"),
    [
        pytest.param(["torch.optim.Adam", "torch.optim.LBFGS", "torch.optim.Muon"], 0, id="few"),
        pytest.param(["torch.*", SGD, "optax.sgd"], 20, id="many", marks=pytest.mark.slow),
    ],
)
def test_no_false_alarm(cli, tmp_path, targets, repeats):
    threads = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    assert cli("check", *targets, "--update", cwd=tmp_path, env=dict.fromkeys(threads, "2")).returncode == 0
    for env in [{"ATEN_CPU_CAPABILITY": "default", **dict.fromkeys(threads, "1")}, *[{}] * repeats]:
        done = cli("check", cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [f"torch.optim.{name}" for name in ("SGD", "Adam", "NAdam", "Adamax", "RMSprop", "Adagrad", "Adadelta")]
    + [SGD, LION, "tf.keras.optimizers.AdamW", "tf.compat.v1.train.AdamOptimizer", "optax.amsgrad"],
)
def test_the_confirmation_run_holds_for_any_seed(target):
    framework = next(f for f in selection.frameworks() if selection.reaches(target, f))
    subject = Subject(target, InProcess(), [framework])
    subject.paths = subject.paths[:2]
    found = identify.identify(subject, Notes(target))
    for seed in range(1, 21):
        setup = Setup(subject.info, found.binding, found.schedules, seed)
        for path in subject.paths:
            for dtype in ("float32", "float64"):
                experiment = prepare(setup, probes.CONFIRMATION, path, dtype)
                observation = Observation(experiment, subject.play(experiment.scenario))
                trial, _ = observation.judge(found.known[path.name, dtype])
                assert trial.fitting, (seed, path.name, dtype, trial.best.gap())
