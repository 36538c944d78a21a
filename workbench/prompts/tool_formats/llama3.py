"""Llama 3.1 to 3.3: the whole reply is `{"name": "f", "parameters": {...}}`, one call in a turn."""

from collections.abc import Sequence

from workbench.prompts.lark import Rules, either
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats import qwen
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import json_arguments

# The models often put this before a call, though their templates do not.
_TAG = "<|python_tag|>"


def _openings(tools: Sequence[Tool]) -> list[str]:
    return [tag + qwen.json_head(tool.name, "parameters") for tool in tools for tag in ("", _TAG)]


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    calls = []
    for tool in tools:
        head = either(qwen.bare_head(rules, opening) for opening in _openings([tool]))
        calls.append(f'{head} {json_arguments(rules, tool)} "}}"')
    return either(calls)


FORMAT = ToolFormat(
    signs=("<|end_header_id|>\n\n" + qwen.json_head("probe", "parameters"),),
    markers=(_TAG,),
    bare_openings=_openings,
    grammar=_grammar,
    read=qwen.read_json_call,
)
