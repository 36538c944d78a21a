"""The one reader of OpenAI-style messages, so that the routes, Chat's Import and Tokens all mean the same prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from workbench.core.text import clean_text
from workbench.errors import WorkbenchError

# As llama-server and vLLM join them.
_BETWEEN_PARTS = "\n"


class Tool(msgspec.Struct, frozen=True):
    """A function that the model may ask its caller to run. The workbench never runs one."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON schema of the arguments."""


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: str
    """A JSON object, as text."""
    id: str = ""


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    role: str
    """Whose turn it is: system, user, assistant, or tool for the result of a call."""
    content: str
    reasoning: str = ""
    """What the model thought before this reply. It is shown, and never sent back to the model."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """In a tool's turn, the call that it answers."""

    def __post_init__(self) -> None:
        for name in ("role", "content", "reasoning"):
            msgspec.structs.force_setattr(self, name, clean_text(getattr(self, name)))

    def to_message(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content}


def messages_in(document: object) -> list[Any] | None:
    """The messages of a bare list, a request's body or Chat's export, whose system prompt stands beside them."""
    if isinstance(document, list):
        return document
    if not (isinstance(document, dict) and isinstance(document.get("messages"), list)):
        return None
    system = document.get("system")
    has_system = bool(system.strip() if isinstance(system, str) else system)
    return [{"role": "system", "content": system}, *document["messages"]] if has_system else document["messages"]


def read_messages(messages: Sequence[object]) -> tuple[Turn, ...]:
    return tuple(_read_message(message, number) for number, message in enumerate(messages, 1))


def _read_message(message: object, number: int) -> Turn:
    if not (isinstance(message, Mapping) and isinstance(message.get("role"), str) and "content" in message):
        raise WorkbenchError("Message {number} needs a role and a content.", number=number)
    role, content, reasoning = message["role"].lower(), message["content"], message.get("reasoning_content")
    parts = content if isinstance(content, list) else ["" if content is None else content]
    text = _BETWEEN_PARTS.join(_text_of(part, number) for part in parts)
    return Turn("system" if role == "developer" else role, text, reasoning if isinstance(reasoning, str) else "")


def _text_of(part: object, number: int) -> str:
    text = part.get("text") if isinstance(part, Mapping) else part
    if isinstance(text, str):
        return text
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    raise WorkbenchError(
        "Message {number} holds a part that is not text ({kind}). Give images and videos separately.",
        number=number,
        kind=str(kind)[:40],
    )
