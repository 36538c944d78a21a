import json
import sqlite3
from contextlib import closing

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import BATCHES, FORMATS, batches, capture, members, scheduled, server_events, summary, write
from workbench.errors import WorkbenchError
from workbench.traces import read_trace, steps_frame

MIXED = members(a=0, b=3, c=4)
CHUNKED = [{"rid": "a", "iter": 1, "type": 0, "num_scheduled_tokens=": 64}, {"rid": "b", "iter": 5, "type": 1}]


@pytest.mark.parametrize("layout", ["Mstx", "slice"])
def test_precedence_within_one_capture(layout, tmp_path):
    cases = [
        ({"rid": CHUNKED, "batchType": 1, "batch_type": "Decode"}, ("mixed", 1, 1)),
        ({"rid": MIXED, "batchType": 0, "batch_type": "Decode"}, ("prefill", 3, 0)),
        ({"rid": MIXED, "batchType": "1"}, ("decode", 0, 3)),
        ({"rid": [1, 2], "batchType": 2}, ("prefill", 2, 0)),
        ({"rid": MIXED, "batchType": 3}, ("mixed", 1, 2)),
        ({"rid": MIXED, "batchType": 4}, ("other", 0, 0)),
        ({"rid": MIXED, "batchType": 5}, ("other", 0, 0)),
        ({"rid": MIXED, "batch_type": "Prefill,Decode"}, ("mixed", 1, 2)),
        ({"rid": [*MIXED, {"rid": "d", "iter": None}], "batch_type": "Prefill, Decode"}, ("mixed", 1, 2)),
        ({"rid": ["x", "y"], "batch_type": "Mixed"}, ("mixed", None, None)),
        ({"rid": list(range(10)), "batch_type": "decode"}, ("decode", 0, 10)),
        ({"rid": ["x"], "batch_type": "Extend"}, ("prefill", 1, 0)),
        ({"rid": MIXED, "batch_type": "unknown"}, ("mixed", 1, 2)),
        ({"rid": MIXED, "batch_type": float("nan")}, ("mixed", 1, 2)),
        ({"rid": [{"rid": 1, "iter": 0, "dp": 1}, {"rid": 2, "iter": 2, "dp": 0}]}, ("mixed", 1, 1)),
        ({"rid": ["x"]}, ("other", 0, 0)),
    ]
    path = capture(tmp_path, scheduled(*(attributes for attributes, _ in cases), {"rid": []}, {}), layout)
    assert batches(path) == [expected for _, expected in cases]
    frame = steps_frame(read_trace(path))
    assert (frame["prefill_tokens"][0], frame["source_label"][11], frame["requests"].max()) == (64, "Extend", 10)


def test_iter_size_is_counted_in_order_of_start(tmp_path):
    sized = [{"rid": [{"rid": rid, "iter_size": 1} for rid in counters]} for counters in make.COUNTERS]
    assert batches(capture(tmp_path, scheduled(*sized)[::-1])) == BATCHES


def test_roles_correct_counters_only(tmp_path):
    def node(host, results, *spans):
        events = [*scheduled(*spans), *((name, 500, 0, {"rid": "a"}) for name in results)]
        return batches(capture(tmp_path, events, host=host))

    first, mixed, later = ({"rid": one} for one in (members(a=0), members(a=1, b=0), members(a=2, b=0)))
    labelled = {"rid": ["z"], "batch_type": "prefill"}
    assert node("p", ["prefillRes"], first, mixed, labelled) == [("prefill", 1, 0), ("other", 0, 0), ("prefill", 1, 0)]
    decoding = [("other", 0, 0), ("decode", 0, 1), ("decode", 0, 1), ("decode", 0, 2)]
    assert node("d", ["decodeRes"], first, first, mixed, later) == decoding
    assert node("both", ["prefillRes", "decodeRes"], first, mixed) == [("prefill", 1, 0), ("mixed", 1, 1)]


def test_workers_give_step_times_and_no_batches(tmp_path):
    events = server_events()
    capture(tmp_path, [*events[:3], *(("Schedule", *rest) for _, *rest in events[:3])])
    capture(tmp_path, events[3:], pid=11, parent=10)
    capture(tmp_path, events[3:], host="far", pid=12)
    assert batches(tmp_path) == BATCHES
    assert summary(tmp_path)["step_ms"]["max"] == 20


def test_execution_spans_count_once_where_nothing_scheduled(tmp_path):
    for pid in (11, 12):
        capture(tmp_path, server_events()[3:] * 2, pid=pid)
    assert batches(tmp_path) == BATCHES


def test_schedulers_repeat_each_other_only_with_the_same_named_requests(tmp_path):
    assert batches([capture(tmp_path, server_events(), pid=pid) for pid in (1, 2)]) == BATCHES
    numbered = scheduled({"rid": [{"rid": 0, "iter": 0}]})
    trace = read_trace([capture(tmp_path, numbered, host=host) for host in ("x", "y")])
    assert (len(trace.steps), len(trace.select(host="y", process=10).steps)) == (2, 1)


def test_a_batch_without_a_run_takes_no_other_batchs_time(tmp_path):
    events = server_events()
    del events[4]
    assert steps_frame(read_trace(capture(tmp_path, events)))["duration_ms"].fillna(-1).tolist() == [20, -1, 20]


def test_many_ranges_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.traces.readers.msprofiler.raw._ROWS_AT_ONCE", 2)
    events = sorted(server_events(), key=lambda event: event[1])
    for layout in ("Mstx", "slice"):
        path = capture(tmp_path, events, layout, host=layout)
        assert (batches(path), summary(path)["step_ms"]["mean"]) == (BATCHES, 20)


def test_the_journal_is_read_from_any_folder_and_nothing_is_changed(tmp_path):
    live, uploads = tmp_path / "live.db", [tmp_path / "one", tmp_path / "two"]
    with closing(sqlite3.connect(live)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        make.fill_capture(database, server_events())
        paths = []
        for folder, name in zip(uploads, ("live.db", "live.db-wal"), strict=True):
            folder.mkdir()
            paths.append(write(folder, (tmp_path / name).read_bytes(), name))
        before = {path: path.read_bytes() for path in tmp_path.rglob("*.db*")}
        assert batches(live) == batches(paths) == BATCHES
        with pytest.raises(WorkbenchError, match=r"live\.db-wal"):
            read_trace(paths[0])
        assert {path: path.read_bytes() for path in tmp_path.rglob("*.db*")} == before


def test_other_spellings_of_attributes_and_an_unreadable_row(tmp_path):
    first, second, third = ({"rid": members(**counters)} for counters in make.COUNTERS)
    rows = [
        json.dumps({"name": "BatchSchedule", "domain": "Schedule", "msg": json.dumps(first)}),
        "{" + make.carets({"name": "BatchSchedule", **second})[:-1] + "}",
        third,
        "^rid^:[{^rid",
    ]
    path = capture(tmp_path, scheduled(*rows))
    assert (batches(path), summary(path)["unreadable_rows"]) == (BATCHES, 1)


def test_requests_follow_links_and_the_last_prefill_chunk(tmp_path):
    steps = scheduled(*({"rid": [{"rid": 0.0, "iter": count, "type": count // 2}]} for count in range(4)))
    events = [
        ("httpReq", 0, 0, {"rid": "http-1"}),
        ("encode", 0, 0.1, {"rid": "http-1", "=recvTokenSize": 12}),
        ("Link", 0.2, 0, {"from": "http-1", "to": "0", "type": 3}),
        ("Enqueue", 0.25, 0, {"rid": 0, "QueueSize=": 1, "scope#QueueName": "WAITING"}),
        ("Dequeue", 0.75, 0, {"rid": 0, "QueueSize=": 0, "scope#QueueName": "WAITING"}),
        ("Enqueue", 0.8, 0, {"rid": 0, "QueueSize=": 9, "scope#QueueName": "RUNNING"}),
        ("KVCacheStatus", 1, 0, {"UsagePercent=": 45}),
        ("httpRes", 120, 0, {"rid": "http-1", "replyTokenSize=": 3}),
        *steps,
        *(("modelExec", start + 1, 20, attributes) for _, start, _, attributes in steps),
    ]
    path = capture(tmp_path, events)
    found = summary(path)
    latencies = [found["requests"][f"{key}_ms"]["max"] for key in ("queue", "time_to_first_token", "between_tokens")]
    assert latencies == pytest.approx([0.5, 52, 30], abs=0.01)
    assert (found["requests"]["prompt_tokens"]["sum"], found["waiting"]["max"], found["kv_usage"]["max"]) == (
        12,
        1,
        0.45,
    )
    assert not len(read_trace(path, requests=False).requests)


def test_a_capture_and_its_exports_count_once(tmp_path):
    for name in ("Mstx", "profiler.db", "batch 2026", "chrome export", "event dump"):
        write(tmp_path, FORMATS[name], name)
    write(tmp_path, FORMATS["Mstx"], "copy")
    assert batches(tmp_path) == BATCHES


@pytest.mark.parametrize(
    ("requests", "cache", "usage"),
    [
        (
            "http_rid,start_time_httpReq(microsecond),recvTokenSize=,replyTokenSize=,execution_time(microsecond)\n"
            "a,1760000000000000,7,3,90000\n",
            "domain,rid,name,device_kvcache_left,start_time(microsecond)\nKVCache,a,Allocate,40,1760000000001000\n",
            None,
        ),
        (
            "http_rid,start_datetime,recv_token_size,reply_token_size,execution_time(ms),cache_hit_rate\n"
            "a,2025-10-09 16:53:20:000000,7.0,3.0,90.0,N/A\n",
            "name,start_time,total_blocks,free_blocks,kvcache_usage_rate\nStatus,2025-10-09 16:53:20,80,40,0.5\n",
            {"sum": 0.5, "max": 0.5, "mean": 0.5},
        ),
    ],
)
def test_request_and_cache_tables_join_the_batches(requests, cache, usage, tmp_path):
    for name, content in (("1", FORMATS["batch 2026"]), ("2", requests), ("3", cache)):
        write(tmp_path, content, name)
    found = summary(tmp_path)
    assert (found["requests"]["total_ms"]["max"], found["requests"]["prompt_tokens"]["sum"]) == (90, 7)
    assert (found["kv_usage"], read_trace(tmp_path).samples["kv_free_blocks"].tolist()) == (usage, [40])
    assert read_trace(tmp_path).steps["start"][0] == pytest.approx(0.001)


def test_the_2024_chrome_trace_gives_words_and_sizes(tmp_path):
    args = {"batchType": "Decode", "batchSize": 3.0, "rid": "0,1,2"}
    events = [
        {"name": name, "ph": "X", "ts": 9, "dur": 2, "pid": 1, "args": args} for name in ("modelExec", "BatchSchedule")
    ]
    assert batches(write(tmp_path, json.dumps({"traceEvents": events}))) == [("decode", 0, 3)]


def test_res_list_is_never_run(tmp_path):
    rows = list(make.batch_rows("2026"))
    rows[1][1] = f"[open({str(tmp_path / 'ran')!r}, 'w')]"
    rows[3][1] = rows[3][1].replace("'iter': 0", "'iter': np.int64(0), 'note': None")
    found = summary(write(tmp_path, make.table(rows)))
    assert (found["steps"], found["unreadable_rows"], (tmp_path / "ran").exists()) == (2, 1, False)


def test_damaged_or_missing_span_names_are_reported(tmp_path):
    rows = list(make.batch_rows("2026"))
    assert "no name column" in summary(write(tmp_path, make.table(row[1:] for row in rows)))["notes"][0]
    rows[1][0], rows[3][0] = "ＢａｔｃｈＳｃｈｅｄｕｌｅ", "Batch\tSchedule"
    found = summary(write(tmp_path, make.table(rows)))
    assert (found["steps"], found["unreadable_rows"]) == (2, 1)


def test_the_oldest_form_is_named(tmp_path):
    content = make.in_memory(lambda database: database.execute("CREATE TABLE MsprofTxEx (pid, message)"))
    with pytest.raises(WorkbenchError, match=r"msproftx\.db.*ms_service_profiler\.parse"):
        read_trace(write(tmp_path, content))
