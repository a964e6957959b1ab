"""Whatever is in a results file, a baseline or a waivers file, only `BadInput` comes of reading it."""

import copy
import io
import json
import os

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from rich.console import Console
from zoo.project import Project

from optconform.errors import BadInput
from optconform.gate import baselines, check, waivers
from optconform.gate import compare as gate
from optconform.reports import baseline, files, html, junit, markdown, table, terminal

WAIVERS = b'[[waiver]]\ntarget = "toy.*"\ntrait = "recording:*"\nreason = "we set the rate"\n'
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 100))
REMOVED = object()
ODD = st.sampled_from(
    [
        REMOVED,
        None,
        True,
        -1,
        0,
        1,
        2**70,
        1e308,
        -1e-320,
        "",
        " | ",
        "\x00\x1b[<&",
        "AAAA",
        [],
        {},
        [[]],
        [None],
    ]
)


def fuzz(examples):
    """Shrinking a damaged file takes minutes, and the traceback says enough."""
    return settings(max_examples=examples, phases=[Phase.generate])


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """The bytes of a baseline, and of the results of a later release that changed and partly broke."""
    project = Project(tmp_path_factory.mktemp("good"))
    project.run(0, "check", "--update", "toy.Momentum")
    toy = project.site / "toy.py"
    toy.write_text(toy.read_text().replace("lr=0.01", "lr=0.125").replace("+= self.", "+= 1.5 * self."))
    (project.out / "results.json").rename(project.folder / "same.json")
    project.run(1, "check")
    return {
        "baseline": project.baseline.read_bytes(),
        "results": (project.folder / "same.json").read_bytes(),
        "changed": (project.out / "results.json").read_bytes(),
    }


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


def loaded(file, content, reader=check.load):
    """What the file holds, or None if it is refused by name."""
    file.write_bytes(content)
    try:
        return reader(file)
    except BadInput as error:
        assert str(file) in str(error)


def use(results, other, page):
    """Does with results that loaded all that the commands do. The page is slow, so it is optional."""
    shown = [(results, None), (files.merge([other, results]), None)]
    if len(results.environments) == 1:
        shown += [(new, gate.compare(old, new)) for old, new in [(results, other), (other, results)]]
        assert baseline.encode(baselines.accepted(results, other))
    for new, comparison in shown:
        terminal.show(Console(file=io.StringIO()), new, comparison)
        assert junit.render(new, comparison) and markdown.render(new, comparison)
    assert table.csv(results.rows())
    assert not page or all(html.render(*pair).encode() for pair in (shown[0], shown[-1]))


def places(value, shape=()):
    """Each place in a JSON value, as its container, its key and what sort of place it is."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        is_field = isinstance(key, str) and key.isidentifier() and key.islower()
        own = (*shape, key if is_field or (isinstance(key, int) and len(value) <= 6) else "*")
        yield value, key, own
        yield from places(value[key], own) if key != "scenarios" else ()


@st.composite
def edited(draw, content):
    """JSON with a few values replaced or removed. A rare sort of place is as likely as a common one."""
    document, random = json.loads(content), draw(st.randoms(use_true_random=True))
    for _ in range(random.choice([1, 1, 2])):
        sorts = {}
        for container, key, shape in places(document):
            sorts.setdefault(shape, []).append((container, key))
        container, key = random.choice(random.choice(list(sorts.values())))
        other, other_key = random.choice(random.choice(list(sorts.values())))
        value = draw(ODD | st.just(other[other_key]))
        if value is REMOVED:
            del container[key]
        else:
            container[key] = copy.deepcopy(value)
    return json.dumps(document).encode()


@st.composite
def spliced(draw, content):
    random = draw(st.randoms(use_true_random=True))
    start = random.randrange(len(content))
    return content[:start] + draw(st.binary(max_size=4)) + content[start + random.choice([0, 1, 40]) :]


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["baseline", "results", "changed"])
@fuzz(EXAMPLES)
@given(data=st.data())
def test_damaged_results_are_refused_or_usable(good, file, name, data):
    if results := loaded(file, data.draw(edited(good[name]) | spliced(good[name]))):
        use(results, loaded(file, good["changed" if name == "baseline" else "baseline"]), page=False)


@pytest.mark.parametrize("name", ["results", "changed"])
@fuzz(EXAMPLES // 20)
@given(data=st.data())
def test_damaged_results_are_refused_or_make_a_page(good, file, name, data):
    if results := loaded(file, data.draw(edited(good[name]))):
        use(results, loaded(file, good["baseline"]), page=True)


@fuzz(EXAMPLES)
@given(data=st.data())
def test_a_baseline_that_is_cut_short_never_loads(good, file, data):
    content = good["baseline"].rstrip()
    assert loaded(file, content[: data.draw(st.integers(0, len(content) - 1))]) is None


FIELDS = st.sampled_from(["target", "reason", "path", "dtype", "trait", "tagret"])
VALUES = st.text("*?[]!\\ -a\n").map(json.dumps) | st.sampled_from(["1", "[]", "2020-01-01", "9" * 5000])
TABLES = st.dictionaries(FIELDS, VALUES).map(
    lambda fields: (
        "[[waiver]]\n"
        + "".join(f"{k} = {v}\n" for k, v in {"target": '"*"', "reason": '"r"', **fields}.items())
    )
)


@fuzz(EXAMPLES)
@given(st.binary() | spliced(WAIVERS) | TABLES.map(str.encode))
def test_damaged_waivers_are_refused_or_usable(good, file, content):
    if allowed := loaded(file, content, waivers.load):
        comparison = gate.compare(loaded(file, good["baseline"]), loaded(file, good["changed"]), allowed)
        assert comparison.failures or comparison.waived
        assert markdown.render(comparison.new, comparison)


def conflicted(content):
    head, _, rest = content.partition(b"\n")
    return head + b"\n<<<<<<< HEAD\n=======\n>>>>>>> upgrade\n" + rest


BROKEN = {
    "is empty": lambda _: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "merge conflict at line 2": conflicted,
    "Upgrade optconform": lambda content: json.dumps({**json.loads(content), "format": 99}).encode(),
    "not a results file": lambda _: b'{"name": "some other JSON"}',
    "not UTF-8": lambda content: content.decode().encode("utf-16"),
}


@pytest.mark.parametrize("words", [*BROKEN, "no baseline", "larger than the limit"])
def test_check_refuses_a_broken_baseline(good, tmp_path, words):
    project = Project(tmp_path)
    if words in BROKEN:
        project.baseline.write_bytes(BROKEN[words](good["baseline"]))
    elif "limit" in words:
        with open(project.baseline, "wb") as sparse:
            sparse.truncate(files.LARGEST + 1)
    printed = project.run(2, "check", "toy.Momentum")
    assert words in printed
    assert project.baseline.name in printed


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["check", "--baseline", "optconform-basline.json"], "Did you mean optconform-baseline.json?"),
        (["run", "pyhton train.py"], 'Start it as "python train.py'),
    ],
)
def test_a_slip_of_the_finger_gets_what_was_meant(cli, tmp_path, arguments, advice):
    (tmp_path / "optconform-baseline.json").touch()
    done = cli(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and advice in done.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("command", [["diff", "good.json"], ["report"], ["check", "--update", "--baseline"]])
def test_the_other_commands_refuse_it_too(good, tmp_path, command):
    project = Project(tmp_path)
    (project.folder / "good.json").write_bytes(good["baseline"])
    (project.folder / "bad.json").write_bytes(conflicted(good["baseline"]))
    assert "merge conflict" in project.run(2, *command, "bad.json")
    assert (project.folder / "bad.json").read_bytes() == conflicted(good["baseline"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(WAIVERS.partition(b"reason")[0], "reason", id="no-reason"),
        pytest.param(WAIVERS.replace(b"trait", b"triat"), "triat", id="typo"),
        pytest.param(conflicted(WAIVERS), "line 2", id="conflict"),
        pytest.param(WAIVERS + b"#" * 2**20, "larger than the limit", id="too-large"),
    ],
)
def test_broken_waivers_are_refused(file, content, words):
    file.write_bytes(content)
    with pytest.raises(BadInput, match=words):
        waivers.load(file)


RESAVED = {
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "bom": lambda content: b"\xef\xbb\xbf" + content,
    "indented": lambda content: json.dumps(json.loads(content), indent="\t").encode(),
    "sorted": lambda content: json.dumps(json.loads(content), sort_keys=True).encode(),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_baseline_holds_the_same(good, file, resave):
    assert baseline.encode(loaded(file, resave(good["baseline"]))) == good["baseline"]


@pytest.mark.thorough
def test_a_baseline_resaved_in_every_way_passes_the_gate(good, tmp_path):
    project, content = Project(tmp_path), good["baseline"]
    for way in ("sorted", "indented", "crlf", "bom"):
        content = RESAVED[way](content)
    project.baseline.write_bytes(content)
    (project.folder / check.WAIVERS).write_bytes(RESAVED["bom"](RESAVED["crlf"](WAIVERS)))
    printed = project.run(0, "check")
    assert "Nothing changed" in printed
    assert "we set the rate" in printed


@pytest.mark.parametrize("field", ["step", "coordinate"])
def test_a_number_too_large_for_a_table_is_refused(good, file, field):
    document = json.loads(good["results"])
    next(finding for finding in document["findings"] if "gap" in finding)["gap"][field] = 2**70
    assert loaded(file, json.dumps(document).encode()) is None
