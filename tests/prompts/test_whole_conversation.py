"""Real templates, and the parts of a conversation that some of them would lose."""

import pytest

from workbench.prompts.messages import Tool, ToolCall, Turn, read_messages
from workbench.prompts.rendering import Renderer
from workbench.prompts.templates import ChatTemplate
from workbench.web.api.responses.body import ResponsesBody

CLOCK = (Tool("clock", "Tells the time", {"type": "object", "properties": {}}),)
CALL = ToolCall("clock", "{}", "abcde1234")
RESULT = Turn("tool", "noon", tool_call_id=CALL.id)


@pytest.fixture
def renderer(llama_source):
    return lambda name: Renderer(ChatTemplate((llama_source / "models/templates" / f"{name}.jinja").read_text()))


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB-SmolLM3-3B", "openai-gpt-oss-120b", "Qwen3.5-4B", "google-gemma-2-2b-it", "Qwen-Qwen3-0.6B"]
)
def test_every_system_message_reaches_the_model(renderer, name):
    turns = [
        Turn("system", "ONE"),
        Turn("system", "TWO"),
        Turn("user", "Q"),
        Turn("assistant", "A"),
        Turn("system", "THREE"),
        Turn("user", "R"),
    ]
    text = renderer(name).render(turns)
    assert [text.count(word) for word in ("ONE", "TWO", "THREE")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["Qwen-Qwen3-0.6B", "Qwen3.5-4B", "google-gemma-4-31B-it"])
def test_reasoning_inside_a_tool_loop_is_kept(renderer, name):
    call = {"type": "function_call", "name": "clock", "arguments": "{}", "call_id": CALL.id}
    items = [
        {"role": "user", "content": "Time?"},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "PONDERED"}]},
        call,
        {"type": "function_call_output", "call_id": CALL.id, "output": "noon"},
    ]
    asked = {"role": "assistant", "content": "", "reasoning": "PONDERED", "tool_calls": [CALL.to_message()]}
    as_chat = read_messages([items[0], asked, RESULT.to_message()])
    assert ResponsesBody(input=items).to_request(items).messages == as_chat
    assert "PONDERED" in renderer(name).render(as_chat, CLOCK)


@pytest.mark.parametrize(("text", "ending"), [("Let me look.", "<turn|>\n<|turn>model\n"), ("", "<tool_response|>")])
def test_gemma_4_is_left_a_turn_to_answer_in(renderer, text, ending):
    turns = [Turn("user", "Time?"), Turn("assistant", text, tool_calls=(CALL,)), RESULT]
    assert renderer("google-gemma-4-31B-it").render(turns, CLOCK).endswith(ending)
