"""Qwen3.5, Qwen3-Coder and LFM3: `<tool_call><function=f><parameter=k>value</parameter></function></tool_call>`.

A string stands there with no quotes, so only the schema can tell it from a number. A value that may be either,
or a string with a pattern or a format, is written as JSON. One that may be anything is a string unless it is JSON.
"""

import json
from collections.abc import Sequence

from workbench.core.nesting import parse_json
from workbench.errors import WorkbenchError
from workbench.prompts import lark
from workbench.prompts.lark import Member, Rules, either, literal
from workbench.prompts.messages import Tool
from workbench.prompts.schema_parts import Schema, keywords
from workbench.prompts.tool_formats import qwen, schemas
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import WORDS, ValueRules, json_values
from workbench.prompts.tool_formats.reader import PYTHON_WORDS, CallReader, Reading
from workbench.prompts.tool_formats.schemas import Arguments

_END_OF_VALUE, _END_OF_CALL = "\n</parameter>\n", "</function>"


def _tag(name: str) -> str:
    return f"<parameter={name}>\n"


def _is_unquoted(alternatives: Sequence[Schema]) -> bool:
    """Whether the value is a string that needs no JSON, or else null."""

    def fits(schema: Schema) -> bool:
        if values := schemas.spelled_out(schema):
            return all(value is None or (isinstance(value, str) and _END_OF_VALUE not in value) for value in values)
        return schemas.string_lengths(schema) is not None

    return all(map(fits, alternatives))


def _is_anything(alternatives: Sequence[Schema]) -> bool:
    return not all(map(keywords, alternatives))


def _is_json(text: str) -> bool:
    try:
        parse_json(text, allow_nan=False)
    except (ValueError, WorkbenchError):
        return False
    return True


def _value(rules: Rules, arguments: Arguments, as_json: ValueRules, schema: Schema | bool) -> str:
    alternatives = arguments.alternatives(schema)
    if _is_unquoted(alternatives) or _is_anything(alternatives):
        return rules.terminal(f"{either(map(_unquoted, alternatives))} {literal(_END_OF_VALUE)}")
    options = [as_json.value(schema)]
    # Some templates write Python's words, and so do the models that were trained on them.
    listed = [json.dumps(value) for one in alternatives for value in schemas.spelled_out(one) or ()]
    options += [literal(python) for python, word in PYTHON_WORDS.items() if word in listed]
    return f"{either(options)} {literal(_END_OF_VALUE)}"


def _unquoted(schema: Schema) -> str:
    if values := schemas.spelled_out(schema):
        return either(WORDS["null"] if value is None else literal(value) for value in values)
    return lark.text_without(_END_OF_VALUE.rstrip(), schemas.string_lengths(schema) or "*")


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    calls = []
    for tool in tools:
        arguments = Arguments(tool)
        top, as_json = arguments.top_level(), json_values(rules, arguments)
        parameters = [
            Member(name, f"{literal(_tag(name))} {_value(rules, arguments, as_json, schema)}", required)
            for name, schema, required in schemas.members(top)
        ]
        head = literal(f"<function={tool.name}>\n")
        calls.append(f"{head} {rules.in_any_order(parameters, '', within=top)} {literal(_END_OF_CALL)}")
    return qwen.tagged_calls(rules, rules.add(either(calls)), most)


def _read(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
    heads = {f"<function={tool.name}>": tool for tool in tools}
    tool = heads[(yield from reader.find(heads))]
    arguments = Arguments(tool)
    members = {_tag(name): (name, schema) for name, schema, _ in schemas.members(arguments.top_level())}
    reader.begin(tool.name)
    reader.write("{")
    comma = ""
    while (tag := (yield from reader.find([*members, _END_OF_CALL]))) in members:
        name, schema = members[tag]
        reader.write(f"{comma}{json.dumps(name, ensure_ascii=False)}: ")
        yield from _read_value(reader, arguments.alternatives(schema))
        comma = ", "
    reader.write("}")


def _read_value(reader: CallReader, alternatives: Sequence[Schema]) -> Reading[None]:
    unquoted = _is_unquoted(alternatives)
    if unquoted and not any(None in (schemas.spelled_out(one) or ()) for one in alternatives):
        yield from reader.copy_raw_string(_END_OF_VALUE)
        return
    text = yield from reader.text_until(_END_OF_VALUE)
    as_json = PYTHON_WORDS.get(text, text)
    is_string = not _is_json(as_json) if _is_anything(alternatives) else unquoted and as_json != "null"
    reader.write(json.dumps(text, ensure_ascii=False) if is_string else as_json)


FORMAT = ToolFormat(
    signs=(f"{qwen.OPENING}\n<function=probe>\n<parameter=",),
    markers=(qwen.OPENING, qwen.CLOSING),
    opening=qwen.OPENING,
    grammar=_grammar,
    read=_read,
    ends_reasoning=True,
)
