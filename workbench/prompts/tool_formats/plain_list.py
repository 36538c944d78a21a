"""Templates that write OpenAI's list as it is: `[{"type": "function", "function": {"name": "f", "arguments": {}}}]`."""

from collections.abc import Sequence

from workbench.prompts.lark import Rules, literal
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats import qwen
from workbench.prompts.tool_formats.format import ToolFormat

_ENTRY = '{"type": "function", "function": '


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    calls = rules.repeated(f'{qwen.json_call(rules, tools)} "}}" "}}"', literal(", " + _ENTRY), 1, most)
    return f'{qwen.bare_head(rules, "[" + _ENTRY)} {calls} "]"'


FORMAT = ToolFormat(
    signs=(_ENTRY[1:] + qwen.json_head("probe"),),
    markers=(),
    bare_openings=lambda tools: ["[" + _ENTRY],
    grammar=_grammar,
    read=qwen.read_json_call,
)
