"""The report as a reader meets it, in a real browser."""

import re

import browser
import msgspec
import pytest
from msgspec.structs import replace

from optconform.reports import files, html
from optconform.reports.model import Environment, Finding, Results

HOSTILE = "</script></svg><img src=x onerror=alert(1)>\"'{{7*7}}$\\frac$"
UNFOLD = "for (const fold of document.querySelectorAll('details')) fold.open = true"


@pytest.fixture(scope="module")
def measured(sgd_run):
    return files.load(sgd_run / "results.json")


@pytest.fixture(scope="module")
def edited(cli, repository, tmp_path_factory):
    """A folder with a baseline, the output `old`, and the output `new` of a check after a change of rule."""
    folder = tmp_path_factory.mktemp("edited")
    source = (repository / "examples" / "handwritten.py").read_text(encoding="utf-8")
    for name, parent, options, status in [("old", "Tutorial", ["--update"], 0), ("new", "Printed", [], 1)]:
        (folder / "mine.py").write_text(f"{source}\n\nclass Mine({parent}):\n    pass\n", encoding="utf-8")
        done = cli("check", "mine.py:Mine", "--baseline", "base.json", "--out", name, *options, cwd=folder)
        assert done.returncode == status, done.stdout + done.stderr
    return folder


def written(tmp_path, results):
    file = tmp_path / "report.html"
    file.write_text(html.render(results), encoding="utf-8")
    return file


def shown(page, selector):
    return page.locator(f"{selector} >> visible=true").all_inner_texts()


def test_a_run_opens_with_the_rules_and_shows_their_evidence(sgd_run):
    with browser.opened(sgd_run / "report.html") as page:
        assert "tf.keras.optimizers.SGD follows momentum rule 1" in page.inner_text("h1")
        order = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
        assert order == ["attention", "momentum", "traits", "not-measured", "findings"]
        assert shown(page, ".rule-1 .members a") == ["tf.keras.optimizers.SGD"]
        assert "torch.optim.SGD" in shown(page, ".rule-2 .members a")
        expected_1, expected_2, measured_1, measured_2 = shown(page, ".weights tbody")
        assert expected_1 == measured_1 != measured_2 == expected_2
        captions = shown(page, "#momentum figcaption")
        assert "Constant rate\nThe rules coincide." in captions
        assert any(caption.startswith("Rate drop\nThe rules part at step 11") for caption in captions)
        assert page.locator("#momentum svg").count() == len(captions) == 8
        assert shown(page, ".matrix tbody th a")[0] == "momentum-rule"
        page.evaluate(UNFOLD.replace("'details'", "'details:not([data-scope]:not(:last-of-type))'"))
        browser.assert_sound(page)


def test_the_filter_and_the_links_work_by_keyboard(sgd_run):
    with browser.opened(sgd_run / "report.html") as page:
        page.get_by_label("Filter").press_sequentially("torch DAMPENING")
        rows = shown(page, "tbody th a")
        assert len(rows) > 1 and all("dampening" in row for row in rows)
        assert page.inner_text("#matches") == f"{len(rows)} matches"
        page.fill("#filter", "no such thing")
        assert (page.inner_text("#matches"), shown(page, "h2")) == ("No matches", [])
        page.fill("#filter", "")
        page.locator(".matrix").get_by_role("link", name="decoupled-before").press("Enter")
        assert shown(page, "tr:target")[0].split()[:2] == ["weight-decay", "decoupled-before"]
        page.reload()
        assert page.locator("tr:target").is_visible()
        page.locator(".matrix").get_by_role("link", name="momentum-rule").first.press("Enter")
        (card,) = shown(page, ".card:target")
        assert all(
            part in card for part in ["v ← αv − ηg", "v ← αv + g", "Step 2, coordinate 0", "times what"]
        )


def test_it_reads_without_javascript_and_in_print(sgd_run):
    with browser.opened(sgd_run / "report.html", script=False) as page:
        assert not page.locator("#filter").is_visible()
        page.locator("#attention > details > summary", has_text="bfloat16").click()
        assert "The parameter does not move at all." in page.inner_text("#attention")
        assert page.locator("#attention svg >> visible=true").count() == 1
    with browser.opened(sgd_run / "report.html", scheme="dark") as page:
        ink = "getComputedStyle(document.querySelector('svg text')).fill"
        dark = page.evaluate(ink)
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.evaluate(ink) != dark and not page.locator("#filter").is_visible()
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert page.locator("#attention > details:not([open])").count() == 0


def test_a_failing_check_says_first_what_changed(edited):
    with browser.opened(edited / "new" / "report.html") as page:
        assert page.inner_text("h1").startswith("Behaviour changed in mine.py:Mine")
        assert shown(page, "h2")[0] == "What changed"
        card = page.locator("#changed details.card").first
        facts = dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
        assert facts["Before"].startswith("rule-2: v ← αv + g") and facts["Now"].startswith(
            "rule-1: v ← αv − ηg"
        )
        # Step 2 of the impulse probe: −3/16 − 3/4 · 7/16 under rule 2, and −3/16 − 3/4 · 3/16 under rule 1.
        assert facts["First difference"] == "Step 2, coordinate 0: before -0.515625, now -0.328125"
        assert card.locator("svg").is_visible()
        assert "--update" in shown(page, "#changed > pre")[0]
        browser.assert_sound(page)


def test_merged_results_have_a_column_for_each_version(cli, edited, tmp_path):
    for name, version in [("old", "2.9"), ("new", "2.10")]:
        results = files.load(edited / name / "results.json")
        results.environments = [Environment("3.11", {"torch": version})]
        (tmp_path / f"{name}.json").write_bytes(msgspec.json.encode(results))
    assert cli("report", "new.json", "old.json", "--out", "out", cwd=tmp_path).returncode == 0
    with browser.opened(tmp_path / "out" / "report.html") as page:
        heads = [head.partition("\n")[0] for head in shown(page, "#versions thead th")]
        assert heads[1:] == ["torch 2.9", "torch 2.10"]
        rows = {
            tuple(row.locator("td a").all_inner_texts()) for row in page.locator("#versions tbody tr").all()
        }
        assert {("rule-2", "rule-1"), ("trajectory A", "trajectory B")} <= rows
        assert "recording:defaults" not in page.inner_text("#versions"), (
            "at a constant rate only rounding differs"
        )
        browser.assert_sound(page)


def test_names_and_messages_stay_text(measured, tmp_path):
    text = msgspec.json.encode(measured).decode()
    for word in ["torch.optim.SGD", "foreach", "step-drop", "overwritten", "learning rate", "+cpu"]:
        text = text.replace(word, word + msgspec.json.encode(HOSTILE).decode()[1:-1])
    results = msgspec.json.decode(text, type=Results)
    results.problems = [HOSTILE + "\x00\ud800"]
    results.findings.append(Finding(HOSTILE, HOSTILE, HOSTILE, HOSTILE, "error", HOSTILE, HOSTILE))
    with browser.opened(written(tmp_path, results)) as page:
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        for selector in ["header .card", "#attention", "#momentum .legend", "#traits", "#findings"]:
            assert HOSTILE in "".join(page.locator(selector).all_inner_texts()), selector


def test_a_baseline_has_a_report_without_figures(edited, tmp_path):
    text = browser.check(written(tmp_path, files.load(edited / "base.json")))
    assert "mine.py:Mine follows momentum rule 2" in text and "Trajectories" not in text


def test_an_incomplete_run_cannot_look_complete():
    problem = "Could not import torch: it crashed"
    page = html.render(Results(environments=[Environment("3.11", {})], findings=[], problems=[problem]))
    assert re.search(f"(?s)Incomplete.*{problem}.*</header>", page)
    assert "Everything that was asked for" not in page


def test_damaged_evidence_costs_only_its_figure_or_script(measured):
    exhibits = [replace(each, curves={"measured": [[1.0], []]}) for each in measured.exhibits]
    scenarios = {key: {"options": 3, "inputs": key} for key in measured.scenarios}
    page = html.render(replace(measured, exhibits=exhibits, scenarios=scenarios))
    assert "First difference" in page and "There is no script" in page and "import torch" not in page


def test_the_size_is_bounded_and_no_link_is_left_dangling(measured):
    long = "<&>" * 400
    more = [
        Finding(f"{i}{long}", "default", "float32", long, "error", detail=f"{i}{long}", failure="raises")
        for i in range(600)
    ]
    page = html.render(replace(measured, findings=measured.findings + more, skipped=[long] * 1000))
    assert len(page.encode()) <= html.LARGEST and "did not fit here" in page
    assert set(re.findall(r'href="#([\w-]+)"', page)) <= set(re.findall(r' id="([\w-]+)"', page))
