"""One handbook, written by other libraries in every format, must give the same passages."""

import csv
import shutil
import zipfile
from html import escape

import docx
import openpyxl
import pytest
from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfbase import cidfonts, pdfmetrics
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from workbench.documents import reading
from workbench.documents.reading import read_documents
from workbench.errors import LimitError, WorkbenchError

INTRO = (
    "These prices hold until June. Visitors from outside the town pay two pounds more on each visit, "
    "unless they come with a school or with one of the clubs that train here in the evening."
)
TABLE = [["Ticket", "Price", "Note"], ["Adult", "£5.20", "With a locker"], ["Child", "£2.80", ""]]
HANDBOOK = [(1, "Pool"), (2, "Prices"), INTRO, TABLE, (2, "Questions"), "Can I bring a dog?", "No. Only guide dogs."]
EXPECTED = [
    (("Pool", "Prices"), "prose", INTRO),
    (("Pool", "Prices"), "row", "Ticket: Adult; Price: £5.20; Note: With a locker"),
    (("Pool", "Prices"), "row", "Ticket: Child; Price: £2.80"),
    (("Pool", "Questions", "Can I bring a dog?"), "pair", "No. Only guide dogs."),
]


def read(path):
    result = read_documents([path])
    assert result.skipped == []
    return [(passage.headings, passage.kind, passage.text) for passage in result.passages]


def texts(path):
    return [text for _, _, text in read(path)]


def written(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_text(path, heading, paragraph, table):
    forms = {tuple: lambda part: heading(*part), str: paragraph, list: table}
    written(path, "\n\n".join(forms[type(part)](part) for part in HANDBOOK))


def write_markdown(path):
    def table(rows):
        return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * 3, *rows[1:]])

    write_text(path, lambda level, text: f"{'#' * level} {text}", str, table)


def write_html(path):
    def table(rows):
        return "<table>" + "".join("<tr><td>" + "<td>".join(row) for row in rows) + "</table>"

    write_text(path, lambda level, text: f"<h{level}>{text}</h{level}>", lambda text: f"<p>{escape(text)}</p>", table)


def write_plain(path):
    write_text(path, lambda _, text: text, str, lambda rows: "\n".join(map("\t".join, rows)))


def write_word(path):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "A running header"
    for part in HANDBOOK:
        if isinstance(part, tuple):
            document.add_heading(part[1], part[0] - 1)
        elif isinstance(part, str):
            document.add_paragraph(part)
        else:
            table = document.add_table(0, 3)
            for row in part:
                for cell, text in zip(table.add_row().cells, row, strict=True):
                    cell.text = text
    document.save(path)


def write_pdf(path, parts=HANDBOOK, **options):
    styles = getSampleStyleSheet()
    forms = {
        tuple: lambda part: Paragraph(part[1], styles[f"Heading{part[0]}"]),
        str: lambda part: Paragraph(part, styles["BodyText"]),
        list: lambda part: Table(part, repeatRows=1),
    }

    def margins(canvas, document):
        if len(parts) != len(HANDBOOK):
            canvas.setFont("Helvetica", 9)
            canvas.drawString(70, 810, "Riverside Pool")
            canvas.drawString(400, 810, f"Handbook, sheet {document.page + 4}")
        canvas.drawString(280, 30, f"Page {document.page}")

    story = [forms[type(part)](part) for part in parts]
    SimpleDocTemplate(str(path), **options).build(story, onFirstPage=margins, onLaterPages=margins)


def draw_pdf(path, *pages, font="Helvetica"):
    """Each page is a picture, or a list of columns of lines."""
    canvas = Canvas(str(path))
    for page in pages:
        canvas.setFont(font, 10)
        if isinstance(page, Image.Image):
            canvas.drawInlineImage(page, 0, 0, 500, 700)
        else:
            for column, lines in enumerate(page):
                for row, line in enumerate(lines):
                    canvas.drawString(50 + 270 * column, 700 - 12 * row, line)
        canvas.showPage()
    canvas.save()
    return path


WRITERS = {"md": write_markdown, "html": write_html, "txt": write_plain, "docx": write_word, "pdf": write_pdf}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_passages(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"pool.{suffix}")
    assert read(tmp_path / f"pool.{suffix}") == EXPECTED


def test_a_pdf_table_keeps_its_column_names_over_pages_and_loses_the_running_lines(tmp_path):
    rows = [[f"Lane {number}", f"£{number}"] for number in range(90)]
    write_pdf(tmp_path / "a.pdf", [(1, "Lanes"), [["Name", "Price"], *rows]])
    passages = read_documents([tmp_path / "a.pdf"]).passages
    assert [passage.text for passage in passages] == [f"Name: {name}; Price: {price}" for name, price in rows]
    assert (passages[0].page, passages[-1].page) == (1, 3)


def test_a_pdf_paragraph_runs_over_columns_and_pages_without_its_hyphens(tmp_path):
    first = [
        "The pool offers free lessons and equip-",
        "ment to each child of the town, and non-",
        "residents may join",
    ]
    first[-1] += " them on each of the"
    second = ["days on which the teachers are not busy", "with schools, or with the swimmers who are"]
    path = draw_pdf(tmp_path / "a.pdf", [first, second], [["training for a race."]])
    assert texts(path) == [
        "The pool offers free lessons and equipment to each child of the town, and non-residents may join them on each "
        "of the days on which the teachers are not busy with schools, or with the swimmers who are training for a race."
    ]


def test_chinese_lines_join_without_a_space(tmp_path):
    lines = ["八岁以下的儿童在游泳池内必须始终由一名成年人陪同并且不得进入深水区以及", "跳水区。"]
    pdfmetrics.registerFont(cidfonts.UnicodeCIDFont("STSong-Light"))
    assert texts(draw_pdf(tmp_path / "a.pdf", [lines], font="STSong-Light")) == ["".join(lines)]
    assert texts(written(tmp_path / "a.md", "\n".join(lines))) == ["".join(lines)]
    assert texts(written(tmp_path / "a.txt", "\n".join(lines))) == ["".join(lines)]


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_a_table_as_excel_saves_it(tmp_path, separator, encoding):
    with (tmp_path / "a.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["Prices, this year", "", ""], ["", "", ""], *TABLE])
    assert read(tmp_path / "a.csv") == [(("Prices, this year",), kind, text) for _, kind, text in EXPECTED[1:3]]


def test_a_workbook_with_two_tables_on_a_sheet_and_a_list_of_questions(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Day", "Opens"], ["Monday", 0.375], [], ["Ticket", "Price"], ["Adult", 5.2]]:
        book.active.append(row)
    book.active["B2"].number_format, book.active["B5"].number_format = "h:mm AM/PM", '"£"0.00'
    sheet = book.create_sheet("Help")
    sheet.append(["Question", "Answer"])
    sheet.append(["Towels", "Bring your own."])
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [
        ((), "row", "Day: Monday; Opens: 9:00 AM"),
        ((), "row", "Ticket: Adult; Price: £5.20"),
        (("Help", "Towels"), "pair", "Bring your own."),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Q: Dogs?\nA: No.\nQ: Cats?\nA: Yes."),
        ("a.txt", "问：Dogs?\n答：No.\n\n问：Cats?\n答：Yes."),
        ("a.md", "**Q: Dogs?**\nA: No.\n\n**Q: Cats?**\nA: Yes."),
        ("a.md", "### Dogs?\nNo.\n### Cats?\nYes."),
        ("a.html", "<dl><dt>Dogs?<dd>No.<dt>Cats?<dd>Yes.</dl>"),
        ("a.html", "<details><summary>Dogs?</summary>No.</details><p><b>Cats?</b><br>Yes."),
        ("a.csv", "Dogs?,No.\nCats?,Yes."),
    ],
)
def test_questions_stay_with_their_answers(tmp_path, name, content):
    assert read(written(tmp_path / name, content)) == [(("Dogs?",), "pair", "No."), (("Cats?",), "pair", "Yes.")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<nav>Home</nav><script>x()</script><p>Open <i>all</i>\n day.", ["Open all day."]),
        ("<p>Bring:</p><ul><li>a towel<li>a coin</ul>", ["Bring:\na towel\na coin"]),
        ("<table><tr><td>Monday<td>9 am<tr><td>Friday<td>10 am</table>", ["Monday: 9 am", "Friday: 10 am"]),
        (
            "<table><tr><th>Day<th>Opens<th>Closes<tr><td>Mon<td rowspan=2>9<td>5<tr><td>Tue<td>6</table>",
            ["Day: Mon; Opens: 9; Closes: 5", "Day: Tue; Opens: 9; Closes: 6"],
        ),
        ("<table><tr><td>Monday<td>closed<tr><td>Friday<td>10 am</table>", ["Monday: closed", "Friday: 10 am"]),
        ("<table><tr><td>Gym<td>free<tr><td>Pool<td>free</table>", ["Gym: free", "Pool: free"]),
        ("<table><tr><td><b>Name</b><td>Lido<tr><td><b>Town</b><td>Ely</table>", ["Name: Lido", "Town: Ely"]),
        (
            "<table><tr><th rowspan=2>Pool<th colspan=2>Price<tr><th>Adult<th>Child<tr><td>Main<td>£5<td>£3</table>",
            ["Pool: Main; Price Adult: £5; Price Child: £3"],
        ),
        ("<h1>Notice</h1><h2>Closed on Sunday</h2>", ["Closed on Sunday"]),
    ],
)
def test_a_web_page(tmp_path, content, expected):
    assert texts(written(tmp_path / "a.html", content)) == expected


def test_a_web_page_may_state_an_older_encoding(tmp_path):
    assert texts(written(tmp_path / "a.html", '<meta charset="windows-1252">It is £2.', "cp1252")) == ["It is £2."]


@pytest.mark.parametrize("sentence", ["Lane {} is open to all. ", "第{}泳道对所有人开放。"])
def test_a_long_paragraph_is_cut_between_sentences_and_loses_nothing(tmp_path, sentence):
    text = "".join(map(sentence.format, range(300)))
    pieces = texts(written(tmp_path / "a.md", text))
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    assert all(400 < len(piece) <= 1000 and piece.endswith(sentence.strip()[-1]) for piece in pieces)


def test_each_bad_file_is_named_with_its_cause_and_the_rest_go_on(tmp_path):
    picture = Image.new("L", (8, 8))
    write_pdf(tmp_path / "locked.pdf", encrypt="secret")
    draw_pdf(tmp_path / "scan.pdf", picture)
    draw_pdf(tmp_path / "partly.pdf", [["It is open."]], picture)
    write_word(tmp_path / "cut.docx")
    (tmp_path / "cut.docx").write_bytes((tmp_path / "cut.docx").read_bytes()[:5000])
    (tmp_path / "locked.xlsx").write_bytes(bytes.fromhex("d0cf11e0") + "EncryptedPackage".encode("utf-16-le"))
    written(tmp_path / "in/old.txt", "It is £2.", "cp1252")
    written(tmp_path / "empty.md", "")
    for name in ("broken.pdf", "broken.zip", "old.doc", "logo.png", "good.md", "~$lock.docx", ".git/notes.md"):
        written(tmp_path / name, "It is shut.")
    causes = {
        "locked.pdf": "password",
        "scan.pdf": "is a scan",
        "partly.pdf": "scans: 2.",
        "cut.docx": "damaged",
        "locked.xlsx": "password",
        "in/old.txt": "older encoding",
        "empty.md": "no text",
        "broken.pdf": "damaged",
        "broken.zip": "Cannot unpack",
        "old.doc": "Save it as .docx",
        "logo.png": "is not a PDF",
    }
    result = read_documents([tmp_path])
    assert result.documents == ["good.md", "partly.pdf"]
    assert sorted(skipped.file for skipped in result.skipped) == sorted(causes)
    for skipped in result.skipped:
        assert skipped.file in str(skipped.reason)
        assert causes[skipped.file] in str(skipped.reason)


def test_an_archive_reads_as_its_folder_and_no_two_files_share_a_name(tmp_path):
    one = written(tmp_path / "docs/a/hours.md", "Open at nine.")
    other = written(tmp_path / "docs/b/hours.md", "Open at ten.")
    archive = shutil.make_archive(tmp_path / "docs", "zip", tmp_path / "docs")
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("__MACOSX/a/._hours.md", "clutter")
    assert read_documents([archive]) == read_documents([tmp_path / "docs", one])
    assert read_documents([archive]).documents == ["a/hours.md", "b/hours.md"]
    assert read_documents([one, other]).documents == ["hours.md", "hours.md (2)"]


def test_a_wrong_name_and_the_limits(tmp_path, monkeypatch):
    path = written(tmp_path / "a.md", "One.\n\nTwo.")
    with pytest.raises(WorkbenchError, match=r"no file or folder called .*b\.md"):
        read_documents([path, tmp_path / "b.md"])
    monkeypatch.setattr(reading, "MAX_PASSAGES", 1)
    with pytest.raises(LimitError, match="over 1 passages"):
        read_documents([path])
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 4)
    assert "over the limit" in str(read_documents([path]).skipped[0].reason)


@pytest.mark.parametrize(("gap", "ending"), [(3, ""), (11, " ")], ids=["as a browser prints it", "as Word does"])
def test_a_pdf_table_whose_cells_nearly_touch(tmp_path, gap, ending):
    rows = [["Day", "Opens"], ["Wednesday evening", "1 pm"], ["Friday", "9 am"]]
    canvas = Canvas(str(tmp_path / "a.pdf"))
    second = 50 + canvas.stringWidth(rows[1][0]) + gap
    canvas.drawString(50, 760, "The pool is open on two days of each week.")
    for number, row in enumerate(rows):
        for left, cell in zip((50, second), row, strict=True):
            canvas.drawString(left, 700 - 16 * number, cell + ending)
    canvas.save()
    assert texts(tmp_path / "a.pdf")[1:] == ["Day: Wednesday evening; Opens: 1 pm", "Day: Friday; Opens: 9 am"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.md", "#\xa0Pool\n\nOpen\xa0daily.", ["Open daily."]),
        ("a.txt", "\x1b[32mOpen daily.\x1b[0m", ["Open daily."]),
        ("a.csv", "```csv\nTicket,Price\n,£5\n```", ["Price: £5"]),
        ("a.csv", "From,May\nA,B,C,D\n1,2,3,4", ["From: May", "A: 1; B: 2; C: 3; D: 4"]),
    ],
)
def test_what_pasting_and_exporting_add(tmp_path, name, content, expected):
    assert texts(written(tmp_path / name, content)) == expected
