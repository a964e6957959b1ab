"""The example scripts under the real command, on the real libraries."""

import re
import shutil

import pytest

from optconform.gate import check as gate
from optconform.running.settings import Settings

slow = pytest.mark.slow
FACTS = {
    "bare_loop": {"Clipping": "a global norm of 1", "Length": "100,000 updates"},
    "per_epoch": {"Clipping": "none", "Weight averaging": "AveragedModel(decay=0.99, each_update=True)"},
    "gan": {"Schedule 2": "constant", "Length": "30,000 updates"},
    "with_trainer": {"Clipping": "a global norm of 1", "Accumulation": "4 backward passes for each update"},
    "with_lightning": {"Clipping": "a global norm of 0.5", "Length": "50 epochs (800 updates)"},
    "with_accelerate": {"Clipping": "a global norm of 1", "Length": "20 epochs (640 updates)"},
}


@pytest.fixture
def examples(repository, tmp_path, monkeypatch):
    folder = shutil.copytree(repository / "examples" / "torch", tmp_path / "project")
    monkeypatch.chdir(folder)
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def gated(name, examples):
    results, _ = gate.update([f"python {name}.py"], examples / gate.BASELINE, Settings())
    assert not results.problems and not results.concerns
    outline, recipe = results.outlines[f"python {name}.py"], results.targets[f"python {name}.py"].recipe
    assert FACTS[name].items() <= outline.facts.items() and not outline.not_checked
    assert {optimizer.first_updates for optimizer in recipe.optimizers} == {"confirmed"}


@pytest.mark.parametrize(
    "name",
    [
        "with_accelerate",
        *(pytest.param(f"with_{n}", marks=pytest.mark.thorough) for n in ("trainer", "lightning")),
    ],
)
def test_a_library_s_loop_is_read_and_its_rule_confirmed(examples, name):
    before = set(examples.iterdir())
    gated(name, examples)
    assert set(examples.iterdir()) - before == {examples / gate.BASELINE}


@slow
@pytest.mark.parametrize("name", FACTS)
def test_ten_repeats_raise_no_alarm(examples, name):
    gated(name, examples)
    for _ in range(10):
        comparison = gate.check([], examples / gate.BASELINE, Settings())
        assert (comparison.exit_status, comparison.notices) == (0, []), comparison.failures


@pytest.mark.thorough
def test_adopting_the_gate_takes_two_commands(cli, examples):
    done = cli("check", "python gan.py", "--update", "--steps", "77", cwd=examples, env={"COLUMNS": "100"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert "RMSprop, ε outside the root" in done.stdout and "critic.{0,2}.weight" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100

    edit(examples / "gan.py", "lr=5e-5", "lr=5e-4")
    edit(examples / "gan.py", "parameters(), 0.5)", "parameters(), 0.1)")
    waiver = '[[waiver]]\ntarget = "python gan.py"\ntrait = "recipe:loop"\nreason = "on trial"\n'
    (examples / "optconform-waivers.toml").write_text(waiver)
    baseline = examples / gate.BASELINE
    done = cli("check", "--baseline", baseline, cwd=examples.parent)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "in 1 way" in done.stdout and "RMSprop: the learning rate went from 5e-5 to 0.0005" in done.stdout
    assert "A script is read in its first 5 updates" in done.stdout

    gate.update([], baseline, Settings())
    recipe = gate.load(baseline).targets["python gan.py"].recipe
    assert (recipe.optimizers[1].options["lr"], recipe.clips[0].limit, recipe.given_steps) == (5e-4, 0.5, 77)


@slow
def test_an_edit_of_trainer_s_arguments_is_named(examples):
    gated("with_trainer", examples)
    edit(examples / "with_trainer.py", "max_grad_norm=1.0", "max_grad_norm=0.01")
    edit(examples / "with_trainer.py", "accumulation_steps=4", "accumulation_steps=1")
    assert {cause.what for cause in gate.check([], examples / gate.BASELINE, Settings()).failures} == {
        "gradient accumulation went from 4 to 1",
        "gradient clipping went from a global norm of 1 to a global norm of 0.01",
    }


@pytest.mark.releases
def test_a_transformers_upgrade_that_changes_which_weights_decay_fails(cli, examples):
    done = cli("check", "python with_trainer.py", "--update", "--with", "transformers==4.48.3", cwd=examples)
    assert done.returncode == 0, done.stdout + done.stderr
    done = cli("check", "--with", "transformers==4.51.3", cwd=examples)
    assert done.returncode == 1 and "in 1 way" in done.stdout, done.stdout + done.stderr
    assert "transformers 4.48.3 → 4.51.3: weight decay went from 0.1 to 0 on 4 tensors, " in done.stdout
    assert "`model.layers.{0,1}.input_layernorm.weight`" in done.stdout


@pytest.mark.thorough
def test_a_baseline_made_by_grafting_says_how_to_renew_it(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(repository / "tests" / "format_1", tmp_path / "stored"))
    baseline = tmp_path / "stored" / "own-model-baseline.json"
    comparison = gate.check([], baseline, Settings())
    assert comparison.exit_status == 3 and not comparison.failures
    assert "To renew it, run the check with --update" in comparison.new.problems[0]
    assert not gate.update([], baseline, Settings())[0].problems
    assert all(
        target.recipe and not target.recipe.stand_in for target in gate.load(baseline).targets.values()
    )


DIES_ON_THE_MINIATURE = """
import os, torch

class Fragile(torch.optim.SGD):
    def step(self):
        if "FRAGILE" in os.environ and self.param_groups[0]["params"][0] is not model.weight:
            os._exit(195)
        super().step()

model = torch.nn.Linear(9, 7)
optimizer = Fragile(model.parameters(), 0.1, momentum=0.9)
for step in range(100):
    optimizer.zero_grad()
    model(torch.ones(9)).sum().backward()
    optimizer.step()
"""


@pytest.mark.thorough
def test_a_process_that_dies_once_it_is_read_leaves_the_run_incomplete_and_unchanged(examples, monkeypatch):
    (examples / "fragile.py").write_text(DIES_ON_THE_MINIATURE)
    assert not gate.update(["python fragile.py"], examples / gate.BASELINE, Settings())[0].problems
    monkeypatch.setenv("FRAGILE", "1")
    comparison = gate.check([], examples / gate.BASELINE, Settings())
    assert (comparison.exit_status, comparison.failures, comparison.new.concerns) == (3, [], [])
    assert "exit status 195" in comparison.new.problems[0]


@pytest.mark.thorough
def test_building_the_optimizers_in_another_order_is_no_change(examples):
    script, baseline = examples / "gan.py", examples / gate.BASELINE
    edit(
        script,
        "generator_optimizer.step()",
        "nn.utils.clip_grad_norm_(generator.parameters(), 2); generator_optimizer.step()",
    )
    gate.update(["python gan.py"], baseline, Settings())
    first, second = (line for line in script.read_text().splitlines() if "torch.optim" in line)
    edit(script, f"{first}\n{second}", f"{second}\n{first}")
    comparison = gate.check([], baseline, Settings())
    assert (comparison.exit_status, comparison.failures, comparison.notices) == (0, [], [])
    assert comparison.compared > 50


CHAIN = """
import jax, jax.numpy as jnp, optax
from optax import add_decayed_weights, adam, adamw, chain, scale_by_adam, scale_by_learning_rate
def without_last():
    return optax.stateless(lambda updates, _: {{k: v * (k != "z") for k, v in updates.items()}})
params = {{name: jnp.arange(3.0) for name in "abz"}}
tx = {}
state = tx.init(params)
for step in range(100):
    gradients = jax.grad(lambda p: sum(jnp.cos(x + step).sum() for x in p.values()))(params)
    updates, state = tx.update(gradients, state, params)
    params = optax.apply_updates(params, updates)
"""
ADAMW = "adamw(0.01, weight_decay=0.1)"
CLIPPED = f"chain(optax.clip_by_global_norm(1.0), {ADAMW})"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        (ADAMW, "chain(scale_by_adam(), add_decayed_weights(0.1), scale_by_learning_rate(0.01))", None),
        (ADAMW, "chain(add_decayed_weights(0.1), adam(0.01))", r"adam\); .*decay.* \d+%"),
        (ADAMW, f"chain({ADAMW}, without_last())", "the optimizer went from adamw to chain"),
        (ADAMW, f"chain({ADAMW}, optax.clip_by_block_rms(1e30))", "the optimizer went from adamw to chain"),
        (CLIPPED, CLIPPED.replace("1.0", "0.5"), "global norm of 1 to a global norm of 0.5"),
    ],
)
def test_an_edit_of_a_chain_is_judged_by_its_updates_and_told_once(examples, old, new, failure):
    (examples / "chained.py").write_text(CHAIN.format(old))
    gate.update(["python chained.py"], examples / gate.BASELINE, Settings())
    (examples / "chained.py").write_text(CHAIN.format(new))
    comparison = gate.check([], examples / gate.BASELINE, Settings())
    assert comparison.exit_status == (1 if failure else 0)
    (cause,) = comparison.failures or comparison.notices
    assert re.search(failure or "with the same updates", cause.what), cause.what
