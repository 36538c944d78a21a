import csv
import io

import pytest

from workbench.cases.texts import label_indexes, read_examples
from workbench.errors import WorkbenchError

TEXTS = ["Buy now, cheap", "你好"]


def read(tmp_path, name, content, limit=1000):
    (tmp_path / name).write_bytes(content.encode())
    return read_examples(tmp_path / name, limit)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Buy now, cheap",ad\n你好,normal\n'),
        ("a.CSV", "\ufeffMy export\r\n\r\nID;Label; TEXT ;\r\n1;AD;Buy now, cheap;\r\n;;;\r\n2;Normal;你好;"),
        ("a.tsv", "sentence\tlabel\nBuy now, cheap\t0\nsentence\tlabel\n你好\t1.0\n"),
        ("a.txt", "text\tlabel\nBuy now, cheap\tad\n你好\tnormal\n"),
        ("a.tsv", "```tsv\r\ntext\tlabel\r\nBuy now, cheap\tad\r\n你好\tnormal\r\n```\r\n"),
        ("pasted", '\n```json\n{"text": "Buy now, cheap", "label": 0}\n{"text": "你好", "label": 1}\n```'),
        ("a.jsonl", '{"text": "Buy now, cheap", "label": 0}\n\n{"Text": "你好", "Label": "normal"}'),
        ("a.json", '[\n {"text": "Buy now, cheap",\n  "label": "ad"},\n {"text": "\\u4f60好", "label": 1}\n]'),
    ],
)
def test_files_as_people_save_them(name, content, tmp_path):
    examples = read(tmp_path, name, content)
    assert [example.text for example in examples] == TEXTS
    assert label_indexes(examples, ["ad", "normal"]) == [0, 1]


QUOTED = ['"The best film of the year', "Dull and slow", 'It fits a screen of 55"', '"Good", they say', 'a "b" c']


@pytest.mark.parametrize("columns", ["{text}\t{label}", "{label}\t{text}", "7\t{text}\t{label}"])
@pytest.mark.parametrize("texts", [QUOTED, QUOTED[:2], QUOTED[::-1], [QUOTED[0], QUOTED[2]]])
def test_a_quote_in_a_tsv_is_part_of_its_text(tmp_path, columns, texts):
    rows = [("text", "label"), *((text, str(at % 2)) for at, text in enumerate(texts))]
    examples = read(tmp_path, "a.tsv", "\n".join(columns.format(text=text, label=label) for text, label in rows))
    assert [(example.text, example.label) for example in examples] == rows[1:]


@pytest.mark.parametrize(("name", "dialect"), [("a.tsv", "excel-tab"), ("a.csv", "excel")])
def test_what_a_spreadsheet_quotes_is_read_back(tmp_path, name, dialect):
    rows = [("text", "label"), *((text, "ad") for text in [*QUOTED, "Dear all,\n\nbuy, now", "a\tb", "Hi, you\nbye"])]
    written = io.StringIO()
    csv.writer(written, dialect).writerows(rows)
    assert [(example.text, example.label) for example in read(tmp_path, name, written.getvalue())] == rows[1:]


def test_the_word_total_can_be_a_text(tmp_path):
    examples = read(tmp_path, "a.csv", "text,label\nTotal,1\nTotal,ad")
    assert [(example.text, example.label) for example in examples] == [("Total", "1"), ("Total", "ad")]


def test_plain_lines_have_no_labels(tmp_path):
    examples = read(tmp_path, "a.txt", "Buy now, cheap\n\n你好\n")
    assert [(example.text, example.label) for example in examples] == [(text, None) for text in TEXTS]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "words,label\nhi,ad", "no column called 'text'"),
        ("a.csv", "text,label\nhi,ad\nBuy now, cheap,ad", "Line 3 of a.csv has more cells"),
        ("a.csv", 'text,label\n"hi,ad\nho,ad', "not valid CSV"),
        ("a.csv", 'text,label\n"Best,ad\nDull,normal\n55",ad\nOK,ad', "opens on line 2 .* closes on line 4"),
        ("a.tsv", 'text\n"Best\nDull\n55"', "opens on line 2 .* closes on line 4"),
        ("a.tsv", 'text\tlabel\n"Best\nDull\tad\n55"\tad', "opens on line 2"),
        ("a.csv", "text,label\nhi,spam", "Line 2 has the label 'spam'.*ad, normal"),
        ("a.tsv", "text\tlabel\nhi\t0\nho\t1\nTotal\t1\n\t\n", "Line 4 of a.tsv looks like a row of totals"),
        ("a.csv", "id;text;label\n1;hi;ad\n;合计;", "Line 3 of a.csv looks like a row of totals"),
        ("a.csv", "text,label\n", "holds no texts"),
        ("a.jsonl", '{"text": "hi"}\n{"text": ', "Line 2 of a.jsonl is not a JSON object"),
        ("a.jsonl", '{"words": "hi"}', "Line 1 of a.jsonl has no 'text'"),
        ("a.txt", "a" * 1001, "over the limit of 1 kB"),
    ],
)
def test_unclear_files_are_refused(name, content, words, tmp_path):
    with pytest.raises(WorkbenchError, match=words):
        label_indexes(read(tmp_path, name, content), ["ad", "normal"])
