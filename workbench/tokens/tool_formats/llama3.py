"""Llama 3.1 to 3.3: the whole reply is `{"name": "f", "parameters": {...}}`, one call in a turn."""

from collections.abc import Sequence

from workbench.tokens.lark import Rules, either, literal
from workbench.tokens.messages import Tool
from workbench.tokens.tool_formats import qwen
from workbench.tokens.tool_formats.format import ToolFormat
from workbench.tokens.tool_formats.schemas import Arguments

# The models often put this before a call, though their templates do not.
_TAG = "<|python_tag|>"


def _openings(tools: Sequence[Tool]) -> list[str]:
    return [tag + qwen.json_head(tool.name, "parameters") for tool in tools for tag in ("", _TAG)]


def _head(rules: Rules, tool: Tool) -> str:
    """llguidance's lexer never goes back, so a call must be cut into the same pieces as the answer that it rivals."""
    if not rules.beside_json:
        return rules.terminal(rf"/\n{{0,2}}/ {either(map(literal, _openings([tool])))}")
    pieces = ["{", '"name"', ": ", f'"{tool.name}"', ", ", '"parameters"', ": "]
    return " ".join([f"{literal(_TAG)}?", *map(literal, pieces)])


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    return either(f'{_head(rules, tool)} {rules.add(Arguments(tool).as_json())} "}}"' for tool in tools)


FORMAT = ToolFormat(
    signs=("<|end_header_id|>\n\n" + qwen.json_head("probe", "parameters"),),
    markers=(_TAG,),
    bare_openings=_openings,
    grammar=_grammar,
    read=qwen.read_json_call,
)
