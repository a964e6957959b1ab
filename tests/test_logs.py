"""Learning-rate logs, as tools write them and as spreadsheets save them again."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optconform.errors import BadInput
from optconform.port.read import logs, tables

FOLDER = Path(__file__).with_name("logs")
COMPLETE = ["tensorboard", "wandb", "lightning", "keras"]
RATES = [0.05, 0.05, 0.2, 0.2, 0.2, 0.2, 0.004, 0.004]


def saved(rows, cell=str, **dialect):
    with io.StringIO() as file:
        csv.writer(file, **dialect).writerows([map(cell, row) for row in rows])
        return file.getvalue()


def comma(cell):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", cell)


RESAVED = {
    "as written": saved,
    "semicolons and decimal commas": lambda rows: "\ufeff" + saved(rows, comma, delimiter=";"),
    "quoted decimal commas": lambda rows: saved(rows, comma),
    "tabs": lambda rows: saved(rows, delimiter="\t"),
    "separator hint": lambda rows: "sep=;\n" + saved(rows, delimiter=";"),
    "capitals and padding": lambda rows: saved(rows, lambda cell: f" {cell.upper()} "),
    "title and empty rows": lambda rows: saved([["Run 7, by epoch"], [], *rows[:3], [""] * 5, *rows[3:], []]),
    "scientific": lambda rows: saved(rows, lambda c: f"{float(c):.2E}" if re.fullmatch(r"[\d.]+", c) else c),
    "a row of totals": lambda rows: saved([*rows, ["Total", *["3"] * (len(rows[0]) - 1)]]),
    "sorted backwards": lambda rows: saved([rows[0], *rows[:0:-1]]),
    "two files joined": lambda rows: saved([*rows[:3], rows[0], *rows[3:]]),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("logs") / "log.csv"

    def run(text, steps=8, epoch=None, column=None):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return logs.read(file, steps, epoch, column)

    return run


@pytest.mark.parametrize("form", RESAVED)
@pytest.mark.parametrize("name", COMPLETE)
def test_every_log_gives_its_schedule(read, name, form):
    rows = list(csv.reader((FOLDER / f"{name}.csv").read_text().splitlines()))
    log = read(RESAVED[form](rows), epoch=2 if name == "keras" else None)
    assert not log.gap
    assert log.steps.tolist() == list(range(8))
    np.testing.assert_allclose(log.rates, RATES, rtol=1e-7)


@pytest.mark.parametrize(
    ("text", "steps", "gap"),
    [
        ((FOLDER / "thinned.csv").read_text(), [0, 3, 4, 7], "thinned, so it is incomplete: it has 4 of 8"),
        ("step,lr\n0,1\n1,1\n2,1\n", [0, 1, 2], "ends after 3 of 8 steps"),
        ("step,lr\n0,\n" + "".join(f"{k},1\n" for k in range(1, 20)), [*range(1, 8)], "7 of 8"),
        ("epoch,iter,lr\n0,0,\n0,1,1\n1,0,1\n1,1,1\n", [1, 2, 3], "3 of 8"),
        ("step,lr\n0,1\n2,1\n4,1\n6,1\n", [0, 2, 4, 6], "thinned"),
    ],
)
def test_a_log_with_holes_is_never_complete(read, text, steps, gap):
    log = read(text, epoch=2)
    assert log.steps.tolist() == steps
    assert gap in log.gap


@pytest.mark.parametrize(
    ("text", "options", "rates", "note"),
    [
        ("step,lr\n1,3\n2,4\n", {}, [3, 4], "counts from 1"),
        ("step,lr\n0,3\n1,9\n1,4\n", {}, [3, 4], "the last one counts"),
        ("lr\n0,5\n0,25\n", {}, [0.5, 0.25], "each row is taken as one step"),
        ("Wall time,Step,Value\n0,0,3\n0,1,4\n", {"epoch": 2}, [3, 3, 4, 4], "a row an epoch"),
        ("step,a - lr,b - lr\n0,1,3\n1,2,4\n", {"column": "B - LR"}, [3, 4], "b - lr"),
        ("step,eta\n0,3\n1,4\n2,5\n", {"column": "eta"}, [3, 4], "eta"),
    ],
)
def test_what_is_assumed_is_said(read, text, options, rates, note):
    log = read(text, len(rates), **options)
    assert log.rates.tolist() == rates
    assert note in " ".join(log.notes)


@pytest.mark.parametrize(("cells", "steps"), [("0 999 1.000", [0, 999, 1000]), ("0.000 1.000", [0, 1])])
def test_a_point_in_a_step_is_read_by_its_neighbours(read, cells, steps):
    assert read("step;lr\n" + "".join(f"{cell};1\n" for cell in cells.split()), 2000).steps.tolist() == steps


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("epoch,loss,val_loss\n0,2.5,NA\n", {"epoch": 2}, "no learning-rate column.*epoch, loss, val_loss"),
        ("epoch,lr\n0,0.1\n", {}, "--steps-per-epoch"),
        ("step,a - lr,b - lr\n0,1,2\n", {}, "'a - lr', 'b - lr'. Choose one with --lr-column"),
        ("step,lr\n0,1\n", {"column": "eta"}, "no column 'eta'"),
        ("step,lr\n0,0,1\n", {}, "line 2 has more cells"),
        ("step,lr\n0,1\n1,#DIV/0!\n", {}, "line 3 has '#DIV/0!' where a rate"),
        ("step,lr\n0,-1\n", {}, "line 2 has '-1'"),
        ("step,lr\n0.5,1\n", {}, "where a step should be"),
        ("step,lr\n0,0\n", {}, "no rate above 0"),
        ("step,lr\n", {}, "holds no rate"),
        ("a,b\n0,1\n", {}, "no header"),
        ('{"step": 0,', {}, "not valid JSON"),
        ("epoch,iter,lr\n0,0,1\n0,5,1\n1,0,1\n", {}, "starts again.*--steps-per-epoch"),
        ("epoch,lr\n0,1\n0,2\n1,3\n1,4\n", {"epoch": 2}, "changes within an epoch"),
        ("step,lr\n0,1\n1767225600,1\n", {"steps": None}, "over the limit of 5,000,000"),
        ("epoch,lr\n0,1\n9000,1\n", {"steps": None, "epoch": 10**6}, "over the limit of 5,000,000"),
        ("\n", {}, "empty"),
        ("step,lr\n0,1\n".encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_what_cannot_be_read_says_why(read, text, options, message):
    with pytest.raises(BadInput, match=message):
        read(text, **options)


def test_a_log_over_the_limit_is_refused(tmp_path):
    with open(file := tmp_path / "huge.csv", "wb") as huge:
        huge.truncate(tables.LARGEST + 1)
    with pytest.raises(BadInput, match="limit of 128 MiB"):
        logs.read(file, 8)


@given(st.sampled_from(COMPLETE), st.data())
def test_a_damaged_log_gives_rates_or_a_message(read, name, data):
    text = (FOLDER / f"{name}.csv").read_text()
    scraps = st.sampled_from([*',;"\n\t\0-.e', "1e999", "9" * 30, "step", "lr", "²", "٣"]) | st.text(
        max_size=4
    )
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(scraps) + text[at + data.draw(st.integers(0, 9)) :]
    try:
        log = read(text, epoch=2)
    except BadInput as error:
        assert "log.csv" in str(error)
    else:
        assert np.isfinite(log.rates).all() and (log.rates >= 0).all()
        assert (np.diff(log.steps) > 0).all()
        assert bool(log.gap) == (len(log.steps) < 8)


def lines(header, row):
    return "\n".join([header, *(row(step, rate) for step, rate in enumerate(RATES))]) + "\n"


HISTORY = [{"step": k + 1, "epoch": (k + 1) / 2, "learning_rate": rate} for k, rate in enumerate(RATES)]
LAYOUTS = {
    "a counter for each epoch": lines("epoch,iter,lr", lambda k, rate: f"{k // 2},{k % 2},{rate}"),
    "both counted from 1": lines("epoch,batch,lr", lambda k, rate: f"{k // 2 + 1},{k % 2 + 1},{rate}"),
    "W&B's own counter": lines("_step,trainer/global_step,lr-Adam", lambda k, rate: f"{3 * k},{k},{rate}"),
    "Trainer in W&B": lines("train/global_step,a - _step,a - train/lr", lambda k, r: f"{k + 1},{2 * k},{r}"),
    "trainer_state.json": json.dumps({"log_history": [*HISTORY, {"step": 8, "eval_loss": 1}]}, indent=1),
    "JSON lines": "\n".join(map(json.dumps, HISTORY)),
    "no last line break": lines("step,lr", lambda k, rate: f"{k},{rate}").rstrip(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_steps_are_found_however_they_are_counted(read, layout):
    log = read(LAYOUTS[layout])
    assert (log.rates.tolist(), log.gap) == (RATES, "")


def test_a_rate_at_the_start_of_each_epoch_holds_for_it(read):
    log = read("epoch,lr-SGD,step\n,0.05,0\n0,,1\n,0.2,2\n,0.2,4\n,0.004,6\n", epoch=2)
    assert (log.rates.tolist(), log.gap) == (RATES, "")


@pytest.mark.parametrize("spelling", ["{:.2e}", "{}"])
def test_a_line_that_was_cut_short_is_never_another_rate(read, spelling):
    text = lines("step,lr", lambda k, rate: f"{k},{spelling.format(rate)}").rstrip()
    for cut in range(1, len(text.splitlines()[-1])):
        log = read(text[:-cut])
        assert log.rates.tolist() == RATES[:7]
        assert "incomplete" in log.gap


def test_a_last_rate_in_full_precision_needs_no_line_break(read):
    log = read("step,lr\n0,0.00030163600000000005\n1,0.000301334364000001", 2)
    assert (len(log.rates), log.gap) == (2, "")


@pytest.mark.slow
@pytest.mark.parametrize(("tag", "length"), [("train/lr", 1), ("epoch_learning_rate", 2)])
def test_event_files_are_read(tmp_path, tag, length):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        for step, rate in enumerate(RATES[::length]):
            writer.add_scalar(tag, rate, step)
            writer.add_scalar("loss", 1.0, step)
            writer.add_text("note", "text", step)
    for path in (tmp_path, *tmp_path.iterdir()):
        assert logs.read(path, 8, length).rates.tolist() == RATES
