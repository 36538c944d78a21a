"""A conversation written as text: turns under lines such as [user], or OpenAI's JSON list of messages."""

import json
import re
from collections.abc import Sequence

from workbench.errors import LimitError
from workbench.messages import Message
from workbench.prompts.messages import Tool, Turn, messages_in, read_messages, tools_in

MAX_TURNS = 10_000
_HEADING = re.compile(r"(?:\A|\r?\n)\[(system|user|assistant)\][ \t]*(?=\r?\n|\Z)", re.IGNORECASE)
# OpenAI's spelling, then that of ShareGPT's data sets.
_SPEAKER = re.compile(r"""[{,]\s*["'](role["']\s*:|from["']\s*:\s*["'](system|human|gpt)\b)""")


def read_conversation(text: str) -> list[Turn]:
    """Text with no heading is one user turn."""
    if (messages := _as_json(text)) is not None:
        return turns_of(messages)
    before, *parts = _HEADING.split(text)
    turns = [Turn("user", before)] if before.strip() or not parts else []
    bodies = (re.sub(r"\A\r?\n", "", body) for body in parts[1::2])
    return _checked(turns + [Turn(role.lower(), body) for role, body in zip(parts[::2], bodies, strict=True)])


def read_tools_beside(text: str) -> tuple[Tool, ...]:
    """The tools of a conversation that is written as a request's body."""
    return tools_in(json.loads(text)) if _as_json(text) is not None else ()


def why_not_messages(text: str) -> Message | None:
    """For text that was read as one turn, and was probably meant as a list of messages."""
    # In a saved conversation or a request, a long system prompt or the tools may stand before the first turn.
    searched = text if text.lstrip().startswith(("{", "[", "```", "//", "#")) else text[:1000]
    if not _SPEAKER.search(searched) or _as_json(text) is not None:
        return None
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return Message("The text looks like JSON messages but is not valid JSON, so it counts as one turn.")
    return Message(
        "The text is JSON in a layout that is not read as messages, so it counts as one turn. "
        'Give a list of objects with "role" and "content", alone or under "messages".'
    )


def write_conversation(turns: Sequence[Turn], tools: Sequence[Tool] = ()) -> str:
    """The form that `read_conversation` reads back unchanged, even from a browser, which drops carriage returns."""
    text = "\n".join(f"[{turn.role}]\n{turn.content}" for turn in turns)
    if not tools and "\r" not in text and (not turns or read_conversation(text) == list(turns)):
        return text
    messages = [turn.to_message() for turn in turns]
    body = {"messages": messages, "tools": [tool.to_message() for tool in tools]}
    return json.dumps(body if tools else messages, ensure_ascii=False, indent=1)


def turns_of(messages: Sequence[object]) -> list[Turn]:
    return _checked(list(read_messages(messages)))


def _checked(turns: list[Turn]) -> list[Turn]:
    if len(turns) > MAX_TURNS:
        raise LimitError("The conversation is over the limit of {limit:,} turns. Count it in parts.", limit=MAX_TURNS)
    return turns


def _as_json(text: str) -> list[object] | None:
    try:
        messages = messages_in(json.loads(text))
    except (ValueError, RecursionError):
        return None
    starts_with_a_turn = messages and isinstance(messages[0], dict) and "role" in messages[0]
    return messages if starts_with_a_turn else None
