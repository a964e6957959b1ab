"""Real changes of schedulers, and real faults of libraries, which need other releases than the usual ones."""

import os
import re

import pytest

OLD_PYTHON = ["--python", os.environ.get("PYTHON_3_10", "python3.10"), "--with", "numpy"]
# timm imports torchvision, which loads only beside the torch that it was built for.
TIMM = (
    ["--python", os.environ["TIMM_PYTHON"]]
    if "TIMM_PYTHON" in os.environ
    else ["--with", "torch==2.14.1", "--with", "torchvision==0.29.1"]
)


def layer(requirement):
    return ["--with", requirement]


@pytest.mark.parametrize(
    ("target", "before", "after", "named"),
    [
        pytest.param(
            "tf.keras.callbacks.ReduceLROnPlateau",
            layer("keras==3.10.0"),
            layer("keras==3.11.0"),
            "second `?fit",
            id="keras-3.10-3.11",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "timm.scheduler:CosineLRScheduler",
            [*TIMM, *layer("timm==1.0.11")],
            [*TIMM, *layer("timm==1.0.12")],
            "warmup_prefix",
            id="timm-1.0.11-1.0.12",
            marks=pytest.mark.releases,
        ),
        pytest.param(
            "torch.optim.lr_scheduler.SequentialLR",
            [*OLD_PYTHON, *layer("torch==2.8.0")],
            [],
            "tensor",
            id="torch-2.8-current",
            marks=pytest.mark.releases,
        ),
    ],
)
def test_the_gate_names_the_change(cli, tmp_path, target, before, after, named):
    done = cli("check", "--update", target, *before, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    done = cli("check", *after, cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(named, done.stdout), done.stdout


@pytest.mark.releases
@pytest.mark.parametrize(("release", "is_broken"), [("1.0.29", True), ("1.0.30", False)])
def test_mars_kept_the_gradient_tensor(cli, release, is_broken):
    done = cli("run", "timm.optim:Mars", *TIMM, *layer(f"timm=={release}"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("set_to_none=False" in done.stdout) == is_broken
    assert f"timm {release}" in done.stdout
