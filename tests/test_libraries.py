"""A library's optimizers and schedulers are found and driven with no code for that library."""

from dataclasses import asdict

import numpy as np
import pytest

import optconform
from optconform.adapters.scenario import Scenario
from optconform.errors import BadInput
from optconform.probing import identify, schedules
from optconform.recording import options
from optconform.running import selection
from optconform.running.notes import Notes
from optconform.running.subject import Subject
from optconform.running.workers import InProcess

LIBRARY = """
import torch
from torch.optim import SGD


class Sign(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                param.data -= group["lr"] * param.grad.sign()


SignSGD = Sign


class ByEpoch:
    def __init__(self, optimizer, horizon: int, by_update=False):
        self.optimizer, self.horizon, self.by_update = optimizer, horizon, by_update

    def get_run_length(self):
        return self.horizon

    def set(self, count):
        self.optimizer.param_groups[0]["lr"] = 0.5 * max(0, 1 - count / self.horizon)

    def step(self, epoch):
        if not self.by_update:
            self.set(epoch)

    def step_update(self, num_updates):
        if self.by_update:
            self.set(num_updates)


def ramp(optimizer, a, b, n: int):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: 2 * (a + (b - a) * min(k, n) / n))


def describe(optimizer):
    return str(optimizer)
"""


@pytest.fixture(scope="module")
def channel():
    return InProcess()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    file = tmp_path_factory.mktemp("library") / "schedulers_and_more.py"
    file.write_text(LIBRARY)
    return file.as_posix()


def members(channel, glob):
    known = selection.for_own(selection.frameworks())
    return channel.call("members", 0, glob=glob, frameworks=list(map(asdict, known)))


def opened(channel, name):
    return Subject(name, channel, selection.for_own(selection.frameworks()), name)


def shape_of(subject):
    notes = Notes(subject.name)
    schedules.identify(subject, notes)
    return notes.family


def rates(subject, steps=16, options_given=None, **fields):
    given = {**options.required(subject.info), **(options_given or {})}
    return subject.play(Scenario(np.zeros(0), np.zeros((steps, 0)), options=given, **fields)).theta[:, 0]


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [
        ("timm.optim:Lamb", "timm.optim:*", True),
        ("timm.optim:Lamb", "timm.optim:L?mb", True),
        ("timm.scheduler:StepLRScheduler", "timm.optim:*", False),
        ("timm.optim:Lamb", "*", False),
        ("a[1].py:make", "a[1].py:make", True),
    ],
)
def test_what_a_glob_matches(name, pattern, expected):
    assert selection.matches(name, pattern) == expected


def test_a_glob_takes_each_target_once_and_nothing_else(channel, library):
    assert members(channel, f"{library}:*") == [f"{library}:{name}" for name in ("ByEpoch", "Sign", "ramp")]


@pytest.mark.parametrize("by_update", [False, True])
def test_a_scheduler_is_told_the_epoch_and_the_update(channel, library, by_update):
    subject = opened(channel, f"{library}:ByEpoch")
    assert rates(subject, options_given={"horizon": 4, "by_update": by_update}).tolist() == [
        0.5,
        0.375,
        0.25,
        0.125,
    ]
    assert len(rates(subject, past_end=True)) == 16


@pytest.mark.parametrize("name", ["ramp", "ByEpoch"])
def test_a_shape_is_found_whatever_the_arguments_are_called(channel, library, name):
    assert shape_of(opened(channel, f"{library}:{name}")) == "polynomial"


def test_a_scheduler_function_of_transformers(channel):
    subject = opened(channel, "transformers.optimization:get_linear_schedule_with_warmup")
    assert shape_of(subject) == "warm-up-linear"


def test_a_library_gives_its_version(channel):
    import schedulefree

    subject = opened(channel, "schedulefree:AdamWScheduleFree")
    assert (subject.library, subject.versions["schedulefree"]) == (schedulefree.__name__, "1.4.1")


@pytest.mark.parametrize("name", ["Lookahead", "SAM", "AdaHessian", "Muon", "AliG", "AdamMini"])
def test_optimizers_with_other_conventions_move(channel, name):
    subject = opened(channel, f"pytorch_optimizer:{name}")
    scenario = Scenario(np.ones(4), np.eye(3, 4), [[2, 2]], options=options.required(subject.info))
    theta = subject.play(scenario).theta
    assert np.isfinite(theta).all() and theta[-1, 0] < 1


def test_a_glob_that_matches_nothing_is_refused():
    with pytest.raises(BadInput, match="No target matches"):
        optconform.run("json:*")


def test_a_dot_for_the_colon_is_explained():
    with pytest.raises(BadInput, match="write 'schedulefree:SGDScheduleFree'"):
        optconform.run("schedulefree.SGDScheduleFree")


@pytest.mark.slow
def test_shampoo_is_measured_to_the_end():
    results = optconform.run("pytorch_optimizer:ScalableShampoo")
    assert not results.problems
    assert any("block_size" in finding.case.options for finding in results.findings if finding.recording)


@pytest.mark.thorough
def test_an_algorithm_that_only_resembles_a_rule_needs_no_attention(channel):
    subject = opened(channel, "pytorch_optimizer:AdamP")
    notes = Notes(subject.name)
    identify.identify(subject, notes)
    assert not notes.family
    assert "follows adam on the first probe" in notes.findings[0].detail


@pytest.mark.thorough
def test_mlx_has_no_bias_correction():
    results = optconform.run(
        "mlx.optimizers.Adam", "mlx.optimizers.Adamax", "mlx.optimizers.*_schedule", record=False
    )
    answers = {(f.target, f.answer) for f in results.findings if f.kind == "bias-correction"}
    assert answers == {("mlx.optimizers.Adam", "none"), ("mlx.optimizers.Adamax", "none")}
    assert results.targets["mlx.optimizers.linear_schedule"].family == "polynomial"
