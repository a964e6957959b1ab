"""Laws find faults in optimizers that have no reference, and leave sound and random ones alone."""

import contextlib
import io
import math
import runpy

import pytest

import optconform
from optconform.errors import BadInput
from optconform.recording import laws_causes
from optconform.recording.laws import LAWS
from optconform.reports import files, phrases
from optconform.reports.lookup import Lookup
from optconform.reports.repro import laws

TARGETS = '''
import torch


class Sound(torch.optim.Optimizer):
    """An algorithm that has no rule here."""

    def __init__(self, params, lr=0.1, momentum=0.5, maximize=False):
        super().__init__(params, {"lr": lr, "momentum": momentum, "maximize": maximize})

    def direction(self, grad, state, group):
        last, state["last"] = state.get("last", 0), grad.clone()
        return grad + group["momentum"] * (grad - last)

    def gradient(self, param, group):
        return -param.grad if group["maximize"] else param.grad

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                param -= group["lr"] * self.direction(self.gradient(param, group), self.state[param], group)


class KeepsTheGradient(Sound):
    def direction(self, grad, state, group):
        last, state["last"] = state.get("last", 0), grad
        return grad + group["momentum"] * (grad - last)


class CountsOutsideItsState(Sound):
    count = 0

    def step(self):
        self.count += 1
        super().step()

    def direction(self, grad, state, group):
        return grad / self.count


class ReadsMemory(Sound):
    def direction(self, grad, state, group):
        return grad.as_strided(grad.shape, grad.contiguous().stride())


class IgnoresGroups(Sound):
    def direction(self, grad, state, group):
        return super().direction(grad, state, self.defaults)


class DecaysBeforeNegating(Sound):
    def gradient(self, param, group):
        return (param.grad + param / 8) * (-1 if group["maximize"] else 1)


class ScalesItsRate(Sound):
    def direction(self, grad, state, group):
        rate = group["lr"]
        rate *= 0.5
        return grad


class SquaresComplexNumbers(Sound):
    def direction(self, grad, state, group):
        return grad / (1 + grad * grad).sqrt()


class DividesByZero(Sound):
    def direction(self, grad, state, group):
        return grad / grad.abs()


class Noisy(Sound):
    def direction(self, grad, state, group):
        return grad + torch.randn_like(grad)


class Chaotic(Sound):
    def direction(self, grad, state, group):
        in_memory_order = grad.as_strided([grad.numel()], [1]) / 3
        return grad * torch.sin(1e7 * sum(in_memory_order.real.unbind()))


class Coupled(Sound):
    def step(self):
        self.norm = sum(p.grad.abs().double().square().sum() for g in self.param_groups for p in g["params"])
        super().step()

    def direction(self, grad, state, group):
        return grad / (1 + float(self.norm))


class ByModulus(Sound):
    def direction(self, grad, state, group):
        return grad / (1 + grad.abs())


class IgnoresAGroupsPeriod(Sound):
    def __init__(self, params, lr=0.1, period=4):
        torch.optim.Optimizer.__init__(self, params, {"lr": lr, "period": period, "maximize": False})

    def direction(self, grad, state, group):
        state["count"] = state.get("count", 0) + 1
        return grad if state["count"] % self.defaults["period"] else 2 * grad


class Wrapper(torch.optim.Optimizer):
    def __init__(self, optimizer):
        self.optimizer, self.param_groups, self.state = optimizer, optimizer.param_groups, optimizer.state
        self.defaults = optimizer.defaults

    def step(self):
        self.optimizer.step()

    def state_dict(self):
        return self.optimizer.state_dict()

    def load_state_dict(self, saved):
        self.optimizer.load_state_dict(saved)


class FollowsTheFirstGroup(torch.optim.lr_scheduler.ExponentialLR):
    def get_lr(self):
        return [self.base_lrs[0] * self.gamma**self.last_epoch] * len(self.base_lrs)


class ForgetsItsEpoch(torch.optim.lr_scheduler.ExponentialLR):
    def state_dict(self):
        return {}

    def get_lr(self):
        return [rate * self.gamma**self.last_epoch for rate in self.base_lrs]
'''
FAULTY = {
    "KeepsTheGradient": "gradient",
    "CountsOutsideItsState": "resume",
    "ReadsMemory": "layout",
    "IgnoresGroups": "groups",
    "DecaysBeforeNegating": "maximize",
    "ScalesItsRate": "tensor-rate",
    "SquaresComplexNumbers": "complex",
    "DividesByZero": "finite",
    "ForgetsItsEpoch": "resume",
    "IgnoresAGroupsPeriod": "groups",
    "FollowsTheFirstGroup": "groups",
}
LIVE = ["torch.optim.Adam", "torch.optim.NAdam", "torch.optim.lr_scheduler.SequentialLR", "torch.optim.LBFGS"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("laws") / "lawless.py"
    path.write_text(TARGETS)
    return path.as_posix()


@pytest.fixture(scope="module")
def results(file):
    return optconform.run(f"{file}:*", *LIVE, record=False, laws=True)


def outcomes(results, name):
    own = [f for f in results.findings if f.kind == "law" and f.target.endswith(name)]
    assert own
    return {(f.case.name, f.path, f.dtype): f.outcome for f in own}


def broken(results, name):
    return {key for key, outcome in outcomes(results, name).items() if outcome == "broken"}


def printed(script):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        exec(script, {})
    return text.getvalue()


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "law"), FAULTY.items())
def test_a_fault_breaks_its_own_law_and_no_other(results, name, law):
    assert {law for law, _, _ in broken(results, f":{name}")} == {law}


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Sound", "Noisy", "Chaotic", "Coupled", "ByModulus", "Wrapper"])
def test_rounding_chance_and_design_break_none(results, name):
    assert not broken(results, f":{name}")


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Noisy", "Chaotic"])
def test_a_random_or_ill_conditioned_step_is_undecidable(results, name):
    assert outcomes(results, f":{name}")["layout", "default", "float32"] == "holds | broken"


@pytest.mark.thorough
def test_the_live_faults_of_torch(results):
    assert ("layout", "fused", "float32") in broken(results, "torch.optim.Adam")
    assert ("layout", "default", "float32") not in broken(results, "torch.optim.Adam")
    assert ("resume", "default", "bfloat16") in broken(results, "NAdam")
    assert broken(results, "SequentialLR") == {("resume", "default", "float32")}


@pytest.mark.thorough
def test_nan_comes_first_and_one_behaviour_is_one_item(results):
    causes = laws_causes.causes(results)
    assert causes[0].size == math.inf and "NaN" in causes[0].what
    assert [cause.size for cause in causes] == sorted((cause.size for cause in causes), reverse=True)
    (in_float16,) = [cause for cause in causes if cause.findings[0].dtype == "float16"]
    assert {finding.target for finding in in_float16.findings} == set(LIVE[:2])
    assert all(cause.advice for cause in causes)
    assert "Only float16 parameters" in in_float16.affects


def test_each_law_has_a_title_in_reports():
    assert all(phrases.law(name) != name for name in LAWS)


@pytest.mark.thorough
def test_each_script_shows_its_fault_and_not_in_a_sound_optimizer(results):
    lookup = Lookup(results)
    for finding in (f for f in results.findings if (f.kind, f.answer) == ("law", "broken")):
        script, name = laws.script(lookup, finding), results.targets[finding.target].attribute
        assert "BROKEN" in printed(script) and "holds" not in printed(script), script
        if name and "Period" not in name and results.targets[finding.target].kind == "optimizer":
            assert "BROKEN" not in printed(script.replace(name, "Sound")), script


@pytest.mark.thorough
def test_a_law_that_is_broken_by_raising_survives_the_results_file(results, tmp_path):
    (tmp_path / "results.json").write_bytes(files.results_bytes(results))
    assert broken(files.load(tmp_path / "results.json"), "LBFGS") == {("layout", "default", "float32")}


def test_the_call_for_authors(file):
    classes = runpy.run_path(file)
    optconform.assert_keeps_laws(classes["Sound"])
    with pytest.raises(AssertionError, match=r"set_to_none=False.*updates differ"):
        optconform.assert_keeps_laws(classes["KeepsTheGradient"])
    optconform.assert_keeps_laws(classes["KeepsTheGradient"], excepting=["gradient"])
    with pytest.raises(BadInput, match="There is no law 'gradients'"):
        optconform.assert_keeps_laws(classes["Sound"], excepting=["gradients"])
