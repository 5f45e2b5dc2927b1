import csv

import pytest

from bayesqa.core.errors import InputError
from bayesqa.core.tables import TableRow, read_table, write_table


def create_table_file(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        "case,split\na,train\nb,test\n",
        "\ufeffCase;Split\r\n;\r\na;train\r\n\r\nb;test",
        "sep=;\nOur cases, 2026;;\n\ncase ; SPLIT;\n a ;train;\nb;test;\n",
        'split\tnote\tcase\ntrain\t"one, two"\ta\ntest\t\t"b"\n',
        "case, split\ra, train\rcase, split\rb, test\r",
        "case\tsplit\r\na\ttrain\r\nb\ttest\r\n".encode("utf-16"),
    ],
)
def test_spreadsheet_variants_give_equal_rows(tmp_path, text):
    rows = read_table(create_table_file(tmp_path, text), ["case"])
    assert [(row["case"], row["split"]) for row in rows] == [("a", "train"), ("b", "test")]


def test_header_is_optional(tmp_path):
    rows = read_table(
        create_table_file(tmp_path, "Par, li;parotid_left\nBS;\n"), ["name", "structure"], header_optional=True
    )
    assert [(row["name"], row["structure"]) for row in rows] == [("Par, li", "parotid_left"), ("BS", "")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,split\na,train", "column names with case"),
        ("case,split,Split\na,train,test", "two columns named 'split'"),
        ("case,limit\n\na,0,85", "line 3 has more cells"),
        ("case\nJosé".encode("cp1252"), "UTF-8"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_table(create_table_file(tmp_path, content), ["case"])


@pytest.mark.parametrize("text", ["0.85", "0,85", "0,850", "85%", "85 %", ".85", "8.5E-01"])
def test_number_formats_are_parsed(text):
    assert TableRow({"limit": text}, "").parse_number("limit") == 0.85


@pytest.mark.parametrize("text", ["1,200", "1.200", "high", "", "nan"])
def test_ambiguous_number_is_rejected(text):
    with pytest.raises(InputError, match="line 2: the limit"):
        TableRow({"limit": text}, "limits.csv, line 2").parse_number("limit")


def test_formula_text_is_escaped_and_round_trips(tmp_path):
    path = tmp_path / "out.csv"
    names = ["=SUM(A1)", "-left", 'Zoë, "Z"']
    write_table(path, [{"case": name, "score": score} for name, score in zip(names, (-0.5, None, 1.0), strict=True)])
    cells = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    assert cells[1:3] == [["'=SUM(A1)", "-0.5"], ["'-left", ""]]
    assert [row["case"] for row in read_table(path, ["case"])] == names
