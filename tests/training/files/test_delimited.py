import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hitherto.training.files import blocks
from hitherto.training.files.cells import split_plain
from stream_app.errors import InputError

CLEAN = "at,account,amount,fraud\n1,a,10.5,0\n2,b,20,1\n"
ROWS = [(1, "a", 10.5, 0), (2, "b", 20, 1)]


def rows(events):
    return events.select("seconds", "account", "amount", "_label").rows()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        "sep=,\n" + CLEAN,
        "Payments, March\nExported by finance,,,\n\n" + CLEAN,
        CLEAN + ",,,\n , , , \n",
        "AT, Account ,AMOUNT,Fraud\n1,a,10.5,0\n2,b,20,1\n",
        ",at,account,amount,fraud\n0,1,a,10.5,0\n1,2,b,20,1\n",
        "fraud,extra,amount,account,at\n0,x,10.5,a,1\n1,y,20,b,2\n",
        '"at","account","amount","fraud"\n"1","a","10.5","0"\n"2", "b", "20", "1"\n',
        "at,account,amount,fraud\n2,b,20,1\n1,a,10.5,0\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    assert rows(read(text)) == ROWS
    assert read.rejected == {}


def test_another_encoding_is_named_in_the_spec(read):
    text = CLEAN.replace(",a,", ",é,")
    with pytest.raises(InputError, match=r"not UTF-8.*encoding = "):
        read(text.encode("utf-16"))
    assert read(text.encode("utf-16"), '[input]\nencoding = "utf-16"')["account"][0] == "é"
    assert read(text.encode("cp1252"))["account"].to_list() == ["b"]
    assert "encoding = " in read.rejected[2]


def test_rows_with_the_wrong_number_of_cells_are_rejected_even_when_the_totals_balance(read):
    assert rows(read(CLEAN + "3,c,1,234.50,0\n4,d,5\n")) == ROWS
    assert read.rejected == {
        4: "expected 4 cells as in the header, got 5",
        5: "expected 4 cells as in the header, got 3",
    }


def test_lines_are_those_of_the_file(read):
    events = read('title\nat,account,amount,note\n1,a,1,"two\nlines"\n\n2,b,x,\n3,c,3,5" wide\n')
    assert events.select("_line", "note").rows() == [(3, "two\nlines"), (7, '5" wide')]
    assert read.rejected == {6: "amount: expected a finite number, got 'x'"}


def test_an_unclosed_quote_costs_one_row(read):
    assert read('at,account,amount\n1,"a,1\n2,b,2\n3,c,3\n')["account"].to_list() == ["b", "c"]
    assert list(read.rejected) == [2]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab,"\n é', max_size=6), min_size=1, max_size=12), st.integers(30, 90))
def test_block_boundaries_change_nothing(read, monkeypatch, notes, size):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    text = io.StringIO()
    csv.writer(text).writerows([["at", "account", "amount", "note"], *([1, "a", 1, note] for note in notes)])
    assert read(text.getvalue())["note"].to_list() == [note.strip() or None for note in notes]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("at,account,amount\n", "there are no rows"),
        ("at,acount,amount\n1,a,1\n", r"no column 'account'; did you mean 'acount'\?.*\[input.columns\]"),
        ("at,Account,ACCOUNT,amount\n1,a,b,1\n", "'Account' and 'ACCOUNT' could each be"),
        ("at,account,amount\n1,a," + "1" * 2**20, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_columns_can_be_renamed(read):
    mapping = '[input.columns]\nat = "When"\naccount = "Card no."\nfraud = "Chargeback?"'
    assert (
        rows(read(CLEAN.replace("at,account,amount,fraud", "When,Card no.,amount,Chargeback?"), mapping))
        == ROWS
    )


def test_no_field_can_be_read_from_the_labels_column(read):
    with pytest.raises(InputError, match="label's column"):
        read(CLEAN, '[input.columns]\namount = "Fraud"')


DIGITS = st.text("0123456789", max_size=9)
NUMBERS = st.builds("{}{}{}{}".format, st.sampled_from(["", "-"]), DIGITS, st.sampled_from(["", "."]), DIGITS)
LINES = st.builds(
    "{},{},{}{}".format, NUMBERS, st.text("ab é", max_size=20), NUMBERS, st.sampled_from(["\n", "\r\n"])
)


@given(st.lists(LINES, min_size=1, max_size=2))
@example(["0.1,,-123456789.012345\n", "007,abababababababababab,\r\n"])
def test_the_kernel_for_plain_blocks_declines_or_agrees_with_python(lines):
    columns = split_plain("".join(lines).encode(), ",", 3, {0, 2}, {1})
    cells = [line.rstrip("\r\n").split(",") for line in lines]
    is_plain = all(
        any(row) and row[1] == row[1].strip() and all(map(is_short_decimal, row[::2])) for row in cells
    )
    assert (columns is not None) == is_plain
    if columns:
        assert columns[1].to_list() == [row[1] for row in cells]
        for place in 0, 2:
            assert list(map(repr, columns[place])) == [repr(float(row[place] or "nan")) for row in cells]


def is_short_decimal(cell):
    return bool(re.fullmatch(r"(-?\d+\.?\d*)?", cell)) and sum(map(str.isdigit, cell)) <= 15


def test_the_input_section_in_the_docs(read):
    page = (Path(__file__).resolve().parents[3] / "docs" / "files.md").read_text()
    section = re.findall(r"```toml\n(.*?)```", page.partition("## `[input]`")[2], re.DOTALL)[0]
    text = "at;payer.card.id;Betrag (EUR);note;fraud\n1;é;1.234;-;Chargeback\n"
    events = read(text.encode("cp1252"), section)
    assert events.select("account", "amount", "note", "_label").rows() == [("é", 1234, None, 1)]
