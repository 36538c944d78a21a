"""From a conversation and its tools to the text of a prompt. Chat and Tokens both come here, so their counts agree.

Templates differ in what they take, and silently drop the rest. Each is tried on a tiny conversation to see what it
keeps, and whatever it would lose is written into turns that it does keep.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from msgspec.structs import replace

from workbench.core.nesting import parse_json
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.prompts.markers import Markers
from workbench.prompts.messages import SHORT_ID, Tool, ToolCall, Turn
from workbench.prompts.tool_formats import FALLBACK, FORMATS, qwen
from workbench.prompts.tool_formats.format import ToolFormat

_QUESTION, _SYSTEM, _DESCRIPTION, _ARGUMENT, _RESULT = "7f3a9c", "1d8e4b", "5b2c7e", "9e6d1a", "3c0f8d"
_LATER_SYSTEM = "6a4e2f"
_PROBE_TOOL = Tool(
    "probe", _DESCRIPTION, {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
)
_PROBE_TURNS = (
    Turn("user", _QUESTION),
    Turn("assistant", "", tool_calls=(ToolCall("probe", json.dumps({"key": _ARGUMENT}), "probe0001"),)),
    Turn("tool", _RESULT, tool_call_id="probe0001"),
)
_TOOLS_IN_WORDS = """You can call these functions:
{tools}

To call one, reply in this form, and you will be given its result:
{example}
If no function is needed, answer in words."""


class Template(Protocol):
    """A `ChatTemplate`, here or in another process."""

    @property
    def source(self) -> str: ...

    @property
    def markers(self) -> Markers: ...

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        generation_prompt: bool = True,
        thinking: bool | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str: ...


@dataclass(frozen=True)
class ToolSupport:
    """What a template does by itself. One that writes calls in a format that we cannot read is left to do nothing."""

    format: ToolFormat = FALLBACK
    lists_tools: bool = False
    writes_calls: bool = False
    writes_results: bool = False


class Renderer:
    def __init__(self, template: Template) -> None:
        self._template = template

    def render(
        self,
        turns: Sequence[Turn],
        tools: Sequence[Tool] = (),
        *,
        generation_prompt: bool = True,
        thinking: bool | None = None,
        reasoning_effort: str | None = None,
        media: Mapping[int, Sequence[str]] | None = None,
    ) -> str:
        """`media` gives, by the index of a turn, the types of the parts that go before its text, such as "image"."""
        as_text = self._template.markers.as_text
        turns = [_as_text(turn, self._template.markers, number) for number, turn in enumerate(turns, 1)]
        tools = [Tool(*as_text([tool.name, tool.description, tool.parameters])) for tool in tools]
        variables: dict[str, Any] = {}
        if reasoning_effort == "none":
            thinking = thinking or False
        elif reasoning_effort:
            variables["reasoning_effort"] = as_text(reasoning_effort)
        messages = [turn.to_message() for turn in turns]
        for index, kinds in (media or {}).items():
            messages[index]["media"] = list(kinds)
        if tools or any(turn.tool_calls or turn.role == "tool" for turn in turns):
            support = self.tool_support
            messages = _with_calls(messages, turns, support)
            if tools and support.lists_tools:
                variables[support.format.tools_variable] = [tool.to_message() for tool in tools]
                cue = support.format.cue
                if cue and not any(cue in turn.content for turn in turns if turn.role == "system"):
                    messages = _with_instruction(messages, cue)
            elif tools:
                messages = _with_tools_in_words(messages, tools)
        if any(message["role"] == "system" for message in messages[1:]) and self._loses_later_system:
            messages = _with_one_system(messages)
        if messages and messages[0]["role"] == "system" and self._loses_system:
            messages = _without_system_role(messages)
        as_parts = bool(media) or self._wants_parts
        text = self._template.render(
            _finished(messages, as_parts), generation_prompt=generation_prompt, thinking=thinking, variables=variables
        )
        if generation_prompt and turns and turns[-1].role == "tool":
            text = self.tool_support.format.after_results(text)
        return clean_text(text)  # a schema or an argument can spell half a character

    @cached_property
    def tool_support(self) -> ToolSupport:
        tools = [_PROBE_TOOL.to_message()]
        messages = [turn.to_message() for turn in _PROBE_TURNS]
        messages = _with_calls(messages, _PROBE_TURNS, ToolSupport(writes_calls=True, writes_results=True))
        written = self._try(messages, self._wants_parts, {form.tools_variable: tools for form in FORMATS.values()})
        evidence = self._template.source + written
        form = next((form for form in FORMATS.values() if any(sign in evidence for sign in form.signs)), None)
        # Tools that the template leaves out are described in words, and those words teach the fallback's form.
        if form is None or (_DESCRIPTION not in written and form.grammar is not FALLBACK.grammar):
            return ToolSupport()
        return ToolSupport(form, _DESCRIPTION in written, _ARGUMENT in written, _RESULT in written)

    @cached_property
    def _wants_parts(self) -> bool:
        """Some vision templates drop a content that is a string and not a list of parts."""
        probe = [Turn("user", _QUESTION).to_message()]
        return _QUESTION not in self._try(probe, as_parts=False) and _QUESTION in self._try(probe, as_parts=True)

    @cached_property
    def _loses_system(self) -> bool:
        system, user = Turn("system", _SYSTEM).to_message(), Turn("user", _QUESTION).to_message()
        as_parts = self._wants_parts
        return _SYSTEM not in self._try([system, user], as_parts) and _QUESTION in self._try([user], as_parts)

    @cached_property
    def _loses_later_system(self) -> bool:
        first, later, user = Turn("system", _SYSTEM), Turn("system", _LATER_SYSTEM), Turn("user", _QUESTION)
        probes = [first, later, user], [first, user, Turn("assistant", _RESULT), later, user]
        written = (self._try([turn.to_message() for turn in probe], self._wants_parts) for probe in probes)
        return not all(_SYSTEM in text and _LATER_SYSTEM in text for text in written)

    def _try(self, messages: list[dict[str, Any]], as_parts: bool, variables: Mapping[str, Any] | None = None) -> str:
        try:
            return self._template.render(_finished(messages, as_parts), variables=variables)
        except WorkbenchError:
            return ""


def _as_text(turn: Turn, markers: Markers, number: int) -> Turn:
    """Arguments are parsed first, since JSON can spell a marker with escapes."""
    calls = tuple(
        ToolCall(
            markers.as_text(call.name),
            json.dumps(markers.as_text(_arguments_of(call, number))),
            markers.as_text(call.id),
        )
        for call in turn.tool_calls
    )
    texts = {name: markers.as_text(getattr(turn, name)) for name in ("role", "content", "reasoning", "tool_call_id")}
    return replace(turn, tool_calls=calls, **texts)


def _with_calls(messages: list[dict[str, Any]], turns: Sequence[Turn], support: ToolSupport) -> list[dict[str, Any]]:
    """Calls and results as templates take them, or else as text in the assistant's and the user's turns."""
    written: list[dict[str, Any]] = []
    unanswered: list[ToolCall] = []
    for index, (message, turn) in enumerate(zip(messages, turns, strict=True)):
        if turn.tool_calls:
            unanswered = list(turn.tool_calls)
            if len(unanswered) > 1 or support.format.short_ids:  # templates pair results with calls by their ids
                unanswered = [replace(call, id=call.id or f"{index}-{at}") for at, call in enumerate(unanswered)]
            message = _calling(message, unanswered, support)
        elif turn.role == "tool" and support.writes_results:
            # A result that names no call answers the first that is still open.
            call = next((call for call in unanswered if turn.tool_call_id in (call.id, "")), None)
            if call:
                unanswered.remove(call)
                message["name"] = call.name
            if answered := _call_id(call.id if call else turn.tool_call_id, support.format):
                message["tool_call_id"] = answered
        elif turn.role == "tool":
            message = {"role": "user", "content": f"<tool_response>\n{turn.content}\n</tool_response>"}
        follows_a_result = index and turns[index - 1].role == "tool" and not support.writes_results
        if follows_a_result and message["role"] == "user":  # many templates insist that the roles alternate
            message["content"] = written.pop()["content"] + "\n" + message["content"]
        written.append(message)
    return written


def _calling(message: dict[str, Any], calls: Sequence[ToolCall], support: ToolSupport) -> dict[str, Any]:
    arguments = [json.loads(call.arguments) for call in calls]
    if support.writes_calls or not support.format.write:
        entries = [
            {
                **({"id": _call_id(call.id, support.format)} if call.id else {}),
                "type": "function",
                "function": {"name": call.name, "arguments": value},  # given text, most templates quote it again
            }
            for call, value in zip(calls, arguments, strict=True)
        ]
        return message | {"tool_calls": entries}
    tidy = [
        ToolCall(call.name, json.dumps(value, ensure_ascii=False)) for call, value in zip(calls, arguments, strict=True)
    ]
    content = "\n".join(filter(None, [message["content"], support.format.write(tidy)]))
    return {name: value for name, value in message.items() if name != "tool_calls"} | {"content": content}


def _arguments_of(call: ToolCall, number: int) -> dict[str, Any]:
    try:
        arguments = parse_json(call.arguments or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise WorkbenchError(
            "In message {number}, the arguments of the call to {tool} are not a JSON object. "
            "If the call was cut short, leave it out.",
            number=number,
            tool=call.name[:128],
        )
    return arguments


def _call_id(given: str, form: ToolFormat) -> str:
    if form.short_ids and not SHORT_ID.fullmatch(given):
        return hashlib.sha256(given.encode()).hexdigest()[:9]
    return given


def _with_tools_in_words(messages: list[dict[str, Any]], tools: Sequence[Tool]) -> list[dict[str, Any]]:
    words = _TOOLS_IN_WORDS.format(
        tools="\n".join(json.dumps(tool.to_message()["function"], ensure_ascii=False) for tool in tools),
        example=qwen.write_calls([ToolCall("the function's name", '{"an argument": "its value"}')]),
    )
    return _with_instruction(messages, words)


def _with_instruction(messages: list[dict[str, Any]], words: str) -> list[dict[str, Any]]:
    if messages and messages[0]["role"] == "system":
        return [messages[0] | {"content": f"{messages[0]['content']}\n\n{words}"}, *messages[1:]]
    return [{"role": "system", "content": words}, *messages]


def _with_one_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    return [{"role": "system", "content": system}, *(message for message in messages if message["role"] != "system")]


def _without_system_role(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The system prompt goes at the start of the first user turn, as Gemma's makers advise."""
    system, rest = messages[0]["content"], messages[1:]
    if rest and rest[0]["role"] == "user":
        return [rest[0] | {"content": f"{system}\n\n{rest[0]['content']}"}, *rest[1:]]
    return [{"role": "user", "content": system}, *rest]


def _finished(messages: list[dict[str, Any]], as_parts: bool) -> list[dict[str, Any]]:
    """With each content as a list of parts, if that is wanted, and the media among them."""
    if not as_parts:
        return messages
    finished = []
    for message in map(dict, messages):
        media = [{"type": kind} for kind in message.pop("media", ())]
        finished.append(message | {"content": [*media, {"type": "text", "text": message["content"]}]})
    return finished
