"""Whatever a template would drop, or refuse, still reaches the model."""

import json
from pathlib import Path

import pytest

from workbench import tokens
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, ToolCall, Turn, read_messages, read_tools
from workbench.prompts.rendering import Renderer
from workbench.prompts.templates import ChatTemplate
from workbench.tokens.conversation import read_conversation, read_tools_beside, write_conversation

CASE = Path(__file__).parent / "tools_case"
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
TOOLS = (Tool("tide", "Height of the tide", {"type": "object", "properties": {"port": {"type": "string"}}}),)
TURNS = (
    Turn("system", "Be brief."),
    Turn("user", "Is it high?"),
    Turn("assistant", "", tool_calls=(ToolCall("tide", '{"port":"Tromsø"}', "abcde1234"),)),
    Turn("tool", "4 metres", tool_call_id="abcde1234"),
)


@pytest.fixture
def source(llama_source):
    return lambda name: (llama_source / "models" / "templates" / f"{name}.jinja").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("Qwen-Qwen3-0.6B", "Qwen3.5-4B", "meta-llama-Llama-3.2-3B-Instruct", "google-gemma-4-31B-it"),
        *("mistralai-Mistral-Nemo-Instruct-2407", "mistralai-Ministral-3-14B-Reasoning-2512", "LFM2.5-8B-A1B"),
        "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    ],
)
def test_a_template_that_knows_tools_renders_as_in_transformers(source, name):
    from transformers.utils.chat_template_utils import render_jinja_template

    call = {"id": "abcde1234", "type": "function", "function": {"name": "tide", "arguments": {"port": "Tromsø"}}}
    messages = [turn.to_message() for turn in TURNS]
    messages[2]["tool_calls"], messages[3]["name"] = [call], "tide"
    options = {"tools": [TOOLS[0].to_message()], "add_generation_prompt": True, **SPECIAL}
    expected = render_jinja_template([messages], chat_template=source(name), **options)[0][0]
    assert Renderer(ChatTemplate(source(name), SPECIAL)).render(TURNS, TOOLS) == expected


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("microsoft-Phi-3.5-mini-instruct", '{"name": "tide", "arguments": {"port": "Tromsø"}}'),
        ("google-gemma-2-2b-it", '{"name": "tide", "arguments": {"port": "Tromsø"}}'),
        ("HuggingFaceTB-SmolLM3-3B", '<tool_call>\n{"name": "tide", "arguments": {"port": "Tromsø"}}\n</tool_call>'),
        ("LFM2-8B-A1B", '<|tool_call_start|>[tide(port="Tromsø")]<|tool_call_end|>'),
    ],
)
def test_what_a_template_drops_is_written_into_its_turns(source, name, call):
    text = Renderer(ChatTemplate(source(name))).render((*TURNS, Turn("user", "And now?")), TOOLS)
    places = [text.index(part) for part in ("Be brief.", "Height of the", "Is it high?", call, "4 metres", "And now?")]
    assert places == sorted(places)


def test_smollm3_gets_its_tools_under_its_own_name():
    template = ChatTemplate("{{ xml_tools | default('') }}{% for m in messages %}|{{ m.content }}{% endfor %}")
    assert Renderer(template).render(TURNS[1:2], TOOLS) == f"{[TOOLS[0].to_message()]}|Is it high?"


def test_gemma_2_gets_the_system_prompt_in_its_first_user_turn(source):
    text = Renderer(ChatTemplate(source("google-gemma-2-2b-it"))).render(TURNS[:2])
    assert text == "<start_of_turn>user\nBe brief.\n\nIs it high?<end_of_turn>\n<start_of_turn>model\n"


@pytest.mark.parametrize("given", ["call_Ab3-long-id-from-elsewhere", ""])
def test_mistral_takes_any_id_and_still_pairs_the_result(source, given):
    turns = (
        TURNS[1],
        Turn("assistant", "", tool_calls=(ToolCall("tide", "", given),)),
        Turn("tool", "4", "", (), given),
    )
    text = Renderer(ChatTemplate(source("Mistral-Small-3.2-24B-Instruct-2506"))).render(turns, TOOLS)
    assert text.partition("[CALL_ID]")[2][:9] == text.partition("[TOOL_RESULTS]")[2][:9] != ""


def test_the_reasoning_effort_and_granites_switch_reach_the_template(source):
    gpt_oss, qwen, granite = (
        Renderer(ChatTemplate(source(name)))
        for name in ("openai-gpt-oss-120b", "Qwen-Qwen3-0.6B", "ibm-granite-granite-3.3-2B-Instruct")
    )
    assert "Reasoning: high" in gpt_oss.render(TURNS[1:2], reasoning_effort="high")
    assert qwen.render(TURNS[1:2], reasoning_effort="none").endswith("</think>\n\n")
    assert "<think>" in granite.render(TURNS[1:2], thinking=True)
    assert "<think>" not in granite.render(TURNS[1:2])


def test_a_call_that_was_cut_short_is_refused_by_its_place(source):
    turns = (TURNS[1], Turn("assistant", "", tool_calls=(ToolCall("tide", '{"port": "Os'),)))
    with pytest.raises(WorkbenchError, match=r"message 2.*tide"):
        Renderer(ChatTemplate(source("Qwen-Qwen3-0.6B"))).render(turns, TOOLS)


def test_a_requests_body_is_counted_with_its_tools_as_transformers_counts_it():
    text = (CASE / "request.json").read_text()
    body = json.loads(text)
    assert tokens.count(CASE / "model", text, chat=True).total == 334
    assert tokens.count(CASE / "model", body["messages"], tools=body["tools"]).total == 334
    unseen = tokens.count(CASE / "model", json.dumps(body | {"tool_choice": "none"}), chat=True).total
    assert unseen == tokens.count(CASE / "model", body["messages"]).total < 334


def test_tools_calls_and_results_survive_being_written_and_read():
    text = write_conversation(TURNS, TOOLS)
    assert (tuple(read_conversation(text)), read_tools_beside(text)) == (TURNS, TOOLS)
    assert tuple(read_conversation(write_conversation(TURNS))) == TURNS
    assert read_tools([{"type": "function", "name": "f", "strict": True}]) == (Tool("f"),)


@pytest.mark.parametrize("tools", [{}, ["f"], [{"type": "web_search"}], [{"function": {"name": 1}}], [{"name": ""}]])
def test_what_is_no_list_of_functions_is_refused(tools):
    with pytest.raises(WorkbenchError, match="tools"):
        read_tools(tools)


def test_a_call_needs_a_name():
    with pytest.raises(WorkbenchError, match="Message 1"):
        read_messages([{"role": "assistant", "tool_calls": [{"function": {}}]}])
