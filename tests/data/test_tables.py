import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo import data
from zoo.data import TableOptions, cells, columns, sheets

HEADER = ["day", "amount", "town", "kind"]
ROWS = [
    [f"2024-03-{i + 5:02}", f"{1000 * i - 2500.25:.2f}", town, kind]
    for i, (town, kind) in enumerate([("Köln", "yes"), ("Le Mans, FR", "no"), ("Köln", "no")] * 4)
]


def spelled(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def changed(column, change, rows=ROWS):
    return [[change(cell) if i == column else cell for i, cell in enumerate(row)] for row in rows]


def prepared(text, **flags):
    Path("t.csv").write_bytes(text.encode())
    options = TableOptions(**{"label": "kind", **flags})
    return data.read("t.csv", ("tables",), options).prepare(options)


def german(cell):
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", ".,"))


def date_as(form):
    return changed(0, lambda cell: pd.Timestamp(cell).strftime(form))


AS_PEOPLE_SAVE_IT = {
    "bom and crlf": "\ufeff" + spelled(lineterminator="\r\n"),
    "tabs": spelled(delimiter="\t"),
    "decimal commas": spelled(changed(1, lambda cell: cell.replace(".", ",")), delimiter=";"),
    "thousands": spelled(changed(1, lambda cell: f"{float(cell):,.2f}")),
    "german money": spelled(changed(1, lambda cell: f"{german(cell)} €"), delimiter=";"),
    "accounting": spelled(changed(1, lambda c: f"(${c[1:]})" if c[0] == "-" else f"${c}")),
    "excel's hint": "sep=;\n" + spelled(delimiter=";"),
    "title": "Orders, 2024\n\nExported by,me\n" + spelled(),
    "padded title": "Orders;;;\n;;;\n" + spelled(delimiter=";"),
    "empty rows": spelled([*ROWS[:3], [], ["", " ", "", ""], *ROWS[3:], []]),
    "header again": spelled([*ROWS[:3], HEADER, *ROWS[3:]]),
    "total": spelled([*ROWS, ["Total", "35997", "", ""]]),
    "total as a label": spelled([*ROWS, ["", "35,997.00", "", "Total"]]),
    "trailing separator": spelled([[*row, ""] for row in ROWS]),
    "index": spelled([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "identifier": spelled([[i, *row] for i, row in enumerate(ROWS)], ["OrderID", *HEADER]),
    "spaces": spelled(changed(3, lambda cell: f" {cell}\xa0"), [f" {n} " for n in HEADER]),
    "letter case": spelled([[*ROWS[0][:2], "KÖLN", "Yes"], *ROWS[1:]]),
    "decomposed accents": spelled(changed(2, lambda cell: cell.replace("ö", "o\u0308"))),
    "day first": spelled(date_as("%d/%m/%Y")),
    "month first": spelled(date_as("%m/%d/%y")),
    "month by name": spelled(date_as("%d %b %Y")),
}


@pytest.mark.parametrize("text", AS_PEOPLE_SAVE_IT.values(), ids=AS_PEOPLE_SAVE_IT)
def test_a_table_as_people_save_it_is_the_clean_one(text):
    clean, saved = prepared(spelled()), prepared(text)
    assert saved.spec == clean.spec
    for name, split in clean.splits.items():
        np.testing.assert_equal(saved.splits[name].arrays, split.arrays)


def test_the_clean_one_has_the_right_values():
    found = prepared(spelled(), label="KIND")
    assert (found.spec.classes, found.spec.label) == (("no", "yes"), "kind")
    rows = np.concatenate([split.arrays["row"] for split in found.splits.values()])
    days = rows[:, 0] + found.spec.columns[0].offset
    assert sorted(days.round()) == list(range(19787, 19799))
    assert rows[days.argsort(), 1].tolist() == [1000 * i - 2500.25 for i in range(12)]
    assert rows[days.argsort(), 2].tolist() == [0, 1, 0] * 4


def test_features_are_standardised_by_the_training_rows_alone():
    rows = [["", "7", "x", "a"], *[[i, "7", "xy"[i % 2], "ab"[i % 2]] for i in range(19)]]
    found = prepared(spelled(rows), val_fraction=0.01)
    x = np.asarray(found.spec.features(found.splits["train"].arrays["row"]))
    assert x.shape == (18, found.spec.width) == (18, 5)
    number, constant, blank, *one_hot = x.T
    assert (number[blank == 0].mean(), number[blank == 0].std()) == pytest.approx((0, 1), abs=1e-3)
    assert (number[blank == 1].tolist(), constant.any()) == ([0], False)
    assert (sum(one_hot) == 1).all()


def test_small_steps_in_a_large_number_survive_float32():
    found = prepared(spelled([[1_700_000_000 + i, "ab"[i % 2]] for i in range(20)], ["t", "kind"]))
    assert len(np.unique(found.spec.features(found.splits["train"].arrays["row"]))) == 18


def test_rows_without_a_label_are_left_out_and_reported(capsys):
    rows = [[i, label] for i, label in enumerate([1, 5, 10, "", "NA"] * 3)]
    found = prepared(spelled(rows, ["x", "kind"]))
    assert found.spec.classes == ("1", "5", "10")
    assert "6 rows of" in (said := capsys.readouterr().err)
    assert "line 5, line 6, line 10" in said


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        (
            spelled(changed(1, lambda _: "1.234"), delimiter=";"),
            "could be 1.234 or 1234",
            {"decimal": ","},
        ),
        (spelled(date_as("%d/%m/%Y")[:6]), "line 2 .*day or its month", {"date_order": "dmy"}),
        (
            spelled(changed(3, {"yes": "Aa", "no": "AA"}.get)),
            "only in letter case",
            {"case": "keep"},
        ),
        (
            spelled([*ROWS, ["2024-04-01", "12o", "Köln", "no"]]),
            "'12o' in line 14",
            {"ignore": ("amount",)},
        ),
        (
            spelled([*ROWS, ["2024-04-01", "inf", "Köln", "no"]]),
            "'inf' in line 14",
            {"text_columns": ("amount",)},
        ),
        (
            spelled(header=[*HEADER[:3], "class"]),
            "no column 'kind'.*'town', 'class'",
            {"label": "class"},
        ),
        (
            spelled([ROWS[0][:2], *ROWS, [*ROWS[0], "x"]]),
            "2 rows do not: line 2 has 2, line 15 has 5",
            None,
        ),
        (spelled() + '2024-04-01,1,Köln,"no\n1,2,3,4\n', "line 14 .*quotation marks", None),
        (spelled(header=["a", "a", "b", "kind"]), "two columns named 'a'", None),
        ("1,2,3\n4,5,6\n", "Add a header", None),
        (spelled(ROWS[1:], ROWS[0]), "Line 1 .*Add a header", None),
        ("red,S,yes\nblue,M,no\nred,L,no\n", "Add a header", None),
        (spelled([[i, *row] for i, row in enumerate(ROWS)]), "first column has no name", None),
        (
            spelled([*date_as("%d/%m/%Y"), *date_as("%m/%d/%Y")]),
            "'13/03/2024' has its day first, but '03/13/2024'",
            None,
        ),
        (spelled([]), "no rows", None),
        ("\n", "is empty", None),
        (spelled([[i, i / 7] for i in range(50)], ["x", "kind"]), "amounts or identifiers", None),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(text, message, fix):
    with pytest.raises(zoo.Refusal, match=message):
        prepared(text)
    if fix:
        assert len(prepared(text, **fix).spec.classes) == 2


def test_too_many_distinct_texts_are_refused(monkeypatch):
    monkeypatch.setattr(columns, "MAX_VALUES", 5)
    with pytest.raises(zoo.Refusal, match=r"'word' has \d+ different texts.*--ignore"):
        prepared(spelled([[f"w{i // 4}", "ab"[i % 2]] for i in range(40)], ["word", "kind"]))


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_any_way_to_write_a_number(value, marks):
    written = f"{value:,}".translate(str.maketrans(".,", marks))
    assert cells._number(written, marks[0]) == float(value)


def test_new_rows_go_by_column_name_and_an_unknown_text_is_announced(capsys):
    spec, options = prepared(spelled()).spec, TableOptions()
    new = {
        "extra": [0, 0],
        "TOWN": ["köln", "Oslo"],
        "amount": [None, 2],
        "day": ["2024-03-05"] * 2,
    }
    rows = spec.inputs(sheets.from_python(new), options).arrays["row"]
    np.testing.assert_equal(rows[:, 1:], [[np.nan, 0], [2, -1]])
    assert "'Oslo'" in capsys.readouterr().err
    with pytest.raises(zoo.Refusal, match="no column 'day', which the model needs"):
        spec.inputs(sheets.from_python({"town": ["Köln"]}), options)


def test_numbers_from_python_have_no_decimal_mark_to_mistake():
    spec = prepared(spelled([[i, "ab"[i % 2]] for i in range(9)], ["x", "kind"])).spec
    rows = spec.inputs(sheets.from_python([[1.125], [None]]), TableOptions(decimal=","))
    np.testing.assert_equal(rows.arrays["row"], [[1.125], [np.nan]])


def test_a_frame_a_dict_and_a_file_are_the_same_table():
    Path("t.csv").write_text(spelled(), "utf-8")
    frame, want = pd.read_csv("t.csv", parse_dates=["day"]), zoo.load_data("t.csv", label="kind")
    for table in (frame, frame.to_dict("list"), frame.to_dict("records")):
        np.testing.assert_equal(zoo.load_data(table, label="kind"), want)
    np.testing.assert_equal(zoo.load_data((frame.drop(columns="kind"), frame["kind"])), want)


def test_a_folder_of_splits_leaves_out_a_test_file_without_labels():
    Path("set").mkdir()
    Path("set/train.csv").write_text(spelled(), "utf-8")
    Path("set/valid.csv").write_text(spelled(ROWS[:5]), "utf-8")
    Path("set/test.csv").write_text(spelled([row[:3] for row in ROWS], HEADER[:3]), "utf-8")
    sizes = {k: len(split["row"]) for k, split in zoo.load_data("set", label="kind").items()}
    assert sizes == {"train": 12, "val": 5}


X, Y = np.random.RandomState(0).rand(20, 3), np.arange(20) % 2 * 2 - 1


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.savez("t.npz", X, Y),
        lambda: np.savez_compressed("t.npz", X=X, y=Y.astype(float)),
        lambda: np.savez("t.npz", train_features=X, train_labels=Y[:, None]),
    ],
)
def test_an_npz_file_is_its_arrays(save):
    save()
    np.testing.assert_equal(zoo.load_data("t.npz"), zoo.load_data((X, Y)))


def test_an_npy_file_may_have_its_labels_in_a_column_or_hold_images():
    np.save("t.npy", np.column_stack([X, Y]))
    np.testing.assert_equal(zoo.load_data("t.npy", label="-1"), zoo.load_data((X, Y)))
    np.save("images.npy", X.reshape(10, 2, 3))
    assert zoo.load_data("images.npy")["train"]["image"].shape == (9, 2, 3, 1)


def test_arrays_that_are_pickled_or_oddly_named_are_refused():
    np.save("t.npy", np.array([{}]))
    np.savez("t.npz", x=np.array([{}]), y=Y)
    for name in ("t.npy", "t.npz"):
        with pytest.raises(zoo.Refusal, match="could run code"):
            zoo.load_data(name)
    np.savez("t.npz", a=X, b=Y)
    with pytest.raises(zoo.Refusal, match=r"holds a, b. Name its arrays"):
        zoo.load_data("t.npz")


def first_column(texts, others=None, separator=",", **flags):
    rows = [[text, others or "", "a"] for text in texts * 2]
    found = prepared(spelled(rows, ["x", "other", "kind"], delimiter=separator), **flags)
    return found.spec, found.splits["train"].arrays["row"][:, 0] + found.spec.columns[0].offset


@pytest.mark.parametrize(
    ("texts", "others", "flags", "values"),
    [
        (["1,250", "2,500"], "1.5", {}, [1250, 2500]),
        (["1,250", "2,500"], "1.5", {"decimal": ","}, [1.25, 2.5]),
        (["01.02.1970", "01.03.1970"], None, {}, [31, 59]),
        (["01.02.1970", "01.03.1970"], None, {"date_order": "mdy"}, [1, 2]),
        (["Jan-00", "Feb-00"], None, {}, [10957, 10988]),
        (["Jan 2, 1970", "3 January 1970 12:00", "Feb 1970"], None, {}, [1, 2.5, 31]),
    ],
)
def test_a_flag_settles_what_a_column_leaves_open(texts, others, flags, values):
    assert sorted(set(first_column(texts, others, **flags)[1])) == values


@pytest.mark.parametrize("texts", [["Market 10", "Junior 12"], ["May 10", "Dec 12"]])
def test_a_word_that_starts_like_a_month_is_no_date(texts):
    assert first_column(texts)[0].columns[0].kind == "text"


@pytest.mark.parametrize(
    ("trained", "new", "value"),
    [
        (["1.000,5", "2,5"], "1.234", 1234),
        (["1,000.5", "2.5"], "1.234", 1.234),
        (["13/01/1970", "14/01/1970"], "01/02/1970", 31),
        (["01/13/1970", "01/14/1970"], "01/02/1970", 1),
    ],
)
def test_one_new_row_is_read_as_training_was_if_it_is_saved_alike(trained, new, value):
    spec, _ = first_column(trained, separator=";")

    def read(separator):
        Path("new.csv").write_text(spelled([[new, 0]], ["x", "y"], delimiter=separator))
        return spec.inputs(sheets.read_csv(Path("new.csv"), "utf-8"), TableOptions()).arrays["row"]

    assert read(";") == pytest.approx(value)
    if value != 1.234:
        with pytest.raises(zoo.Refusal, match="could"):
            read(",")


def test_a_duration_is_days_and_a_bare_number_is_no_date():
    frame = pd.DataFrame({"wait": pd.to_timedelta(["12h", None, "2D"])})
    for table in (frame, frame.to_dict("list")):
        np.testing.assert_equal(sheets.from_python(table).columns["wait"], [0.5, np.nan, 2])
    spec, _ = first_column(["2024-01-05", "2024-01-06"])
    with pytest.raises(zoo.Refusal, match="not a date: '20240105'"):
        spec.inputs(sheets.from_python({"x": [20240105]}), TableOptions())


def test_measurements_and_years_are_not_taken_for_row_numbers_or_values():
    rows = [[i + 0.5, i % 3, i % 4, "Total" if i == 8 else "ab"[i % 2]] for i in range(9)]
    found = prepared(spelled(rows, ["NO", 2019, 2020, "loss"]), label=None)
    assert [column.name for column in found.spec.columns] == ["NO", "2019", "2020", "loss"]
    assert sum(map(len, found.splits.values())) == 9  # that Total adds nothing up


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
@pytest.mark.parametrize("inputs", [X, X.reshape(20, 1, 3)])
def test_a_missing_label_never_becomes_a_class(inputs, blank):
    with pytest.raises(zoo.Refusal, match="1 train examples have no label: those at 19"):
        zoo.load_data((inputs, ["a", "b"] * 9 + ["a", blank]))


def test_no_array_of_an_npz_file_is_dropped_in_silence(capsys):
    np.savez("t.npz", Xtrain=X, trainY=Y, xval=X + 1, y_val=Y, x_test=X + 2, weights=Y)
    assert list(zoo.load_data("t.npz")) == ["train", "val"]
    assert "weights" in (said := capsys.readouterr().err)
    assert "the test part, which has no labels" in said
    np.savez("t.npz", x=X, y=Y, held=X, y_test=Y)
    with pytest.raises(zoo.Refusal, match="Name its arrays"):
        zoo.load_data("t.npz")


def test_a_table_is_found_beside_a_picture_and_inside_a_compressed_file():
    Path("set").mkdir()
    Path("set/train.csv").write_text(spelled(), "utf-8")
    Path("set/plot.png").touch()
    Path("t.csv.gz").write_bytes(gzip.compress(spelled().encode()))
    want = zoo.load_data("set/train.csv", label="kind")
    for path in ("set", "t.csv.gz"):
        np.testing.assert_equal(zoo.load_data(path, label="kind"), want)


def test_a_file_marked_as_utf_8_is_not_read_as_something_else():
    with pytest.raises(zoo.Refusal, match="Add --encoding utf-8"):
        prepared("\ufeff" + spelled(), encoding="cp1252")


def test_cells_of_a_sort_that_training_never_had_are_counted():
    rows = [[i, 0.001, "ab"[i % 2], f"rare{i}" if i > 9 else "x"] for i in range(20)]
    spec = prepared(spelled(rows, ["n", "constant", "text", "open"]), label=None).spec
    new = [[-3, 0.001, "a", "new"], [None, 0.001, "a", "x"], [1, 0.002, "c", "x"]]
    encoded = spec.inputs(sheets.from_python(new), TableOptions()).arrays["row"]
    assert spec.novelties(encoded).tolist() == [0, 1, 2]
