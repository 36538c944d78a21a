"""Gemma 4 and FunctionGemma write `call:f{k:"text",n:2}`, each with its own markers for a call and for quotes."""

import json
from collections.abc import Sequence
from dataclasses import replace

from workbench.prompts.lark import Rules, literal, text_without
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.notation import BARE_KEY, Notation, bare_key, named_call
from workbench.prompts.tool_formats.reader import CallReader, Reading


def _format(opening: str, closing: str, quote: str, *, ending: str = "") -> ToolFormat:
    """`ending` follows the last call, where a vocabulary may not know it as the end of a reply."""
    notation = Notation(
        comma=",",
        string=lambda lengths: f"{literal(quote)} {text_without(quote, lengths)} {literal(quote)}",
        exact_string=lambda text: literal(json.dumps(text) if quote in text else quote + text + quote),
        key=lambda name: literal(bare_key(name) + ":"),
        any_key=f"/{BARE_KEY}:/",
    )

    def grammar(rules: Rules, tools: Sequence[Tool], most: int) -> str:
        call = named_call(rules, notation, tools, "{}", notation.key)
        calls = rules.repeated(f'"call:" {call} {literal(closing)}', literal(opening), 1, most)
        return f"{calls} {literal(ending)}?" if ending and most > 1 else calls

    def read(reader: CallReader, tools: Sequence[Tool]) -> Reading[None]:
        yield from reader.find([opening + "call:"])
        reader.begin((yield from reader.text_until("{")))
        reader.unread("{")
        yield from reader.copy_arguments(quote)

    markers = tuple(filter(None, (opening, closing, quote, ending)))
    return ToolFormat(signs=(opening + "call:probe{",), markers=markers, opening=opening, grammar=grammar, read=read)


def _after_results(prompt: str) -> str:
    """The template closes a turn that has text beside its calls, and opens no other."""
    return f"{prompt}<|turn>model\n" if prompt.endswith("<turn|>\n") else prompt


GEMMA_4 = replace(_format("<|tool_call>", "<tool_call|>", '<|"|>'), after_results=_after_results, ends_reasoning=True)
FUNCTION_GEMMA = replace(
    _format("<start_function_call>", "<end_function_call>", "<escape>", ending="<start_function_response>"),
    cue="You are a model that can do function calling with the following functions",
)
