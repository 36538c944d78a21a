from dataclasses import replace

import pytest

from tests.traces.fixtures import capture, members, scheduled, summary, write
from workbench.traces import read_trace, summarize
from workbench.traces.examples import as_vllm_log
from workbench.traces.simulation import Scenario, as_step_log

HEALTHY = Scenario(requests=24)


def findings(path):
    return {finding["kind"]: finding["evidence"] for finding in summary(path)["findings"]}


@pytest.mark.parametrize(
    ("change", "kind", "evidence"),
    [
        ({"prompt_tokens": (900, 1000), "tokens_per_step": 2048}, "decode_stalled", "held up decoding"),
        ({"slots": 3}, "pinned_at_cap", "ran 3 requests"),
        ({"cache_tokens": 900}, "kv_cache_near_full", "peaked at 9"),
        ({"warm_up_seconds": 30}, "warm_up", "Step 0 took 3"),
    ],
)
def test_a_fault_is_found_and_its_absence_is_not(change, kind, evidence, tmp_path):
    assert findings(write(tmp_path, as_step_log(HEALTHY))) == {}
    assert evidence in findings(write(tmp_path, as_step_log(replace(HEALTHY, **change))))[kind]


@pytest.mark.parametrize(
    ("cache_tokens", "advice"), [(32_768, "raise that cap"), (770, "near full at times"), (680, "it sets the limit")]
)
def test_the_cache_is_blamed_for_a_queue_only_as_far_as_it_was_full(cache_tokens, advice, tmp_path):
    log = as_step_log(replace(HEALTHY, slots=3, prompt_tokens=(200, 200), output_tokens=(40, 40), cache_tokens=720))
    found = summary(write(tmp_path, log.replace(b'"cache_capacity":720', b'"cache_capacity":%d' % cache_tokens)))
    assert advice in next(one["advice"] for one in found["findings"] if one["kind"] == "pinned_at_cap")


def test_idle_time_is_a_finding_only_while_someone_waits(tmp_path):
    log = as_step_log(replace(HEALTHY, pause_seconds=20))
    assert findings(write(tmp_path, log)) == {}
    assert (
        "Gaps with no step: 1," in findings(write(tmp_path, log.replace(b'"waiting":0', b'"waiting":1')))["idle_gaps"]
    )


def test_unbalanced_ranks(tmp_path):
    assert findings(write(tmp_path, as_vllm_log(HEALTHY, replace(HEALTHY, seed=2)))) == {}
    found = findings(write(tmp_path, as_vllm_log(HEALTHY, replace(HEALTHY, requests=6))))
    assert "rank 0 ran" in found["unbalanced_ranks"]


def test_findings_follow_the_range(tmp_path):
    trace = read_trace(write(tmp_path, as_step_log(replace(HEALTHY, warm_up_seconds=30))))
    assert summarize(trace.select(start=1, by="step"))["findings"] == []


@pytest.mark.parametrize(("resumed", "stalls"), [({"a": 9, "b": 1}, True), ({"b": 1}, False)])
def test_a_prefill_of_its_own_stalls_only_requests_that_go_on_decoding(resumed, stalls, tmp_path):
    spans = scheduled(*({"rid": members(**one)} for one in [*({"a": n} for n in range(1, 9)), {"b": 0}, resumed]))
    runs = [("modelExec", start + 1, 200 if place == 8 else 9, {}) for place, (_, start, *_) in enumerate(spans)]
    assert ("decode_stalled" in findings(capture(tmp_path, spans + runs))) == stalls


@pytest.mark.parametrize(("left", "full"), [(40, True), (500, False)])
def test_free_blocks_show_a_full_cache_without_a_total(left, full, tmp_path):
    readings = scheduled({"deviceBlock=": 1000}, {"deviceBlock=": left}, name="Allocate")
    assert ("kv_cache_near_full" in findings(capture(tmp_path, scheduled({"rid": members(a=0)}) + readings))) == full
