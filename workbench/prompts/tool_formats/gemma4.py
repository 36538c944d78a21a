"""Gemma 4: `<|tool_call>call:f{k:<|"|>text<|"|>,n:2}<tool_call|>`."""

import json
from collections.abc import Sequence

from workbench.prompts.lark import Rules, literal, text_without
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import BARE_KEY, Notation, bare_key, named_call
from workbench.prompts.tool_formats.reader import CallReader, Reading

_OPENING, _CLOSING, _QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'
_NOTATION = Notation(
    comma=",",
    string=lambda lengths: f"{literal(_QUOTE)} {text_without(_QUOTE, lengths)} {literal(_QUOTE)}",
    exact_string=lambda text: literal(json.dumps(text) if _QUOTE in text else _QUOTE + text + _QUOTE),
    key=lambda name: literal(bare_key(name) + ":"),
    any_key=f"/{BARE_KEY}:/",
)


def _grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
    call = named_call(rules, _NOTATION, tools, "{}", _NOTATION.key)
    return rules.repeated(f'"call:" {call} {literal(_CLOSING)}', literal(_OPENING), 1, most)


def _read(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
    yield from reader.find([_OPENING + "call:"])
    reader.begin((yield from reader.text_until("{")))
    reader.unread("{")
    yield from reader.copy_arguments(_QUOTE)


def _after_results(prompt: str) -> str:
    """The template closes a turn that has text beside its calls, and opens no other."""
    return f"{prompt}<|turn>model\n" if prompt.endswith("<turn|>\n") else prompt


FORMAT = ToolFormat(
    after_results=_after_results,
    signs=(_OPENING + "call:probe{",),
    markers=(_OPENING, _CLOSING, _QUOTE),
    opening=_OPENING,
    grammar=_grammar,
    read=_read,
    ends_reasoning=True,
)
