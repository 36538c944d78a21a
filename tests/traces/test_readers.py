import json

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import BATCHES, FORMATS, VLLM_NAMES, batches, profile, summary, write
from workbench.errors import WorkbenchError
from workbench.traces import read_trace, steps_frame


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_steps_whatever_its_file_is_called(format, tmp_path):
    path = write(tmp_path, FORMATS[format])
    assert batches(path) == BATCHES
    found = summary(path)
    assert (found["fidelity"], found["truncated"], found["unreadable_rows"]) == ("exact", False, 0)
    assert found["step_ms"]["p50"] == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("execute_90_context_9(sq53sk84sqsq74sqsk76)_generation_37(sq37sk3sqsq37sqsk3)", [("mixed", 9, 37)]),
        ("execute_new_2_cached_30", [("mixed", 2, 30)]),
        ("step[EXTEND bs=15 toks=15360 more=1]", [("prefill", 15, 0)]),
        ("step[MIXED bs=2]", [("mixed", None, None)]),
        ("step[MIXED bs=3 c=1 g=2]", [("mixed", 1, 2)]),
        ("step[TARGET_VERIFY bs=4]", [("decode", 0, 4)]),
        ("prefill[bs=2 tok=14721 ctx=9]", [("prefill", 2, 0)]),
        ("decode[bs=117/128 tok=117]", [("decode", 0, 117)]),
        ("[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", [("prefill", 1, 0)]),
        ("[Executor] _forward_step 65: 1 ctx reqs, 80 ctx tokens, 6 gen reqs", [("mixed", 1, 6)]),
    ],
)
def test_profile_names(name, expected, tmp_path):
    assert batches(write(tmp_path, profile([name, "step[DRAFT_EXTEND bs=9]", "step[IDLE bs=0]"]))) == expected


def test_a_step_named_twice_and_repeated_on_the_device_counts_once(tmp_path):
    second_name = {"ph": "X", "cat": "user_annotation", "name": "step[EXTEND bs=2]", "pid": 50, "ts": 9, "dur": 90}
    on_device = {"ph": "X", "cat": "gpu_user_annotation", "name": VLLM_NAMES[0], "pid": 0, "ts": 500, "dur": 41_000}
    text = profile(VLLM_NAMES[:1], extra=[second_name, on_device, {**on_device, "ts": 600, "dur": 41_900}])
    found = summary(write(tmp_path, text.replace("aten::mm", "raw \x01 control")))
    assert (found["steps"], found["device_ms"]["max"], found["prefill_tokens"]["sum"]) == (1, 42, 200)


def test_tensor_parallel_ranks_count_once_and_data_parallel_ranks_each(tmp_path):
    ranks = [profile(VLLM_NAMES), profile(VLLM_NAMES, 1, shift=300), profile(VLLM_NAMES[:2], 2, shift=100)]
    assert batches([write(tmp_path, text, f"rank{place}.json") for place, text in enumerate(ranks)]) == BATCHES
    trace = read_trace([write(tmp_path, text, f"run-TP-{rank}-DP-{rank}.json") for rank, text in enumerate(ranks[:2])])
    assert (len(trace.steps), len(trace.select(rank=1).steps)) == (6, 3)


@pytest.mark.parametrize("format", ["pytorch", "chrome export", "chrome export, sorted", "trtllm array", "vllm log"])
def test_a_chunk_may_end_anywhere(format, tmp_path, monkeypatch):
    path = write(tmp_path, FORMATS[format])
    monkeypatch.setattr("workbench.traces.readers.pytorch._MARGIN", 300)
    for size in (257, 301, 350, 411, 499):
        monkeypatch.setattr("workbench.traces.sources.CHUNK_BYTES", size)
        monkeypatch.setattr("workbench.traces.readers.logs.CHUNK_BYTES", size)
        assert batches(path) == BATCHES
        assert not summary(path)["truncated"]


def test_vllm_dummy_and_untimed_steps(tmp_path):
    idle = (
        "INFO 10-08 14:43:50 Engine 001: Iteration(0): 0 context requests, 0 context tokens, 0 generation requests, "
        "0 generation tokens, iteration elapsed time: 0.00 ms (dummy)\n"
    )
    frame = steps_frame(read_trace(write(tmp_path, make.VLLM_LOG + idle)))
    assert frame.iloc[-1][["phase", "rank", "source_label"]].tolist() == ["other", "1", "dummy"]
    assert frame["duration_ms"].isna().tolist() == [False, False, False, True]
    assert frame["kv_usage"][0] == 0.125


def test_periodic_lines_are_concurrency_and_cross_new_year(tmp_path):
    found = summary(write(tmp_path, make.VLLM_PERIODIC))
    assert (found["fidelity"], found["steps"], found["samples"], found["seconds"]) == ("concurrency", 0, 2, 10)
    assert (found["running"]["sum"], found["waiting"]["max"], found["kv_usage"]["max"]) == (4, 5, 0.075)
    assert "--enable-logging-iteration-details" in found["fidelity_note"]


def test_sglang_is_sampled_unless_it_logs_every_step(tmp_path):
    path = write(tmp_path, make.SGLANG_LOG)
    found = summary(path)
    assert batches(path) == [("prefill", 2, 0), ("decode", 0, 4)]
    assert (found["fidelity"], found["kv_usage"]["max"], found["seconds"]) == ("sampled", 0.25, 1.25)
    assert found["decode_tokens"]["sum"] is None
    assert "once in 20 steps" in found["fidelity_note"]
    assert summary(write(tmp_path, make.SGLANG_LOG.replace("interval=20", "interval=1")))["fidelity"] == "exact"


def test_llama_server_joins_the_chunks_of_one_batch_and_times_a_task_released_before_its_timings(tmp_path):
    path = write(tmp_path, make.LLAMA_LOG)
    found = summary(path)
    assert batches(path) == [("prefill", 2, 0), ("mixed", 1, 1)]
    assert (found["fidelity"], found["prefill_tokens"]["sum"], found["decoding"]["max"]) == ("sampled", 74, 1)
    requests = found["requests"]
    assert (requests["count"], requests["unfinished"], requests["between_tokens_ms"]["p50"]) == (2, 1, 80)


def test_benchmark_results(tmp_path):
    found = summary(write(tmp_path, make.BENCH))
    requests = found["requests"]
    assert (found["fidelity"], found["waiting_or_prefilling"]["max"], found["decoding"]["max"]) == ("concurrency", 2, 2)
    assert (requests["unfinished"], requests["prompt_tokens"]["sum"], requests["gaps"]) == (1, 30, 3)
    older = summary(write(tmp_path, make.BENCH.replace("start_times", "other")))
    assert (older["samples"], older["requests"]["time_to_first_token_ms"]["p50"]) == (0, 375)
    with pytest.raises(WorkbenchError, match="--save-detailed"):
        read_trace(write(tmp_path, json.dumps({"total_input_tokens": 5})))


def test_a_version_1_step_log_opens_whole():
    found = summary(make.STEP_LOG)
    assert batches(make.STEP_LOG) == [("prefill", 1, 0), ("mixed", 1, 1), ("decode", 0, 2)]
    assert found["time_by_phase_ms"] == {"prefill": 250, "decode": 125, "mixed": 125, "other": 0}
    assert (found["kv_usage"]["max"], found["findings"]) == (0.25, [])  # a cache full of prefixes is not full
    assert (found["requests"]["unfinished"], found["requests"]["between_tokens_ms"]["max"]) == (1, 125)
    assert found["notes"] == ["Older steps that the log no longer held: 7."]


def test_a_newer_step_log_is_refused(tmp_path):
    with pytest.raises(WorkbenchError, match="version 2 step log, from a newer release"):
        read_trace(write(tmp_path, '{"format":"workbench-steplog","version":2,"slots":"changed"}\n'))


def test_formats_are_never_added_together(tmp_path):
    for name in ("vllm log", "pytorch"):
        write(tmp_path, FORMATS[name], name)
    write(tmp_path, "notes", "README")
    found = summary(tmp_path)
    assert found["steps"] == 3
    assert ["another format" in note or "README" in note for note in found["notes"]].count(True) == 2
