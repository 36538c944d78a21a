import json

import pytest

from workbench.chat.contract import Turn
from workbench.chat.conversation import read_conversation
from workbench.errors import WorkbenchError

# As version 1 was released. Every later release must open it whole.
VERSION_1 = """{"format": "workbench-conversation", "version": 1, "system": "Be brief.", "messages": [
 {"role": "user", "content": "Old"}, {"role": "assistant", "content": "Cut", "error": "The engine stopped."},
 {"role": "user", "content": "你好"},
 {"role": "assistant", "content": "Hi", "reasoning": "Greet.", "model": "m", "dropped_messages": 2, "notice": "Slow.",
  "stats": {"finish_reason": "stop", "prompt_tokens": 9, "cached_tokens": 4, "completion_tokens": 3,
   "first_token_seconds": 0.5, "prefill_seconds": 0.25, "decode_seconds": 0.1, "exact": true}}]}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_whole(encoding):
    assert json.loads(read_conversation(VERSION_1.encode(encoding)).to_json()) == json.loads(VERSION_1)


def test_the_last_prompt_leaves_out_what_was_dropped_and_the_reasoning():
    assert read_conversation(VERSION_1).last_prompt() == (Turn("system", "Be brief."), Turn("user", "你好"))


def test_openai_messages_open_too():
    messages = [{"role": "System", "content": "S"}, {"role": "user", "content": [{"type": "text", "text": "Q\ud83e"}]}]
    for document in (messages, {"messages": messages}):
        assert read_conversation(json.dumps(document)).turns() == (Turn("system", "S"), Turn("user", "Q\ufffd"))


@pytest.mark.parametrize("text", ["", "hello", "5", "[]", "{}", '[{"role": "robot", "content": ""}]', "[" * 9999])
def test_anything_else_is_named(text):
    with pytest.raises(WorkbenchError, match="not a conversation"):
        read_conversation(text)


def test_a_quoted_version_is_the_same_version():
    assert read_conversation(VERSION_1.replace('"version": 1', '"version": "1"')) == read_conversation(VERSION_1)


def test_a_newer_version_is_not_misread():
    with pytest.raises(WorkbenchError, match="newer release"):
        read_conversation(VERSION_1.replace('"version": 1', '"version": 2'))
