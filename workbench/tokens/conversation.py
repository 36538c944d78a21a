"""A conversation written as text: turns under lines such as [user], or OpenAI's JSON list of messages."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.errors import LimitError, WorkbenchError

MAX_TURNS = 10_000
_HEADING = re.compile(r"(?:\A|\r?\n)\[(system|user|assistant)\][ \t]*(?=\r?\n|\Z)", re.IGNORECASE)


class Turn(NamedTuple):
    role: str
    content: str


def read_conversation(text: str) -> list[Turn]:
    """Text with no heading is one user turn."""
    if (messages := _as_json(text)) is not None:
        return turns_of(messages)
    before, *parts = _HEADING.split(text)
    turns = [Turn("user", before)] if before.strip() or not parts else []
    bodies = (re.sub(r"\A\r?\n", "", body) for body in parts[1::2])
    return _checked(turns + [Turn(role.lower(), body) for role, body in zip(parts[::2], bodies, strict=True)])


def is_broken_json(text: str) -> bool:
    """Whether text that was read as one turn was probably meant as a list of messages."""
    return bool(re.search(r"""\{\s*["']role["']\s*:""", text[:1000])) and _as_json(text) is None


def write_conversation(turns: Sequence[Turn]) -> str:
    """The form that `read_conversation` reads back unchanged, even from a browser, which drops carriage returns."""
    text = "\n".join(f"[{turn.role}]\n{turn.content}" for turn in turns)
    if "\r" not in text and (not turns or read_conversation(text) == list(turns)):
        return text
    return json.dumps([turn._asdict() for turn in turns], ensure_ascii=False, indent=1)


def turns_of(messages: Sequence[object]) -> list[Turn]:
    turns = []
    for number, message in enumerate(messages, 1):
        role, content = (message.get("role"), message.get("content")) if isinstance(message, Mapping) else (None, None)
        if isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
            content = "".join(str(part["text"]) for part in content)
        if not isinstance(role, str) or not isinstance(content, str):
            raise WorkbenchError(
                "Message {number} needs a role and a content that are text. Give images and videos separately.",
                number=number,
            )
        turns.append(Turn(role.lower(), content))
    return _checked(turns)


def _checked(turns: list[Turn]) -> list[Turn]:
    if len(turns) > MAX_TURNS:
        raise LimitError("The conversation is over the limit of {limit:,} turns. Count it in parts.", limit=MAX_TURNS)
    return turns


def _as_json(text: str) -> list[object] | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    messages = document.get("messages") if isinstance(document, dict) else document
    is_chat = isinstance(messages, list) and messages and isinstance(messages[0], dict) and "role" in messages[0]
    return messages if is_chat else None
