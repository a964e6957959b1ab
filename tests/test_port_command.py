"""The `port` command as users run it."""

import re
import shutil
import subprocess
import sys

import browser
import pytest

AWKWARD = '<img src=x onerror=alert(1)> """ & {0}'


def test_the_command_writes_a_port_and_its_report(cli, repository, tmp_path):
    name = f"{AWKWARD}.csv" if sys.platform != "win32" else "log.csv"
    (log := tmp_path / name).write_text(f"epoch\t{AWKWARD} - lr\n0\t0\n1\t0.1\n2\t0.1\n3\t0.01\n")
    recipe = f"{repository / 'examples/recipes.py'}:nesterov"
    done = cli(
        "port", recipe, "--to=optax", "--steps=40", "--steps-per-epoch=10", "--lr-file", log, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"ASSUMED: The learning rate comes from the column “{AWKWARD} - lr”")
    assert "stand-in for your model" in done.stdout
    assert re.search(r"Grade: native.*\n.*for all 40 steps.\n.*residual: \S+ against a bound of", done.stdout)

    code = (tmp_path / "optconform-out/ported.py").read_text(encoding="utf-8")
    assert "def nesterov(" in code
    assert all(line.startswith("#") for line in code.splitlines() if "alert" in line)
    text = browser.check(tmp_path / "optconform-out/report.html")
    assert AWKWARD in text
    assert "Yardstick" in text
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
        ("mine.py:make --steps 9", 3, "Could not load mine.py:make: ZeroDivisionError"),
    ],
)
def test_bad_input_gets_a_message(cli, tmp_path, arguments, status, message):
    (tmp_path / "mine.py").write_text("1 / 0")
    shutil.copy(tmp_path / "mine.py", tmp_path / "ported.py")
    (tmp_path / "loss.csv").write_text("epoch,loss\n0,2.5\n")
    done = cli("port", *arguments.split(), "--to", "optax", cwd=tmp_path)
    assert done.returncode == status
    assert message in done.stderr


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
