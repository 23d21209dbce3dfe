import re
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfvision.config.presets import parse_yaml
from cfvision.errors import UserError
from cfvision.utils import tables
from cfvision.utils.files import atomic, read_versioned
from cfvision.utils.numbers import read_numbers
from cfvision.utils.tables import read_sheet, read_table, table_text

HERE = Path("table.csv")


def parse_table(text, path, required):
    return read_sheet(path, required, text=text).rows


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("a1=+-@',;\"\n|é ", max_size=6).map(str.strip), min_size=1, max_size=4))
@pytest.mark.slow
def test_any_text_survives_writing_and_reading(cells):
    frame = pd.DataFrame({"id": [f"row{at}" for at in range(len(cells))], "text": cells})
    assert parse_table(table_text(frame), HERE, ["id", "text"])["text"].tolist() == cells


def test_formulas_are_written_as_text_and_numbers_as_numbers():
    assert table_text(pd.DataFrame({"a": ["=1+1", "@x", "-1.5", "-x"]})).split() == ["a", "'=1+1", "'@x", "-1.5", "'-x"]


def test_numbers_take_a_decimal_comma_unless_it_is_ambiguous():
    assert read_numbers(pd.Series(["0,5", "1,250", "3"]), HERE).tolist() == [0.5, 1.25, 3]
    with pytest.raises(UserError, match="may mark thousands or decimals"):
        read_numbers(pd.Series(["1,250", "3"]), HERE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"id,labl\n1,2", "lacks 'label'. It has: id, labl"),
        (b"id,label\n1,2,3", "line 2: 3 cells"),
        (b"id,label,Label\n1,2,3", "more than one column named label"),
        ("id,label\n1,2".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    (tmp_path / HERE).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path / HERE, ["id", "label"])


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / HERE).write_text("old")
    with pytest.raises(OSError, match="full"), atomic(tmp_path / HERE) as unfinished:
        unfinished.write_text("ne")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="Upgrade cfvision"):
        read_versioned(tmp_path / "run.json", 1)


ROWS = pd.DataFrame(
    {"ID": ["007", "b", "c"], "label": [1, None, 0], "share": [1.382, 2.5, -3.0], "word": ["NA", "é", ""]}
)


@pytest.mark.parametrize("name", ["t.csv", "t.CSV.gz", "t.csv.bz2", "t.csv.zip", "t.jsonl", "t.xlsx", "t.parquet"])
def test_every_format_gives_the_same_table(tmp_path, name):
    path = tmp_path / name
    if name.endswith("jsonl"):
        ROWS.to_json(path, orient="records", lines=True)
    elif name.endswith("xlsx"):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["A study"]}).to_excel(book, sheet_name="Notes")
            ROWS.to_excel(book, sheet_name="Rows", index=False, startrow=2)
    elif name.endswith("parquet"):
        ROWS.to_parquet(path)
    else:
        ROWS.to_csv(path, index=False)
    table = read_table(path, ["id", "label"])
    assert (table["id"].tolist(), table["word"].tolist()) == (["007", "b", "c"], ["NA", "é", ""])
    assert read_numbers(table["share"], path).tolist() == [1.382, 2.5, -3]
    assert read_numbers(table["label"], path).fillna(9).tolist() == [1, 9, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({100: '100,"a,1'}, "line 101: .*quotation mark"),
        ({100: '100,"a,1', 300: '300,"b",1'}, "line 101: .*quotation mark"),
        ({100: '100,"a,1', 300: '300,5",1'}, "line 101: a quoted cell takes in the rows up to line 301"),
        ({500: "LABEL,id,group"}, "line 501: a second header"),
        ({7: "7,1"}, "line 8: 2 cells"),
    ],
)
def test_a_malformed_row_is_named(rows, message):
    lines = ["id,group,label", *(rows.get(number, f"{number},a,1") for number in range(1, 1000))]
    with pytest.raises(UserError, match=message):
        parse_table("\n".join(lines), HERE, ["id"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1.382;0,5\n950.000;2", [1382, 950000]),
        ("a;b\n1.382;x\n1.200.000;y", [1382, 1200000]),
        ("a;b\n1.382;0.5\n950.000;2", [1.382, 950]),
        ("a,b\n1.382,x\n950.000,y", [1.382, 950]),
        ('a,b\n"$1,382",0.5\n"1,000.5",y', [1382, 1000.5]),
        ("a;b\n1.382,5 €;x\n−3;y", [1382.5, -3]),
    ],
)
def test_a_file_has_one_number_format(text, expected):
    table, origin = read_sheet(HERE, ["a"], text=text)
    assert read_numbers(table["a"], origin).tolist() == expected


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.booleans())
def test_cents_survive_either_format(cents, german):
    cells = [f"{amount / 100:,.2f}" for amount in cents]
    cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells] if german else cells
    assert read_numbers(pd.Series(cells, dtype=object), HERE).tolist() == [amount / 100 for amount in cents]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimizer: {lr: 1}\nseed: 0\noptimizer: {clip: 1}", "line 3: optimizer is given twice"),
        ("a: " + "[" * 2000 + "]" * 2000, "nested over 50 deep"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "expands to over"),
        ("a: &a [*a]", "expands to over"),
        ("optimizer: {lr: 1}\noptimizer.lr: 2", "line 2: optimizer.lr is given twice"),
        ("seed: !!bool x", "not valid YAML"),
    ],
    ids=["repeated", "deep", "bomb", "loop", "dotted", "tagged"],
)
def test_settings_that_would_be_dropped_or_never_end_are_refused(text, message):
    with pytest.raises(UserError, match=message):
        parse_yaml(text, "run.yaml")


def test_merged_settings_may_be_overridden_and_dates_stay_text():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, x: 2024-13-45}", "")["b"] == {"x": "2024-13-45"}


@pytest.mark.parametrize("last", ["Total,,3", "2,Grand total,3", "Mean:,x,1.5"])
def test_a_last_row_that_may_be_a_total_is_neither_dropped_nor_read(last):
    with pytest.raises(UserError, match="line 4"):
        parse_table(f"id,group,n\na,x,1\nb,y,2\n{last}", HERE, ["id"])
    assert len(parse_table(f"id,group,n\na,x,1\n{last}\nb,y,2", HERE, ["id"])) == 3
    assert len(parse_table("group,n\nHigh,1\nAverage,2\nAverage,", HERE, ["group"])) == 3


def test_a_last_row_that_sums_a_column_is_refused():
    rows = "\n".join(["id,n", *(f"{number},{number % 2}" for number in range(30))])
    with pytest.raises(UserError, match="line 32"):
        parse_table(f"{rows}\n,15", HERE, ["id"])
    assert len(parse_table(f"{rows}\n30,14", HERE, ["id"])) == 31


def workbook(path, merged=None, **cells):
    book = openpyxl.Workbook()
    for row in ("id", "group"), (1, "a"), (2, "b"), (3, "c"):
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    if merged:
        book.active.merge_cells(merged)
    book.save(path)
    return path


def test_a_workbook_is_read_as_a_spreadsheet_shows_it(tmp_path):
    path = tmp_path / "book.xlsx"
    assert read_table(workbook(path, merged="B2:B3"), ["id"])["group"].tolist() == ["a", "a", "c"]
    assert read_table(workbook(path, XFD1048576="x"), ["id"])["id"].tolist() == ["1", "2", "3"]
    with pytest.raises(UserError, match="B3: a formula"):
        read_table(workbook(path, B3="=B2"), ["id"])


@pytest.mark.parametrize(
    ("result", "pending", "read"),
    [('t="str"><f>X</f><v></v>', 0, ""), ("><f>X</f><v>0</v>", 0, "0"), ("><f>X</f><v>0</v>", 1, None)],
)
def test_a_formula_counts_once_a_spreadsheet_has_computed_it(tmp_path, result, pending, read):
    path = tmp_path / "saved.xlsx"
    with ZipFile(workbook(tmp_path / "book.xlsx", B3="=B2")) as book, ZipFile(path, "w") as saved:
        for name in book.namelist():
            xml = re.sub('<c r="B3".*?</c>', f'<c r="B3" {result}</c>', book.read(name).decode())
            saved.writestr(name, xml.replace('fullCalcOnLoad="1"', f'fullCalcOnLoad="{pending}"'))
    if read is None:
        with pytest.raises(UserError, match="B3: a formula"):
            read_table(path, ["id"])
    else:
        assert read_table(path, ["id"])["group"].tolist() == ["a", read, "c"]


@pytest.mark.parametrize("suffix", [".csv.gz", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_CELLS", "MAX_BYTES"])
def test_a_table_over_a_limit_is_refused(tmp_path, monkeypatch, suffix, limit):
    rows, path = pd.DataFrame({"a": range(30), "b": 1}), tmp_path / f"rows{suffix}"
    writers = {".csv.gz": rows.to_csv, ".parquet": rows.to_parquet, ".xlsx": rows.to_excel}
    writers.get(suffix, partial(rows.to_json, orient="records", lines=True))(path, index=False)
    assert len(read_table(path)) == 30
    monkeypatch.setattr(tables, "MAX_WORKBOOK_BYTES" if (suffix, limit) == (".xlsx", "MAX_BYTES") else limit, 29)
    with pytest.raises(UserError, match="limit"):
        read_table(path)


def test_a_small_parquet_file_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    pd.DataFrame({"text": ["x" * 1000] * 1000}).to_parquet(tmp_path / "rows.parquet")
    monkeypatch.setattr(tables, "MAX_BYTES", 100_000)
    with pytest.raises(UserError, match="limit"):
        read_table(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ('1 , "x" , "a, b" ', "a, b"),
        ('1,x,"Big" Joe', "Big Joe"),
        ('1,x,"1 Main St, Apt 4\nOslo, Norway"', "1 Main St, Apt 4\nOslo, Norway"),
    ],
)
def test_sound_quotation_marks_are_not_taken_for_stray_ones(row, text):
    table = parse_table(f"id,kind,text\n{row}\n2,y,z\n", HERE, ["id", "text"])
    assert table.to_numpy().tolist() == [["1", "x", text], ["2", "y", "z"]]


def test_joined_files_give_no_header_as_a_sample(tmp_path):
    path, part = tmp_path / "joined.csv", "\ufefftarget,group,note\ncat,a,x\n"
    path.write_text(part * 2, encoding="utf-8")
    assert read_table(path, ["target", "group"])["target"].tolist() == ["cat", "cat"]
    path.write_text(part + "remark,group,target\nx,a,cat\n", encoding="utf-8")
    with pytest.raises(UserError, match="line 3: a second header"):
        read_table(path, ["target", "group"])


def test_a_doubtful_number_is_refused_where_a_file_shows_both_marks(tmp_path):
    frame = pd.DataFrame({"pay": [1.382], "version": ["1.2"], "height": ["1,85"]})
    frame.to_csv(tmp_path / "both.csv", index=False)
    frame.drop(columns="version").to_parquet(tmp_path / "typed.parquet")
    for name in "both.csv", "typed.parquet":
        table, origin = read_sheet(tmp_path / name, ["pay"])
        with pytest.raises(UserError, match="may mark thousands or decimals"):
            read_numbers(table["pay"], origin)
