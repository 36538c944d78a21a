"""The one reader of OpenAI-style messages, so that the routes, Chat's Import and Tokens all mean the same prompt."""

import base64
import binascii
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from workbench.core.nesting import check_nesting
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError

MAX_TOOLS = 128
# OpenAI's rule, widened to the dots and the length that MCP servers use.
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
# The only kind of call id that Mistral's templates take, and so the kind that the workbench makes.
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
# As llama-server and vLLM join them.
_BETWEEN_PARTS = "\n"
_PICTURE_KINDS = {b"\x89PNG": "png", b"RIFF": "webp", b"GIF8": "gif", b"BM": "bmp"}


class Tool(msgspec.Struct, frozen=True):
    """A function that the model may ask its caller to run. The workbench never runs one."""

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON schema of the arguments."""

    def to_message(self) -> dict[str, Any]:
        """An entry of OpenAI's `tools`, which is also what chat templates expect."""
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}
        return {"type": "function", "function": given}


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: str
    """A JSON object, as text."""
    id: str = ""

    def __post_init__(self) -> None:
        for name in ("name", "arguments", "id"):
            msgspec.structs.force_setattr(self, name, clean_text(getattr(self, name)))

    def to_message(self) -> dict[str, Any]:
        """An entry of a message's `tool_calls`."""
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


class Picture(msgspec.Struct, frozen=True, omit_defaults=True):
    data: bytes
    """The bytes of its file: JPEG, PNG, WebP and so on."""
    at: int = 0
    """How many characters of its turn's text come before it."""

    def to_url(self) -> str:
        kind = next((kind for start, kind in _PICTURE_KINDS.items() if self.data.startswith(start)), "jpeg")
        return f"data:image/{kind};base64,{base64.b64encode(self.data).decode()}"

    def __repr__(self) -> str:
        return f"Picture({len(self.data)} bytes, at={self.at})"


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    role: str
    """Whose turn it is: system, user, assistant, or tool for the result of a call."""
    content: str
    reasoning: str = ""
    """What the model thought before this reply. Most templates keep it only inside a tool loop."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """In a tool's turn, the call that it answers."""
    pictures: tuple[Picture, ...] = ()
    """In the order in which they stand."""

    def __post_init__(self) -> None:
        for name in ("role", "content", "reasoning", "tool_call_id"):
            msgspec.structs.force_setattr(self, name, clean_text(getattr(self, name)))

    def to_message(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self._parts() if self.pictures else self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [call.to_message() for call in self.tool_calls]
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message

    def _parts(self) -> list[dict[str, Any]]:
        parts: list[dict[str, Any]] = []
        start = 0
        for picture in self.pictures:
            parts.append({"type": "text", "text": self.content[start : picture.at]})
            parts.append({"type": "image_url", "image_url": {"url": picture.to_url()}})
            start = picture.at
        parts.append({"type": "text", "text": self.content[start:]})
        return [part for part in parts if part.get("text") != ""]


def messages_in(document: object) -> list[Any] | None:
    """The messages of a bare list, a request's body or Chat's export, whose system prompt stands beside them."""
    if isinstance(document, list):
        return document
    if not (isinstance(document, dict) and isinstance(document.get("messages"), list)):
        return None
    system = document.get("system")
    has_system = bool(system.strip() if isinstance(system, str) else system)
    return [{"role": "system", "content": system}, *document["messages"]] if has_system else document["messages"]


def tools_in(document: object) -> tuple[Tool, ...]:
    """The tools that a request's body or Chat's export puts before the model."""
    if not isinstance(document, dict) or document.get("tool_choice") == "none":
        return ()
    return read_tools(document.get("tools"))


def read_messages(messages: Sequence[object]) -> tuple[Turn, ...]:
    return tuple(_read_message(message, number) for number, message in enumerate(messages, 1))


def read_tools(tools: object) -> tuple[Tool, ...]:
    """A request's `tools`, nested as Chat Completions writes them or flat as Responses does. None is no tools."""
    if tools is None:
        return ()
    if not isinstance(tools, list | tuple):
        raise WorkbenchError("{name} must be a list of functions.", name="tools")
    read = tuple(_read_tool(tool, number) for number, tool in enumerate(tools, 1))
    check_tools(read)
    return read


def check_tools(tools: Sequence[Tool]) -> None:
    if len(tools) > MAX_TOOLS:
        raise WorkbenchError("{name} takes at most {count} functions.", name="tools", count=MAX_TOOLS)
    for described in tools:
        check_nesting(described.parameters)
    for tool, times in Counter(tool.name for tool in tools).items():
        if not TOOL_NAME.fullmatch(tool):
            raise WorkbenchError(
                "{name} holds a function called '{tool}'. Use 1 to 128 letters, digits, dots, dashes or underscores.",
                name="tools",
                tool=clean_text(tool[:140]),
            )
        if times > 1:
            raise WorkbenchError("{name} holds two functions called '{tool}'. Rename one.", name="tools", tool=tool)


def _read_tool(tool: object, number: int) -> Tool:
    if isinstance(tool, Mapping) and tool.get("type", "function") != "function":
        raise WorkbenchError(
            "{name} takes only functions, and tool {number} is of type '{kind}'. Describe it as a function.",
            name="tools",
            number=number,
            kind=clean_text(str(tool["type"])[:40]),
        )
    try:
        return msgspec.convert(tool.get("function", tool) if isinstance(tool, Mapping) else tool, Tool)
    except ValueError as error:  # msgspec's own, or half of a surrogate pair where it expects a field
        raise WorkbenchError(
            "Entry {number} of {name} is not a function with a name, a description and parameters: {reason}.",
            name="tools",
            number=number,
            reason=str(error),
        ) from error


def _read_message(message: object, number: int) -> Turn:
    if not (
        isinstance(message, Mapping)
        and isinstance(message.get("role"), str)
        and ("content" in message or message.get("tool_calls"))
    ):
        raise WorkbenchError("Message {number} needs a role and a content.", number=number)
    role, content = message["role"].strip().lower(), message.get("content")
    text, pictures = _read_parts(content if isinstance(content, list) else ["" if content is None else content], number)
    calls = message.get("tool_calls") or []
    reasoning, answered = message.get("reasoning_content") or message.get("reasoning"), message.get("tool_call_id")
    return Turn(
        "system" if role == "developer" else role,
        text,
        reasoning if isinstance(reasoning, str) else "",
        tuple(_read_call(call, number) for call in (calls if isinstance(calls, list) else [calls])),
        answered if isinstance(answered, str) else "",
        pictures,
    )


def _read_parts(parts: Sequence[object], number: int) -> tuple[str, tuple[Picture, ...]]:
    texts: list[str] = []
    pictures, length, follows_text = [], 0, False
    for part in parts:
        if isinstance(part, Mapping) and "image_url" in part:
            pictures.append(Picture(_bytes_of(part["image_url"], number), at=length))
            follows_text = False
        else:
            texts.append(_BETWEEN_PARTS * follows_text + _text_of(part, number))
            length, follows_text = length + len(texts[-1]), True
    return "".join(texts), tuple(pictures)


def _bytes_of(image_url: object, number: int) -> bytes:
    """Chat Completions nests the address under `url`, and Responses does not."""
    url = image_url.get("url") if isinstance(image_url, Mapping) else image_url
    head, _, encoded = url.partition(",") if isinstance(url, str) else ("", "", "")
    if head.lower().startswith("data:") and head.lower().endswith(";base64"):
        with suppress(binascii.Error, ValueError):
            return base64.b64decode(encoded)
    raise WorkbenchError(
        "A picture in message {number} is not a data URL, and no address is ever fetched. "
        "Send its bytes, as in data:image/jpeg;base64,…",
        number=number,
    )


def _read_call(call: object, number: int) -> ToolCall:
    """The arguments may be text, as OpenAI sends them, or an object, as transformers takes them."""
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not (isinstance(call, Mapping) and isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise WorkbenchError("Message {number} holds a tool call that names no function.", number=number)
    arguments = function.get("arguments") or {}
    check_nesting(arguments)
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(function["name"], text, str(call.get("id") or ""))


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
