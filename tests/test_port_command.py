"""The commands `port` and `compare` as users run them."""

import re
import shutil
import subprocess
import sys

import browser
import pytest

AWKWARD = '<img src=x onerror=alert(1)> """ & {0}'


@pytest.mark.thorough
def test_the_command_writes_a_port_and_its_report(cli, repository, tmp_path):
    name = f"{AWKWARD}.csv" if sys.platform != "win32" else "log.csv"
    (log := tmp_path / name).write_text(f"epoch\t{AWKWARD} - lr\n0\t0\n1\t0.02\n2\t0.04\n3\t0.06\n")
    recipe = f"{repository / 'examples/recipes.py'}:nesterov"
    done = cli(
        "port", recipe, "--to=torch", "--steps=40", "--steps-per-epoch=10", "--lr-file", log, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"ASSUMED: The learning rate comes from the column “{AWKWARD} - lr”")
    assert "stand-in for your model" in done.stdout
    assert re.search(r"Grade: native.*\n.*for all 40 steps.\n.*\S+ apart, where rounding allows", done.stdout)

    code = (tmp_path / "optconform-out/ported.py").read_text(encoding="utf-8")
    assert "def nesterov(" in code
    assert all(line.startswith("#") for line in code.splitlines() if "alert" in line)
    text = browser.check(tmp_path / "optconform-out/report.html")
    assert AWKWARD in text
    assert "reshuffled" in text
    assert "def nesterov(" in text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("torch.optim.SGD --steps 9", 2, "is not a recipe"),
        ("mine.py --steps 9", 2, "Say which"),
        ("gone.py:make --steps 9", 2, "there is no file gone.py"),
        ("mine.py:a-b --steps 9", 2, "the name of a function"),
        ("mine.py:make --steps 5000001", 2, "limit of 5,000,000"),
        ("mine.py:make --steps 9 --steps-per-epoch 50", 2, "counts batches"),
        ("mine.py:make --steps 9 --lr-column lr", 2, "needs --lr-file"),
        ("mine.py:make --steps 9 --lr-file loss.csv", 2, "no learning-rate column"),
        ("ported.py:make --steps 9 --out .", 2, "would overwrite"),
        ("mine.py:make --steps 9 --out .", 2, "not as optconform wrote it"),
        ("mine.py:make --steps 9", 3, "mine.py:make: ZeroDivisionError"),
    ],
)
def test_bad_input_gets_a_message(cli, tmp_path, arguments, status, message):
    (tmp_path / "mine.py").write_text("1 / 0")
    shutil.copy(tmp_path / "mine.py", tmp_path / "ported.py")
    (tmp_path / "loss.csv").write_text("epoch,loss\n0,2.5\n")
    done = cli("port", *arguments.split(), "--to", "optax", cwd=tmp_path)
    assert done.returncode == status
    assert message in done.stderr
    assert (tmp_path / "ported.py").read_text() == "1 / 0"


@pytest.mark.slow
def test_a_failed_port_replaces_nothing(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def good(model): return torch.optim.SGD(model.parameters(), 0.1)\n"
        "def other(model): return torch.optim.RMSprop(model.parameters())\n"
    )
    out = tmp_path / "optconform-out"
    for _ in range(2):  # an unedited port is replaced
        assert cli("port", "mine.py:good", "--to", "torch", cwd=tmp_path).returncode == 0
    before = {file: file.read_bytes() for file in out.iterdir()}
    failed = cli("port", "mine.py:other", "--to", "torch", cwd=tmp_path)
    assert (failed.returncode, "No file was written" in failed.stdout) == (1, True)
    assert {file: file.read_bytes() for file in out.iterdir()} == before


TORCH_SCRIPT = """
import torch
from torch import nn
model = nn.ModuleDict(dict(backbone=nn.Linear(4, 4), head=nn.Linear(4, 2)))
groups = [dict(params=model.backbone.parameters(), lr=0.1 * {share}), dict(params=model.head.parameters())]
optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.1)
loader = torch.utils.data.DataLoader(torch.randn(80, 4), batch_size=8)
for epoch in range(6):
    for x in loader:
        optimizer.zero_grad()
        model.head(model.backbone(x)).square().mean().backward()
        optimizer.step()
    scheduler.step()
"""
KERAS_SCRIPT = """
import keras, numpy as np
layers = [keras.layers.Dense(4, name="backbone"), keras.layers.Dense(2, name="head")]
model = keras.Sequential([keras.Input((4,)), *layers])
{}
model.fit(np.random.normal(size=(80, 4)), np.zeros((80, 2)), batch_size=8, epochs=6, callbacks=callbacks)
"""
BY_HAND = """model.compile(keras.optimizers.SGD(0.1, 0.9), "mse")
callbacks = [keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 * 0.1 ** (epoch // 2))]"""
BY_PORT = """from ported import make_optimizer
model.compile(make_optimizer(model), "mse")
callbacks = []"""


LOOP = """
import torch
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(torch.randn({samples}, 4), batch_size=8)
def update(limit):
    torch.nn.utils.clip_grad_norm_(model.parameters(), limit)
    optimizer.step()
    optimizer.zero_grad()
for epoch in range(6):
    for i, x in enumerate(loader):
        (model(x).square().mean() / 2).backward()
        if (i + 1) % 2 == 0 or i + 1 == len(loader):
            update({limit})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "limit", "said"),
    [
        (112, "1.0", "port matches"),
        (120, "1.0", "with only 1 of an update's 2 batches left"),
        (112, "5.0 if epoch < 3 else 0.5", "depends on the step or the epoch"),
    ],
)
def test_a_loop_that_changes_after_its_first_updates_is_no_match(cli, tmp_path, samples, limit, said):
    (tmp_path / "a.py").write_text(LOOP.format(samples=samples, limit=limit))
    done = cli("port", "python a.py", "--to", "torch", cwd=tmp_path)
    assert (done.returncode, said in done.stdout) == (said != "port matches", True), done.stdout + done.stderr


@pytest.mark.slow
def test_compare_finds_the_momentum_rule_between_two_scripts(cli, tmp_path):
    (tmp_path / "a.py").write_text(TORCH_SCRIPT.format(share=1))
    (tmp_path / "b.py").write_text(KERAS_SCRIPT.format(BY_HAND))
    done = cli("compare", "python a.py", "python b.py", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(r"do not train alike: 1 difference\.\n.*\n +The momentum rule", done.stdout)
    assert "The schedules" in browser.check(tmp_path / "optconform-out/report.html")


@pytest.mark.slow
def test_a_script_and_its_port_train_alike_until_the_port_is_edited(cli, tmp_path):
    (tmp_path / "a.py").write_text(TORCH_SCRIPT.format(share=0.1))
    (tmp_path / "b.py").write_text(KERAS_SCRIPT.format(BY_PORT))
    done = cli("port", "python a.py", "--to", "keras", "--out", ".", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    for other in ("ported.py:make_optimizer", "python b.py"):
        done = cli("compare", "python a.py", other, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    code = (tmp_path / "ported.py").read_text(encoding="utf-8")
    (tmp_path / "ported.py").write_text(code.replace('"lr_scale": 0.1', '"lr_scale": 0.2'), encoding="utf-8")
    done = cli("compare", "python a.py", "ported.py:make_optimizer", cwd=tmp_path)
    assert (done.returncode, "backbone" in done.stdout) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["torch", "keras", "optax"])
def test_a_port_is_a_target_that_follows_the_recipes_rule(cli, repository, tmp_path, to):
    recipe = f"{repository / 'examples/recipes.py'}:nesterov"
    assert cli("port", recipe, "--to", to, "--steps", 90, "--out", tmp_path).returncode == 0
    done = cli("run", "ported.py:nesterov", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "rule 2" in done.stdout
    assert "Needs attention" not in done.stdout


@pytest.mark.slow
def test_on_digits_the_naive_port_drifts_and_the_generated_one_does_not(repository, tmp_path):
    command = [sys.executable, repository / "examples/digits.py", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    naive, generated = map(float, re.findall(r"largest drift (\S+)", printed))
    assert naive > 0.01
    assert generated < 1e-6
    assert "generated port" in browser.check(tmp_path / "report.html")
