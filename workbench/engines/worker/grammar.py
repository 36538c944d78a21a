"""The grammar that a request holds its reply to: reasoning if the model reasons, then an answer or tool calls."""

import json
import re
from collections.abc import Sequence

from workbench.core.formatting import format_bytes
from workbench.engines.text_stream import REASONING_TAGS, CallOptions, ReplyShape
from workbench.errors import WorkbenchError
from workbench.prompts import lark
from workbench.prompts.lark import Rules, either, literal
from workbench.prompts.request import InvalidRequestError, ReplyFormat
from workbench.prompts.tool_formats.notation import json_answer

MAX_GRAMMAR_BYTES = 200_000
# Each of these spans hundreds of Unicode ranges, which take about 7 kB to compile.
MAX_LARGE_CLASSES = 2_000
_LARGE_CLASS = re.compile(r"\\[wWpP]")
_LINE_BREAKS = r"/\n{1,2}/?"


def reply_grammar(form: ReplyFormat | None, shape: ReplyShape) -> str:
    """Without a `form` the answer is any text, and only the calls are held."""
    calls = shape.calls
    rules = Rules(MAX_GRAMMAR_BYTES, beside_json=bool(form and form.schema is not None))
    given = [form and (form.schema or form.regex), *(tool.parameters for tool in (calls.tools if calls else ()))]
    if len(_LARGE_CLASS.findall(json.dumps(given))) > MAX_LARGE_CLASSES:
        raise InvalidRequestError(
            "{name} holds more than {limit:,} classes such as \\w. Repeat one with a count, as in \\w{{20}}.",
            name="response_format" if form else "tools",
            limit=MAX_LARGE_CLASSES,
        )
    try:
        after_opening = _calls(rules, calls) if calls else ""
        if calls and calls.after_text:
            reply = _text_or_calls(rules, shape, calls, after_opening)
        else:
            reply = _answer_or_calls(rules, form, shape, after_opening)
        if shape.wrapper and shape.wrapper.required:
            reply = f"{literal(shape.wrapper.opening)} {reply}"
        rules.define("start", _after_reasoning(rules, shape, rules.add(reply), after_opening))
    except lark.TooLargeError as error:
        raise InvalidRequestError(
            "{name} and the tools' schemas are over the limit of {limit} together. Make them smaller.",
            name="response_format" if form else "tools",
            limit=format_bytes(MAX_GRAMMAR_BYTES),
        ) from error
    return rules.text()


def _calls(rules: Rules, calls: CallOptions) -> str:
    try:
        return rules.add(calls.format.grammar(rules, calls.tools, calls.most))
    except WorkbenchError as error:
        raise InvalidRequestError.of(error.message) from error
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidRequestError(
            "The parameters of one of the {name} are not a valid JSON schema ({reason}). Correct them.",
            name="tools",
            reason=str(error)[:200],
        ) from error


def _text_or_calls(rules: Rules, shape: ReplyShape, calls: CallOptions, after_opening: str) -> str:
    text = _unless_it_starts(rules, lark.ANY_TEXT, shape)
    if not calls.format.opening:
        return f"({text} | {after_opening})?"
    return f"({text} | {rules.up_to(calls.format.opening, text)} {after_opening})?"


def _answer_or_calls(rules: Rules, form: ReplyFormat | None, shape: ReplyShape, after_opening: str) -> str:
    options = []
    if form and form.schema is not None:
        options.append(json_answer(rules, form.schema))
    elif form:
        answer = lark.pattern(form.regex) if form.regex is not None else either(map(literal, form.choices))
        options.append(_unless_it_starts(rules, answer, shape) if shape.calls else answer)
    if shape.calls:
        opening = shape.calls.format.opening
        options.append(f"{literal(opening)} {after_opening}" if opening else after_opening)
    return either(options)


def _unless_it_starts(rules: Rules, text: str, shape: ReplyShape) -> str:
    """llguidance's lexer takes the longest match, so free text would swallow the marker of reasoning or of a call."""
    markers: Sequence[str] = [shape.reasoning_tag] if shape.reasoning_tag else []
    if shape.calls and not (shape.calls.after_text and shape.calls.format.opening):
        markers = [*markers, *shape.calls.format.openings(shape.calls.tools)]
    if not markers:
        return rules.terminal(text)
    return rules.terminal(rf"{text} & ~(/\s*/ {either(map(literal, markers))} {lark.ANY_TEXT})")


def _after_reasoning(rules: Rules, shape: ReplyShape, reply: str, after_opening: str) -> str:
    """The model may first reason freely, and must if the template has opened the reasoning."""
    if not (tag := shape.reasoning_tag):
        return reply
    free_text = shape.calls and shape.calls.after_text
    thought = f"{rules.up_to(REASONING_TAGS[tag])} {'' if free_text else _LINE_BREAKS} {reply}"
    if shape.calls and shape.calls.format.ends_reasoning:
        thought = either([thought, f"{rules.up_to(shape.calls.format.opening)} {after_opening}"])
    if shape.opened:
        return thought
    opening = rules.terminal(rf"/\n{{0,2}}/ {literal(tag)}") if free_text else literal(tag)
    return f"{opening} {thought} | {reply}"
