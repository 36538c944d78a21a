"""Small files of every format. Those in FORMATS all hold the same three batches: 2 P, then 1 P + 2 D, then 3 D."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from workbench.traces import read_trace, steps_frame, summarize

EPOCH_US = 1_760_000_000_000_000
STEP_LOG = Path(__file__).parent / "data" / "steplog-v1.jsonl"
BATCHES = [("prefill", 2, 0), ("mixed", 1, 2), ("decode", 0, 3)]
COUNTERS = [{"a": 0, "b": 0}, {"a": 1, "b": 1, "c": 0}, {"a": 2, "b": 2, "c": 1}]


def batches(paths):
    """Each step's phase and two sizes; None where a size is unknown."""
    frame = steps_frame(read_trace(paths)).replace({np.nan: None})
    return list(frame[["phase", "prefill_requests", "decode_requests"]].itertuples(index=False, name=None))


def summary(paths):
    return summarize(read_trace(paths))


def write(folder, content, name="trace"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def members(**counters):
    return [{"rid": rid, "iter": count} for rid, count in counters.items()]


def scheduled(*attributes, name="BatchSchedule"):
    """A span for each set of attributes, 30 ms apart, as (name, start in ms, length in ms, attributes)."""
    return [(name, 30 * place + 1, 0.2, one) for place, one in enumerate(attributes)]


def server_events():
    spans = scheduled(*({"rid": members(**counters)} for counters in COUNTERS))
    return [*spans, *(("modelExec", start + 1, 20, attributes) for _, start, _, attributes in spans)]


def carets(attributes):
    return json.dumps(attributes, separators=(",", ":"))[1:-1].replace('"', "^") + ","


def fill_capture(database, events, layout="Mstx", host="node", pid=10, parent=1):
    meta = [("hostname", host), ("ppid", str(parent))]
    if layout == "Mstx":
        database.execute("CREATE TABLE Mstx (message TEXT, flag, markId, timestamp, endTimestamp, pid, tid)")
        database.execute("CREATE TABLE Meta (name, value)")
    else:
        database.execute("CREATE TABLE Slice (id INTEGER PRIMARY KEY, timestamp, duration, name, args, end_time, pid)")
        database.execute("CREATE TABLE meta (name, value, slice)")
    database.executemany("INSERT INTO Meta (name, value) VALUES (?, ?)", meta)
    for name, start, length, attributes in events:
        begin, end = (EPOCH_US * 1000 + round(ms * 1e6) for ms in (start, start + length))
        if layout == "Mstx":
            text = attributes if isinstance(attributes, str) else carets({**attributes, "name": name})
            database.execute("INSERT INTO Mstx VALUES (?, 2, 0, ?, ?, ?, 1)", (text, begin, end, pid))
        else:
            text = attributes if isinstance(attributes, str) else json.dumps(attributes)
            row = (begin, end - begin, name, text, end, pid)
            database.execute("INSERT INTO slice VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
    database.commit()


def capture(folder, events, layout="Mstx", host="node", pid=10, parent=1):
    path = folder / f"ms_service_{host}-{pid}.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous = OFF")
        fill_capture(database, events, layout, host, pid, parent)
    return path


def in_memory(fill):
    with closing(sqlite3.connect(":memory:")) as database:
        fill(database)
        return database.serialize()


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def batch_rows(generation):
    header = {
        "early 2025": "start_time(microsecond),end_time(microsecond),during_time(microsecond)",
        "late 2025": "start_time(ms),end_time(ms),during_time(ms)",
        "2026": "start_time(ms),end_time(ms),during_time(ms)",
        "datetimes": "start_datetime,end_datetime,during_time(ms)",
    }[generation]
    yield ["name", "res_list", "batch_size", "batch_type", *header.split(",")]
    for name, start, length, attributes in sorted(server_events(), key=lambda event: event[1]):
        micros = [EPOCH_US + ms * 1000.0 for ms in (start, start + length)]
        times = {
            "early 2025": [*micros, length * 1000],
            "late 2025": [micros[0] / 1000, micros[1] / 1000, length],
            "2026": [*micros, length],
            "datetimes": [*(f"2025-10-09 16:53:20:{us - EPOCH_US:06.0f}" for us in micros), length],
        }[generation]
        label = ("Prefill", "Prefill,Decode", "<NA>")[int(start // 30)]
        yield [name, repr(attributes["rid"]), float(len(attributes["rid"])), label, *times]


def _fill_profiler_db(database):
    header, *rows = batch_rows("2026")
    columns = ", ".join(f'"{name}"' for name in [*header[:-1], "during_time"])
    database.execute("CREATE TABLE slice (id, name, args)")
    database.execute(f"CREATE TABLE batch ({columns})")
    database.executemany("INSERT INTO batch VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    database.commit()


def chrome_export(events=None):
    return [
        {"name": name, "ph": "X", "ts": EPOCH_US + start * 1000, "dur": length * 1000, "pid": 10, "tid": "Schedule(1)"}
        | {"args": {"batch_size": str(len(attributes["rid"])), "res_list": attributes["rid"]}}
        for name, start, length, attributes in events or server_events()
    ]


def event_dump():
    rows = [
        [10, EPOCH_US + start * 1000.0, EPOCH_US + (start + length) * 1000.0, repr({"name": name, **attributes})]
        for name, start, length, attributes in server_events()
    ]
    return table([["pid", "start_time", "end_time", "message"], *rows])


def profile(names, rank=0, shift=0, extra=(), **dumping):
    events = [
        {"ph": "X", "cat": "user_annotation", "name": name, "pid": 50 + rank, "ts": 30_000 * place + shift}
        | {"dur": 20_000, "args": {"Ev Idx": place}}
        for place, name in enumerate(names)
    ]
    operator = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 5, "dur": 1, "args": {"grid": [1, 1]}}
    head = {"schemaVersion": 1, "distributedInfo": {"backend": "nccl", "rank": rank}}
    return json.dumps({**head, "traceEvents": [*events, *extra, operator], "traceName": "t"}, **dumping)


VLLM_NAMES = [f"execute_context_{p}({p * 100})_generation_{d}({d})" for _, p, d in BATCHES]
VLLM_LOG = "INFO 10-08 14:43:30 [core.py:1] Starting\n" + "".join(
    f"(EngineCore_DP0 pid=7) INFO 10-08 14:43:4{place} [core.py:2] Iteration({place}): {p} context requests, {p * 100} "
    f"context tokens, {d} generation requests, {d} generation tokens, iteration elapsed time: 20.00 ms, "
    "NPU KV cache usage: 12.5%\n"
    for place, (_, p, d) in enumerate(BATCHES)
)
TRTLLM_RECORDS = [
    {"iter": place, "iterLatencyMS": 20.0, "timestamp": f"10-09-2025 08:53:20.0{place * 3}0000", "numQueuedRequests": 1}
    | {"inflightBatchingStats": {"numContextRequests": p, "numGenRequests": d, "numCtxTokens": p * 100}}
    | {"kvCacheStats": {"usedNumBlocks": 5, "maxNumBlocks": 20}}
    for place, (_, p, d) in enumerate(BATCHES)
]
TRTLLM_LOG = "".join(
    f"[TRT-LLM] [I] iter = {place}, global_rank = {rank}, rank = {rank}, host_step_time = 20.0ms, prev_device_step_time"
    f" = N/A, timestamp = 2026-05-20 23:24:41, num_scheduled_requests{sign} {p + d}, states = "
    f"{{'num_ctx_requests': {p}, 'num_ctx_tokens': {p * 100}, 'num_generation_tokens': {d and 4}}}\n"
    for place, (_, p, d) in enumerate(BATCHES)
    for rank, sign in ((0, ":"), (1, " ="))
)

FORMATS = {
    "Mstx": in_memory(lambda database: fill_capture(database, server_events())),
    "slice": in_memory(lambda database: fill_capture(database, server_events(), "slice")),
    "profiler.db": in_memory(_fill_profiler_db),
    **{f"batch {name}": table(batch_rows(name)).encode() for name in ("early 2025", "late 2025", "2026", "datetimes")},
    "chrome export": json.dumps(chrome_export()).encode(),
    "chrome export, sorted": json.dumps({"traceEvents": chrome_export(), "z": {}}, indent=2, sort_keys=True).encode(),
    "event dump": event_dump().encode(),
    "pytorch": profile(VLLM_NAMES).encode(),
    "pytorch, sorted": profile(VLLM_NAMES, indent=2, sort_keys=True).encode(),
    "vllm log": VLLM_LOG.encode(),
    "trtllm array": json.dumps(TRTLLM_RECORDS, indent=1).encode(),
    "trtllm lines": "".join(json.dumps(record) + "\n" for record in TRTLLM_RECORDS).encode(),
    "trtllm polls": (json.dumps(TRTLLM_RECORDS[:2]) + "\n[]\n" + json.dumps(TRTLLM_RECORDS[1:])).encode(),
    "trtllm log": TRTLLM_LOG.encode(),
}

SGLANG_LOG = """\
[2026-01-07 05:02:59] server_args=ServerArgs(decode_log_interval=20, tp_size=4)
Loading:  50%\rLoading: 100%\r[2026-01-07 05:03:00 DP0 TP0 EP0] Prefill batch. #new-seq: 2, #new-token: 64, #cached-token: 9, token usage: 0.01, #running-req: 7, #queue-req: 1
[2026-01-07 05:03:00 DP0 TP1 EP1] Prefill batch. #new-seq: 2, #new-token: 64, #cached-token: 9, token usage: 0.01, #running-req: 7, #queue-req: 1
[2026-01-07 05:03:01.250 DP1 TP2 EP2] Decode batch [10], #running-req: 4, #full token: 834, full token usage: 0.25, accept len: 2.1, npu graph: True, gen throughput (token/s): 40.35, #queue-req: 3
"""  # noqa: E501
VLLM_PERIODIC = """\
INFO 12-31 23:59:55 metrics.py:1] Avg prompt throughput: 1.0 tokens/s, Avg generation throughput: 2.0 tokens/s, Running: 3 reqs, Swapped: 0 reqs, Pending: 5 reqs, GPU KV cache usage: 7.5%, CPU KV cache usage: 99.0%.
INFO 01-01 00:00:05 metrics.py:1] Avg prompt throughput: 1.0 tokens/s, Avg generation throughput: 2.0 tokens/s, Running: 1 reqs, Waiting: 0 reqs, Finished: 2 reqs, GPU KV cache usage: 1.0%
"""  # noqa: E501
LLAMA_LOG = """\
0.01.000.000 I slot launch_slot_: id  0 | task 0 | processing task
0.01.000.100 I slot launch_slot_: id  1 | task 1 | processing task
0.01.001.000 I slot update_slots: id  0 | task 0 | kv cache rm [0, end)
0.01.001.100 I slot update_slots: id  0 | task 0 | prompt processing progress, n_past = 30, n_tokens = 30, progress = 1.0
0.01.001.200 I slot update_slots: id  0 | task 0 | prompt done, n_past = 30, n_tokens = 30
0.01.001.300 I slot update_slots: id  1 | task 1 | n_tokens = 5, memory_seq_rm [5, end)
0.01.001.400 I slot update_slots: id  1 | task 1 | prompt processing progress, n_tokens = 39, batch.n_tokens = 64
0.01.200.000 I slot update_slots: id  1 | task 1 | prompt processing done, n_tokens = 49, batch.n_tokens = 11
0.02.000.000 I slot      release: id  0 | task 0 | stop processing: n_past = 40, truncated = 0
0.02.000.100 I slot print_timing: id  0 | task 0 |
prompt eval time =     200.00 ms /    30 tokens (    6.67 ms per token,   150.00 tokens per second)
       eval time =     800.00 ms /    11 tokens (   72.73 ms per token,    13.75 tokens per second)
0.02.500.000 I slot      release: id  1 | task 1 | stop processing: n_tokens = 60, truncated = 0
"""  # noqa: E501
BENCH = json.dumps(
    {
        "request_rate": float("inf"),
        "total_input_tokens": 30,
        "input_lens": [10, 20, 40],
        "output_lens": [3, 2, 0],
        "ttfts": [0.25, 0.5, 0.0],
        "itls": [[0.25, 0.5], [0.25], []],
        "start_times": [100.0, 100.125, 100.2],
        "generated_texts": ['"ttfts": [9]', "", ""],
        "errors": ["", "", "timeout"],
    }
)
OTHER_FORMATS = {
    "sglang log": SGLANG_LOG.encode(),
    "vllm periodic": VLLM_PERIODIC.encode(),
    "llama log": LLAMA_LOG.encode(),
    "bench": BENCH.encode(),
    "step log": STEP_LOG.read_bytes(),
    "request.csv": b"http_rid,start_time(ms),execution_time(ms),first_token_latency(ms)\nr,1760000000000.0,90.0,20.0\n",
}
