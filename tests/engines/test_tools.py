"""Tool calls through the scheduler: on the scripted engine, and on a real model whose template knows no tools."""

import json
import re

import jsonschema
import pytest

from tests.engines.rig import Rig
from workbench import tokens
from workbench.chat.service import ChatService
from workbench.prompts.messages import Tool, ToolCall, Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, Sampling
from workbench.settings import Settings

PORT = {"type": "object", "properties": {"port": {"type": "string", "maxLength": 12}}, "required": ["port"]}
LAMP = {
    "type": "object",
    "properties": {"room": {"enum": ["hall", "厨房"]}, "level": {"type": "integer", "minimum": 0, "maximum": 9}},
    "required": ["room"],
}
TOOLS = (Tool("tide", "Height of the tide at a port", PORT), Tool("lamp", "Sets a lamp", LAMP), Tool("clock"))
OSLO = '<tool_call>\n{"name": "tide", "arguments": {"port": "Oslo"}}\n</tool_call>'
CLOCK = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'


def said(script, **options):
    reply = Rig().ask("say:" + script, **{"tools": TOOLS, **options})
    return reply.text, [(call.name, call.arguments) for call in reply.tool_calls], reply.finished.finish_reason


def test_text_and_parallel_calls_are_told_apart():
    both = [("tide", '{"port": "Oslo"}'), ("clock", "{}")]
    assert said(f"Let me look.\n\n{OSLO}\n{CLOCK}") == ("Let me look.", both, "tool_calls")
    assert said(f"{OSLO}\n{CLOCK}", parallel_tool_calls=False) == ("", both[:1], "tool_calls")
    assert said("No need.\n") == ("No need.\n", [], "stop")


def test_each_call_has_an_id_of_its_own_that_mistral_would_take():
    ids = {call.id for call in Rig().ask(f"say:{CLOCK}\n{CLOCK}", tools=TOOLS).tool_calls}
    assert len(ids) == 2 and all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in ids)


def test_a_named_tool_is_called_whatever_the_model_would_say():
    assert said("No.", required_tool="clock") == ("", [("clock", "{}")], "tool_calls")


def test_with_none_the_model_is_not_told_of_the_tools():
    rig = Rig()
    assert rig.ask("say:Hi", tools=TOOLS, tool_choice="none").text == rig.ask("say:Hi").text == "Hi"
    assert rig.prompts[0] == rig.prompts[1]


def test_a_call_cut_short_ends_with_length():
    assert said(OSLO, max_tokens=OSLO.index("lo")) == ("", [("tide", '{"port": "Os')], "length")


def test_a_stop_string_cuts_text_and_never_a_call():
    assert said(f"Oslo! {OSLO}", stop=("slo",)) == ("O", [], "stop")
    assert said(OSLO, stop=("slo", "\n")) == ("", [("tide", '{"port": "Oslo"}')], "tool_calls")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"tools": (Tool("a"), Tool("a"))}, "two functions"),
        ({"tools": (Tool('a"b'),)}, "letters"),
        ({"tools": tuple(Tool(f"t{number}") for number in range(129))}, "at most 128"),
        ({"tools": TOOLS, "required_tool": "oven"}, "oven"),
        ({"tool_choice": "required"}, "no tools"),
    ],
)
def test_tools_that_make_no_sense_are_refused(options, named):
    with pytest.raises(InvalidRequestError, match=named):
        ChatRequest(messages=(Turn("user", "Hi"),), **options)


@pytest.fixture(scope="module")
def real(small_gguf):
    with ChatService(Settings(threads=1)) as chat:
        chat.load(str(small_gguf))
        yield chat


@pytest.mark.slow
def test_sampled_calls_of_a_real_model_all_validate(real):
    schemas = {tool.name: tool.parameters or {"maxProperties": 0} for tool in TOOLS}
    asked = {"messages": (Turn("user", "Dim the hall lamp, or find the tide at Oslo."),), "tools": TOOLS}
    calls = []
    for seed in range(9):
        choice = {"required_tool": TOOLS[seed % 3].name} if seed < 6 else {"tool_choice": "required"}
        sampling = Sampling(temperature=1, top_p=1, seed=seed)
        reply = real.submit(ChatRequest(**asked, **choice, parallel_tool_calls=False, sampling=sampling)).collect()
        assert (reply.finished.finish_reason, reply.text, len(reply.tool_calls)) == ("tool_calls", "", 1)
        calls += reply.tool_calls
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), {**schemas[call.name], "additionalProperties": False})


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_the_tags_around_a_result_stay_out_of_the_answer(real, choice):
    called = Turn("assistant", "", tool_calls=(ToolCall("clock", "{}", "1"),))
    turns = (Turn("user", "What time is it?"), called, Turn("tool", "11:42", tool_call_id="1"))
    request = ChatRequest(messages=turns, tools=TOOLS[2:], tool_choice=choice, sampling=Sampling(temperature=0))
    answer = real.submit(request).collect().text
    assert "11:42" in answer and "tool_response" not in answer


@pytest.mark.slow
def test_tokens_counts_tools_calls_and_results_as_the_engine_does(real, small_gguf, small_checkpoint):
    call = ToolCall("tide", '{"port": "Oslo"}', "call_1")
    turns = (
        Turn("user", "How high is the tide at Oslo?"),
        Turn("assistant", "", tool_calls=(call,)),
        Turn("tool", "The tide at Oslo is 47 cm high.", tool_call_id="call_1"),
    )
    reply = real.submit(ChatRequest(messages=turns, tools=TOOLS, max_tokens=1)).collect()
    messages, tools = ([item.to_message() for item in items] for items in (turns, TOOLS))
    for model in (small_gguf, small_checkpoint):
        assert tokens.count(model, messages, tools=tools).total == reply.finished.prompt_tokens
