"""Real templates are the oracle: what one writes for a call, our grammar must allow and our parser read back."""

import json
import random
from functools import cache
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest

from tests.engines.scripted_engine import END, ByteVocabulary
from tests.web import home_assistant
from workbench.engines.llamacpp.backend import GgufVocabulary
from workbench.engines.reply import Completion
from workbench.engines.text_stream import TextStream
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.prompt import build_prompt
from workbench.llama.model import Model
from workbench.prompts.messages import Tool, Turn, read_tools
from workbench.prompts.rendering import Renderer
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat
from workbench.prompts.templates import ChatTemplate

QWEN, QWEN35, LLAMA = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "meta-llama-Llama-3.2-3B-Instruct"
NEMO, SMALL = "mistralai-Mistral-Nemo-Instruct-2407", "Mistral-Small-3.2-24B-Instruct-2506"
MINISTRAL, GEMMA, LFM = "mistralai-Ministral-3-14B-Reasoning-2512", "google-gemma-4-31B-it", "LFM2.5-8B-A1B"
GPT_OSS = "openai-gpt-oss-120b"
PLAIN_LIST = "plain list"
PLAIN_LIST_TEMPLATE = (
    "{{ tools | tojson }}{% for m in messages %}{{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>{% endfor %}"
)
ONE_OF_EACH = [QWEN, QWEN35, LLAMA, NEMO, SMALL, MINISTRAL, GEMMA, LFM, PLAIN_LIST]
RELATIVES = [
    *("Qwen-Qwen2.5-7B-Instruct", "ibm-granite-granite-4.0", "Qwen3-Coder", "LFM3", "LFM2.5-VL"),
    *("meta-llama-Llama-3.1-8B-Instruct", "unsloth-mistral-Devstral-Small-2507"),
]
STOP = {"type": "object", "properties": {"port": {"type": "string"}, "days": {"type": "integer"}}, "required": ["port"]}
BOOK = Tool(
    "book.trip",
    "Books a trip",
    {
        "type": "object",
        "properties": {
            "note": {"type": "string"},
            "cabin": {"enum": ["inside", "sea view"]},
            "code": {"type": "string"},
            "price": {"type": "number", "minimum": -5},
            "paid": {"type": "boolean"},
            "agent": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}},
            "extra": {"type": "object"},
        },
        "required": ["note"],
        "$defs": {"stop": STOP},
    },
)
CLOCK = Tool("clock", "Tells the time", {"type": "object", "properties": {}})
TRIP = {
    "note": "港 🫠 {a}, b: [c]\n(d)=<e>",
    "cabin": "sea view",
    "code": "007",
    "price": -2.5,
    "paid": True,
    "agent": None,
    "stops": [{"port": "Oslo", "days": 2}, {"port": ""}],
    "extra": {"deep": [1, False, None, {"x": "y"}]},
}
COMPILER = ConstraintCompiler(ByteVocabulary())
compiled_template = cache(ChatTemplate)


@pytest.fixture
def prepare(llama_source):
    def prepare(name, tools=(BOOK, CLOCK), **options):
        vocabulary = ByteVocabulary()
        path = llama_source / "models" / "templates" / f"{name}.jinja"
        vocabulary.template = compiled_template(PLAIN_LIST_TEMPLATE if name == PLAIN_LIST else path.read_text())
        request = ChatRequest(messages=(Turn("user", "Go"),), tools=tools, **options)
        return vocabulary.template, build_prompt(request, vocabulary, 100_000)

    return prepare


def allows(prompt, text):
    tokens = [*text.encode(), END]
    return COMPILER.compile(prompt.grammar).allowed_start(tokens) == tokens


def read(prompt, data, step=1):
    stream, reply = TextStream((), prompt.shape), Completion()
    parts = [part for at in range(0, len(data), step) for part in stream.add(data[at : at + step])]
    for part in parts + stream.finish():
        reply.add(part)
    return reply


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


def written_by(template, prompt, calls):
    """What the template writes for an assistant's turn with these calls, less the marker that ends the turn."""
    id_ = {"id": "abcde1234"} if prompt.shape.calls.format.short_ids else {}
    entries = [{**id_, "type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "", "tool_calls": entries}]
    text = template.render(messages, generation_prompt=False).partition("Go")[2]
    openings = prompt.shape.calls.format.openings([Tool(name) for name, _ in calls])
    start = min(text.find(opening) % (len(text) + 1) for opening in openings)
    for ending in ("<|im_end|>", "<|eot_id|>", "<|end_of_text|>", "<|tool_response>"):
        text = text[:start] + text[start:].partition(ending)[0]
    return text[start:]


@pytest.mark.parametrize("name", ONE_OF_EACH + RELATIVES)
def test_what_a_template_writes_is_allowed_and_read_back(prepare, name):
    calls = [("book.trip", TRIP), ("clock", {}), ("book.trip", {"note": "x"})][: 1 if "Llama" in name else 3]
    for choice in ("auto", "required"):
        template, prompt = prepare(name, tool_choice=choice, thinking=False)
        text = written_by(template, prompt, calls)
        assert allows(prompt, text), text
        for step in (1, 7, 10_000):
            reply = read(prompt, text.encode(), step)
            assert (reply.text, calls_of(reply)) == ("", calls)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model_type"), [(QWEN, "qwen2"), (QWEN35, "qwen3_5"), (GEMMA, "gemma4")])
def test_transformers_reads_the_same_calls(prepare, name, model_type):
    from transformers.cli.serving.utils import get_response_template
    from transformers.utils.chat_parsing import parse_response

    template, prompt = prepare(name, thinking=False)
    trip = {key: TRIP[key] for key in ("cabin", "code", "price", "paid", "stops")} | {"note": "Two, please"}
    text = written_by(template, prompt, [("book.trip", trip), ("clock", {})]).replace("book.trip", "book")
    _, prompt = prepare(name, tools=(Tool("book", "", BOOK.parameters), CLOCK), thinking=False)
    theirs = parse_response(
        text,
        get_response_template(None, SimpleNamespace(model_type=model_type)),
        prefix="",
        tools=[tool.to_message() for tool in prompt.shape.calls.tools],
    )
    functions = [call["function"] for call in theirs["tool_calls"]]
    assert calls_of(read(prompt, text.encode())) == [(one["name"], one["arguments"]) for one in functions]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_arguments_outside_the_schema_are_not_allowed(prepare, name):
    template, prompt = prepare(name, thinking=False)
    wrong = [{}, {"note": "x", "cabin": "deck"}, {"note": "x", "price": -6}, {"note": "x", "stops": [{"days": 1}]}]
    wrong += [{"note": "x", "stops": [{"port": "a", "zone": 1}]}]
    assert not any(allows(prompt, written_by(template, prompt, [("book.trip", one)])) for one in wrong)
    assert not allows(prompt, written_by(template, prompt, [("clock", {"zone": "UTC"})]))


AWKWARD = Tool(
    "f",
    "",
    {
        "properties": {
            "a b:": {"type": "string", "minLength": 2, "maxLength": 4},
            "pin": {"type": "string", "pattern": "^[0-9]{3}$"},
            "either": {"type": ["integer", "string"], "maxLength": 3, "minimum": 0, "maximum": 9},
            "kind": {"type": "string", "enum": ["it's", 'a "b"', None]},
            "level": {"enum": [1, True, None, "None"]},
            "maybe": {"type": ["string", "null"], "maxLength": 5},
            "pair": {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
            "child": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]},
            "again": {"$ref": "#/properties/pin"},
        },
        "required": ["a b:", "pin", "either", "kind", "level", "maybe", "pair", "child", "again"],
        "$defs": {"node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}},
    },
)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_any_way_through_the_grammar_is_read_as_valid_calls(prepare, name):
    _, prompt = prepare(name, tools=(AWKWARD,), tool_choice="required", thinking=False)
    chance, validator = random.Random(name), jsonschema.Draft202012Validator(AWKWARD.parameters)
    for _ in range(12):
        constraint, data = COMPILER.compile(prompt.grammar), bytearray()
        while not constraint.complete:
            allowed = np.flatnonzero(constraint.allowed(ByteVocabulary.size)).tolist()
            tricky = [token for token in allowed if token in b"\"'\\\n<>,:}"] if allowed[-1] < END else []
            token = chance.choice(tricky if tricky and chance.random() < 0.5 else allowed)
            if token >= END:
                break
            constraint.accept(token)
            data.append(token)
        calls = calls_of(read(prompt, bytes(data)))
        assert calls, data
        for _, arguments in calls:
            validator.validate(arguments)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_with_a_schema_the_reply_is_a_call_or_the_answer(prepare, name):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": False}
    template, prompt = prepare(name, format=ReplyFormat(schema=schema), thinking=False)
    call = written_by(template, prompt, [("clock", {})])
    assert allows(prompt, call)
    assert calls_of(read(prompt, call.encode())) == [("clock", {})]
    for answer in (json.dumps({"name": "clock"}), json.dumps({"name": call})):
        assert allows(prompt, answer)
        assert (read(prompt, answer.encode()).text, read(prompt, answer.encode()).tool_calls) == (answer, [])
    assert not allows(prompt, "Hello")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_left_to_itself_a_model_may_answer_in_words(prepare, name):
    _, prompt = prepare(name, thinking=False)
    for answer in ("Hello <tool [TOOL \n", '{"name": "Ann", "parameters": 1}', ""):
        assert allows(prompt, answer)
        assert read(prompt, answer.encode()).text == answer
    assert not allows(prepare(name, tool_choice="required", thinking=False)[1], "Hello")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    ("name", "before", "reasoning"),
    [
        (QWEN, "<think>\nUse <tool_call> tags.</think>\n\n", "Use <tool_call> tags."),
        (QWEN35, "Plan.</think>\n\n", "Plan."),
        (QWEN35, "Plan.", "Plan."),
        (GEMMA, "<|channel>thought\nPlan.<channel|>", "Plan."),
        (GEMMA, "<|channel>thought\nPlan.", "Plan."),
        (MINISTRAL, "[THINK]Plan.[/THINK]", "Plan."),
    ],
)
def test_a_model_may_reason_before_it_calls(prepare, name, before, reasoning, choice):
    template, prompt = prepare(name, tool_choice=choice, thinking=True)
    text = before + written_by(template, prompt, [("clock", {})])
    assert allows(prompt, text)
    assert not allows(prompt, text.replace("clock", "watch"))
    reply = read(prompt, text.encode())
    assert (reply.reasoning, reply.text, calls_of(reply)) == (reasoning, "", [("clock", {})])


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (GEMMA, "<|channel>thought\nPlan.<channel|>4"),
        (MINISTRAL, "[THINK]Plan.[/THINK]4"),
        ("ibm-granite-granite-3.3-2B-Instruct", "<think>Plan.</think><response>4</response>"),
        (
            "openai-gpt-oss-120b",
            "<|channel|>analysis<|message|>Plan.<|end|><|start|>assistant<|channel|>final<|message|>4",
        ),
    ],
)
def test_each_familys_reasoning_is_told_from_its_answer(prepare, name, written):
    reply = read(prepare(name, tools=(), thinking=True)[1], written.encode())
    assert (reply.reasoning, reply.text) == ("Plan.", "4")
    _, held = prepare(name, tools=(), thinking=True, format=ReplyFormat(choices=("4", "5")))
    assert allows(held, written.replace("<response>4</response>", "4"))
    assert not allows(held, written.replace("4", "6"))


@pytest.mark.parametrize("name", [QWEN, QWEN35, GEMMA, LFM])
@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"type": "string"}, "type object"),
        ({"properties": {"a": {"$ref": "#/$defs/absent"}}}, "defs"),
        ({"properties": 3}, "Schema"),
    ],
)
def test_a_schema_that_cannot_be_held_is_refused(prepare, name, parameters, named):
    with pytest.raises(InvalidRequestError, match=named + "|template refused" * (named == "Schema")):
        COMPILER.compile(prepare(name, tools=(Tool("f", "", parameters),))[1].grammar)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "file"), [(GEMMA, "gemma-4"), (QWEN35, "qwen35")])
def test_a_real_vocabularys_own_tokens_for_a_call_pass(prepare, llama_source, name, file):
    vocabulary = GgufVocabulary(Model(llama_source / "models" / f"ggml-vocab-{file}.gguf", vocabulary_only=True))
    template, prompt = prepare(name, thinking=False)
    ids = vocabulary.encode_prompt("Sure.\n" + written_by(template, prompt, [("book.trip", TRIP)]))
    ids = [token for token in ids if vocabulary.piece(token)]  # less the BOS
    constraint = ConstraintCompiler(vocabulary).compile(prompt.grammar)
    for token in ids:
        assert constraint.allowed(vocabulary.size)[token]
        constraint.accept(token)
    reply = read(prompt, b"".join(map(vocabulary.piece, ids)))
    assert (reply.text, calls_of(reply)) == ("Sure.", [("book.trip", TRIP)])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_arguments_come_in_any_order_but_once_each_and_with_the_required_ones(prepare, name):
    template, prompt = prepare(name, tool_choice="required", thinking=False)
    chance = random.Random(0)
    for _ in range(5):
        arguments = {key: TRIP[key] for key in chance.sample(sorted(TRIP), 5)} | {
            "stops": [{"days": 2, "port": "Oslo"}]
        }
        text = written_by(template, prompt, [("book.trip", arguments)])
        assert allows(prompt, text) == ("note" in arguments), text
    text = written_by(template, prompt, [("book.trip", {"code": "a", "note": "b", "cabin": "inside"})])
    assert calls_of(read(prompt, text.encode())) == [("book.trip", {"code": "a", "note": "b", "cabin": "inside"})]
    assert not allows(prompt, text.replace("code", "note"))


# No more of FunctionGemma's template than shows its form. The calls below are written as Google's guide writes them.
FUNCTION_GEMMA_TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% if loop.first %}{{ tools | tojson }}{% endif %}"
    "{% for call in m.tool_calls or [] %}<start_function_call>call:{{ call.function.name }}{ "
    "{%- for key, value in call.function.arguments.items() %}{{ key }}:<escape>{{ value }}<escape>{% endfor -%}"
    "}<end_function_call>{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize("ending", ["", "<start_function_response>"])
def test_function_gemmas_calls_are_allowed_and_read(ending):
    vocabulary = ByteVocabulary()
    vocabulary.template = compiled_template(FUNCTION_GEMMA_TEMPLATE)
    prompt = build_prompt(ChatRequest(messages=(Turn("user", "Go"),), tools=(BOOK, CLOCK)), vocabulary, 100_000)
    text = (
        "<start_function_call>call:book.trip{note:<escape>a, {b}<escape>,paid:true,stops:[{days:2,port:<escape>Oslo"
        "<escape>}]}<end_function_call><start_function_call>call:clock{}<end_function_call>" + ending
    )
    assert allows(prompt, text)
    assert not allows(prompt, text.replace("paid:true", "paid:3"))
    reply = read(prompt, text.encode())
    trip = {"note": "a, {b}", "paid": True, "stops": [{"days": 2, "port": "Oslo"}]}
    assert (reply.text, calls_of(reply)) == ("", [("book.trip", trip), ("clock", {})])


def test_function_gemma_gets_its_cue_once():
    cue = "You are a model that can do function calling with the following functions"
    render = Renderer(compiled_template(FUNCTION_GEMMA_TEMPLATE)).render
    for system in ((), (Turn("system", cue),), (Turn("system", "Be brief."),)):
        assert render([*system, Turn("user", "Go")], [CLOCK]).count(f"{cue}[") == 1
    assert cue not in render([Turn("user", "Go")], [])


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_home_assistants_tools_are_offered_and_held(prepare, name):
    template, prompt = prepare(name, tools=read_tools(home_assistant.TOOLS), thinking=False)
    for tool, arguments, is_right in (
        ("intent__HassStartTimer", {"name": "tea", "minutes": 5}, True),
        ("intent__HassStartTimer", {"name": "tea"}, False),
        ("light__HassLightSet", {"area": "den", "color": "red"}, True),
        ("script__evening", {"lamp": "light.den", "rooms": ["den", "hall"], "data": {"a": 1}}, True),
        ("script__evening", {"lamp": "light.den", "rooms": ["den", "den"]}, False),
    ):
        text = written_by(template, prompt, [(tool, arguments)])
        assert allows(prompt, text) == is_right, text
        assert calls_of(read(prompt, text.encode())) == [(tool, arguments)]
