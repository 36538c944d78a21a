import csv
import json

import numpy as np
import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import FORMATS, OTHER_FORMATS, write
from workbench.cli.main import run
from workbench.messages import Message
from workbench.traces import html_report, open_example, read_trace, steps_csv, summarize
from workbench.traces.charts import CHARTS
from workbench.traces.examples import EXAMPLES
from workbench.traces.figures import draw_panels
from workbench.traces.recorder import Recorder
from workbench.traces.trace import Lane


def test_a_long_trace_is_drawn_with_its_peaks_and_finer_when_narrowed():
    count, recorder = 200_000, Recorder("workbench")
    decode, prefill = np.random.default_rng(0).integers(1, 20, count), np.zeros(count)
    decode[123_457], prefill[50_001] = 99, 3
    sizes = {"decode_requests": decode, "prefill_requests": prefill, "requests": decode + prefill}
    lane, label = recorder.lane(None, Lane()), recorder.text("")
    recorder.steps.extend(count, lane=lane, label=label, phase=1, start=np.arange(count) / 50, **sizes)
    trace = recorder.finish()
    decoding, prefilling = CHARTS["batch_sizes"].draw(trace, "step").series
    assert len(decoding["x"]) < 3000
    assert (decoding["x"][decoding["y"].argmax()], prefilling["y"].max()) == (pytest.approx(123_457, abs=250), 3)
    (narrowed,) = CHARTS["batch_sizes"].draw(trace.select(start=1000, end=1499, by="step"), "step").series
    assert narrowed["y"][:-1].tolist() == decode[1000:1500].tolist()


def test_an_idle_gap_is_drawn_empty(tmp_path):
    spans = make.scheduled(*[{"rid": make.members(a=1)}] * 4)
    trace = read_trace(make.capture(tmp_path, [*spans, ("BatchSchedule", 9001, 1, spans[0][3])]))
    (series,) = CHARTS["batch_sizes"].draw(trace, "time").series
    assert series["y"][np.searchsorted(series["x"], 5) - 1] == 0


def test_samples_and_concurrency_are_never_drawn_as_batches(tmp_path):
    sampled = CHARTS["batch_sizes"].draw(read_trace(write(tmp_path, OTHER_FORMATS["sglang log"])), "time")
    assert {series["mode"] for series in sampled.series} == {"markers"}
    periodic = read_trace(write(tmp_path, OTHER_FORMATS["vllm periodic"]))
    assert isinstance(CHARTS["batch_sizes"].draw(periodic, "time"), Message)
    drawn = [name for name, panel in draw_panels([periodic], "time").items() if panel.figure]
    assert drawn == ["concurrency", "queue", "kv_cache"]


def test_a_comparison_says_which_side_lacks_a_chart(tmp_path):
    periodic = read_trace(write(tmp_path, OTHER_FORMATS["vllm periodic"]))
    panels = draw_panels([open_example("healthy"), periodic], "time")
    assert panels["batch_sizes"].caption.startswith("After: This needs batches")
    assert "This needs" not in panels["concurrency"].caption
    assert draw_panels([periodic, periodic], "time")["batch_sizes"].caption.startswith("This needs batches")


def test_names_stay_text(tmp_path):
    name = "=<img src=x></script>"
    events = [("httpReq", 0, 0, {"rid": name}), ("httpRes", 9, 0, {"rid": name})]
    events += make.scheduled({"rid": [name], "batch_type": "@decode"})
    trace = read_trace(write(tmp_path, make.in_memory(lambda database: make.fill_capture(database, events, host=name))))
    (row,) = csv.DictReader(steps_csv(trace).splitlines())
    assert (row["host"], row["source_label"], row["phase"]) == ("'" + name, "'@decode", "decode")
    assert draw_panels([trace], "time")["waterfall"].figure.data[0].hovertext[0] == "=&lt;img src=x&gt;&lt;/script&gt;"
    assert "<img src=x" not in html_report(trace, title=name)


def test_examples_are_labelled_and_show_what_they_are_named_for():
    summaries = {name: summarize(open_example(name)) for name in EXAMPLES}
    assert all(summary["notes"][0].startswith("Generated") for summary in summaries.values())
    kinds = {name: {finding["kind"] for finding in summary["findings"]} for name, summary in summaries.items()}
    assert (kinds["healthy"], kinds["chunked"], kinds["long-prefills"]) == (set(), set(), {"decode_stalled"})
    assert kinds["overloaded"] == {"pinned_at_cap", "kv_cache_near_full"} and "unbalanced_ranks" in kinds["two-ranks"]


def test_the_command_filters_compares_and_exports(tmp_path, capsys):
    path, table, report = str(write(tmp_path, FORMATS["Mstx"])), tmp_path / "steps.csv", tmp_path / "report.html"
    options = ["--start", "0.02", "--against", str(make.STEP_LOG), "--csv", str(table), "--html", str(report)]
    assert run(["trace", path, "--json", *options]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["steps_by_phase"] == {"prefill": 0, "decode": 1, "mixed": 1, "other": 0}
    assert (found["decode_requests"], found["before"]["format"]) == ({"sum": 5, "max": 3, "mean": 2.5}, "workbench")
    rows = [(row["side"], row["trace"], row["step"]) for row in csv.DictReader(table.read_text().splitlines())]
    assert rows == [(*side, step) for side in (("before", "steplog-v1.jsonl"), ("after", "trace")) for step in "12"]
    for text in ("After: Seconds", "Before: steplog-v1.jsonl", "Filters: Seconds from 0.02 to the end."):
        assert text in report.read_text()


def test_a_filter_that_only_one_side_has_leaves_the_other_whole_and_says_so(tmp_path, capsys):
    assert run(["trace", "--example", "two-ranks", "--against", str(make.STEP_LOG), "--rank", "1", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["filters"], len(found["lanes"]), found["before"]["steps"]) == (["Rank 1"], 1, 3)
    assert "only the other side" in found["before"]["filters"][0]


def test_exit_statuses(tmp_path, capsys):
    assert run(["trace", "--example", "overloaded"]) == 0
    assert "pinned at a cap" in capsys.readouterr().out
    path = str(write(tmp_path, FORMATS["pytorch"][:-30]))
    assert run(["trace", path]) == 1
    assert "Cut off" in capsys.readouterr().out
    for arguments in ([], [str(tmp_path / "absent")], [path, "--rank", "7"], [path, "--csv", path]):
        assert run(["trace", *arguments]) == 2
        assert capsys.readouterr().err.count("error: ") == 1


def test_the_command_says_when_its_filters_leave_nothing(capsys):
    assert run(["trace", str(make.STEP_LOG), "--start", "900"]) == 0
    assert capsys.readouterr().out == "Nothing in the trace matches. Filters: Seconds from 900 to the end.\n"
