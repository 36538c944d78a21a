"""What the first release stored opens whole. write_fixtures.py says how that release wrote the files in v1/."""

import json
import shutil
from pathlib import Path

import pytest

from workbench.chat.conversation import read_conversation
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import load_settings
from workbench.tokens import count, open_model
from workbench.traces import read_trace, summarize

STORED = Path(__file__).with_name("v1")


@pytest.fixture
def bundle(tmp_path):
    """Somewhere other than where it was written."""
    shutil.unpack_archive(STORED / "bundle.tar.xz", tmp_path, filter="data")
    return tmp_path / "bundle"


def settings_of(bundle):
    return load_settings({"cache_dir": str(bundle.parent / "cache"), "threads": 1}, bundle / "workbench.yaml", {})


def assert_holds(newer, older):
    """A later version may add fields, and must keep every old one."""
    if isinstance(older, dict):
        for name, value in older.items():
            assert_holds(newer[name], value)
    elif isinstance(older, list):
        for new, old in zip(newer, older, strict=True):
            assert_holds(new, old)
    else:
        assert newer == older


def test_a_conversation_loses_nothing_when_it_is_opened_and_saved_again():
    content = (STORED / "conversation.json").read_bytes()
    stored = json.loads(content)
    saved_again = json.loads(read_conversation(content).to_json())
    assert_holds(saved_again, {"system": stored["system"], "messages": stored["messages"]})


def test_a_step_log_gives_every_step_and_request():
    summary = summarize(read_trace(STORED / "steplog.jsonl"))
    assert (summary["fidelity"], summary["unreadable_rows"], summary["truncated"]) == ("exact", 0, False)
    assert summary["steps_by_phase"] == {"prefill": 4, "decode": 10, "mixed": 0, "other": 0}
    assert summary["prefill_tokens"]["sum"] == 36 + 58 - 41  # the two prompts, without the cached part of the second
    assert (summary["requests"]["count"], summary["requests"]["output_tokens"]["sum"]) == (2, 12)


def test_settings_keep_their_values():
    settings = load_settings(config=STORED / "workbench.yaml", environ={})
    assert (settings.active_profile, settings.title, settings.language) == ("kiosk", "展厅 kiosk", "zh")
    assert (settings.system_prompt, settings.device_name) == ("Be kind.", "Board")
    assert (settings.idle_seconds, settings.context, settings.hub_mirror) == (45, 256, str(STORED / "hub"))


def test_a_bundle_is_intact_and_its_tokenizer_and_examples_open(bundle, capsys):
    assert run(["bundle", str(bundle), "--verify"]) == 0
    assert "10 of 10 files are intact" in capsys.readouterr().out
    model = open_model("HuggingFaceTB/SmolVLM-256M-Instruct", settings=settings_of(bundle))
    assert count(model, "<|start|><|end|>").total == 2  # only the bundle's stand-in has these two tokens
    traces = [read_trace(path) for path in (bundle / "examples").iterdir()]
    assert [(len(trace.steps) > 100, trace.unreadable_rows) for trace in traces] == [(True, 0)] * 5


@pytest.mark.slow
def test_a_bundles_model_gives_the_reply_that_the_release_stored(bundle):
    conversation = read_conversation((STORED / "conversation.json").read_bytes())
    answer = conversation.messages[1]
    with ChatService(settings_of(bundle)) as chat:
        chat.load()
        request = ChatRequest(messages=conversation.turns()[:2], sampling=Sampling(temperature=0), max_tokens=6)
        reply = chat.submit(request).collect()
    assert (reply.text, reply.finished.prompt_tokens) == (answer.content, answer.stats.prompt_tokens)
