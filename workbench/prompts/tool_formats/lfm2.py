"""LFM2 and LFM2.5 write Python: `<|tool_call_start|>[f(k='text', n=2)]<|tool_call_end|>`."""

import json
from collections.abc import Sequence

from workbench.prompts.lark import Rules, either, literal
from workbench.prompts.messages import Tool, ToolCall
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import Notation, bare_key, named_call
from workbench.prompts.tool_formats.reader import CallReader, Reading

_OPENING, _CLOSING = "<|tool_call_start|>", "<|tool_call_end|>"
# Those that Python and JSON read alike, which leaves out the halves of surrogate pairs.
_ESCAPE = r"""\\[\\'"bfnrt]|\\u([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}"""


def _string(lengths: str) -> str:
    return either(rf"/{quote}([^{quote}\\]|{_ESCAPE}){lengths}{quote}/" for quote in "'\"")


def _exact_string(text: str) -> str:
    double_quoted = json.dumps(text, ensure_ascii=False)
    single_quoted = "'" + double_quoted[1:-1].replace('\\"', '"').replace("'", "\\'") + "'"
    return either(map(literal, (single_quoted, double_quoted)))


_NOTATION = Notation(
    comma=", ",
    string=_string,
    exact_string=_exact_string,
    key=lambda name: f'{_exact_string(name)} ": "',
    any_key=f'{_string("*")} ": "',
)


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    call = named_call(rules, _NOTATION, tools, "()", lambda name: literal(bare_key(name) + "="))
    return f'"[" {rules.repeated(call, literal(", "), 1, most)} "]" {literal(_CLOSING)}'


def _read(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
    yield from reader.find(["[", ", "])
    reader.begin((yield from reader.text_until("(")))
    reader.unread("(")
    yield from reader.copy_arguments()


def _write(calls: Sequence[ToolCall]) -> str:
    def spell(value: object) -> str:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    def arguments(call: ToolCall) -> str:
        return ", ".join(f"{bare_key(name)}={spell(value)}" for name, value in json.loads(call.arguments).items())

    return f"{_OPENING}[{', '.join(f'{call.name}({arguments(call)})' for call in calls)}]{_CLOSING}"


FORMAT = ToolFormat(
    signs=(_OPENING, "List of tools: [", "<|tool_list_start|>"),
    markers=(_OPENING, _CLOSING),
    opening=_OPENING,
    grammar=_grammar,
    read=_read,
    write=_write,
)
