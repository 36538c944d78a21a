"""Whole evaluations: on a scripted server whose answers are known, and on a real model."""

import csv
import hashlib
import json
import threading

import psutil
import pytest

from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.support import free_port
from workbench.cases.reading import EXAMPLE_CASES, read_job
from workbench.cases.task import Task
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.errors import CancelledError, WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling
from workbench.quality.budget import Budget
from workbench.quality.evaluation import report
from workbench.quality.evaluation.evaluate import evaluate, run_cases
from workbench.quality.evaluation.result import CaseResult, Evaluation, ModelResult
from workbench.runs import RunStore
from workbench.settings import Settings, load_settings

KNOWS = {"all": range(12), "most": range(11), "few": range(3)}
"""For each scripted model, the numbers that it can double."""


def say(exchange, text):
    exchange.finish_with(delta(content=text), delta("stop"), usage(9, 2))


def double(exchange):
    number = int(exchange.body["messages"][-1]["content"])
    say(exchange, str(2 * number) if number in KNOWS[exchange.body["model"]] else "=no idea")


@pytest.fixture
def server():
    with scripted_server() as server:
        server.cards, server.answer = [{"id": name} for name in KNOWS], double
        yield server


@pytest.fixture
def cases(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "doubles.csv"
    path.write_text("prompt,expected\n" + "".join(f"{number},{2 * number}\n" for number in range(12)))
    return path


def test_the_command_scores_each_model_and_tells_noise_from_a_difference(server, cases, capsys, tmp_path):
    arguments = ["eval", *(f"{server.url}#{name}" for name in ("most", "few", "all")), "--cases", str(cases)]
    assert run([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(model["passed"], model["total"]) for model in result["models"]] == [(11, 12), (3, 12), (12, 12)]
    assert [(case["answer"], case["passed"]) for case in result["models"][1]["cases"][2:4]] == [
        ("4", True),
        ("=no idea", False),
    ]

    assert run([*arguments, "--csv", str(tmp_path / "answers.csv")]) == 0
    printed = capsys.readouterr().out
    assert "Best: all, with 12 of 12." in printed
    # Nine tosses that all fall one way have a chance of 2/512, and this is the clearest of three pairs.
    assert "all beats few by more than noise: only the first passes 9, only the second 0 (p = 0.012)." in printed
    assert "cannot tell all from most" in printed
    assert [line.split()[0] for line in printed.splitlines() if "✓" in line] == [*map(str, range(3, 12)), "0"]
    assert "The first 10 of 12 rows." in printed
    rows = list(csv.DictReader((tmp_path / "answers.csv").open(encoding="utf-8-sig")))
    assert (len(rows), rows[-2]["answer"]) == (36, "'=no idea")


def test_the_command_saves_and_hashes_after_each_model(server, cases, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_RUNS_DIR", str(tmp_path / "runs"))
    store, scored, saved_meanwhile = RunStore.of(load_settings()), cases.read_bytes(), []

    def answer(exchange):
        if exchange.body["model"] == "few":
            saved_meanwhile.append(store.open("last"))
            cases.write_text("changed")
        double(exchange)

    server.answer = answer
    assert run(["eval", f"{server.url}#all", f"{server.url}#few", "--cases", str(cases), "--show", "0"]) == 0
    assert "✓" not in capsys.readouterr().out
    (listed,), _ = store.read_all()
    assert (saved_meanwhile[0].id, len(saved_meanwhile[0].models), len(listed.models)) == (listed.id, 1, 2)
    assert [file.sha256 for file in store.open(listed.id).files] == [hashlib.sha256(scored).hexdigest()]


def test_the_system_prompt_examples_schema_and_tools_reach_the_model(server, cases, tmp_path, capsys):
    call = {"name": "add", "arguments": {"a": 1}}
    files = {
        "cases": {"prompt": "1", "expected": call},
        "examples": [{"prompt": "first", "expected": call}, {"prompt": "second", "expected": "no call"}],
        "schema": {"type": "string"},
        "tools": [{"name": "add", "parameters": {"type": "object"}}],
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    made = {"index": 0, "id": "x", "function": {"name": "add", "arguments": '{"a": 1}'}}
    server.answer = lambda exchange: exchange.finish_with(delta(tool_calls=[made]), delta("tool_calls"))
    flags = [f"--{name}={tmp_path}/{name}.json" for name in files]
    assert run(["eval", server.url, *flags, "--system", "Add.", "--json"]) == 0
    [answer] = json.loads(capsys.readouterr().out)["models"][0]["cases"]
    assert (answer["answer"], answer["passed"]) == ('add({"a": 1})', True)
    body = server.seen[-1].body
    roles = [message["role"] for message in body["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user", "assistant", "user"]
    assert (body["messages"][0]["content"], body["temperature"]) == ("Add.", 0)
    assert body["response_format"]["json_schema"]["schema"] == files["schema"]
    assert body["tools"][0]["function"]["name"] == "add"


def test_cases_are_sent_together(server, cases):
    together = threading.Barrier(4, timeout=60)
    server.answer = lambda exchange: (together.wait(), double(exchange))
    assert evaluate([server.url], cases, concurrency=4).models[0].passed == 12


def test_a_model_that_fails_loses_no_other_result_and_shows_no_key(server, cases, capsys):
    def answer(exchange):
        if exchange.body["model"] == "few":
            exchange.respond(500, {"error": {"message": "out of memory"}})
        elif exchange.body["messages"][-1]["content"] == "5":
            exchange.respond(400, {"error": {"message": "over the context length"}})
        else:
            double(exchange)

    server.answer = answer
    refs = [f"http://me:secret@127.0.0.1:{free_port()}", f"{server.url}#few", f"{server.url}?key=secret#all"]
    assert run(["eval", *refs, "--cases", str(cases), "--concurrency", "1", "--json"]) == 1
    printed = capsys.readouterr()
    assert "secret" not in printed.out + printed.err
    result = json.loads(printed.out)
    gone, broken, working = result["models"]
    assert "Cannot connect" in gone["error"]
    assert "out of memory" in broken["error"]
    assert sum(bool(seen.body) and seen.body["model"] == "few" for seen in server.seen) < 12
    assert (working["passed"], working["error"], working["best"], result["differences"]) == (11, None, True, [])
    assert "does not fit" in working["cases"][5]["error"]
    assert run(["eval", refs[0], "--cases", str(cases)]) == 2


def test_a_busy_server_is_asked_again(server, cases):
    refusals = iter([429])
    server.answer = lambda exchange: exchange.respond(429, {}) if next(refusals, None) else double(exchange)
    assert evaluate([server.url], cases).models[0].passed == 12


def test_cancelling_hangs_up_and_keeps_the_models_that_finished(server, cases):
    waiting, so_far = threading.Event(), []

    def answer(exchange):
        if exchange.body["model"] == "all":
            return double(exchange)
        waiting.set()
        return exchange.wait_for_hang_up()

    def progress(_):
        if waiting.is_set():
            raise CancelledError("Cancelled.")

    server.answer = answer
    with pytest.raises(CancelledError):
        refs, job = [f"{server.url}#all", f"{server.url}#few"], read_job(cases, Task(), Settings())
        run_cases(refs, *job, Settings(), progress=progress, on_model=so_far.append)
    assert [model.passed for model in so_far[-1].models] == [12]
    assert server.hung_up.wait(60)


def test_a_budget_is_on_memory_or_on_the_file():
    def model(name, passed, memory, size):
        cases = [CaseResult(passed=number < passed) for number in range(4)]
        return ModelResult(ref=name, name=name, cases=cases, peak_memory_bytes=memory, size_bytes=size)

    models = [
        model("remote", 4, None, None),
        model("q8", 3, 300, 140),
        model("q4", 3, 320, 90),
        model("q2", 1, 250, 80),
    ]
    evaluation = Evaluation(task=Task(), cases=[], models=models)
    budgets = [Budget(), Budget(memory=400), Budget(size=100), Budget(memory=310, size=100)]
    assert [evaluation.best(budget).name for budget in budgets] == ["remote", "q8", "q4", "q2"]
    for budget, nearest in ((Budget(size=1), "q2, needs 80 B"), (Budget(memory=1), "q2, needs 250 B")):
        assert list(map(str, report.verdicts(evaluation, budget))) == [
            f"Nothing fits the budget. The smallest, {nearest}."
        ]


def test_a_bad_option_is_refused_before_any_model_is_opened(server, cases):
    for options in ({"max_tokens": 0}, {"check": "near"}, {"concurrency": 0}):
        with pytest.raises(WorkbenchError):
            evaluate([server.url], cases, **options)
    assert server.seen == []


def test_a_real_model_answers_as_it_does_in_chat_and_reads_the_system_prompt_once(small_gguf, tmp_path):
    example = json.loads(EXAMPLE_CASES.read_bytes())
    (tmp_path / "six.json").write_text(json.dumps(example | {"cases": example["cases"][:6]}))
    settings, children = Settings(threads=1, context=1024), psutil.Process().children()
    missing, model = evaluate([tmp_path / "missing.gguf", small_gguf], tmp_path / "six.json", settings=settings).models
    assert set(psutil.Process().children()) <= set(children)
    assert "missing.gguf" in str(missing.error)
    assert model.peak_memory_bytes > model.size_bytes == small_gguf.stat().st_size
    assert sum(case.cached_tokens > 80 for case in model.cases) == 5
    orders = [json.loads(case.answer) for case in model.cases]
    assert model.passed == sum(order == case["expected"] for order, case in zip(orders, example["cases"], strict=False))
    with ChatService(settings) as chat:
        chat.load(str(small_gguf))
        alone = ChatRequest(
            messages=(Turn("system", example["system"]), Turn("user", example["cases"][0]["prompt"])),
            sampling=Sampling(temperature=0),
            format=ReplyFormat(schema=example["schema"]),
        )
        assert json.loads(chat.submit(alone).collect().text) == orders[0]


def test_compare_points_a_file_of_cases_to_eval(small_gguf, cases, capsys):
    assert run(["compare", str(small_gguf), str(small_gguf), "--text", str(cases)]) == 2
    assert "workbench eval" in capsys.readouterr().err
