import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

SGD_TARGETS = ["torch.optim.SGD", "tf.keras.optimizers.SGD", "tf.compat.v1.train.MomentumOptimizer"]


def pytest_collection_modifyitems(items):
    """The zoo takes longest. Started last, it would leave the other core idle."""
    items.sort(key=lambda item: item.path.name != "test_zoo.py")


@pytest.fixture(scope="session", autouse=True)
def compiled_code(tmp_path_factory):
    """Has JAX compile each program once for all the tests."""
    with pytest.MonkeyPatch.context() as patch:
        if "OPTCONFORM_COMPILED_CODE" not in os.environ:
            patch.setenv("OPTCONFORM_COMPILED_CODE", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """Runs the real command, by default in an empty folder. `env` adds to the environment.

    Lines are not wrapped, so that a test can look for a phrase.
    """

    def run(*arguments, cwd=None, env=None):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "optconform", *map(str, arguments)],
            cwd=cwd or tmp_path_factory.mktemp("cwd"),
            env={**os.environ, "PYTHONUTF8": "1", "COLUMNS": "1000", **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        assert "Traceback" not in done.stderr or "--verbose" in arguments, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def sgd_run(cli, tmp_path_factory):
    """The `--out` folder of a run on the three SGD targets, with what it printed in `printed.txt`."""
    out = tmp_path_factory.mktemp("sgd")
    done = cli("run", *SGD_TARGETS, "--out", out, env={"COLUMNS": "100"})
    assert done.returncode == 0, done.stdout + done.stderr
    (out / "printed.txt").write_text(done.stdout, encoding="utf-8")
    return out
