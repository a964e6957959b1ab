import json
import shutil
from collections import defaultdict

import pytest
from conftest import SGD_TARGETS

import optconform
from optconform.errors import BadInput, CannotMeasure
from optconform.reports import files

EXAMPLES = {
    "Tutorial": ("identified", "rule-2"),
    "Printed": ("identified", "rule-1"),
    "Neither": ("unknown", "none"),
    "NeverMoves": ("unknown", "none"),
    "ReturnsNaN": ("unknown", "none"),
}


def rules(results):
    frame = results.to_frame().query("trait == 'momentum-rule'")
    return {target: set(zip(own.status, own.answer, strict=True)) for target, own in frame.groupby("target")}


@pytest.fixture
def handwritten(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "examples")
    return __import__("handwritten")


@pytest.mark.thorough
def test_the_three_sgds(sgd_run):
    results = files.load(sgd_run / "results.json")
    expected = dict(zip(SGD_TARGETS, ["rule-2", "rule-1", "rule-2"], strict=True))
    assert rules(results) == {target: {("identified", rule)} for target, rule in expected.items()}
    impulses = [finding for finding in results.findings if finding.trait == "momentum-rule"]
    assert {finding.gap.error for finding in impulses} == {0}
    assert {gap.error for finding in impulses for gap in finding.rivals.values()} == {3 / 4 * 11 / 16}
    assert {(f.path, f.dtype) for f in impulses if "v1" in f.target} == {
        (path, dtype) for path in ("default", "graph") for dtype in ("float32", "float64")
    }


@pytest.mark.thorough
def test_the_terminal_opens_with_the_answer(sgd_run):
    printed = (sgd_run / "printed.txt").read_text(encoding="utf-8")
    top = [line.split() for line in printed.splitlines()[1:4]]
    assert [(words[0], words[6]) for words in top] == list(zip(sorted(SGD_TARGETS), "212", strict=True))
    assert "\x1b" not in printed
    assert max(map(len, printed.splitlines()[:-1])) <= 100, "the last line is the report's path"
    assert "with `fused=True`, when loss scaling skips the first step, parameters become NaN" in printed
    assert "To do: Use `foreach=False`." in printed


@pytest.mark.thorough
def test_the_results_file(sgd_run):
    stored = json.loads((sgd_run / "results.json").read_bytes())
    assert stored["format"] == 2
    assert stored["environments"][0]["versions"].keys() == {"torch", "tensorflow", "keras", "numpy"}
    assert all(
        f.keys() >= {"target", "path", "dtype", "trait", "status", "answer"} for f in stored["findings"]
    )


@pytest.mark.thorough
def test_handwritten_optimizers(handwritten):
    results = optconform.run(*(getattr(handwritten, name) for name in EXAMPLES), record=False)
    assert rules(results) == {name: {verdict} for name, verdict in EXAMPLES.items()}


def test_assert_follows(handwritten):
    optconform.assert_follows(handwritten.Tutorial, momentum_rule="rule-2")
    optconform.assert_follows(lambda params: handwritten.Printed(params, 0.1), momentum_rule="rule-1")
    with pytest.raises(AssertionError, match=r"expected rule-2, found rule-1.*At step \d"):
        optconform.assert_follows(handwritten.Printed, momentum_rule="rule-2")
    with pytest.raises(AssertionError, match="unknown"):
        optconform.assert_follows(handwritten.NeverMoves, momentum_rule="rule-2")
    with pytest.raises(AssertionError, match="no probe could ask"):
        optconform.assert_follows(handwritten.Tutorial, amsgrad="of-raw")
    with pytest.raises(BadInput, match="Choose from: rule-1, rule-2"):
        optconform.assert_follows(handwritten.Tutorial, momentum_rule="2")


def test_a_path_that_does_not_exist_is_refused():
    with pytest.raises(BadInput, match="Choose from: compile, cuda"):
        optconform.run("torch.optim.SGD", paths="gpu")


def test_assert_follows_raises_where_nothing_loads(repository, tmp_path, monkeypatch):
    site = shutil.copytree(repository / "tests" / "plugin", tmp_path / "site")
    adapter = site / "toy_adapter.py"
    broken = "def describe(self, target):\n        1 / (target is Descent)"
    adapter.write_text(adapter.read_text().replace("def describe(self, target):", broken))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    with pytest.raises(CannotMeasure, match=r"Could not load toy\.Momentum"):
        optconform.assert_follows("toy.*", momentum_rule="rule-1")


@pytest.mark.thorough
def test_the_family_of_an_optimizer_with_its_own_option_names(handwritten):
    import torch

    class Mine(torch.optim.Optimizer):
        def __init__(self, params, step_size=0.1, fuzz=1e-8, forget=0.9):
            super().__init__(params, {"step_size": step_size, "fuzz": fuzz, "forget": forget})

        def step(self):
            for group in self.param_groups:
                for p in filter(lambda p: p.grad is not None, group["params"]):
                    mean = self.state[p].setdefault("mean", torch.zeros_like(p))
                    mean.lerp_(p.grad**2, 1 - group["forget"])
                    p.data -= group["step_size"] * p.grad / (mean + group["fuzz"]).sqrt()

    optconform.assert_follows(Mine, family="rmsprop", epsilon="inside-root")


@pytest.mark.thorough
def test_a_factory_that_makes_its_own_model():
    import torch

    def make(optimizer=torch.optim.SGD, **options):
        layer = torch.nn.Linear(3, 5)
        return optimizer(
            [{"params": [layer.weight], "weight_decay": 0.5}, {"params": [layer.bias]}], **options
        )

    optconform.assert_follows(lambda: make(momentum=0.9), momentum_rule="rule-2", weight_decay="coupled")
    optconform.assert_follows(
        lambda: make(torch.optim.Adagrad, initial_accumulator_value=1), family="adagrad"
    )


def test_an_optimizer_that_keeps_its_options_as_attributes():
    import torch

    class Mine(torch.optim.Optimizer):
        def __init__(self, params, lr, mu=0.9):
            super().__init__(params, {})
            self.lr, self.mu = lr, mu

        def step(self):
            for p in filter(lambda p: p.grad is not None, self.param_groups[0]["params"]):
                velocity = self.state[p].setdefault("velocity", torch.zeros_like(p))
                p.data -= velocity.mul_(self.mu).add_(p.grad, alpha=self.lr)

    optconform.assert_follows(Mine, momentum_rule="rule-1")


def test_nesterov_with_a_momentum_that_cannot_be_set():
    import torch

    class Mine(torch.optim.SGD):
        def __init__(self, params, lr=0.1, nesterov=True):
            super().__init__(params, lr, momentum=0.75, nesterov=nesterov)

    optconform.assert_follows(Mine, momentum_rule="rule-2")


@pytest.mark.slow
def test_own_targets_of_the_other_frameworks(repository):
    names = {
        "KerasMomentum": "rule-2",
        "keras_recipe": "rule-1",
        "v1_recipe": "rule-2",
        "optax_recipe": "rule-2",
    }
    expected = {f"{repository.as_posix()}/tests/own_targets.py:{name}": rule for name, rule in names.items()}
    results = optconform.run(*expected, record=False)
    assert rules(results) == {target: {("identified", rule)} for target, rule in expected.items()}
    assert [f.label for f in results.findings if f.status in ("unknown", "error")] == []
    assert {f.target for f in results.findings if f.answer == "confirmed"} == expected.keys()


@pytest.mark.thorough
@pytest.mark.parametrize("rule", ["1", "2"])
def test_octave_files(repository, tmp_path, rule):
    file = shutil.copy(repository / "tests" / "octave" / f"rule_{rule}.m", tmp_path / "sgd.m")
    optconform.assert_follows(file, momentum_rule=f"rule-{rule}", weight_decay="coupled")


@pytest.mark.thorough
def test_each_option_that_has_an_effect_is_recorded_on_every_path(sgd_run):
    """One that is refused beside a default, as `nesterov` is without momentum, is not given up."""
    results = files.load(sgd_run / "results.json")
    recorded = defaultdict(set)
    for finding in results.findings:
        if finding.recording:
            recorded[finding.target, finding.path].update(finding.case.options)
    for (target, path), options in recorded.items():
        expected = recorded[target, "default"] - {
            *results.targets[target].coverage.missed,
            "lr",
            "learning_rate",
        }
        assert expected <= options, (target, path)
