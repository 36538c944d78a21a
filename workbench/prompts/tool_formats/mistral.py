"""Mistral's three forms. The ids that a model writes are passed over: every call gets a new one.

Nemo       [TOOL_CALLS][{"name": "f", "arguments": {...}, "id": "..."}]
Small 3.2  [TOOL_CALLS]f[CALL_ID]id[ARGS]{...}
Ministral  [TOOL_CALLS]f[ARGS]{...}
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from workbench.prompts.lark import Rules, either, literal
from workbench.prompts.messages import SHORT_ID, Tool
from workbench.prompts.tool_formats import qwen
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import json_arguments
from workbench.prompts.tool_formats.reader import CallReader, Reading

_CALLS, _ID, _ARGUMENTS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"


def _list_grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    call = f'{qwen.json_call(rules, tools)} /, "id": "{SHORT_ID.pattern}"/? "}}"'
    return rf"/ ?\[/ {rules.repeated(call, literal(', '), 1, most)} {literal(']')}"


def _marker_grammar(before_arguments: str, rules: Rules, tools: Sequence[Tool], most: int) -> str:
    calls = (f"{literal(tool.name)} {before_arguments} {json_arguments(rules, tool)}" for tool in tools)
    return rules.repeated(either(calls), literal(_CALLS), 1, most)


def _read_markers(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
    yield from reader.find([_CALLS])
    reader.begin((yield from reader.text_until("[")))
    yield from reader.find([_ARGUMENTS[1:]])
    yield from reader.copy_arguments()


NEMO = ToolFormat(
    signs=(f"{_CALLS}[{qwen.json_head('probe')}", f"{_CALLS} [{qwen.json_head('probe')}"),
    markers=(_CALLS,),
    opening=_CALLS,
    grammar=_list_grammar,
    read=qwen.read_json_call,
    short_ids=True,
)
SMALL = ToolFormat(
    signs=(f"{_CALLS}probe{_ID}",),
    markers=(_CALLS, _ID, _ARGUMENTS),
    opening=_CALLS,
    grammar=partial(_marker_grammar, f"{literal(_ID)} /{SHORT_ID.pattern}/ {literal(_ARGUMENTS)}"),
    read=_read_markers,
    short_ids=True,
)
MINISTRAL = replace(SMALL, signs=(f"{_CALLS}probe{_ARGUMENTS}",), grammar=partial(_marker_grammar, literal(_ARGUMENTS)))
