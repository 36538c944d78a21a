import gzip
import json
import random
import re
import tarfile
import tracemalloc
import zipfile

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import BATCHES, FORMATS, OTHER_FORMATS, batches, summary, write
from workbench.errors import LimitError, WorkbenchError
from workbench.traces import chrome_trace, read_trace, requests_csv, steps_csv, summarize
from workbench.traces.charts import CHARTS
from workbench.traces.sources import Allowance, Source

EVERY_FORMAT = FORMATS | OTHER_FORMATS
LOGS = ("vllm log", "trtllm log", "sglang log", "vllm periodic", "llama log")


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.split("\n")[:-1])


WRAPPINGS = {
    "colour": each_line(lambda line: "\x1b[1;36m" + re.sub(r"(\d+) ", "\x1b[1m\\1\x1b[0m ", line) + "\x1b[0m"),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "compose": each_line(lambda line: f"llm-1  | 2026-02-03T04:05:06.123456789Z {line}"),
    "kubectl": each_line(lambda line: f"[pod/llm-0/server] {line}"),
    "router": each_line(lambda line: f"[ 8081] {line}"),
    "journal": each_line(lambda line: f"Mar 01 10:00:00 board llm[812]: {line}"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "narrow spaces": lambda text: text.replace(" ", "\u202f"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "invisible marks": lambda text: text.replace(" ", "\u200b \u200e"),
    "cri": each_line(lambda line: f"2026-02-03T04:05:06.123456789Z stdout F {line}"),
    "docker file": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}, separators=(",", ":"))),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("format", LOGS)
def test_a_wrapped_log_gives_the_clean_result(format, wrapping, tmp_path):
    clean = summary(write(tmp_path, EVERY_FORMAT[format]))
    assert summary(write(tmp_path, WRAPPINGS[wrapping](EVERY_FORMAT[format].decode()))) == clean


def test_interleaved_containers_are_hosts(tmp_path):
    text = "".join(f"{host} | {line}\n" for line in make.VLLM_LOG.splitlines() for host in ("a-1", "b-1"))
    assert read_trace(write(tmp_path, text)).choices("host") == ["a-1", "b-1"]


def test_a_table_saved_again_by_a_spreadsheet(tmp_path):
    header, *rows = make.batch_rows("2026")
    clean = summary(write(tmp_path, FORMATS["batch 2026"]))
    commas = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    grouped = [[f"{cell:,}" if isinstance(cell, float) else cell for cell in row] for row in rows]
    shouted = [f" {name.upper()} " for name in header]
    for text in (
        "\ufeffsep=;\r\n" + make.table([header, *commas], delimiter=";", lineterminator="\r\n"),
        make.table([["Batches of Monday"], [], shouted, [""] * 7, *rows, []], delimiter="\t"),
        make.table([header, *grouped], quoting=1),
    ):
        assert summary(write(tmp_path, text)) == clean


def test_times_rounded_by_a_spreadsheet_are_not_used(tmp_path):
    header, *rows = make.batch_rows("2026")
    path = write(tmp_path, make.table([header, *([*row[:4], "1.76E+15", "1.76E+15", row[6]] for row in rows)]))
    found = summary(path)
    assert (batches(path), found["seconds"], found["step_ms"]["max"]) == (BATCHES, None, 20)
    assert "rounded" in found["notes"][0]


@pytest.mark.parametrize("format", ["Mstx", "pytorch", "batch 2026", "vllm log"])
def test_archives_made_on_a_mac(format, tmp_path):
    clean = summary(write(tmp_path, FORMATS[format]))
    packed = write(tmp_path, gzip.compress(FORMATS[format]), "trace.gz")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(packed, "run/trace.gz")
        archive.writestr("__MACOSX/run/._trace.gz", b"\0\5\x16\7")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "a.zip", "run/a.zip")
        archive.add(packed, "run/._a.zip")
    assert [summary(tmp_path / name) for name in ("trace.gz", "a.zip", "a.tar.gz")] == [clean] * 3


@pytest.mark.parametrize(
    ("format", "cut_before"),
    [
        ("pytorch", b"generation_3"),
        ("vllm log", b"3 generation requests"),
        ("vllm log", b"Iteration(2)"),
        ("batch 2026", b"'iter': 2}, {'rid': 'c', 'iter': 1}]\",3.0,<NA>,1760000000061"),
        ("chrome export", b', {"name": "BatchSchedule", "ph": "X", "ts": 1760000000061'),
        ("trtllm lines", b'"numGenRequests": 3'),
        ("step log", b'"decode_tokens":5'),
    ],
)
def test_a_trace_cut_off_gives_what_it_holds_and_says_so(format, cut_before, tmp_path):
    content = EVERY_FORMAT[format]
    found = summary(write(tmp_path, content[: content.index(cut_before)]))
    assert (found["steps"], found["truncated"], found["unreadable_rows"]) == (2, True, 0)
    assert found["notes"][0].startswith("Cut off")


def test_gzip_and_sqlite_cut_off(tmp_path):
    spans = make.scheduled(*({"rid": make.members(a=count)} for count in range(2000)))
    database = make.in_memory(lambda opened: make.fill_capture(opened, spans))
    for content in (database, gzip.compress(json.dumps(make.chrome_export(spans)).encode())):
        found = summary(write(tmp_path, content[: len(content) // 2]))
        assert found["truncated"] and 700 < found["steps"] < 1100


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("vllm log", b"1 context", b"? context"),
        ("pytorch", b'"ts": 30000', b'"ts": "soon"'),
        ("chrome export", b'"ts": 1760000000031000', b'"ts": oops'),
        ("trtllm array", b'"numGenRequests": 2', b'"numGenRequests": ?'),
        ("step log", b'"prefill_tokens":9', b'"prefill_tokens":null'),
    ],
)
def test_an_unreadable_row_is_counted(format, good, bad, tmp_path):
    found = summary(write(tmp_path, EVERY_FORMAT[format].replace(good, bad, 1)))
    assert (found["steps"], found["unreadable_rows"], found["truncated"]) == (2, 1, False)


@pytest.mark.parametrize("content", [b"", b"hello\n", b"\0" * 99, b"a,b\n1,2\n", make.profile(["forward"]).encode()])
def test_no_batch_information_says_how_to_capture_some(content, tmp_path):
    with pytest.raises(WorkbenchError, match=r"No batch information.*--enable-logging-iteration-details"):
        read_trace(write(tmp_path, content))


@pytest.mark.parametrize("start", [b"", FORMATS["Mstx"], FORMATS["batch 2026"]], ids=["log", "database", "table"])
def test_gzip_that_swells_past_the_limit_is_refused(start, tmp_path):
    with pytest.raises(LimitError, match="1 MB"):
        read_trace(write(tmp_path, gzip.compress(start + (b"line" * 250 + b"\n") * 3000)), max_bytes=1_000_000)


def packed_source(folder, content, limit):
    return Source(write(folder, gzip.compress(content, 1)), Allowance(limit), lambda progress: None)


def test_gzip_on_course_to_pass_the_limit_is_refused_before_much_is_parsed(tmp_path):
    source = packed_source(tmp_path, random.Random(0).randbytes(500).hex().encode() * 50_000, 10_000_000)
    with source.open() as stream, pytest.raises(LimitError, match="10 MB"):
        stream.read(2_000_000)


def test_gzip_that_only_starts_like_one_past_the_limit_is_read_whole(tmp_path):
    content = bytes(3_000_000) + random.Random(0).randbytes(2_000_000)
    assert b"".join(packed_source(tmp_path, content, 5_100_000).chunks()) == content


def test_gzip_just_past_the_limit_is_refused_once_parsing_proves_slow(tmp_path, monkeypatch):
    """Its start compresses badly, so nothing suggests that it will pass the limit."""
    monkeypatch.setattr("workbench.traces.sources._SLOW_SECONDS", 0)
    monkeypatch.setattr("workbench.traces.sources._SLOW_FACTOR", 0)
    source = packed_source(tmp_path, random.Random(0).randbytes(3_000_000) + bytes(7_000_001), 6_950_000)
    with source.open() as stream, pytest.raises(LimitError):
        stream.read(1_500_000)


@pytest.mark.parametrize(("pack", "limit"), [(bytes, 10**7), (gzip.compress, 10**7), (bytes, 10**9)])
def test_benchmark_results_that_are_refused_are_never_held_in_memory(pack, limit, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.traces.readers.vllm_bench.MAX_BYTES", limit)
    path = write(tmp_path, pack(b'{"input_lens": [%b1]}' % (b"1," * 6_000_000)))
    tracemalloc.start()
    with pytest.raises(WorkbenchError, match=r"over the limit|no batch information or request times"):
        read_trace(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6_000_000


def mutate(content, chance):
    places = [place for place, byte in enumerate(content) if byte]
    data, place = bytearray(content), chance.choice(places)
    kind = chance.randrange(5)
    if kind == 0:
        return content[:place]
    if kind == 1:
        for place in chance.choices(places, k=4):
            data[place] = chance.choice(b"\0\xff\"'^,[]{}-9e \n")
    elif kind == 2:
        data[place : place + chance.randrange(40)] = b""
    else:
        number = chance.choice(list(re.finditer(rb"\d+(\.\d+)?", content)))
        odd = [b"-1", b"0", b"1e308", b"9" * 400, b"NaN", b"null", b"[]", b"{}", b'"x"', b"0.5", b"9" * 11]
        data[number.start() : number.end()] = chance.choice(odd)
    return bytes(data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_a_mutated_file_gives_a_result_or_a_clear_error(format, tmp_path):
    chance, results = random.Random(format), 0
    for _ in range(25):
        try:
            trace = read_trace(write(tmp_path, mutate(EVERY_FORMAT[format], chance)))
        except WorkbenchError as error:
            assert str(tmp_path) not in str(error)
            continue
        found = json.loads(json.dumps(summarize(trace), allow_nan=False))
        assert sum(found["steps_by_phase"].values()) == found["steps"]
        assert steps_csv(trace) and all(chart.draw(trace, "time") for chart in CHARTS.values())
        assert requests_csv(trace) and json.loads(chrome_trace(trace))
        results += 1
    assert results
