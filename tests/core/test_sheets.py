"""The expected texts of formats are those that LibreOffice 7.4 shows, but for the year-first date."""

from datetime import datetime, time

import openpyxl
import pytest
from odfdo import Cell, Document, Row, Table

from workbench.cases.reading import read_cases
from workbench.cases.texts import read_examples
from workbench.core.sheets import read_sheets
from workbench.errors import LimitError, WorkbenchError

LIMIT = 2**20
EVENING = datetime(2026, 3, 4, 18, 5, 9)
SHOWN = [
    (7, "General", "7"),
    (0.1 + 0.2, "General", "0.3"),
    (1632960441, "General", "1632960441"),
    (2.5, "0", "3"),
    (1.005, "0.00", "1.01"),
    (-1234.567, '"£"#,##0.00', "-£1,234.57"),
    (2.5, r"#,##0.00\ [$€-407]", "2.50 €"),
    (-1234.567, "#,##0_);(#,##0)", "(1,235)"),
    (0, r'_-"£"* #,##0.00_-;\-"£"* #,##0.00_-;_-"£"* "-"??_-;_-@_-', "£-"),
    (0.1 + 0.2, "0.0%", "30.0%"),
    (1632960441, r"00000\ 000000", "01632 960441"),
    (1632960441, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(163) 296-0441"),
    (1632960441, "0.00E+00", "1.63E+09"),
    (2.5, "# ?/?", "2 1/2"),
    (2.5, '0.0# "kg"', "2.5 kg"),
    (True, "General", "TRUE"),
    (EVENING, "dd/mm/yyyy", "04/03/2026"),
    (EVENING, r"[$-409]mmmm\ d\,\ yyyy;@", "March 4, 2026"),
    (EVENING, 'yyyy"年"m"月"d"日"', "2026年3月4日"),
    (EVENING, "h:mm AM/PM", "6:05 PM"),
    (EVENING, "mm:ss", "05:09"),
    (EVENING, "mm-dd-yy", "2026-03-04"),
    (time(9, 30), "h:mm", "9:30"),
    (1.5, "[h]:mm", "36:00"),
]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_numbers_and_dates_are_read_as_their_cells_show_them(tmp_path):
    book = workbook(all=[[value] for value, _, _ in SHOWN])
    for number, (_, code, _) in enumerate(SHOWN, 1):
        book["all"].cell(number, 1).number_format = code
    book.save(tmp_path / "a.xlsx")
    assert list(read_sheets(tmp_path / "a.xlsx", LIMIT)[0].rows.values()) == [[text] for _, _, text in SHOWN]


def test_merged_cells_repeat_and_hidden_ones_are_left_out(tmp_path):
    book = workbook(shown=[["Hall", "secret", "a"], [None, "secret", "b"]], private=[["secret"]])
    book["shown"].merge_cells("A1:A2")
    book["shown"].column_dimensions["B"].hidden = True
    book["shown"]["XFD1048576"].number_format = "0"
    book["private"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert read_sheets(tmp_path / "a.xlsx", LIMIT) == [("shown", {1: ["Hall", "a"], 2: ["Hall", "b"]})]
    with pytest.raises(LimitError):
        read_sheets(tmp_path / "a.xlsx", 100)


def test_an_open_document_sheet(tmp_path):
    document, table, row = Document("spreadsheet"), Table("Prices"), Row()
    for cell in (Cell("Adult"), Cell(5.2, text="£5.20", repeated=2), Cell(repeated=16_000)):
        row.append_cell(cell)
    table.append_row(Row(repeated=1_000_000))
    table.append_row(row)
    document.body.clear()
    document.body.append(table)
    document.save(tmp_path / "a.ods")
    assert read_sheets(tmp_path / "a.ods", LIMIT) == [("Prices", {1_000_001: ["Adult", "£5.20", "£5.20"]})]


def test_cases_and_examples_come_from_the_sheet_that_has_their_columns(tmp_path):
    cases = [["My cases"], [], ["Prompt", "Expected"], ['Say "6, 7"\nand add', 13]]
    workbook(notes=[["Read me"]], cases=cases).save(tmp_path / "a.xlsx")
    workbook(texts=[["text", "label"], ["good", 1]]).save(tmp_path / "texts.xlsx")
    [case] = read_cases(tmp_path / "a.xlsx", LIMIT).cases
    assert (case.messages[0].content, case.expected) == ('Say "6, 7"\nand add', "13")
    assert read_examples(tmp_path / "texts.xlsx", LIMIT) == [("good", "1", 2)]
    workbook(train=cases, test=cases).save(tmp_path / "b.xlsx")
    with pytest.raises(WorkbenchError, match=r"several sheets .* train, test"):
        read_cases(tmp_path / "b.xlsx", LIMIT)


def test_excels_unicode_text_is_read_and_a_code_page_is_not_guessed(tmp_path):
    text = "prompt\texpected\r\nA card?\t£2\r\n"
    (tmp_path / "a.txt").write_bytes(text.encode("utf-16"))
    assert read_cases(tmp_path / "a.txt", LIMIT).cases[0].expected == "£2"
    (tmp_path / "a.txt").write_bytes(text.encode("cp1252"))
    with pytest.raises(WorkbenchError, match=r"older encoding.*CSV UTF-8"):
        read_cases(tmp_path / "a.txt", LIMIT)
