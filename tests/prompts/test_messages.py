"""The routes, Chat's Import and Tokens read the same messages as the same turns."""

import json

import pytest

from workbench.chat import conversation as chat
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.tokens import conversation as tokens
from workbench.web.api.completions import ChatBody

READERS = {
    "routes": lambda messages: ChatBody(messages=messages).to_requests()[0].messages,
    "import": lambda messages: chat.read_conversation(json.dumps(messages)).turns(),
    "tokens": lambda messages: tuple(tokens.read_conversation(json.dumps(messages))),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_reader_agrees(read):
    parts = [{"type": "text", "text": "Summarize this"}, {"type": "text", "text": "The ferry left \ud83d"}]
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None},
    ]
    assert read(messages) == (
        Turn("system", "Be brief."),
        Turn("user", "Summarize this\nThe ferry left \ufffd"),
        Turn("assistant", ""),
    )


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_part_that_cannot_be_read_is_named(read):
    with pytest.raises(WorkbenchError, match="input_audio"):
        read([{"role": "user", "content": [{"type": "input_audio"}]}])


def test_tokens_reads_the_system_prompt_of_an_export():
    exported = chat.Conversation("Be brief.", (chat.Entry("user", "Hi"),)).to_json()
    assert tokens.read_conversation(exported) == [Turn("system", "Be brief."), Turn("user", "Hi")]


def test_a_request_holds_only_text_that_can_be_encoded():
    request = ChatRequest(prompt="a\ud83d", stop=("\udc00",))
    assert (request.prompt, request.stop) == ("a\ufffd", ("\ufffd",))
