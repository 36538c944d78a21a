"""The grammar that a request holds its reply to."""

from workbench.chat.contract import InvalidRequestError, ReplyFormat
from workbench.chat.text_stream import REASONING_TAGS
from workbench.core.formatting import format_bytes
from workbench.tokens import lark

MAX_GRAMMAR_BYTES = 200_000


def reply_grammar(form: ReplyFormat, reasoning_tag: str | None = None, *, opened: bool = False) -> str:
    """The model may first reason freely inside `reasoning_tag`, and must if the template has `opened` it."""
    rules = [f"answer: {_answer(form)}"]
    if reasoning_tag:
        thought = r"reasoning /\n{1,2}/?" if opened else rf"({lark.literal(reasoning_tag)} reasoning /\n{{1,2}}/?)?"
        rules += [f"start: {thought} answer", lark.up_to("reasoning", REASONING_TAGS[reasoning_tag])]
    else:
        rules.append("start: answer")
    return _within_limit("\n".join(rules))


def _answer(form: ReplyFormat) -> str:
    if form.schema is not None:
        return lark.json_value(form.schema)
    if form.regex is not None:
        return lark.pattern(form.regex)
    return " | ".join(map(lark.literal, form.choices))


def _within_limit(grammar: str) -> str:
    if len(grammar) > MAX_GRAMMAR_BYTES:
        raise InvalidRequestError(
            "{name} and the tools' schemas are over the limit of {limit} together. Make them smaller.",
            name="response_format",
            limit=format_bytes(MAX_GRAMMAR_BYTES),
        )
    return grammar
