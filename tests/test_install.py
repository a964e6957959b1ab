"""The usual test run is on a wheel that tox builds from the sdist. This covers the other way to install."""

import subprocess
import sys

import pytest
from uv import find_uv_bin


@pytest.mark.slow
def test_from_a_git_url(cli, repository, tmp_path):
    site = tmp_path / "site"
    install = ["pip", "install", "-p", sys.executable, "--no-deps", "--target", site]
    subprocess.run([find_uv_bin(), *install, f"git+{repository.as_uri()}"], check=True)
    assert {item.name for item in site.iterdir() if item.is_dir() and "." not in item.name} == {
        "optconform",
        "bin",
    }
    targets = ["torch.optim.SGD", repository / "tests" / "octave" / "rule_1.m"]
    done = cli("run", *targets, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert "rule_1.m follows momentum rule 1; torch.optim.SGD follows momentum rule 2" in done.stdout
    assert "<svg" in (tmp_path / "optconform-out" / "report.html").read_text(encoding="utf-8")
