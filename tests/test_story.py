"""The terminal, summary.md and junit.xml tell one story. These tests are on plain data."""

import io
import math
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.console import Console

from optconform.adapters import paths
from optconform.reports import html, junit, markdown, phrases, terminal, wrapping
from optconform.reports.changes import Cause, Change
from optconform.reports.comparison import Comparison
from optconform.reports.findings import Case, Finding
from optconform.reports.html import figures
from optconform.reports.lookup import Lookup
from optconform.reports.model import Environment, Results, Target
from optconform.reports.outline import Outline
from optconform.reports.recipe import StoredOptimizer, StoredRecipe
from optconform.reports.repro import scripts

ACCEPT = "optconform check --update --baseline " + "deep/" * 30 + "baseline.json"


def run(*findings, version="1.0", **fields):
    targets = {finding.target: Target("optimizer", "toy") for finding in findings}
    environments = [Environment("3.11", {"toy": version, "numpy": "2.0"})]
    return Results(environments=environments, findings=list(findings), targets=targets, **fields)


def found(kind, answer, target="toy.A", path="default", dtype="float32", **fields):
    return Finding(target, path, dtype, kind, fields.pop("status", "identified"), answer, **fields)


def cause(what, target="toy.A", **fields):
    finding = found("family", "sgd", target)
    return Cause(target, what, [Change("changed", finding, finding, "")], **fields)


def compared(**fields):
    findings = [found("family", "sgd"), found("family", "sgd", "toy.B")]
    new = run(*findings, version="2.0", seconds={"toy.A": 1.25}, problems=fields.pop("problems", []))
    fields = {"failures": [], "notices": [], "accept": ACCEPT, **fields}
    return Comparison(old=run(*findings), new=new, compared=2, **fields)


def printed(results, comparison=None):
    console = Console(file=io.StringIO(), width=wrapping.WIDTH)
    terminal.show(console, results, comparison)
    return console.file.getvalue()


def renderings(results, comparison=None):
    """Each as one line of plain text."""
    xml = ElementTree.fromstring(junit.render(results, comparison))
    unmarked = re.sub(r"\\(.)", r"\1", markdown.render(results, comparison))
    return [
        " ".join(text.split()) for text in (printed(results, comparison), unmarked, " ".join(xml.itertext()))
    ]


def test_each_says_what_changed_for_whom_and_what_to_do_worst_first():
    worst = cause("parameters do not move", affects="Runs in half precision.", advice="Use `fused=False`.")
    comparison = compared(
        failures=[worst, cause("updates are 4% smaller")], covered="Two optimizers.", not_covered=["its EMA"]
    )
    for text in renderings(comparison.new, comparison):
        assert re.search("do not move.*half precision.*`fused=False`.*4% smaller", text)
        for words in (
            "Behaviour changed in toy.A, in 2 ways.",
            "toy 1.0 → 2.0",
            "Two optimizers.",
            "its EMA",
        ):
            assert words in text
        assert ACCEPT in text


@pytest.mark.parametrize(
    ("fields", "headline", "failures", "errors"),
    [
        ({}, "Nothing changed in toy.A and toy.B.", 0, 0),
        ({"failures": [cause("it moved")]}, "Behaviour changed in toy.A, in 1 way.", 1, 0),
        ({"failures": [cause("it moved")], "accepted": True}, "in 1 way: accepted.", 0, 0),
        ({"waived": [cause("it moved", waiver="We know.")]}, "apart from 1 waived change.", 0, 0),
        ({"problems": ["toy.B hung"]}, "The run is incomplete", 0, 1),
    ],
)
def test_junit_fails_exactly_when_the_command_does(fields, headline, failures, errors):
    comparison = compared(**fields)
    assert all(headline in text for text in renderings(comparison.new, comparison))
    suite = ElementTree.fromstring(junit.render(comparison.new, comparison)).find("testsuite")
    assert (suite.get("failures"), suite.get("errors")) == (str(failures), str(errors))
    assert bool(comparison.exit_status) == bool(failures or errors)
    assert [each.get("time") for each in (suite, *suite)] == ["1.250", "1.250", "0.000", "0.000"]
    assert (ACCEPT in printed(comparison.new, comparison)) == bool(failures)


def test_a_run_that_never_started_says_why():
    results = Results(
        environments=[Environment("3.11", {})], findings=[], problems=["There is no file a.py."]
    )
    for text in renderings(results):
        assert "Nothing was measured." in text and "There is no file a.py." in text


def test_a_target_that_did_not_load_is_not_counted_as_measured():
    unloaded = found("load", "", "a.py:B", status="error", failure="raises")
    assert "Nothing was measured." in printed(run(unloaded, problems=["no module"]))
    text = printed(run(unloaded, found("family", "sgd"), problems=["no module"]))
    assert "The run is incomplete. Measured toy.A." in text


def test_the_page_lists_the_unchecked_parts_of_a_recipe_as_not_measured():
    results = run(found("family", "sgd"), outlines={"toy.A": Outline("SGD", not_checked=["its EMA"])})
    assert "toy.A: its EMA" in html.render(results).partition('id="not-measured"')[2]


def test_an_event_with_the_value_1_keeps_it():
    case = Case(events={"resume-at": 1, "late": True})
    assert phrases.circumstances(found("recording", "", case=case)) == "resume at: 1, late"


def test_the_table_fits_and_has_no_blank_rule():
    long = "tf.keras.optimizers.schedules.PiecewiseConstantDecay"
    results = run(
        found("family", "adam"),
        found("bias-correction", "none"),
        found("epsilon", "before-correction"),
        found("weight-decay", "decoupled-before"),
        found("confirmation", "confirmed"),
        found("shape", "follows", long, case=Case("exponential")),
        found("family", "", "toy.Odd", status="unknown"),
        found("recording", "", "toy.Other", status="recorded", recording="a"),
        selection=["toy.Other"],
    )
    table = printed(results).partition("\n\n")[0]
    assert max(map(len, table.splitlines())) <= 100 and "error" not in table
    for target, rule in [
        ("toy.A", "Adam, no bias correction"),
        (long, "exponential schedule"),
        ("toy.Odd", "fits no known rule"),
        ("toy.Other", "no named rule; recorded"),
    ]:
        assert re.search(f"{target} .*{rule}", table), table


@given(st.lists(st.text("abc.=-", min_size=1, max_size=40), min_size=1, max_size=40))
def test_only_a_command_is_wider_than_100_columns(words):
    text = " ".join(words)
    comparison = compared(failures=[cause(text, affects=text, advice=f"Run:\n    {ACCEPT}")], covered=text)
    wide = [line.strip() for line in printed(comparison.new, comparison).splitlines() if len(line) > 100]
    assert wide == [ACCEPT, ACCEPT]


def test_paths_and_dtypes_are_listed_only_together_as_they_ran():
    ran = [("default", "float32"), ("default", "bfloat16"), ("fused", "float32"), ("xla", "float32")]
    findings = [found("confirmation", "confirmed", path=path, dtype=dtype) for path, dtype in ran]
    assert phrases.places(findings) == "on default in bfloat16 and float32; on fused and xla in float32"


@pytest.mark.parametrize(
    ("names", "when", "way_out"),
    [
        (["cuda-fused", "fused"], "with `fused=True`", "Use `fused=False`."),
        (["cuda-fused"], "with `fused=True` on CUDA", "Use `fused=False`."),
        (["cuda", "cuda-single", "cuda-fused"], "on CUDA", ""),
        (["foreach", "default"], "in plain eager execution or with `foreach=True`", ""),
        (
            ["fit", "xla", "function"],
            "under `tf.function`, XLA or `model.fit`",
            "Compile the model with `run_eagerly=True`.",
        ),
        ([], "", ""),
    ],
)
def test_several_paths_are_one_phrase_and_advice_leaves_them_all(names, when, way_out):
    assert (paths.when(names), paths.way_out(names)) == (when, way_out)


def test_the_command_for_a_second_optimizer_runs_its_script():
    finding = found("family", "sgd", "python gan.py / optimizer 2")
    results = run(finding)
    recipe = StoredRecipe({}, [StoredOptimizer("SGD", {}, [])] * 2)
    results.targets["python gan.py"] = Target("recipe", "toy", recipe=recipe)
    assert scripts.command(Lookup(results), finding) == "optconform run 'python gan.py'"


@pytest.mark.parametrize(
    ("size", "words"),
    [(1, "100% of"), (0.0412, "4.1% of"), (1e-8, "less than 0.01% of"), (1234.5, "1,200 times")],
)
def test_a_size_is_a_share_of_the_update(size, words):
    assert phrases.share(size) == f"{words} the update"


def test_markdown_shows_options_as_code_and_all_else_as_typed():
    hostile = "<img src=x> [a](b) @me `<b>` `x=1`"
    results = run(found("family", "sgd"))
    text = markdown.render(replace(results, concerns=[cause(hostile)]))
    assert r"&lt;img src=x&gt; \[a\](b) @&zwj;me \`&lt;b&gt;\` `x=1`" in text


@given(st.lists(st.floats() | st.none(), min_size=1, max_size=6))
def test_a_plot_of_any_numbers_stays_in_its_frame(values):
    drawn = figures.plot("d", [figures.Curve("", range(len(values)), values, style="joined")])
    line = ElementTree.fromstring(str(drawn)).find("g/path[@class='joined']")
    points = re.findall(r"[ML](\S+) ([^ML]+)", line.get("d")) if line is not None else []
    assert len(points) == sum(value is not None and math.fabs(value) < 1e300 for value in values)
    assert all(0 <= float(x) <= 340 and 0 <= float(y) <= 200 for x, y in points)
