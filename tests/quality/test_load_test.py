import json
import os
import threading
import time

import pytest

from tests.engines.remote.scripted import delta, scripted_server, usage
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.core.steplog import Header, RequestRecord, Step, StepLog
from workbench.errors import WorkbenchError
from workbench.quality.load_test import LoadPlan, run_load_test
from workbench.quality.load_test.result import parse_levels
from workbench.quality.load_test.sensors import Monitor
from workbench.quality.load_test.steps import Excerpt
from workbench.quality.load_test.table import tabulate


@pytest.fixture
def server():
    with scripted_server() as running:
        yield running


def sweep(server, **plan):
    with ChatService() as chat:
        chat.load(server.url)
        return run_load_test(chat, LoadPlan(**{"rounds": 2, "max_tokens": 2, **plan}))


def test_a_real_model_and_the_log_that_the_traces_command_reads(small_gguf, tmp_path, capsys):
    log = tmp_path / "steps.jsonl"
    options = "--concurrency 1 --concurrency 3 --rounds 2 --prompt-words 8 --max-tokens 6 --threads 1 --json"
    assert run(["bench", "--model", str(small_gguf), "--trace", str(log), *options.split()]) == 0
    report = json.loads(capsys.readouterr().out)
    one, three = report["levels"]
    assert (report["timed_by"], report["warnings"]) == ("steps", [])
    assert (one["requests"], one["completion_tokens"], three["requests"], three["completion_tokens"]) == (2, 12, 6, 36)
    # Six tokens have five gaps, however the text was gathered on its way.
    assert [level["between_tokens_seconds"]["samples"] for level in (one, three)] == [10, 30]
    assert three["first_token_seconds"]["samples"] == 6
    assert three["peak_memory_bytes"] > small_gguf.stat().st_size / 2
    assert run(["trace", str(log), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["decode_requests"]["max"] == 3
    assert log.read_text().count('"kind":"request"') == 8  # the warm-up is left out


def test_latencies_from_a_log_worked_by_hand():
    log = StepLog(Header())
    log.add(Step(1, 1, 0, 0, 9, 9, 0, 0))  # before the test
    log.add(Step(10, 2, 2, 50, 0, 0, 0, 0))  # first tokens at 12
    log.add(Step(12, 1, 0, 0, 2, 2, 0, 0))  # both get one at 13
    log.add(Step(13.5, 3.5, 1, 30, 1, 4, 0, 0, accepted_tokens=2))  # one gets three at 17
    log.add(RequestRecord(1, 0, 0, 1, 2, 5, 0, 2, "length"))
    log.add(RequestRecord(2, 9.5, 10, 12, 17, 25, 0, 5, "length"))
    excerpt = Excerpt.since(log.dump(), 9)
    assert sorted(excerpt.token_gaps()) == [0, 0, 1, 1, 4]
    assert excerpt.first_token_seconds() == [2.5]


def test_the_clients_really_run_at_once_with_prompts_of_their_own(server):
    working, together = server.answer, threading.Barrier(5, timeout=60)
    server.answer = lambda exchange: (len(server.seen) > 2 and together.wait(), working(exchange))
    report = sweep(server, concurrency=[5])
    assert (report.levels[0].requests, report.levels[0].completion_tokens, report.step_log) == (10, 20, None)
    assert len({exchange.body["messages"][0]["content"] for exchange in server.seen if exchange.body}) == 11


def test_a_strict_server_without_usage_is_labelled(server):
    server.answer = lambda exchange: (
        exchange.respond(400, {"error": "Unknown option ignore_eos"})
        if "ignore_eos" in exchange.body
        else exchange.finish_with(delta(content="a"), delta(content="b"), delta("stop"))
    )
    report = sweep(server, concurrency=[1])
    header, [row] = tabulate(report)
    assert list(map(str, header)) == ["Clients", "Tokens/s", "First token, ms", "Between chunks, ms", "Requests"]
    assert row[1].startswith("≈")
    assert report.levels[0].between_tokens_seconds.samples == 2


def test_failures_are_counted_and_what_was_measured_is_kept(server, capsys):
    statuses = iter([200, 200, 429])
    server.answer = lambda exchange: (
        exchange.finish_with(delta(content="a"), delta("stop"), usage(9, 1))
        if (status := next(statuses, 500)) == 200
        else exchange.respond(status, {"error": "No room"})
    )
    assert run(["bench", "--model", server.url, "--concurrency", "1,2,4", "--rounds", "2"]) == 1
    printed = capsys.readouterr().out
    for expected in ("1 requests failed", "429: No room", "The test ended at 2 clients", "shorter than asked"):
        assert expected in printed
    assert run(["bench", "--model", server.url]) == 2


@pytest.mark.parametrize("typed", ["1, 2, 4", " 1 2  4,", "1;2;4", "１，２，４", "1、2、4"])
def test_levels_as_people_type_them(typed):
    assert parse_levels(typed) == (1, 2, 4)


@pytest.mark.parametrize("typed", ["", "two", "1.5", "-1", "0", "257", "1 " * 17, "9" * 5000])
def test_levels_that_make_no_sense_are_refused(typed):
    with pytest.raises(WorkbenchError, match="whole number"):
        LoadPlan(concurrency=parse_levels(typed))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


CLOCK = "devices/system/cpu/cpufreq/policy0/scaling_cur_freq"
PI_FLAGS = "devices/platform/soc/soc:firmware/get_throttled"
COOL_BOARD = {
    "class/thermal/thermal_zone0/temp": 61500,
    "class/thermal/thermal_zone0/trip_point_0_type": "passive",
    "class/thermal/thermal_zone0/trip_point_0_temp": 80000,
    "class/thermal/cooling_device0/type": "cpufreq-cpu0",
    "class/thermal/cooling_device0/cur_state": 0,
    "class/thermal/cooling_device1/type": "pwm-fan",
    "class/thermal/cooling_device1/cur_state": 3,
    "class/hwmon/hwmon0/name": "nvme",
    "class/hwmon/hwmon0/temp1_input": 99000,
    PI_FLAGS: "50000",  # throttled at some earlier time
    CLOCK: 1700000,
}


@pytest.mark.parametrize(
    ("change", "celsius", "throttled"),
    [
        ({}, 61.5, False),
        ({"class/thermal/thermal_zone0/temp": 81000}, 81, True),
        ({"class/thermal/cooling_device0/cur_state": 1}, 61.5, True),
        ({PI_FLAGS: "50005"}, 61.5, True),
    ],
)
def test_a_boards_sensors(change, celsius, throttled, tmp_path):
    write(tmp_path, COOL_BOARD)
    with Monitor(os.getpid(), tmp_path) as monitor:
        write(tmp_path, change)
    readings = monitor.readings
    assert (readings.peak_celsius, readings.clock_mhz, readings.throttled) == (celsius, 1700, throttled)


@pytest.mark.parametrize(("busy", "throttled"), [(True, True), (False, None)])
def test_a_falling_clock_is_throttling_only_while_the_engine_wants_the_cpu(busy, throttled, tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.Process.cpu_times", lambda _: (2 * time.monotonic() * busy, 0))
    monitor = Monitor(os.getpid(), tmp_path)
    for kilohertz in (2400000, 1500000):
        write(tmp_path, {CLOCK: kilohertz})
        with monitor:
            time.sleep(0.01)
    assert (monitor.readings.throttled, monitor.readings.peak_celsius) == (throttled, None)
