"""`bisect` names the first release that changed, and measures few to find it."""

import math
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optconform.gate.bisect import search


def searched(count, first_bad, broken=()):
    asked = []

    def has_changed(version):
        asked.append(version)
        return None if int(version) in broken else int(version) >= first_bad

    return search([str(number) for number in range(count)], has_changed), asked


@given(st.integers(2, 200), st.data())
def test_it_finds_the_first_change_by_halving(count, data):
    first_bad = data.draw(st.integers(1, count - 1))
    found, asked = searched(count, first_bad)
    assert found == (str(first_bad - 1), str(first_bad))
    assert len([version for version in asked if version != str(count - 1)]) <= math.ceil(math.log2(count - 1))


@given(st.integers(2, 30), st.integers(1, 31), st.sets(st.integers(1, 30)))
def test_it_steps_around_releases_that_cannot_be_measured(count, first_bad, broken):
    (good, bad), asked = searched(count, first_bad, broken)
    usable = [number for number in range(count) if number not in broken]
    assert int(good) == max(number for number in usable if number < first_bad)
    assert bad == next((str(number) for number in usable if number >= first_bad), None)
    assert len(asked) == len(set(asked))


def write_release(folder, version, source):
    info = f"toy-{version}.dist-info"
    with zipfile.ZipFile(folder / f"toy-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "toy.py,,\n")


@pytest.mark.thorough
def test_the_command_skips_a_release_that_does_not_import(cli, repository, tmp_path):
    plugin = repository / "tests" / "plugin"
    source = (plugin / "toy.py").read_text(encoding="utf-8")
    changed = source.replace("self.lr *", "1.5 * self.lr *")
    assert changed != source
    releases = {"2.0": source, "2.1": source, "2.2": "import missing", "2.3": source, "2.4": changed}
    for version, text in {**releases, "2.10": changed}.items():
        write_release(tmp_path, version, text)
    env = {
        "PYTHONPATH": str(plugin),
        "UV_FIND_LINKS": str(tmp_path),
        "UV_OFFLINE": "1",
        "OPTCONFORM_CACHE": str(tmp_path / "cache"),
    }
    done = cli("bisect", "toy.Momentum", "--package", "toy", "--good", "2.0", "--bad", "2.10", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "toy 2.2: skipped" in done.stdout and "missing" in done.stdout
    assert "The first release that changed is toy 2.4" in done.stdout
    done = cli("bisect", "toy.Momentum", "--package", "toy", "--good", "2.0", "--bad", "9.9", env=env)
    assert done.returncode == 2 and "The newest is 2.10" in done.stderr


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [("0.2.8", "0.2.2", "must be an older release"), ("old", "1", "Give one release")],
)
def test_it_refuses_versions_that_make_no_range(cli, good, bad, words):
    done = cli("bisect", "optax.sgd", "--package", "optax", "--good", good, "--bad", bad)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.slow
def test_adabelief_changed_in_optax_0_2_4(cli):
    done = cli("bisect", "optax.adabelief", "--package", "optax", "--good", "0.2.2", "--bad", "0.2.8")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The first release that changed is optax 0.2.4" in done.stdout
    assert len(re.findall(r"^optax \S+: (?:un)?changed", done.stdout, re.M)) <= 3
