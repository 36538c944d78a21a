"""One table, as the terminal, the page and a spreadsheet get it."""

import csv
import io
import sys

import pytest

from workbench.cli.output import print_table, show_progress
from workbench.core.formatting import format_estimate, format_number
from workbench.core.progress import Progress
from workbench.core.tables import HtmlCell, Table, csv_bytes, html_table, table_of
from workbench.messages import Message

TABLE = Table([Message("Name"), "n"], [["模型", 1234], ["=[b]<i>\x1b", None], [Message("yes"), 0.01234]])


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "–"), (0, "0"), (7.0, "7"), (1234.5678, "1,235"), (12.34, "12.3"), (-12.34, "-12.3"), (0.01234, "0.012")],
)
def test_a_number_keeps_the_digits_that_matter(value, text):
    assert format_number(value) == text


def test_an_estimate_is_rounded_to_its_error():
    assert format_estimate((0.123456, 0.00456)) == "0.1235 ± 0.0046"
    assert format_estimate((0.9512, 0.004), percent=True) == "95.1 ± 0.4%"
    assert format_estimate((1.0, 0.0), percent=True) == "100.0%"


def test_the_terminal_lines_up_wide_characters_and_obeys_no_markup(capsys):
    print_table(TABLE)
    assert capsys.readouterr().out.splitlines() == [
        "Name         n",
        "-----------  -----",
        "模型         1,234",
        "=[b]<i>\\x1b  –",
        "yes          0.012",
    ]


def test_a_long_row_is_neither_wrapped_nor_cut(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    print_table(Table((), [["word " * 100 + "end", 1]]))
    assert capsys.readouterr().out == "word " * 100 + "end  1\n"


def test_html_is_escaped_and_translated():
    html = TABLE.to_html(lambda message: str(message).upper())
    assert "<th>NAME</th>" in html
    assert "<td>=[b]&lt;i&gt;\x1b</td><td>–</td>" in html
    assert "<td>YES</td>" in html


def test_csv_keeps_every_digit_and_holds_no_formula():
    rows = list(csv.reader(io.StringIO(TABLE.to_csv())))
    assert rows == [["Name", "n"], ["模型", "1234"], ["'=[b]<i>\x1b", ""], ["yes", "0.01234"]]


def test_an_empty_column_is_left_out_but_one_of_zeros_is_kept():
    columns = [(Message("unknown"), lambda _: None), (Message("zero"), lambda _: 0)]
    assert table_of([1, 2], columns).as_text() == (["zero"], [["0"], ["0"]])


def test_progress_on_a_terminal_shows_a_name_as_it_is(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress() as show:
        show(Progress(Message("Reading {name}", name="[/bold]\x1b]0;"), 1, 4))
    assert "Reading [/bold]\\x1b]0; 25%" in terminal.getvalue()


def test_a_cells_markup_is_kept_while_text_and_attributes_are_escaped():
    html = html_table(["<h>"], [[HtmlCell("<b>1</b>", {"title": '"'})], ["<i>"]], [{"data-row": "7"}])
    assert html == (
        "<table><thead><tr><th>&lt;h&gt;</th></tr></thead><tbody>"
        '<tr data-row="7"><td title="&quot;"><b>1</b></td></tr><tr><td>&lt;i&gt;</td></tr></tbody></table>'
    )


def test_a_csv_file_has_a_byte_order_mark_only_where_excel_needs_it():
    assert csv_bytes("a,b\r\n") == b"a,b\r\n"
    assert csv_bytes("a,你") == b"\xef\xbb\xbfa,\xe4\xbd\xa0"
