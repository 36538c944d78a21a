"""msServiceProfiler's tables after a spreadsheet has formatted their numbers or added a row of totals."""

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import summary, write
from workbench.errors import WorkbenchError

REQUESTS = [
    ["http_rid", "start_time(ms)", "recv_token_size", "execution_time(ms)", "first_token_latency(ms)"],
    ["a", 1760000000000, 2048, 1500, 37.105],
    ["total-b", 1760000000400, 12000, 250.5, 40],
]


def formatted(rows, thousands, decimal, separator=";"):
    marks = str.maketrans({",": thousands, ".": decimal})
    cells = [[cell if isinstance(cell, str) else f"{cell:,}".translate(marks) for cell in row] for row in rows]
    return make.table(cells, delimiter=separator)


@pytest.mark.parametrize("separator", ";\t,")
@pytest.mark.parametrize("marks", [".,", ",.", " ,", "\u00a0,", "\u202f,", "'.", "\u2019.", ("", "."), ("", ",")])
def test_any_thousands_separator(marks, separator, tmp_path):
    assert summary(write(tmp_path, formatted(REQUESTS, *marks, separator))) == summary(
        write(tmp_path, make.table(REQUESTS))
    )
    header, *rows = make.batch_rows("2026")
    with_blocks = [[*header, "total_blocks", "used_blocks"], *([*row, 2048, 512] for row in rows)]
    assert summary(write(tmp_path, formatted(with_blocks, *marks, separator)))["kv_usage"]["max"] == 0.25


def test_a_cell_that_cannot_be_read_is_named(tmp_path):
    bad = "http_rid,execution_time(ms),recv_token_size\na,1.2.3,5\n"
    with pytest.raises(WorkbenchError, match=r"'1\.2\.3' under execution_time cannot be read"):
        summary(write(tmp_path, bad))
    assert "'1.2.3' under execution_time" in summary(write(tmp_path, bad + "b,7,5\n"))["notes"][-1]


def test_a_number_that_nothing_settles_is_refused(tmp_path):
    with pytest.raises(WorkbenchError, match=r"'1\.500' under execution_time may have a decimal mark or a thousands"):
        summary(write(tmp_path, "http_rid;execution_time(ms)\na;1.500\n"))


@pytest.mark.parametrize(
    "total",
    [
        *(
            [label, "", 14048, 1750.5, 77.105]
            for label in ("Total", "TOTAL:", "Grand Total", "Summe", "合计", "", "Yht.")
        ),
        ["Yht.", 3520000000400, 14048, 1750.5, 77.105],
        ["Average", 1760000000200, 7024, 875.25, 38.5],
        ["Total (2 requests)", "", 14048],
    ],
)
def test_a_row_of_totals_is_no_request(total, tmp_path):
    assert summary(write(tmp_path, make.table([*REQUESTS, total]))) == summary(write(tmp_path, make.table(REQUESTS)))


@pytest.mark.parametrize("label", ["Total", "Grand total", ""])
def test_a_row_of_totals_is_no_batch(label, tmp_path):
    rows = [*make.batch_rows("2026"), [label, "", 16, "", "", "", 60.6]]
    assert summary(write(tmp_path, make.table(rows))) == summary(write(tmp_path, make.FORMATS["batch 2026"]))
