"""Qwen2.5 and Qwen3, Hermes and Granite 4: `<tool_call>{"name": "f", "arguments": {...}}</tool_call>`."""

import re
from collections.abc import Sequence

from workbench.prompts.lark import Rules, either, literal
from workbench.prompts.messages import Tool, ToolCall
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import json_arguments
from workbench.prompts.tool_formats.reader import CallReader, Reading

OPENING, CLOSING = "<tool_call>", "</tool_call>"


def json_head(name: str, key: str = "arguments") -> str:
    """A call in JSON, up to its arguments."""
    return f'{{"name": "{name}", "{key}": '


def json_call(rules: Rules, tools: Sequence[Tool]) -> str:
    """A call in JSON to any of the tools, less its last brace."""
    return rules.add(either(f"{literal(json_head(tool.name))} {json_arguments(rules, tool)}" for tool in tools))


def bare_head(rules: Rules, text: str) -> str:
    """The JSON that a call begins with, in a format that has no marker.

    llguidance's lexer never goes back, so the text is cut as the answer that it rivals is: into JSON's own pieces
    beside a schema, and not at all beside free text.
    """
    if rules.beside_json:
        return " ".join(map(literal, re.findall(r'"[^"]*"|[,:] |<[^>]*>|.', text)))
    return rules.terminal(rf"/\n{{0,2}}/ {literal(text)}")


def read_json_call(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
    yield from reader.find(['{"name": "'])
    reader.begin((yield from reader.text_until('"')))
    yield from reader.find([": "])
    yield from reader.copy_arguments()


def tagged_calls(rules: Rules, body: str, most: int) -> str:
    """Calls that each stand on lines of their own between the two tags."""
    return rules.repeated(rf'"\n" {body} "\n" {literal(CLOSING)}', rf"/\n{{1,2}}/ {literal(OPENING)}", 1, most)


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    return tagged_calls(rules, f'{json_call(rules, tools)} "}}"', most)


def write_calls(calls: Sequence[ToolCall]) -> str:
    return "\n".join(f"{OPENING}\n{json_head(call.name)}{call.arguments}}}\n{CLOSING}" for call in calls)


FORMAT = ToolFormat(
    signs=(f"{OPENING}\n{json_head('probe')}",),
    markers=(OPENING, CLOSING),
    opening=OPENING,
    grammar=_grammar,
    read=read_json_call,
    write=write_calls,
)
