"""The report as a reader meets it, in a real browser."""

import re

import browser
import msgspec
import pytest
from msgspec.structs import replace

from optconform.gate import concerns
from optconform.reports import files, html
from optconform.reports.findings import Finding
from optconform.reports.model import Environment, Results

HOSTILE = "</script></svg><img src=x onerror=alert(1)>\"'{{7*7}}$\\frac$"
UNFOLD = "for (const fold of document.querySelectorAll('details')) fold.open = true"

TEXTS = """
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const texts = [];
    while (walker.nextNode()) {
        if (walker.currentNode.parentElement.checkVisibility()) texts.push(walker.currentNode);
    }
    const boxes = (node, start = 0, end = node.length) => {
        const range = new Range();
        range.setStart(node, start);
        range.setEnd(node, end);
        return [...range.getClientRects()];
    };
"""
FIRST_SCREEN = f"""() => {{ {TEXTS}
    const seen = texts.filter((node) => boxes(node).some((box) => box.bottom > 0 && box.top < innerHeight));
    return seen.map((node) => (node.previousSibling?.nodeName === "WBR" ? "" : " ") + node.data).join("");
}}"""
WITHOUT_CODE = f"""() => {{ {TEXTS}
    return texts.filter((node) => !node.parentElement.closest("code")).map((node) => node.data).join(" ");
}}"""
BROKEN_NUMBERS = f"""() => {{ {TEXTS}
    return texts.filter((node) => !node.parentElement.closest("pre")).flatMap((node) =>
        [...node.data.matchAll(/\\d[\\d.]+\\d/g)]
            .filter((number) => boxes(node, number.index, number.index + number[0].length).length > 1)
            .map((number) => number[0]));
}}"""
FOCUS_IS_BELOW_THE_FILTER = """
    document.activeElement.getBoundingClientRect().bottom >
        document.querySelector(".filter").getBoundingClientRect().bottom
"""


@pytest.fixture(scope="module")
def measured(cli, tmp_path_factory):
    out = tmp_path_factory.mktemp("measured")
    assert cli("run", "torch.optim.SGD", "--out", out).returncode == 0
    return concerns.merge([files.load(out / "results.json")])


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
    file.write_text(html.render(concerns.merge([results])), encoding="utf-8")
    return file


def shown(page, selector):
    return page.locator(f"{selector} >> visible=true").all_inner_texts()


def first_screen(page):
    """The text that a reader sees without scrolling."""
    return " ".join(page.evaluate(FIRST_SCREEN).split())


def facts(card):
    return dict(zip(*(card.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True))


@pytest.mark.thorough
def test_a_run_opens_with_the_worst_fault_and_what_to_do(sgd_run):
    with browser.opened(sgd_run / "report.html") as page:
        assert "tf.keras.optimizers.SGD follows momentum rule 1" in page.inner_text("h1")
        assert re.search("become NaN.*loss scaling.*fused=False.*strides.*fused=False", first_screen(page))
        last = page.locator("#attention .finding").last
        assert "writes into the gradient" in last.inner_text()
        assert facts(last)["What to do"] == "Use foreach=False."
        assert "On a GPU, torch takes foreach by default." in facts(last)["Who it affects"]

        assert shown(page, ".rule-1 .members a") == ["tf.keras.optimizers.SGD"]
        assert "torch.optim.SGD" in shown(page, ".rule-2 .members a")
        expected_1, expected_2, measured_1, measured_2 = shown(page, ".weights tbody")
        assert expected_1 == measured_1 != measured_2 == expected_2
        captions = shown(page, "#momentum figcaption")
        assert "A constant learning rate\nThe rules coincide." in captions
        assert "A drop in the learning rate\nThe rules end 1.2 apart." in captions
        assert page.locator("#momentum svg").count() == len(captions) == 8

        assert shown(page, "#traits tbody th a")[0] == "momentum rule"
        defaults = page.locator("#traits tr", has_text="default learning rate")
        assert defaults.locator("td a").all_inner_texts() == ["0.01", "0.001"]

        page.evaluate(UNFOLD.replace("'details'", "'details:not([data-scope]:not(:last-of-type))'"))
        ledger = page.locator(
            "[data-scope^='torch.optim.SGD'] tr", has_text=re.compile("rule\\s*confirmation[^:]")
        )
        assert "confirmed" in ledger.inner_text() and "no known rule" not in ledger.inner_text()
        skipped = page.locator("[data-scope^='torch.optim.SGD'] tr p", has_text="no known rule")
        assert "on fused" in skipped.inner_text()
        prose = page.evaluate(WITHOUT_CODE)
        assert not re.findall(r"coordinate|\bbound\b|trajector|recording:|error 0|yardstick", prose)
        browser.assert_sound(page)


@pytest.mark.thorough
def test_the_filter_says_which_warnings_apply(sgd_run):
    def warnings(words):
        page.fill("#filter", words)
        return " ".join(shown(page, "#attention :is(h3, [data-none])"))

    with browser.opened(sgd_run / "report.html") as page:
        total = page.locator("#attention .finding").count()
        assert "writes into the gradient" in warnings("SGD nesterov")
        for words in ("SGD fused momentum", "torch.optim.SGD(momentum=0.9, fused=True)"):
            assert "become NaN" in warnings(words) and "writes into" not in warnings(words)
        assert "It may not have been measured." in warnings("Lion")
        assert warnings("SGD tensorflow") == "Nothing needs attention for this."
        page.reload()
        assert page.input_value("#filter") == "SGD tensorflow"
        assert page.inner_text("nav a[href='#attention']") == f"Needs attention 0 of {total}"
        assert shown(page, "#attention [data-none]") == ["Nothing needs attention for this."]


@pytest.mark.thorough
def test_links_open_on_their_entry_and_the_focus_stays_in_view(sgd_run):
    with browser.opened(sgd_run / "report.html") as page:
        page.locator("#attention .finding", has_text="become NaN").get_by_role("link", name="link").press(
            "Enter"
        )
        address = page.url
        page.goto("about:blank")
        page.goto(address)
        assert re.search(r"become NaN.*At step \d.*measured ", first_screen(page))
        page.locator(".finding:target dd a").first.press("Enter")
        assert re.search(r"torch.optim.SGD Answer, and where.*fits no known rule", first_screen(page))

        for width in (browser.WIDE, browser.NARROW):
            page.set_viewport_size({"width": width, "height": 500})
            page.locator("#traits a").last.evaluate(
                "link => link.closest('section').nextElementSibling.scrollIntoView()"
            )
            page.locator("#not-measured summary").first.focus()
            for _ in range(12):
                page.keyboard.press("Shift+Tab")
                assert page.evaluate(FOCUS_IS_BELOW_THE_FILTER)
        page.evaluate(UNFOLD.replace("'details'", "'#attention details, #traits details'"))
        assert not page.evaluate(BROKEN_NUMBERS)


@pytest.mark.thorough
def test_it_reads_without_javascript_and_in_print(sgd_run):
    with browser.opened(sgd_run / "report.html", script=False) as page:
        assert not page.locator("#filter").is_visible()
        card = page.locator("#attention .finding", has_text="become NaN")
        card.locator("summary").click()
        assert "import torch" in card.inner_text() and card.locator("svg").is_visible()
    with browser.opened(sgd_run / "report.html", scheme="dark") as page:
        ink = "getComputedStyle(document.querySelector('svg text')).fill"
        dark = page.evaluate(ink)
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.evaluate(ink) != dark and not page.locator("#filter").is_visible()
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
        assert page.locator("#attention details:not([open])").count() == 0


@pytest.mark.thorough
def test_a_failing_check_says_first_what_changed(edited):
    with browser.opened(edited / "new" / "report.html") as page:
        assert page.inner_text("h1").startswith("Behaviour changed in mine.py:Mine")
        assert re.search(r"What changed mine.py:Mine: .*rule.* \d+%.*What to do", first_screen(page))
        card = page.locator("#changed .finding").first
        assert facts(card)["Before"].startswith("rule-2: v ← αv + g")
        assert facts(card)["Now"].startswith("rule-1: v ← αv − ηg")
        assert card.locator("svg").is_visible()
        assert "--update" in shown(page, "#changed > pre")[0]
        browser.assert_sound(page)


@pytest.mark.thorough
def test_a_waiver_a_pass_and_an_incomplete_run_each_say_so(cli, edited, tmp_path):
    def said(new, *options, status):
        done = cli("diff", edited / "base.json", new, *options, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        with browser.opened(tmp_path / "optconform-out" / "report.html") as page:
            return first_screen(page)

    text = said(edited / "old" / "results.json", status=0)
    assert "Unchanged Nothing changed in mine.py:Mine." in text and "--update" not in text

    (tmp_path / "waivers.toml").write_text('[[waiver]]\ntarget = "mine.py:*"\nreason = "We retuned it."\n')
    text = said(edited / "new" / "results.json", "--waivers", "waivers.toml", status=0)
    assert re.search(
        r"apart from \d+ waived change.*Waived mine.py:Mine: .*Waived because We retuned it.", text
    )
    assert "Unchanged" not in text

    cut_short = files.load(edited / "old" / "results.json")
    cut_short.problems = ["other.py:Slow: no answer in 30 s"]
    (tmp_path / "cut.json").write_bytes(files.results_bytes(cut_short))
    text = said("cut.json", status=3)
    assert re.search("Incomplete The run is incomplete.*did not finish.*no answer in 30 s", text)
    assert "Nothing changed" not in text


@pytest.mark.thorough
def test_merged_results_lead_with_what_differs(cli, edited, tmp_path):
    for name, version in [("old", "2.9"), ("new", "2.10")]:
        results = files.load(edited / name / "results.json")
        results.environments = [Environment("3.11", {"torch": version})]
        (tmp_path / f"{name}.json").write_bytes(files.results_bytes(results))
    done = cli("report", "new.json", "old.json", "--out", "out", cwd=tmp_path)
    assert done.returncode == 0 and "Changed with torch 2.9 → 2.10" in done.stdout
    with browser.opened(tmp_path / "out" / "report.html") as page:
        assert re.search(
            r"The versions differ.*torch 2.9 → 2.10.*mine.py:Mine: .*rule.* \d+%", first_screen(page)
        )
        assert facts(page.locator("#versions .finding").first)["Now"].startswith("rule-1")
        browser.assert_sound(page)


def test_names_and_messages_stay_text(measured, tmp_path):
    text = files.results_bytes(measured).decode()
    for word in ["torch.optim.SGD", "foreach", "step-drop", "overwritten", "learning rate", "+cpu"]:
        text = text.replace(word, word + msgspec.json.encode(HOSTILE).decode()[1:-1])
    (tmp_path / "hostile.json").write_text(text, encoding="utf-8")
    results = files.load(tmp_path / "hostile.json")
    results.problems = [HOSTILE + "\x00\ud800"]
    results.findings.append(Finding(HOSTILE, HOSTILE, HOSTILE, HOSTILE, "error", HOSTILE, HOSTILE))
    with browser.opened(written(tmp_path, results)) as page:
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
        for selector in ["header .card", "#attention", "#momentum .legend", "#traits", "#findings"]:
            assert HOSTILE in "".join(page.locator(selector).all_inner_texts()), selector


@pytest.mark.thorough
def test_a_baseline_has_a_report_without_figures(edited, tmp_path):
    text = browser.check(written(tmp_path, files.load(edited / "base.json")))
    assert "mine.py:Mine follows momentum rule 2" in text and "Under each schedule" not in text


def test_an_incomplete_run_cannot_look_complete():
    problem = "Could not import torch: it crashed"
    page = html.render(Results(environments=[Environment("3.11", {})], findings=[], problems=[problem]))
    assert re.search(f"(?s)Incomplete.*{problem}.*</header>", page)
    assert "nothing needs attention" not in page


@pytest.mark.thorough
def test_damaged_evidence_costs_only_its_figure_or_script(measured):
    exhibits = [replace(each, curves={"measured": [[1.0], []]}) for each in measured.exhibits]
    scenarios = {key: {"options": 3, "inputs": key} for key in measured.scenarios}
    page = html.render(concerns.merge([replace(measured, exhibits=exhibits, scenarios=scenarios)]))
    assert "At step 1" in page and "There is no script" in page and "import torch" not in page


@pytest.mark.thorough
def test_the_size_is_bounded_and_no_link_is_left_dangling(measured):
    long = "<&>" * 400
    more = [
        Finding(f"{i}{long}", "default", "float32", long, "error", detail=f"{i}{long}", failure="raises")
        for i in range(600)
    ]
    page = html.render(replace(measured, findings=measured.findings + more, skipped=[long] * 1000))
    assert len(page.encode()) <= html.LARGEST and "did not fit here" in page
    assert set(re.findall(r'href="#([\w-]+)"', page)) <= set(re.findall(r' id="([\w-]+)"', page))


@pytest.mark.thorough
def test_a_factory_gets_one_verdict_and_its_recipe_is_shown(cli, repository, tmp_path):
    done = cli("run", "examples/train.py:make_optimizer", "--out", tmp_path, cwd=repository)
    assert done.returncode == 0, done.stdout + done.stderr
    with browser.opened(tmp_path / "report.html") as page:
        assert re.search(
            "follows momentum rule 2.*sets up.*CosineAnnealingLR.*weight_decay=0.0005", first_screen(page)
        )
        page.evaluate(UNFOLD)
        assert [title for title in shown(page, ".weights caption b") if "Measured" in title] == [
            "Measured: rule 2"
        ]


@pytest.mark.thorough
def test_an_edited_schedule_is_drawn_on_the_first_screen_with_what_to_do(cli, repository, tmp_path):
    source = (repository / "examples" / "torch" / "per_epoch.py").read_text()
    (tmp_path / "train.py").write_text(source)
    assert cli("check", "python train.py", "--update", cwd=tmp_path).returncode == 0
    (tmp_path / "train.py").write_text(source.replace("[30, 60]", "[20, 60]"))
    assert cli("check", cwd=tmp_path).returncode == 1
    with browser.opened(tmp_path / "optconform-out" / "report.html") as page:
        assert re.search(r"to \[20, 60\].*What to do.*undo the edit.*before.*now", first_screen(page))
        assert not page.locator("#changed .finding details").count()
        browser.assert_sound(page)


@pytest.mark.slow
def test_a_failed_port_says_so_first_and_why(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef make(model):\n    return torch.optim.RMSprop(model.parameters())\n"
    )
    done = cli("port", "mine.py:make", "--to", "optax", "--steps", "50", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    with browser.opened(tmp_path / "optconform-out" / "report.html") as page:
        assert re.search("There is no optax port.*rule of rmsprop.*by hand", first_screen(page)), (
            first_screen(page)
        )
        browser.assert_sound(page)


@pytest.mark.slow
def test_a_real_upgrade_says_how_much_and_for_whom(cli, tmp_path):
    for arguments, status in [
        (["optax.adabelief", "--update", "--with=optax==0.2.3"], 0),
        (["--with=optax==0.2.4"], 1),
    ]:
        done = cli("check", *arguments, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
    with browser.opened(tmp_path / "optconform-out" / "report.html") as page:
        said = r"0.2.3 → 0.2.4.*What changed optax.adabelief: updates are up to \d+% larger.*Everyone"
        assert re.search(said, first_screen(page)), first_screen(page)
