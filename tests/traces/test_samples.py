"""Other people's captures, against values counted from the files with other tools."""

import pytest

from tests.support import ROOT
from tests.traces.fixtures import summary

SAMPLES = ROOT.parent / "shared" / "data" / "traces"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the shared samples are not beside this checkout")

# Steps by phase, then the sum and the maximum of prefill and of decode requests.
MINDIE, VLLM = (1, 87, 19, 0, 24, 2, 473, 8), (1, 87, 22, 0, 36, 3, 380, 8)
EXPECTED = {
    "mindie-2024-chrome_tracing.json": (1, 249, 0, 0, 1, 1, 249, 1),
    "mindie-2024-tx_data_df.csv": (1, 249, 0, 0, 1, 1, 249, 1),
    "vllm-torch-mixed.pt.trace.json.gz": (0, 0, 1, 0, 9, 9, 37, 37),
    "sglang-torch-decode.trace.json.gz": (0, 1, 0, 0, 0, 0, 32, 32),
    "vllm-iterations.log": (4, 15, 5, 0, 14, 5, 66, 6),
    "sglang-scheduler.log": (57, 56, 0, 0, 100, 4, 126, 4),
    "generated/pd-split": (2, 4, 0, 2, 2, 1, 6, 2),
    "generated/trtllm-iteration-stats.json": (1, 17, 6, 0, 8, 2, 47, 4),
    **{f"generated/mindie-mstx/{name}": MINDIE for name in ("", "batch.csv")},
    **{f"generated/vllm-slice/{name}": VLLM for name in ("", "batch.csv", "profiler.db", "chrome_tracing.json")},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_batches(name):
    found = summary(SAMPLES / name)
    sizes = [found[f"{side}_requests"][figure] for side in ("prefill", "decode") for figure in ("sum", "max")]
    assert (*found["steps_by_phase"].values(), *sizes) == EXPECTED[name]
    assert (found["truncated"], found["unreadable_rows"]) == (False, 0)


def test_sources_without_every_batch():
    found = summary(SAMPLES / "vllm-periodic.log")
    assert (found["samples"], found["running"]["sum"], found["waiting"]["sum"]) == (126, 216, 60)
    found = summary(SAMPLES / "llama-server.log")
    assert (found["steps"], found["prefill_tokens"]["sum"]) == (334, 219_071)
    requests = found["requests"]
    assert (requests["count"], requests["unfinished"], requests["output_tokens"]["sum"]) == (104, 3, 77_127)
    found = summary(SAMPLES / "generated/vllm-bench-serve.json")
    assert (found["waiting_or_prefilling"]["max"], found["decoding"]["max"], found["requests"]["gaps"]) == (2, 2, 8)


def test_latencies_agree_with_msserviceprofilers_own():
    ours, theirs = (summary(SAMPLES / "generated/mindie-mstx" / name)["requests"] for name in ("", "request.csv"))
    for key in ("time_to_first_token_ms", "queue_ms"):
        assert ours[key] == pytest.approx(theirs[key], abs=0.002)
