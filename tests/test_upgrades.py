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


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


ADAM = "keras.optimizers.Adam"
UPGRADES = [
    pytest.param(
        layer("optax==0.2.3"),
        layer("optax==0.2.4"),
        {"optax.adabelief": ["^updates are up to 11% larger$"], "optax.scale": []},
        id="optax-0.2.3-0.2.4",
    ),
    slow(
        layer("keras==3.4.1"),
        layer("keras==3.5.0"),
        {SGD: ["`gradient_accumulation_steps=2`.*updates"]},
        id="keras-3.4.1-3.5.0",
    ),
    slow(
        layer("keras==3.4.1"),
        [],
        {ADAM: ["`gradient_accumulation_steps=2`", "no more than rounding"]},
        id="keras-3.4.1-current",
    ),
    large(
        old("torch==1.12.1"),
        old("torch==1.13.1"),
        {
            "torch.optim.SGD": ["`maximize=True`.*`weight_decay`"],
            "torch.optim.Adam": [
                "complex parameters, updates",
                "AMSGrad went from ignored to of-raw.*`foreach=True`",
            ],
            "torch.optim.lr_scheduler.SequentialLR": ["learning rates"],
        },
        id="torch-1.12.1-1.13.1",
    ),
    large(
        old("torch==1.13.1"),
        old("torch==2.0.0"),
        {"torch.optim.SGD": [r"`zero_grad\(\)`"]},
        id="torch-1.13.1-2.0.0",
    ),
    large(
        old("tensorflow-cpu==2.10.1"),
        old("tensorflow-cpu==2.11.1"),
        {
            SGD: ["stand-still to coast", "`decay`.*raises", "`lr`"],
            RMSPROP: ["`lr`", "ε went from outside-root to inside-root"],
        },
        id="tensorflow-2.10.1-2.11.1",
    ),
    large(
        old("tensorflow-cpu==2.15.1"),
        [],
        {LION: ["the default of `learning_rate` went from 0.0001 to 0.001"]},
        id="tensorflow-2.15.1-current",
    ),
]
"""For each target, what its first cause must say, and then what any must."""


def causes(printed, target):
    titles = re.findall(r"^- (.*?): (.*)", printed.partition("\nChanged\n")[2].partition("\n\n")[0], re.M)
    return [what for who, what in titles if target in who.split(", ")]


@pytest.mark.thorough
@pytest.mark.parametrize(("before", "after", "changes"), UPGRADES)
def test_upgrade(cli, tmp_path, before, after, changes):
    made = cli("check", *changes, "--update", *before, cwd=tmp_path)
    assert made.returncode == 0, made.stdout + made.stderr
    (tmp_path / "optconform-out" / "results.json").rename(tmp_path / "old.json")
    done = cli("check", *after, cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    merged = cli("report", "old.json", "optconform-out/results.json", "--out", "merged", cwd=tmp_path).stdout
    assert "The versions differ" in merged
    for target, patterns in changes.items():
        told = causes(done.stdout, target)
        assert bool(told) == bool(patterns), done.stdout
        assert not patterns or re.search(patterns[0], told[0]), done.stdout
        assert all(re.search(pattern, "\n".join(told)) for pattern in patterns[1:]), done.stdout
        assert not re.search("(trajectory|family|confirmation).* (is gone|went from)", "\n".join(told))


FACTORY = """
import {package} as keras

def make():
    return keras.optimizers.{call}
"""


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        large(
            ("keras", "SGD(0.1, use_ema=True, ema_momentum=0.5)", layer("keras==3.0.1")),
            ("keras", "SGD(0.1, use_ema=True, ema_momentum=0.5)", layer("keras==3.0.2")),
            "finalize_variable_values",
            id="keras-3.0.1-3.0.2",
        ),
        slow(
            ("tf_keras", "legacy.SGD(0.1, 0.9, decay=0.5)", []),
            ("keras", "SGD(0.1, 0.9, decay=0.5)", []),
            "decay",
            id="legacy-keras-3",
        ),
    ],
)
def test_upgrade_of_a_factory(cli, tmp_path, before, after, words):
    for (package, call, layers), more, status in [(before, ["--update"], 0), (after, [], 1)]:
        (tmp_path / "t.py").write_text(FACTORY.format(package=package, call=call))
        done = cli("check", "t.py:make", *layers, *more, cwd=tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"})
        assert done.returncode == status, done.stdout + done.stderr
    assert words in causes(done.stdout, "t.py:make")[0], done.stdout
    assert "0.899999" not in done.stdout


@pytest.mark.releases
@pytest.mark.parametrize(
    ("targets", "release"),
    [("torch.*", f"torch=={version}") for version in ("1.12.1", "2.0.0")]
    + [("tf.*", f"tensorflow-cpu=={version}") for version in ("2.10.1", "2.11.1", "2.15.1")],
)
def test_everything_of_an_old_release_is_measured(cli, targets, release):
    done = cli("run", targets, *old(release))
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"optim(izers)?\.SGD .* SGD, momentum rule [12]", done.stdout)


ILL_CONDITIONED = [
    f"optax.{name}" for name in ("lbfgs", "scale_by_lbfgs", "contrib.galore", "scale_by_stddev")
]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("targets", "repeats"),
    [
        pytest.param(["torch.optim.Rprop", "torch.optim.LBFGS"], 0, id="few"),
        slow([*ILL_CONDITIONED, "optax.adam", "optax.radam"], 0, id="optax"),
        slow(["torch.*", SGD, "optax.sgd"], 5, id="many"),
    ],
)
def test_no_false_alarm(cli, tmp_path, targets, repeats):
    threads = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    assert cli("check", *targets, "--update", cwd=tmp_path, env=dict.fromkeys(threads, "2")).returncode == 0
    # AVX has no fused multiply-add.
    old_cpu = {"ATEN_CPU_CAPABILITY": "default", "XLA_FLAGS": "--xla_cpu_max_isa=AVX"}
    for env in [{**old_cpu, **dict.fromkeys(threads, "1")}, *[{}] * repeats]:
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
