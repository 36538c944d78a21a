"""Reply formats and tools on the command line."""

import io
import json
import re
import sys
from contextlib import nullcontext

import jsonschema
import pytest

from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.settings import Settings

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrapped = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    (tmp_path / "schema.json").write_text(json.dumps(wrapped), encoding="utf-8-sig")
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "weather", "parameters": SCHEMA}]))
    (tmp_path / "broken.json").write_text('{\n"type": object}')


@pytest.fixture(scope="module")
def service(small_gguf):
    with ChatService(Settings(model=str(small_gguf), threads=1)) as loaded:
        loaded.load()
        yield loaded


@pytest.fixture
def chat(service, small_gguf, capsys, monkeypatch):
    """The commands share one loaded model. test_chat_and_serve.py runs those that load their own."""
    monkeypatch.setattr(service, "load", lambda progress: service.info)
    monkeypatch.setattr("workbench.cli.chat.ChatService", lambda settings: nullcontext(service))

    def printed(*arguments):
        assert run(["chat", "--model", str(small_gguf), "--temperature", "0", "--max-tokens", "100", *arguments]) == 0
        return capsys.readouterr()

    return printed


@pytest.mark.slow
def test_the_reply_has_the_format(chat, small_gguf):
    printed = chat("Write a poem.", "--schema", "schema.json")
    jsonschema.validate(json.loads(printed.out), SCHEMA)
    assert small_gguf.name in printed.err
    assert re.fullmatch(r"\d{3}\n", chat("Write a poem.", "--regex", "[0-9]{3}").out)
    assert chat("Write a poem.", "--choice", "no, thanks", "--choice", "later").out in ("no, thanks\n", "later\n")


@pytest.mark.slow
def test_json_lists_the_calls(chat):
    result = json.loads(chat("Weather in Rome?", "--tools", "tools.json", "--require-tool", "--json").out)
    assert (result["finish_reason"], result["tool_calls"][0]["name"]) == ("tool_calls", "weather")
    jsonschema.validate(json.loads(result["tool_calls"][0]["arguments"]), SCHEMA)


@pytest.mark.slow
def test_in_a_conversation_the_line_after_a_call_is_its_result(chat, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Weather in Rome?\nSunny.\nSunny.\n"))  # it may call twice
    printed = chat("--tools", "tools.json", "--require-tool")
    assert re.match(r'weather \{"city": "\w+"\}\n', printed.out)
    assert re.search(r"tool_calls\]\n(result of weather> )+\[\d+ prompt", printed.err)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--schema", "gone.json"], "gone.json"),
        (["--schema", "broken.json"], "broken.json: This is not valid JSON: at line 2"),
        (["--schema", "tools.json"], "not a schema"),
        (["--tools", "schema.json"], "only functions"),
        (["--schema", "schema.json", "--regex", "a"], "only one of"),
        (["--require-tool"], "no tool to call"),
        (["--presence-penalty", "3"], "presence_penalty"),
        (["--frequency-penalty", "3"], "frequency_penalty"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_looked_for(arguments, named, capsys):
    assert run(["chat", "hi", "--model", "/no/such.gguf", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
