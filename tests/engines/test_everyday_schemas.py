"""Schemas as clients write them. Pydantic and `jsonschema` say whether what the grammar lets through is right."""

import datetime
import enum
import json
import random
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from pydantic import BaseModel, Field

from tests.engines.rig import Rig
from tests.engines.scripted_engine import END, ByteVocabulary
from tests.engines.test_tool_formats import (
    COMPILER,
    GEMMA,
    LFM,
    QWEN,
    QWEN35,
    allows,
    calls_of,
    prepare,
    read,
    written_by,
)
from workbench.engines.schema_check import first_fault
from workbench.engines.worker.prompt import build_prompt
from workbench.prompts.messages import Tool
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat

__all__ = ["prepare"]


class Room(enum.Enum):
    HALL = "hall"
    ATTIC = "阁楼"


class Lamp(BaseModel):
    kind: Literal["lamp"] = "lamp"
    on: bool = False


class Group(BaseModel):
    kind: Literal["group", "scene"] = "group"
    parts: list[Annotated["Lamp | Group", Field(discriminator="kind")]] = Field([], max_length=1)


FIELDS = {
    "set": (set[Room], ["阁楼", "hall"], ["hall", "hall"]),
    "bounded set": (
        Annotated[set[Annotated[int, Field(ge=1, le=12)]], Field(min_length=2, max_length=3)],
        [12, 1],
        [1],
    ),
    "enum keys": (dict[Room, bool], {"hall": True}, {"roof": True}),
    "pattern keys": (dict[Annotated[str, Field(pattern="^[a-z]{9}$")], bool], {"something": True}, {"A": True}),
    "path": (Path, "notes/a.txt", 3),
    "uuid4": (pydantic.UUID4, "1b4e28ba-2fa1-41d2-883f-0016d3cca427", "1b4e28ba-2fa1-11d2-883f-0016d3cca427"),
    "time": (datetime.time, "07:30:00", "24:00:00"),
    "zoned time": (datetime.time, "07:30:00+01:00", "7:30"),
    "tagged": (Annotated[Lamp | Group, Field(discriminator="kind")], {"kind": "lamp", "on": True}, {"on": True}),
    "secret": (pydantic.SecretStr, "word", None),
    "any object": (dict[str, bool], {"a": True}, []),
    "huge bound": (Annotated[float, Field(le=1.7976931348623157e308)], 2.5, "2"),
}


def record(part):
    return {"type": "object", "properties": {"v": part}, "required": ["v"], "additionalProperties": False}


def answering(schema):
    return build_prompt(ChatRequest(prompt="a", format=ReplyFormat(schema=schema)), ByteVocabulary(), 99)


def any_reply(prompt, chance):
    """A way through the grammar, which leans towards closing what is open."""
    constraint, data = COMPILER.compile(prompt.grammar), bytearray()
    while not constraint.complete:
        allowed = np.flatnonzero(constraint.allowed(ByteVocabulary.size)).tolist()
        closing = [token for token in allowed if token in list(b"\"'}])<\n/parameter>|")]
        token = chance.choice(closing if closing and chance.random() < 0.6 else allowed)
        if token >= END:
            break
        constraint.accept(token)
        data.append(token)
    return bytes(data)


@pytest.mark.parametrize("name", FIELDS)
def test_a_pydantic_field_is_held_as_pydantic_reads_it(name):
    kind, right, wrong = FIELDS[name]
    model = pydantic.create_model("Reply", v=(kind, ...), __config__={"extra": "forbid"})
    schema = model.model_json_schema()
    prompt, chance = answering(schema), random.Random(name)
    assert allows(prompt, json.dumps({"v": right}, ensure_ascii=False))
    assert not allows(prompt, json.dumps({"v": wrong}))
    for _ in range(4):
        text = any_reply(prompt, chance).decode()
        model.model_validate_json(text)
        assert (
            name in ("any object", "tagged") or first_fault(text, schema) is None
        )  # only the sampler stops a key twice


NUMBER, WORD = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "object", "properties": {"a": NUMBER, "b": NUMBER}}
# A schema, a value that fits, one that the grammar rules out, and one that only the check does.
RULES = [
    ({"type": "array", "uniqueItems": False}, [1, 1], 1, None),
    ({"type": "array", "items": {"type": "object"}, "uniqueItems": True}, [{}], [1], [{}, {}]),
    ({"type": "object", "propertyNames": WORD, "additionalProperties": NUMBER}, {"a": 1}, {"a": "b"}, None),
    ({"type": "string", "format": "starts_with", "pattern": "^a\\..*"}, "a.b", "b", None),
    ({"type": "string", "format": "time", "pattern": "^[0-9]{2}:[0-9]{2}$"}, "07:30", "07:30:00Z", None),
    ({"type": "string", "format": "date-time", "pattern": "T[0-9:]+$"}, "2028-02-29T07:30", "2027-02-29", None),
    ({"type": "string", "pattern": "^(?=.*[A-Z])(?!.*(x|\\)))\\b.{3}$"}, "aBc", "abc", "aBx"),
    (pydantic.TypeAdapter(Decimal).json_schema(), "4.50", [], None),
    ({"oneOf": [{"type": "number"}, NUMBER]}, 1.5, "a", 1),
    ({"$id": "list.json", "type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": NUMBER}}, [1], ["a"], None),
    ({"$anchor": "tree", "type": "array", "items": {"$ref": "#tree"}}, [[], [[]]], [1], None),
    (PAIR | {"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}, None),
    (PAIR | {"dependentSchemas": {"a": {"required": ["b"]}}}, {"b": 2}, {"a": 1}, None),
    (PAIR | {"minProperties": 1}, {"b": 2}, {"a": "1"}, {}),
    (PAIR | {"if": {"required": ["a"]}, "then": {"required": ["c"]}}, {"a": 1, "c": 2}, [], {"a": 1}),
    (NUMBER | {"not": {"const": 3}, "x-guidance": {"lenient": True}}, 2, "a", 3),
    (NUMBER | {"minimum": 3, "exclusiveMinimum": True, "required": True}, 4, 3, None),
    ({"type": "object", "patternProperties": {"^a": NUMBER, "^ab": NUMBER}}, {"ab": 1}, 1, {"ab": "c"}),
    ({"type": "object", "properties": {"a": {"enum": []}}}, {}, {"a": 1}, None),
    (
        {"type": "object", "properties": {"a": {"$ref": "#/properties/v", "required": ["b"]}}},
        *({"a": {"b": 1}}, {"a": 1}, {"a": {}}),
    ),
]


@pytest.mark.parametrize(("part", "right", "ruled_out", "caught"), RULES)
def test_what_the_grammar_cannot_hold_is_left_to_the_check(part, right, ruled_out, caught):
    schema = record(part)
    prompt = answering(schema)
    assert allows(prompt, json.dumps({"v": right}))
    assert first_fault(json.dumps({"v": right}), schema) is None
    assert not allows(prompt, json.dumps({"v": ruled_out}))
    assert first_fault(json.dumps({"v": ruled_out}), schema)
    if caught is not None:
        assert first_fault(json.dumps({"v": caught}), schema).field.startswith("$.v")


@pytest.mark.parametrize("name", [QWEN, QWEN35, GEMMA, LFM])
def test_no_such_rule_keeps_a_tool_from_being_offered(prepare, name):
    tools = tuple(Tool(f"f{number}", "", record(rule[0])) for number, rule in enumerate(RULES))
    assert COMPILER.compile(prepare(name, tools=tools)[1].grammar).allowed(ByteVocabulary.size).any()


TIMER = {
    "properties": {"hours": {"enum": [1]}, "minutes": {"enum": [2]}, "loud": {"type": "boolean"}},
    "anyOf": [{"required": ["hours"]}, {"required": ["minutes"]}],
}
SPANNING = [
    TIMER,
    {"properties": TIMER["properties"], "dependentRequired": {"loud": ["hours", "minutes"]}},
    {"oneOf": [{"properties": {"do": {"const": verb}, "n": {"const": 1}}, "required": ["n"]} for verb in "ab"]},
    record({"type": "array", "items": {"enum": ["a", "ab", 1, 10]}, "uniqueItems": True, "minItems": 3}),
    record(TIMER | {"type": "object"}),
]


@pytest.mark.parametrize("name", [QWEN, QWEN35, GEMMA, LFM])
@pytest.mark.parametrize("parameters", SPANNING)
def test_rules_that_span_arguments_and_sets_hold_in_every_notation(prepare, name, parameters):
    options = {"tool_choice": "required", "thinking": False, "parallel_tool_calls": False}
    _, prompt = prepare(name, tools=(Tool("f", "", parameters),), **options)
    chance = random.Random(name)
    for _ in range(6):
        ((_, arguments),) = calls_of(read(prompt, any_reply(prompt, chance), 1000))
        jsonschema.validate(arguments, parameters)


@pytest.mark.parametrize("name", [QWEN, QWEN35, GEMMA, LFM])
def test_a_nested_object_with_no_properties_takes_any(prepare, name):
    tool = Tool("clock", "", record({"type": "object", "properties": {}}))
    template, prompt = prepare(name, tools=(tool,), thinking=False)
    assert allows(prompt, written_by(template, prompt, [("clock", {"v": {"a": 1}})]))


@pytest.mark.parametrize(("item", "said"), [(WORD, '["a", "b", "a"]'), (NUMBER, "[12, 1, 12]")])
def test_a_model_cannot_repeat_a_free_item_of_a_set(item, said):
    items = {"type": "array", "items": item, "maxItems": 3}
    schema = {"type": "object", "properties": {"list": items, "set": items | {"uniqueItems": True}}}
    rig = Rig(draft_tokens=0)
    text = rig.ask(f'say:{{"list": {said}, "set": {said}}}', format=ReplyFormat(schema=schema), max_tokens=60).text
    assert text.startswith(f'{{"list": {said}, "set": {said[:-2]}')
    assert f'"set": {said}' not in text


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ({"type": "text"}, r"\$\.v: its type is unknown. Use one of string"),
        ({"$ref": "#/$defs/absent"}, r"\$\.v: #/\$defs/absent is not in the schema"),
        ({"$ref": "other.json"}, r"\$\.v: other.json is not in the schema"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, r"\$\.v: no value fits"),
        ({"type": "array", "items": {"type": "string", "pattern": "(a"}}, r"\$\.v\[\*\]: its pattern"),
        ({"type": "integer", "minimum": "3"}, r"\$\.v: the value of minimum"),
        ({"type": "object", "properties": 3}, r"\$\.v: it is not valid"),
        ("string", r"\$\.v: its schema is not"),
    ],
)
def test_a_schema_that_no_reply_could_pass_is_refused_by_its_field(prepare, part, named):
    with pytest.raises(InvalidRequestError, match=f"response_format .* {named}"):
        answering(record(part))
    with pytest.raises(InvalidRequestError, match=f"tool tide .* {named}"):
        prepare(QWEN, tools=(Tool("clock"), Tool("tide", "", record(part))))
