"""Logs that hold several servers, folded lines, several cache pools, and SGLang's arguments."""

import re
from pathlib import Path

import pytest

from tests.traces import fixtures as make
from tests.traces.fixtures import summary, write
from workbench.traces import overview, read_trace, summarize

ROUTER_LOG = (Path(__file__).parent / "data" / "llama-router.log").read_text()
DECODE_LINE = "[2026-03-01 10:00:00 TP0] Decode batch, #running-req: 6, {pools}, cuda graph: True, #queue-req: 5\n"


@pytest.mark.parametrize(
    "prefix",
    [
        "[4000{}] ",
        "[ 808{}] ",
        "[model-{}] ",
        "llm-1  | [4000{}] ",
        "(Replica pid=9, ip=10.0.0.{}) ",
        "(Replica pid={}) ",
        "Mar  1 10:00:00 board llama-server[81{}]: ",
        "2026-03-01T10:00:00.1Z [4000{}] ",
        "[2026-03-01 10:00:00] [4000{}] ",
        "2026-03-01 10:00:00,123 (Replica pid=9, ip=10.0.0.{}) ",
        "Mar 01 10:00:00 [4000{}] ",
        "    [4000{}] ",
        "> [4000{}] ",
        "logs/router.log:12:[4000{}] ",
        "10:00:00 llm.{} | ",
    ],
)
def test_servers_with_the_same_task_numbers_stay_apart(prefix, tmp_path):
    found = summary(write(tmp_path, re.sub(r"\[4000(\d)\] ", lambda match: prefix.format(match[1]), ROUTER_LOG)))
    requests = found["requests"]
    assert (requests["count"], requests["unfinished"], len(found["servers"])) == (2, 0, 2)
    assert (requests["prompt_tokens"]["sum"], requests["output_tokens"]["sum"]) == (400, 130)


@pytest.mark.parametrize("format", ["vllm periodic", "vllm log", "sglang log"])
def test_ray_replicas_with_one_pid_are_hosts(format, tmp_path):
    clean = (make.FORMATS | make.OTHER_FORMATS)[format].decode()
    prefix = "(MapWorker(MapBatches(llm)) pid=300, ip=10.0.0.{}) "
    trace = read_trace(
        write(tmp_path, "".join(f"{prefix.format(n)}{line}\n" for line in clean.split("\n") for n in (1, 2)))
    )
    one, alone = summarize(trace.select(host="10.0.0.2")), summary(write(tmp_path, clean))
    assert trace.choices("host") == ["10.0.0.1", "10.0.0.2"]
    assert [one[name] for name in ("steps", "running")] == [alone[name] for name in ("steps", "running")]


def test_a_peak_is_said_to_be_one_servers(tmp_path):
    rows = overview.headline(summary(write(tmp_path, ROUTER_LOG)))
    assert ("Most requests in flight, on one server", "1") in [(str(label), value) for label, value in rows]


def test_time_stamps_are_advised_only_to_a_log_that_lacks_them(tmp_path):
    unstamped = re.sub(r"\d+\.\d\d\.\d{3}\.\d{3} ", "", ROUTER_LOG)
    advised = ["--log-timestamps" in str(summary(write(tmp_path, log))) for log in (ROUTER_LOG, unstamped)]
    assert advised == [False, True]


def test_servers_stay_apart_where_carriage_returns_end_the_lines(tmp_path):
    assert summary(write(tmp_path, ROUTER_LOG.replace("\n", "\r"))) == summary(write(tmp_path, ROUTER_LOG))


def test_a_log_with_folded_lines_is_not_exact(tmp_path):
    found = summary(write(tmp_path, make.VLLM_LOG.rstrip() + " [repeated 7x across cluster]\n"))
    assert (found["fidelity"], found["steps"]) == ("sampled", 3)
    assert "folded (marked 'repeated'): 1." in found["notes"][0]


@pytest.mark.parametrize(
    ("pools", "fullest"),
    [
        ("full token usage: 0.20, mamba num: 29, mamba usage: 0.97", "mamba"),
        ("full token usage: 0.20, #swa token: 5, swa token usage: 0.97", "swa"),
        ("token usage: 0.20, c128 usage: 97%", "c128"),
        ("full token usage: 0.97, mamba usage: 0.20", "full"),
    ],
)
def test_the_fullest_pool_is_reported_and_stops_the_advice_to_admit_more(pools, fullest, tmp_path):
    found = summary(write(tmp_path, DECODE_LINE.format(pools=pools) * 10))
    findings = {finding["kind"]: finding for finding in found["findings"]}
    assert (found["kv_usage"]["max"], found["fullest_pool"]) == (0.97, fullest)
    assert f"pool is {fullest}." in findings["kv_cache_near_full"]["evidence"]
    assert "max-running-requests" not in findings["pinned_at_cap"]["advice"]


@pytest.mark.parametrize(
    "arguments",
    [
        "server_args={'decode_log_interval': 1, 'a': 2}",
        '{"decode_log_interval":1}',
        "+ sglang serve --decode-log-interval 1",
        "(Launcher pid=1) --decode-log-interval=1",
        "['--decode-log-interval', '1']",
    ],
)
def test_sglangs_arguments_in_any_spelling(arguments, tmp_path):
    log = arguments + "\n" + DECODE_LINE.format(pools="token usage: 0.2")
    assert summary(write(tmp_path, log))["fidelity"] == "exact"
