"""Turning a reply's token bytes into whole characters, cut at a stop string and split into its parts."""

import codecs
import secrets
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.engines.events import CallPart, Reasoning, Text
from workbench.prompts.messages import Tool
from workbench.prompts.tool_formats import CALL_MARKERS
from workbench.prompts.tool_formats.format import ToolFormat
from workbench.prompts.tool_formats.reader import CallReader, hold_back

# Opening marker to closing marker.
REASONING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Ministral
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant",  # gpt-oss
}
_REASONING_TOKENS = frozenset((*REASONING_TAGS, *REASONING_TAGS.values(), "<|channel>"))
Part = Text | Reasoning | CallPart


@dataclass(frozen=True)
class AnswerWrapper:
    """Markers that a model puts around its answer, and that are no part of it."""

    opening: str
    closing: str = ""
    required: bool = False
    """Whether the model writes them in every reply, and not only after reasoning."""
    tokens: tuple[str, ...] = ()
    """Control tokens that this family's markers are made of, and that mean other things elsewhere."""


_GPT_OSS_TOKENS = ("<|channel|>", "<|message|>", "<|start|>", "<|end|>")
# By what shows in the chat template.
_ANSWER_WRAPPERS = {
    "<response></response>": AnswerWrapper("<response>", "</response>"),  # Granite 3.3
    "<|channel|>final<|message|>": AnswerWrapper("<|channel|>final<|message|>", required=True, tokens=_GPT_OSS_TOKENS),
}


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """The calls that a reply may hold."""

    format: ToolFormat
    tools: Sequence[Tool]
    most: int
    after_text: bool
    """Whether the reply may be, or start with, free text."""


@dataclass(frozen=True, kw_only=True)
class ReplyShape:
    """What a reply may hold. Its grammar and the stream that takes it apart both follow this."""

    reasoning_tag: str | None = None
    """The one marker that may open reasoning."""
    opened: bool = False
    """Whether the prompt ends with that marker."""
    any_reasoning: bool = False
    """With no grammar, any model's markers are understood."""
    wrapper: AnswerWrapper | None = None
    calls: CallOptions | None = None
    follows_label: bool = False
    """Whether the prompt ends as `Assistant:` does, so that a space at the reply's start is the template's."""


def answer_wrapper(template_source: str) -> AnswerWrapper | None:
    return next((wrapper for sign, wrapper in _ANSWER_WRAPPERS.items() if sign in template_source), None)


def shown_markers(template_source: str | None) -> frozenset[str]:
    """The control tokens that a vocabulary must spell out, because a reply is taken apart by them."""
    wrapper = answer_wrapper(template_source or "")
    return _REASONING_TOKENS.union(CALL_MARKERS, wrapper.tokens if wrapper else ())


def open_reasoning_tag(prompt: str) -> str | None:
    """The marker, if the template has already opened the reasoning so that the reply starts inside it."""
    return next((tag for tag in REASONING_TAGS if prompt.rstrip().endswith(tag)), None)


class TextStream:
    def __init__(self, stop: Sequence[str], shape: ReplyShape) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stop = stop
        self._held = ""
        self._drops_space = shape.follows_label
        tag, calls = shape.reasoning_tag, shape.calls
        self._reasoning = ReasoningSplitter(
            tag if shape.opened else None,
            tags=REASONING_TAGS if shape.any_reasoning else filter(None, [tag]),
            call_opening=calls.format.opening if calls and calls.format.ends_reasoning else None,
        )
        self._unwrapper = _Unwrapper(shape.wrapper) if shape.wrapper else None
        self._calls = _CallSplitter(calls) if calls else None
        self.stopped = False

    @property
    def has_calls(self) -> bool:
        return bool(self._calls and self._calls.begun)

    def add(self, piece: bytes) -> list[Part]:
        """What can be shown now. Text that may be the start of a stop string is held back."""
        if self._drops_space and piece:
            piece, self._drops_space = piece.removeprefix(b" "), False
        text, self._held = self._held + self._decoder.decode(piece), ""
        found = [position for stop in self._stop if (position := text.find(stop)) >= 0]
        free, rest = (text[: min(found)], text[min(found) :]) if found else hold_back(text, self._stop)
        parts = self._split(self._reasoning.add(free))
        if self.has_calls:  # a stop string would leave a call's JSON broken
            return parts + self._split(self._reasoning.add(rest))
        self.stopped, self._held = bool(found), "" if found else rest
        return parts

    def finish(self) -> list[Part]:
        """Whatever was held back. The bytes of a character that was cut short are dropped."""
        held, self._held = self._held, ""
        parts = self._split(self._reasoning.add(held) + self._reasoning.finish())
        if self._unwrapper:
            parts += self._answer(self._unwrapper.finish())
        return parts + (self._calls.finish() if self._calls else [])

    def _split(self, events: Iterable[Text | Reasoning]) -> list[Part]:
        parts: list[Part] = []
        for event in events:
            if isinstance(event, Reasoning):
                parts.append(event)
            else:
                parts += self._answer(self._unwrapper.add(event.text) if self._unwrapper else event.text)
        return parts

    def _answer(self, text: str) -> list[Part]:
        if not text:
            return []
        return self._calls.add(text) if self._calls else [Text(text)]


class ReasoningSplitter:
    """Reasoning counts only at the start of a reply: later on, `<think>` is just something that the model wrote."""

    def __init__(
        self, opened: str | None = None, *, tags: Iterable[str] = REASONING_TAGS, call_opening: str | None = None
    ) -> None:
        """`call_opening` also ends the reasoning, and stays in the text."""
        self._tags, self._call_opening = tuple(tags), call_opening
        self._closing = REASONING_TAGS[opened] if opened else None
        self._undecided = opened is None
        self._after_marker = opened is not None
        self._held = ""

    def add(self, text: str) -> list[Text | Reasoning]:
        text, self._held = self._held + text, ""
        if self._undecided:
            start = text.lstrip()
            if opening := next((tag for tag in self._tags if start.startswith(tag)), None):
                text, self._closing, self._after_marker = start.removeprefix(opening), REASONING_TAGS[opening], True
            elif any(tag.startswith(start) for tag in self._tags):
                self._held = text
                return []
            self._undecided = False
        if not self._closing:
            return self._emit(Text, text)
        endings = [ending for ending in (self._closing, self._call_opening) if ending]
        if not (found := [position for ending in endings if (position := text.find(ending)) >= 0]):
            reasoning, self._held = hold_back(text, endings)
            return self._emit(Reasoning, reasoning)
        events, answer = self._emit(Reasoning, text[: min(found)]), text[min(found) :].removeprefix(self._closing)
        self._closing, self._after_marker = None, True
        return events + self._emit(Text, answer)

    def finish(self) -> list[Text | Reasoning]:
        held, self._held = self._held, ""
        return self._emit(Reasoning if self._closing else Text, held)

    def _emit(self, kind: type[Text] | type[Reasoning], text: str) -> list[Text | Reasoning]:
        if self._after_marker:  # the line breaks after a marker belong to the marker
            text = text.lstrip("\r\n")
            self._after_marker = not text
        return [kind(text)] if text else []


class _Unwrapper:
    def __init__(self, wrapper: AnswerWrapper) -> None:
        self._wrapper = wrapper
        self._wrapped: bool | None = None
        self._held = ""

    def add(self, text: str) -> str:
        text, self._held = self._held + text, ""
        opening, closing = self._wrapper.opening, self._wrapper.closing
        if self._wrapped is None:
            start = text.lstrip()
            if opening.startswith(start) and start != opening:
                self._held = text
                return ""
            self._wrapped = start.startswith(opening)
            text = start.removeprefix(opening) if self._wrapped else text
        if self._wrapped and closing:
            text, self._held = hold_back(text.replace(closing, ""), [closing])
        return text

    def finish(self) -> str:
        return self._held


class _CallSplitter:
    """Text goes through until a call begins. All that follows is calls: the grammar sees to that."""

    def __init__(self, options: CallOptions) -> None:
        form = options.format
        self._openings = form.openings(options.tools)
        self._anywhere = options.after_text and bool(form.opening)
        self._reader = CallReader(lambda reader: form.read(reader, options.tools))
        self._held = ""
        self._index = -1
        self.begun = False

    def add(self, text: str) -> list[Part]:
        if self.begun:
            return self._read(text)
        text, self._held = self._held + text, ""
        if self._anywhere:
            before, opening, after = text.partition(self._openings[0])
            shown = (before if opening else hold_back(text, self._openings)[0]).rstrip()
            # White space before a call belongs to the call, so it waits to see whether one follows.
            self._held = "" if opening else text[len(shown) :]
            return [*([Text(shown)] if shown else []), *(self._read(opening + after) if opening else [])]
        start = text.lstrip()
        if start.startswith(tuple(self._openings)):
            return self._read(start)
        if any(opening.startswith(start) for opening in self._openings):
            self._held = text
            return []
        self._openings = []  # only the start of a reply can be a call
        return [Text(text)]

    def finish(self) -> list[Part]:
        return [Text(self._held)] if self._held else []

    def _read(self, text: str) -> list[Part]:
        self.begun = True
        parts: list[Part] = []
        for name, arguments in self._reader.add(text):
            self._index += bool(name)
            parts.append(CallPart(self._index, arguments, name, new_call_id() if name else ""))
        return parts


def new_call_id() -> str:
    """Nine letters and digits, which every template takes."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
