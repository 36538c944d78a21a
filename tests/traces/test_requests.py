"""The table of requests: each cause, from a trace built so that only that cause can be right."""

import csv
import json
from pathlib import Path

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import summary, write
from workbench.cli.main import run
from workbench.core.steplog import Header, RequestRecord, Step, StepLog
from workbench.traces import chrome_trace, open_example, read_trace, steps_frame
from workbench.traces.figures import draw_panels
from workbench.traces.marks import marks_of

DATA = Path(__file__).parent / "data"
DECODE = (0.05, 0, 1)


def step_log(folder, steps, *, queued=0.0, first_token_after=1, prompt=900, cached=0, output=11, **more):
    """One request, which runs in all of `steps`: (seconds, prefill tokens, requests decoding, tiles encoded)."""
    log, ends = StepLog(Header(cache_capacity=1000)), [100 + queued]
    for seconds, tokens, decoding, *tiles in steps:
        log.add(Step(ends[-1], seconds, int(tokens > 0), tokens, decoding, decoding, 0, 0, encoded_tiles=sum(tiles)))
        ends.append(ends[-1] + seconds)
    log.add(RequestRecord(7, 100, ends[0], ends[first_token_after], ends[-1], prompt, cached, output, "stop", **more))
    return write(folder, log.dump())


def prefill(seconds, tokens=900, decoding=0):
    return seconds, tokens, decoding


@pytest.mark.parametrize(
    ("cause", "steps", "request_"),
    [
        ("queued", [prefill(1), *[DECODE] * 10], {"queued": 4}),
        ("long prompt", [*[prefill(2.1, 225)] * 4, *[DECODE] * 10], {"first_token_after": 4}),
        ("long prompt", [*[prefill(1, 100)] * 4, *[DECODE] * 10], {"first_token_after": 4, "cached": 500}),
        ("long output", [prefill(0.2), *[DECODE] * 10], {}),
        ("stalled by another's prefill", [prefill(0.2), *[DECODE] * 9, prefill(3, 4000, 1)], {}),
        ("stalled by another's prefill", [prefill(3, 4020), *[DECODE] * 10], {"prompt": 20}),
        ("pushed out", [prefill(0.2), *[DECODE] * 60], {"pushed_out": 1, "pushed_out_seconds": 2.5}),
        ("pushed out", [prefill(0.2), *[DECODE] * 60], {"pushed_out": 1}),
        ("encoding pictures", [(4, 0, 0, 5), prefill(1), DECODE], {"first_token_after": 2, "encode_seconds": 4}),
        (None, [prefill(30), *[DECODE] * 9, prefill(0.1, 900, 1)], {}),  # the server was warming up
    ],
)
def test_the_main_cause(cause, steps, request_, tmp_path):
    (row,) = summary(step_log(tmp_path, steps, **request_))["request_rows"]
    assert (row["cause"], row["first_step"], row["last_step"]) == (cause, 0, len(steps) - 1)


def test_a_cold_prompt_is_a_finding(tmp_path):
    found = summary(step_log(tmp_path, [*[prefill(2.1, 225)] * 4, *[DECODE] * 10], first_token_after=4))
    (row,), (finding,) = found["request_rows"], found["findings"]
    assert [row[name] for name in ("queue_ms", "prefill_ms", "cached_tokens", "decode_ms")] == [0, 8400, 0, 500]
    assert "waited 8.4 s. Main cause: long prompt. Of its 900 prompt tokens, 0 were cached." in finding["evidence"]


@pytest.mark.parametrize(
    ("cause", "prompts"),
    [
        ("long prompt", [(2411, 0)]),
        ("long prompt", [(40, 0), (2411, 3)]),
        ("long prompt", [(3000, 0), (90, 3), (150, 99), (2561, 159)]),  # a paste into a cached conversation
        ("cache miss", [(2300, 0), (2411, 3)]),
        ("cache miss", [(2300, 0), (50, 3), (2411, 3)]),  # another visitor's request took its place
    ],
)
def test_a_miss_needs_an_earlier_prompt_that_could_have_been_reused(cause, prompts, tmp_path):
    log = StepLog(Header(cache_capacity=4000))
    for number, (prompt, cached) in enumerate(prompts):
        start, seconds = 100 * (number + 1), (prompt - cached) / 200
        log.add(Step(start, seconds, 1, prompt - cached, 0, 0, 0, 0))
        log.add(RequestRecord(number, start, start, start + seconds, start + seconds + 0.1, prompt, cached, 10, "stop"))
    rows = summary(write(tmp_path, log.dump()))["request_rows"]
    assert max(rows, key=lambda row: row["start_s"])["cause"] == cause


def test_requests_that_arrive_during_a_step_are_in_the_queue_though_no_step_counted_them(tmp_path):
    log = StepLog(Header(cache_capacity=1000))
    log.add(Step(100, 2, 1, 500, 0, 0, 0, 0))
    for second in range(102, 112):
        log.add(Step(second, 1, 0, 0, 4, 4, 0, 0))
    for number, (arrived, started) in enumerate([(100, 100), (100.5, 102), (101, 102), (101.5, 102), (103.5, 104)]):
        log.add(RequestRecord(number, arrived, started, started + 1, 112, 20, 0, 9, "stop"))
    path = write(tmp_path, log.dump())
    found, trace = summary(path), read_trace(path)
    assert found["waiting"]["max"] == 3
    assert "pinned_at_cap" not in [finding["kind"] for finding in found["findings"]]  # there was room for them all
    lengths = [1, 2, 3, 0, 1, 0]
    for axis in ("time", "step"):
        assert list(draw_panels([trace], axis)["queue"].figure.data[0].y) == lengths
    assert draw_panels([trace], "time")["queue"].figure.layout.yaxis.dtick == 1  # there is no half of a request
    events = json.loads(chrome_trace(trace))["traceEvents"]
    assert [event["args"]["value"] for event in events if event["name"] == "waiting"] == lengths


def test_encoding_is_a_phase_but_adds_no_key_to_the_steps_by_phase(tmp_path):
    path = step_log(tmp_path, [(4, 0, 0, 5), prefill(1), DECODE], first_token_after=2, encode_seconds=4)
    found, trace = summary(path), read_trace(path)
    assert found["steps_by_phase"] == {"prefill": 1, "decode": 1, "mixed": 0, "other": 1}
    assert (found["encode_steps"], found["time_by_phase_ms"]["encode"], found["time_by_phase_ms"]["other"]) == (
        1,
        4000,
        0,
    )
    assert steps_frame(trace)["phase"].tolist() == ["encode", "prefill", "decode"]
    assert "Encoding pictures" in draw_panels([trace], "time")["time_by_phase"].figure.data[0].x


def test_a_client_cannot_tell_queueing_from_prefill(tmp_path, capsys):
    table = tmp_path / "requests.csv"
    assert run(["trace", str(DATA / "bench.json"), "--requests", "--json", "--requests-csv", str(table)]) == 0
    rows = json.loads(capsys.readouterr().out)["request_rows"]
    figures = [(row["total_ms"], row["per_token_ms"], row["finished"]) for row in rows]
    assert figures == [(280, 20, True), (140, 20, True), (None, None, False)]
    assert {(row["cause"], row["cached_tokens"], row["queue_ms"]) for row in rows} == {(None, None, None)}
    assert [row["total_ms"] for row in csv.DictReader(table.read_text().splitlines())] == ["280", "140", ""]


@pytest.mark.parametrize(("gaps", "cause"), [([0.05] * 20, "long output"), ([0.05] * 19 + [5], None)])
def test_a_pause_that_a_client_saw_has_no_known_cause(gaps, cause, tmp_path):
    results = {"input_lens": [9], "output_lens": [21], "ttfts": [0.1], "itls": [gaps]}
    assert summary(write(tmp_path, json.dumps(results)))["request_rows"][0]["cause"] == cause


@pytest.mark.parametrize(
    ("said", "cached"),
    [
        ("new prompt, n_ctx_slot = 9, task.n_tokens = 700", 400),
        ("stop processing: n_tokens = 709, truncated = 0", 400),
        ("prompt", None),
    ],
)
def test_llama_servers_cached_tokens(said, cached, tmp_path):
    lines = ("processing task", said, "prompt eval time = 900 ms / 300 tokens", "  eval time = 90 ms / 10 tokens")
    (row,) = summary(write(tmp_path, "".join(f"slot x: id 0 | task 4 | {line}\n" for line in lines)))["request_rows"]
    assert (row["cached_tokens"], row["prompt_tokens"], row["cause"]) == (cached, 300 + (cached or 0), "long prompt")


@pytest.mark.parametrize("layout", ["Mstx", "slice"])
@pytest.mark.parametrize(
    "event",
    [
        *(("ReqState", {state: 1, "RUNNING+": -1}) for state in ("SWAPPED+", "+RECOMPUTE", "4+", "5+", "WAITING+")),
        ("Enqueue", {"QueueSize=": 1, "scope#QueueName": "WAITING"}),
    ],
)
def test_a_captures_request_states(event, layout, tmp_path):
    def batch(start, count):
        member = {"rid": "a", "type": int(count > 0), "iter": count, "num_computed_tokens": 64 + count}
        return [(name, start, 10, {"rid": [member]}) for name in ("BatchSchedule", "modelExec")]

    events = [
        ("httpReq", 0, 0, {"rid": "a"}),
        ("ReqState", 40, 0, {"rid": "a", "+WAITING": -1, "+RUNNING": 1}),
        *batch(50, 0),
        *batch(70, 1),
        (event[0], 90, 0, {"rid": "a", **event[1]}),
        *batch(880, 2),
        ("httpRes", 900, 0, {"rid": "a"}),
    ]
    (row,) = summary(make.capture(tmp_path, events, layout))["request_rows"]
    assert (row["cause"], row["pushed_out"], row["cached_tokens"]) == ("pushed out", 1, 64)
    assert (row["queue_ms"], row["pushed_out_ms"]) == pytest.approx((40, 800), abs=0.01)


@pytest.mark.parametrize("sizes", [{"recvTokenSize=": 50, "replyTokenSize=": 20}, {}])
def test_a_reply_that_was_not_streamed_spent_its_time_decoding(sizes, tmp_path):
    events = make.scheduled(*({"rid": make.members(a=count)} for count in range(20)))
    events += [("httpReq", 0, 0, {"rid": "a"}), ("detokenize", 598, 1, {"rid": "a"})]
    events += [("httpRes", 600, 0, {"rid": "a", **sizes})]
    (row,) = summary(make.capture(tmp_path, events))["request_rows"]
    assert (row["first_token_ms"], row["prefill_ms"], row["decode_ms"]) == pytest.approx((31, 30, 569), abs=0.01)
    assert (row["cause"], row["first_step"], row["last_step"]) == ("long output", 0, 19)


def test_without_steps_a_reply_far_slower_than_its_peers_has_no_known_cause(tmp_path):
    header = ["http_rid", "reply_token_size", "execution_time(ms)", "first_token_latency(ms)", "queue_wait_time(ms)"]
    rows = [header, ["slow", 21, 5000, 50, 1], *([name, 101, 2050, 50, 1] for name in "abc")]
    causes = [row["cause"] for row in summary(write(tmp_path, make.table(rows)))["request_rows"]]
    assert causes == [None, *["long output"] * 3]


def test_a_chosen_request_is_marked_on_either_axis_and_on_its_own_side(tmp_path):
    trace = read_trace(step_log(tmp_path, [prefill(1), *[DECODE] * 10], queued=4))
    (mark,) = marks_of(trace, side=1)
    for axis, span in (("time", (4, 5.5)), ("step", (0, 11))):
        (shape,) = draw_panels([trace, trace], axis, mark=mark)["tokens"].figure.layout.shapes
        assert (shape.xref, (shape.x0, shape.x1)) == ("x2", pytest.approx(span))


def test_charts_with_something_to_show_lead_and_their_tooltips_give_time_and_tokens(tmp_path):
    panels = draw_panels([read_trace(step_log(tmp_path, [prefill(1), *[DECODE] * 10]))], "time")
    assert list(panels)[:3] == ["waterfall", "tokens", "time_by_phase"]
    top = panels["tokens"].figure.data[-1]
    assert (
        "Step time, ms: %{customdata[1]" in top.hovertemplate and "Prefill tokens: %{customdata[3]" in top.hovertemplate
    )
    assert top.customdata[0].tolist() == [0, 1000, 1, 900, 0, 0]


def test_a_chrome_trace_holds_every_step_and_request_and_its_slices_nest(tmp_path):
    assert run(["trace", "--example", "overloaded", "--chrome-trace", str(tmp_path / "out.json")]) == 0
    slices = [event for event in json.loads((tmp_path / "out.json").read_text())["traceEvents"] if event["ph"] == "X"]
    steps = [event for event in slices if event["cat"] == "step"]
    frame = steps_frame(open_example("overloaded"))
    assert [event["dur"] / 1000 for event in steps] == pytest.approx(frame["duration_ms"].tolist(), abs=0.001)
    assert sum(event["name"].startswith("request ") for event in slices) == 60
    open_ends = {}
    for event in sorted(slices, key=lambda event: (event["ts"], -event["dur"])):
        around = [end for end in open_ends.get(event["tid"], []) if end > event["ts"]]
        assert all(end >= event["ts"] + event["dur"] for end in around)
        open_ends[event["tid"]] = [*around, event["ts"] + event["dur"]]
