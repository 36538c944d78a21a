"""Reading traces, against only loading the same files. Each contender is a whole process.

python -m benchmarks.traces FOLDER --prepare    writes 2.8 GB of generated input
python -m benchmarks.traces FOLDER [--only raw|pytorch|export|scaling|charts]...

The manual's figures are medians of three rounds, on a CPU with AVX-512. A PyTorch profile is only searched for its step
names, whereas most of an export is batches that must be decoded.
"""

import argparse
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.timing import alternate

LOAD_ROWS = """
import json, sqlite3, sys, pandas
rows = pandas.read_sql("SELECT * FROM Mstx", sqlite3.connect(sys.argv[1]))
messages = [json.loads("{" + text.replace("^", '"')[:-1] + "}") for text in rows.pop("message")]
frame = pandas.concat([rows, pandas.DataFrame(messages)], axis=1)
"""
LOAD_JSON = "import json, sys; json.load(open(sys.argv[1]))"
DRAW = """
import sys, time
from workbench.traces import read_trace, summarize
from workbench.traces.figures import draw_panels
trace = read_trace(sys.argv[1])
draw_panels([trace.select(end=1)], "time")
for share in (1, 0.01, 0.001):
    began = time.perf_counter()
    part = trace.select(end=len(trace.steps) * share - 1, by="step")
    summarize(part)
    figures = [panel.figure for panel in draw_panels([part], "time").values() if panel.figure]
    size, seconds = sum(len(figure.to_json()) for figure in figures), time.perf_counter() - began
    points = max(len(series.x) for figure in figures for series in figure.data)
    print(f"{len(part.steps):,} steps: {seconds:.2f} s, {size / 1e3:.0f} kB, at most {points:,} points a series")
"""
EPOCH_NS = 1_760_000_000 * 10**9
MB = 1_000_000


def capture_events() -> Iterator[tuple[str, dict[str, object], int, int]]:
    """A MindIE server with four or five requests in flight: name, attributes, start and length."""
    counters: dict[int, int] = {}
    for step in itertools.count():
        now = EPOCH_NS + step * 15_000_000
        if step % 5 == 0:
            counters[step] = 0
            yield "httpReq", {"domain": "Request", "rid": f"req-{step}"}, now, 0
            yield "encode", {"domain": "Request", "rid": f"req-{step}", "recvTokenSize=": 167}, now, 8000
            yield "Link", {"domain": "Request", "from": f"req-{step}", "to": step}, now, 0
            for name, size in (("Enqueue", 1), ("Dequeue", 0)):
                yield (
                    name,
                    {"domain": "Schedule", "rid": step, "QueueSize=": size, "scope#QueueName": "WAITING"},
                    now,
                    0,
                )
        members = [{"rid": rid, "iter": count} for rid, count in counters.items()]
        yield "BatchSchedule", {"domain": "BatchSchedule", "rid": members}, now + 100_000, 200_000
        yield "AppendSlot", {"domain": "KVCache", "rid": step, "deviceBlock=": 2000 - step % 50}, now + 150_000, 0
        yield "modelExec", {"domain": "ModelExecute", "rid": members}, now + 400_000, 14_000_000
        for rid in list(counters):
            yield "sendResponse", {"domain": "Request", "rid": f"req-{rid}"}, now + 14_500_000, 4000
            counters[rid] += 1
            if counters[rid] == 23:
                yield "httpRes", {"domain": "Request", "rid": f"req-{rid}", "replyTokenSize=": 23}, now + 14_600_000, 0
                del counters[rid]


def write_capture(path: Path, count: int) -> None:
    def row(name: str, attributes: dict[str, object], start: int, length: int) -> tuple[object, ...]:
        text = json.dumps({**attributes, "name": name, "type": 2 if length else 0}, separators=(",", ":"))
        return text[1:-1].replace('"', "^") + ",", 2 if length else 1, 0, start, start + length, 4100, 4101

    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE Mstx (message TEXT, flag, markId, timestamp, endTimestamp, pid, tid)")
        rows = itertools.starmap(row, itertools.islice(capture_events(), count))
        database.executemany("INSERT INTO Mstx VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def exported_events(size: int) -> Iterator[str]:
    """The same server as msServiceProfiler exports it: spans, then a flow event for each request of each span."""
    flows = []
    for name, attributes, start, length in capture_events():
        members, place = attributes.pop("rid", None), {"ts": start / 1000, "pid": 4100, "tid": "Schedule(4101)"}
        if name in ("BatchSchedule", "modelExec", "httpReq", "httpRes", "Enqueue", "Dequeue"):
            stamp = "2025-10-09 16:53:20:000200"
            args = {**attributes, "start_datetime": stamp, "end_datetime": stamp, "res_list": members}
            span = json.dumps({"name": name, "ph": "X", **place, "dur": length / 1000, "args": args})
            ids = [member["rid"] for member in members] if isinstance(members, list) else []
            links = [json.dumps({"name": f"flow_{rid}", "ph": "t", "id": rid, "cat": "flow", **place}) for rid in ids]
            yield span
            flows += links
            size -= sum(len(text) + 2 for text in (span, *links))
            if size < 0:
                break
    yield ", ".join(flows)


def profile_events() -> Iterator[str]:
    """A PyTorch profile: each step is one annotation and 500 operators."""
    args = {"External id": 70810, "Record function id": 0, "Input Dims": [[32, 4096], []], "Ev Idx": 5273}
    operator = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 851, "tid": 851, "ts": 6520488435376.484}
    operators = ", ".join([json.dumps({**operator, "dur": 19.95, "args": args})] * 500)
    for step in itertools.count():
        name = f"execute_context_0(0)_generation_{step % 32 + 1}({step % 32 + 1})"
        yield json.dumps({**operator, "cat": "user_annotation", "name": name, "ts": step * 2e4, "dur": 1.9e4})
        yield operators


def write_chrome_trace(path: Path, events: Iterator[str], size: int, opening: str, closing_text: str) -> None:
    with path.open("w") as file:
        written = file.write(opening + next(events))
        while written < size and (event := next(events, None)):
            written += file.write(", " + event)
        file.write(closing_text)


def write_step_log(path: Path, count: int) -> None:
    with path.open("w") as file:
        file.write('{"format":"workbench-steplog","version":1,"cache_capacity":4096}\n')
        for step in range(count):
            prefill, decode = int(step % 37 == 0), step * 7 % 31 + 1
            file.write(
                f'{{"kind":"step","start":{1.76e9 + step / 50},"seconds":{0.012 + decode / 5000},'
                f'"prefill_requests":{prefill},"prefill_tokens":{prefill * 200},"decode_requests":{decode},'
                f'"decode_tokens":{decode},"waiting":{step % 5},'
                f'"cache_tokens":0,"active_cache_tokens":{step % 3000}}}\n'
            )


def prepare(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_capture(folder / "capture.db", 1_000_000)
    write_chrome_trace(folder / "export.json", exported_events(200 * MB), 200 * MB, "[", "]")
    for name, size in (("profile.json", 200 * MB), ("long-profile.json", 2000 * MB)):
        write_chrome_trace(folder / name, profile_events(), size, '{"schemaVersion": 1, "traceEvents": [', "]}")
    write_step_log(folder / "steps.jsonl", 1_000_000)


def compare(title: str, commands: dict[str, list[str]], rounds: int) -> None:
    peaks = dict.fromkeys(commands, 0.0)

    def run(name: str) -> float:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *commands[name]], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{name} failed")
        peaks[name] = max(peaks[name], usage.ru_maxrss * 1024 / MB)
        return time.perf_counter() - began

    seconds = alternate({name: partial(run, name) for name in commands}, rounds)
    first, second = seconds.values()
    print(
        title,
        *(f"{name} {seconds[name]:.2f} s, {peaks[name]:.0f} MB;" for name in commands),
        f"ratio {second / first:.1f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--only", action="append")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.prepare:
        prepare(options.folder)
        return

    def ours(name: str) -> list[str]:
        return ["-m", "workbench", "trace", "--json", str(options.folder / name)]

    def theirs(script: str, name: str) -> list[str]:
        return ["-c", script, str(options.folder / name)]

    contests = {
        "raw": {"workbench": ours("capture.db"), "pandas": theirs(LOAD_ROWS, "capture.db")},
        "pytorch": {"workbench": ours("profile.json"), "json.load": theirs(LOAD_JSON, "profile.json")},
        "export": {"workbench": ours("export.json"), "json.load": theirs(LOAD_JSON, "export.json")},
        "scaling": {"200 MB": ours("profile.json"), "2 GB": ours("long-profile.json")},
    }
    for title in options.only or [*contests, "charts"]:
        if title == "charts":
            subprocess.run([sys.executable, *theirs(DRAW, "steps.jsonl")], check=True)
        else:
            compare(f"{title}:", contests[title], options.rounds)


if __name__ == "__main__":
    main()
