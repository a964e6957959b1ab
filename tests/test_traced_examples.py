"""The Keras and optax examples, gated from the command line as their owner would."""

import shutil

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("name", ["keras/with_fit", "keras/custom_loop", "jax/plain_loop", "jax/train_state"])
def test_ten_repeats_raise_no_alarm(cli, repository, tmp_path, name):
    shutil.copy(repository / "examples" / f"{name}.py", tmp_path / "train.py")
    assert cli("check", "python train.py", "--update", cwd=tmp_path).returncode == 0
    for _ in range(10):
        done = cli("check", cwd=tmp_path)
        assert done.returncode == 0 and "Nothing changed" in done.stdout, done.stdout + done.stderr
