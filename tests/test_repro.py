"""The report's scripts, run against the real frameworks with optconform out of reach."""

import ast
import html
import json
import re
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from optconform.reports import files
from optconform.reports.findings import Gap, Question
from optconform.reports.lookup import Lookup
from optconform.reports.model import Target
from optconform.reports.repro import scripts

pytestmark = pytest.mark.thorough
MOMENTUM_RULE = Question("momentum-rule")
RUNNER = """
import contextlib, io, json, sys
sys.modules["optconform"] = None
printed = []
for script in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(script, {})
    printed.append(output.getvalue())
print(json.dumps(printed))
"""
OTHERS = [
    "tf.keras.optimizers.schedules.CosineDecay",
    "tf.compat.v1.train.exponential_decay",
    "torch.optim.lr_scheduler.StepLR",
    "optax.sgd",
    "optax.linear_schedule",
    "examples/handwritten.py:Neither",
]


@pytest.fixture(scope="module")
def outputs(cli, sgd_run, repository, tmp_path_factory):
    """The `--out` folders that the scripts come from."""
    out = tmp_path_factory.mktemp("others")
    done = cli("run", *OTHERS, "--out", out, cwd=repository)
    assert done.returncode == 0, done.stdout + done.stderr
    return [sgd_run, out]


@pytest.fixture(scope="module")
def lookup(sgd_run):
    return Lookup(files.load(sgd_run / "results.json"))


def in_report(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return [html.unescape(code) for code in re.findall(r"(?s)<pre><code>(# .*?)</code>", page)]


def replays(folder):
    """For each kind of scenario on each path, a script that expects what the adapter saw."""
    results, found = files.load(folder / "results.json"), {}
    lookup = Lookup(results)
    for finding in results.findings:
        scenario = results.scenarios.get(finding.scenario, {})
        kind = finding.target, finding.path, scenario.get("resume"), scenario.get("compose"), *scenario
        gap = next(iter(finding.rivals.values()), None)
        if finding.recording and (recording := results.recordings[finding.recording]).stride == 1:
            rows = np.frombuffer(recording.values, "<f4").reshape(-1, recording.columns + 1).tolist()
            gap = Gap(len(rows), 0, rows[-1][0], None, rows[-1][-1], None, None)
        if scenario and gap and kind not in found and np.isfinite(np.array(gap.observed, float)):
            try:
                found[kind] = scripts.script(lookup, finding, replace(gap, expected=gap.observed))
            except scripts.Inexpressible:
                continue
    return list(found.values())


def unfused(folder):
    fused = next(script for script in in_report(folder) if "[fused, float32] overflow-step" in script)
    return fused.replace(", fused=True", "")


def run(every, folder):
    """What each script prints. They share one process, so that each framework is imported once."""
    command = [sys.executable, "-X", "utf8", "-c", RUNNER]
    done = subprocess.run(command, input=json.dumps(every), capture_output=True, encoding="utf-8", cwd=folder)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def printed(outputs, repository):
    every = {unfused(outputs[0]), *(script for out in outputs for script in in_report(out) + replays(out))}
    ordered = sorted(every, key=lambda script: ("disable_eager_execution" in script, script))
    return dict(zip(ordered, run(ordered, repository), strict=True))


@pytest.mark.parametrize(
    ("about", "ending"),
    [
        ("torch.optim.SGD [fused, float32] overflow-step:first-step", r"got: nan\nDIFFERS"),
        ("torch.optim.SGD [foreach, float32] inputs", r"step 2: the gradient is OVERWRITTEN"),
        ("tf.keras.optimizers.SGD [default, float32] momentum-rule", r"-0\.515625 got: 0\.0\nDIFFERS"),
        ("examples/handwritten.py:Neither [default, float32] momentum-rule", r"got: -0\.167\d+\nDIFFERS"),
    ],
)
def test_a_reported_script_shows_its_discrepancy(outputs, printed, about, ending):
    script = next(script for folder in outputs for script in in_report(folder) if about in script)
    assert re.search(ending + r"\n\Z", printed[script]), printed[script]
    assert len(script.splitlines()) <= 50


@pytest.mark.slow
def test_the_scripts_of_keras_adam(cli, repository, tmp_path):
    assert cli("run", "tf.keras.optimizers.Adam", "--out", tmp_path).returncode == 0
    sparse = next(script for script in in_report(tmp_path) if "[default, float32] sparse-repeats" in script)
    first, *played = run([sparse, *replays(tmp_path)], repository)
    assert re.search(r"0\.364\d+ got: 0\.389\d+\nDIFFERS\n\Z", first), first
    assert played and all(output.endswith("matches\n") for output in played)


def test_every_reported_script_reproduces(outputs, printed):
    reported = [script for folder in outputs for script in in_report(folder)]
    assert len(reported) > 10
    assert not [script for script in reported if not re.search("DIFFERS|OVERWRITTEN|BROKEN", printed[script])]


def test_scripts_play_each_kind_of_scenario_as_the_adapters_do(outputs, printed):
    played = [script for folder in outputs for script in replays(folder)]
    assert len(played) > 100
    assert not [script for script in played if not printed[script].endswith("matches\n")]


def test_the_same_script_finds_no_fault_on_the_sound_path(sgd_run, printed):
    assert printed[unfused(sgd_run)].endswith("matches\n")


@pytest.mark.parametrize(("package", "path"), [("keras", "jax-jit"), ("keras", "torch"), ("tf_keras", "xla")])
def test_a_script_chooses_its_keras_and_backend(lookup, repository, package, path):
    """Every Keras follows rule 1, so one finding serves for all."""
    finding = lookup.targets["tf.keras.optimizers.SGD", 0][MOMENTUM_RULE][0]
    finding = replace(finding, target=f"{package}.optimizers.SGD", path=path)
    results = replace(lookup.results, targets={finding.target: Target("optimizer", package, "sgd")})
    script = scripts.script(Lookup(results), finding, finding.rivals["rule-2"], "rule 2")
    (output,) = run([f"{script}print({package}.backend.backend())"], repository)
    backend = "tensorflow" if package == "tf_keras" else path.removesuffix("-jit")
    assert output.endswith(f"rule 2: -0.515625 got: 0.0\nDIFFERS\n{backend}\n")


def test_a_long_run_has_a_command_in_place_of_a_script(lookup):
    finding = next(
        f
        for f in lookup.results.findings
        if (f.target, f.path, f.dtype, f.trait) == ("torch.optim.SGD", "default", "float32", "confirmation")
    )
    with pytest.raises(scripts.Inexpressible, match="do not hold its scenario"):
        scripts.script(lookup, finding, finding.gap)
    assert scripts.command(lookup, replace(finding, target="my file.py:A")) == "optconform run 'my file.py:A'"


@pytest.mark.parametrize("place", ["file", "class", "option", "value", "trait"])
def test_a_name_never_becomes_code(lookup, place):
    hostile = 'x\n\');""";injected()#'
    names = {"file": "mine", "class": "Mine", "option": "beta", "value": "a", "trait": "b", place: hostile}
    finding = next(f for f in lookup.questions(lookup.results.findings[-1])[MOMENTUM_RULE] if f.rivals)
    results = msgspec.json.decode(msgspec.json.encode(lookup.results), type=type(lookup.results))
    target = f"{names['file']}.py:{names['class']}"
    results.targets[target] = replace(results.targets[finding.target], attribute=names["class"])
    results.scenarios[finding.scenario]["options"] = {names["option"]: names["value"]}
    arguments = Lookup(results), replace(finding, target=target, kind=names["trait"]), finding.gap, hostile
    if place in ("class", "option"):
        with pytest.raises(scripts.Inexpressible, match="not a Python identifier"):
            scripts.script(*arguments)
    else:
        called = {
            node.id for node in ast.walk(ast.parse(scripts.script(*arguments))) if isinstance(node, ast.Name)
        }
        assert "Mine" in called and "injected" not in called
