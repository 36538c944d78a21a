import json

import pytest

from workbench.chat.conversation import MAX_COLOURED_TOKENS, Conversation, Entry, read_conversation
from workbench.chat.probabilities import Piece, pieces_of
from workbench.engines.events import Finished, TokenLogprob
from workbench.engines.reply import Completion
from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_typed_tools
from workbench.prompts.messages import Picture, Tool, ToolCall, Turn
from workbench.prompts.request import ReplyFormat

# As version 1 was released. Every later release must open it whole.
VERSION_1 = """{"format": "workbench-conversation", "version": 1, "system": "Be brief.", "messages": [
 {"role": "user", "content": "Old"}, {"role": "assistant", "content": "Cut", "error": "The engine stopped."},
 {"role": "user", "content": "你好"},
 {"role": "assistant", "content": "Hi", "reasoning": "Greet.", "model": "m", "dropped_messages": 2, "notice": "Slow.",
  "stats": {"finish_reason": "stop", "prompt_tokens": 9, "cached_tokens": 4, "completion_tokens": 3,
   "first_token_seconds": 0.5, "prefill_seconds": 0.25, "decode_seconds": 0.1, "exact": true}}]}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_whole(encoding):
    saved_again = json.loads(read_conversation(VERSION_1.encode(encoding)).to_json())
    assert saved_again == json.loads(VERSION_1) | {"version": 2}


def test_the_last_prompt_leaves_out_what_was_dropped_and_the_reasoning():
    assert read_conversation(VERSION_1).last_prompt() == (Turn("system", "Be brief."), Turn("user", "你好"))


def test_openai_messages_open_too():
    messages = [{"role": "System", "content": "S"}, {"role": "user", "content": [{"type": "text", "text": "Q\ud83e"}]}]
    for document in (messages, {"messages": messages}):
        assert read_conversation(json.dumps(document)).turns() == (Turn("system", "S"), Turn("user", "Q\ufffd"))


@pytest.mark.parametrize("text", ["", "hello", "5", "[]", "{}", '[{"role": "robot", "content": ""}]', "[" * 9999])
def test_anything_else_is_named(text):
    with pytest.raises(WorkbenchError, match="64 levels" if len(text) > 999 else "not a conversation"):
        read_conversation(text)


@pytest.mark.parametrize("version", ['"1"', "1.0", "2.0"])
def test_a_version_may_be_spelled_another_way(version):
    spelled = VERSION_1.replace('"version": 1', f'"version": {version}')
    assert read_conversation(spelled) == read_conversation(VERSION_1)


def test_a_missing_version_is_not_taken_for_a_newer_one():
    with pytest.raises(WorkbenchError, match="version is missing"):
        read_conversation(VERSION_1.replace('"version": 1,', ""))


def test_a_newer_version_is_not_misread():
    with pytest.raises(WorkbenchError, match="newer release"):
        read_conversation(VERSION_1.replace('"version": 1', '"version": 3'))


# Every later release must open this whole too.
VERSION_2 = r"""{"format": "workbench-conversation", "version": 2, "system": "", "messages": [
 {"role": "user", "content": [{"type": "text", "text": "Weather "},
  {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODdh"}}, {"type": "text", "text": "here?"}]},
 {"role": "assistant", "content": "", "tool_calls": [
  {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Oslo\"}"}},
  {"id": "b", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Rome\"}"}}]},
 {"role": "tool", "content": "hot", "tool_call_id": "b"}, {"role": "tool", "content": "cold", "tool_call_id": "a"},
 {"role": "assistant", "content": "no", "verbatim": true, "content_pieces": [["no", 0.25, [["yes", 0.75]], 1]]}],
 "reply_format": {"kind": "choices", "text": "yes\nno"},
 "tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]}"""
OSLO, ROME = ToolCall("weather", '{"city": "Oslo"}', "a"), ToolCall("weather", '{"city": "Rome"}', "b")


def first_messages(count):
    whole = read_conversation(VERSION_2)
    return whole.with_messages(whole.messages[:count])


def test_version_2_opens_whole():
    assert json.loads(read_conversation(VERSION_2).to_json()) == json.loads(VERSION_2)


def test_a_name_options_and_branches_are_kept_and_only_the_shown_messages_are_sent():
    stored = json.loads(VERSION_2)
    branches = [
        {"after": 0, "message": stored["messages"][0] | {"time": 5.0}},
        {"after": 6, "message": stored["messages"][1]},
    ]
    stored |= {"title": "Rain", "options": {"sampling": {"top_k": 5}, "seed": "x"}, "branches": branches}
    read = read_conversation(json.dumps(stored))
    assert json.loads(read.to_json()) == stored
    assert read.turns() == read_conversation(VERSION_2).turns()
    branches[1]["after"] = 7
    with pytest.raises(WorkbenchError, match="a message that is not there"):
        read_conversation(json.dumps(stored))


def test_pictures_that_are_damaged_too_many_or_misplaced_are_refused():
    with pytest.raises(WorkbenchError, match="Picture 1 of message 1 is damaged"):
        read_conversation(VERSION_2).check_pictures(room=6)
    with pytest.raises(WorkbenchError, match="over the limit of 5 B"):
        read_conversation(VERSION_2).check_pictures(room=5)
    with pytest.raises(WorkbenchError, match="Move it"):
        read_conversation(json.dumps([json.loads(VERSION_2)["messages"][0] | {"role": "system"}]))


def test_tools_with_a_mistake_are_kept_as_typed():
    assert read_conversation(Conversation(tools='[{"name": ').to_json()).tools == '[{"name": '


def test_a_request_brings_its_calls_tools_and_format():
    stored = json.loads(VERSION_2)
    del stored["messages"][1]["content"]
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "boolean"}}}
    read = read_conversation(
        json.dumps({"messages": stored["messages"], "tools": stored["tools"], "response_format": form})
    )
    assert read.turns()[0].pictures == (Picture(b"GIF87a", at=8),)
    assert read.turns()[1:3] == (Turn("assistant", "", tool_calls=(OSLO, ROME)), Turn("tool", "hot", tool_call_id="b"))
    assert read_typed_tools(read.tools) == (Tool("weather", parameters={"type": "object"}),)
    assert read.reply_format.read() == ReplyFormat(schema={"type": "boolean"})


def test_calls_wait_until_each_has_its_result():
    assert [first_messages(count).waiting_calls() for count in range(6)] == [(), (), (OSLO, ROME), (OSLO,), (), ()]
    assert first_messages(3).with_results(3, ["cold"]) == first_messages(4)


@pytest.mark.parametrize(("count", "place", "results"), [(2, 1, ["x", "y"]), (2, 2, ["x"]), (5, 5, [])])
def test_results_for_other_calls_are_refused(count, place, results):
    with pytest.raises(WorkbenchError, match="no longer in the conversation"):
        first_messages(count).with_results(place, results)


def test_retry_keeps_the_results():
    assert read_conversation(VERSION_2).up_to_last_question() == first_messages(4)


def test_half_a_call_is_neither_answered_nor_sent_back():
    cut = Finished(finish_reason="length", prompt_tokens=1, cached_tokens=0, completion_tokens=9)
    reply = Entry("assistant", "", stats=cut, tool_calls=(OSLO, ToolCall("weather", '{"ci', "b")))
    conversation = read_conversation(first_messages(1).plus(reply).to_json())
    assert conversation.messages[-1] == reply
    assert conversation.waiting_calls() == conversation.turns()[-1].tool_calls == (OSLO,)


HALF = -0.693147


def test_a_character_that_is_split_over_tokens_is_one_piece():
    tokens = [
        TokenLogprob(b"a", 0),
        TokenLogprob(b" \xe4\xbd", HALF, (TokenLogprob(b"\xe5", HALF),)),
        TokenLogprob(b"\xa0", HALF),
        TokenLogprob(b"\xe4", HALF),
    ]
    expected = (Piece("a", 1), Piece(" 你", 0.25, (("\\xe5", 0.5),), 2), Piece("\ufffd", 0.5))
    assert pieces_of("a 你\ufffd", tokens) == expected
    assert pieces_of("other text", tokens) == ()


def test_markers_are_left_out_of_the_colours_and_each_part_gets_its_own():
    spelled = ((b"<think>", 0), (b"yes", HALF), (b"</think>", 0), (b"\nyes", 2 * HALF))
    reply = Entry.of_reply(Completion("yes", "yes", logprobs=[TokenLogprob(*token) for token in spelled]))
    assert (reply.reasoning_pieces, reply.content_pieces) == ((Piece("yes", 0.5),), (Piece("yes", 0.25),))


def test_probabilities_cannot_fill_the_browsers_store():
    conversation = Conversation()
    for length in (5, MAX_COLOURED_TOKENS + 1):
        completion = Completion("x" * length, logprobs=[TokenLogprob(b"x", 0)] * length)
        conversation = conversation.plus(Entry.of_reply(completion))
    sizes = [(len(entry.content), len(entry.content_pieces)) for entry in conversation.messages]
    assert sizes == [(5, 0), (MAX_COLOURED_TOKENS + 1, MAX_COLOURED_TOKENS)]


@pytest.mark.parametrize(
    ("program", "one"),
    [("ChatGPT", {"title": "Boats", "mapping": {}}), ("Open WebUI", {"id": "1", "chat": {"messages": []}})],
)
def test_another_programs_export_is_named(program, one):
    for document in (one, [one]):
        with pytest.raises(WorkbenchError, match=f"export from {program}"):
            read_conversation(json.dumps(document))
