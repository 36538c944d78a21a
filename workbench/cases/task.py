"""The user's task, one case of it, and the one way from either to a request."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_choices, read_file, read_regex, read_schema
from workbench.prompts.messages import Tool, ToolCall, Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling
from workbench.settings import SAMPLING_SETTINGS, Settings

Check = Literal["exact", "contains", "regex", "json", "fields", "tool", "declines"]
CHECKS: tuple[Check, ...] = get_args(Check)
DEFAULT_MAX_TOKENS = 256

# The likeliest token every time, so that a difference between two models is not the luck of sampling.
_GREEDY = Sampling(temperature=0.0)


class Case(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    messages: tuple[Turn, ...]
    expected: Any
    """Text for `exact` and `regex`, a list of texts for `contains`, JSON for `json` and `fields`, calls for `tool`."""
    check: Check
    alternatives: tuple[Any, ...] = ()
    """Other answers that are right too, each in the form of `expected`."""
    fields: tuple[str, ...] = ()
    """For the `fields` check: those to compare. With none named, all that `expected` has."""
    schema: dict[str, Any] | None = None
    tools: tuple[Tool, ...] = ()

    @property
    def prompt(self) -> str:
        return self.messages[-1].content

    @property
    def expected_text(self) -> str:
        if self.alternatives:
            return " | ".join(one.expected_text for one in self.each_accepted())
        if self.check == "tool":
            return spell_calls(self._expected_calls())
        if self.check == "declines":
            return ""
        if self.check == "contains":
            return "\n".join(self.expected)
        return self.expected if isinstance(self.expected, str) else json.dumps(self.expected, ensure_ascii=False)

    def each_accepted(self) -> list["Case"]:
        return [
            msgspec.structs.replace(self, expected=one, alternatives=()) for one in (self.expected, *self.alternatives)
        ]

    def answer_turn(self) -> Turn:
        """A right answer, as the model would give it."""
        if self.check == "tool":
            return Turn("assistant", "", tool_calls=self._expected_calls())
        return Turn("assistant", self.each_accepted()[0].expected_text)

    def _expected_calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(call["name"], json.dumps(call["arguments"], ensure_ascii=False) if "arguments" in call else "")
            for call in self.expected
        )


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """What is asked of a model besides the question, and how its answers are judged. The defaults suit measuring."""

    system: str = ""
    examples: tuple[Turn, ...] = ()
    """Earlier turns of the conversation, which show the model how to answer."""
    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: tuple[str, ...] = ()
    tools: tuple[Tool, ...] = ()
    require_tool: bool = False
    sampling: Sampling = _GREEDY
    max_tokens: int | None = DEFAULT_MAX_TOKENS
    thinking: bool | None = None
    check: str | None = None
    """For the cases that name none. So are `fields`."""
    fields: tuple[str, ...] = ()
    ignore_case: bool = False

    @classmethod
    def of_settings(cls, settings: Settings) -> "Task":
        """What the operator gives a request where it says nothing itself."""
        sampling = Sampling(**{name: getattr(settings, name) for name in SAMPLING_SETTINGS})
        task = cls(system=settings.system_prompt, sampling=sampling, max_tokens=settings.max_tokens)
        return task.with_format(_format_in(settings))

    @property
    def format(self) -> ReplyFormat | None:
        is_free = self.schema is None and self.regex is None and not self.choices
        return None if is_free else ReplyFormat(schema=self.schema, regex=self.regex, choices=self.choices)

    def with_format(self, form: ReplyFormat | None) -> "Task":
        parts = msgspec.structs.asdict(form) if form else {"schema": None, "regex": None, "choices": ()}
        return msgspec.structs.replace(self, **parts)

    def with_examples(self, solved: Sequence[Case]) -> "Task":
        turns: list[Turn] = []
        for example in solved:
            answer = example.answer_turn()
            # Templates and servers want an id for each call, and a result before the next question.
            calls = tuple(
                ToolCall(call.name, call.arguments or "{}", f"{len(turns):05}{number:04}")
                for number, call in enumerate(answer.tool_calls)
            )
            turns += [turn for turn in example.messages if turn.role != "system"]
            turns.append(msgspec.structs.replace(answer, tool_calls=calls))
            turns += [Turn("tool", "ok", tool_call_id=call.id) for call in calls]
        return msgspec.structs.replace(self, examples=tuple(turns))

    def conversation(self, messages: Sequence[Turn]) -> tuple[Turn, ...]:
        """What all requests share comes first, so that an engine computes it once.

        A conversation's own system prompt wins.
        """
        if not messages:
            return ()
        if messages[0].role == "system":
            return (messages[0], *self.examples, *messages[1:])
        return (*([Turn("system", self.system)] if self.system else []), *self.examples, *messages)

    def fill(self, request: ChatRequest) -> ChatRequest:
        """The request, with this task's values wherever it says nothing itself."""
        # A plain prompt to continue is no question, and a format would end a reply that is meant to run on.
        takes_format = request.messages and not (request.free_text or request.ignore_end)
        tools = request.tools or (self.tools if request.messages else ())
        # After a result the model must be free to answer, or it would call tools without end.
        must_call = self.require_tool and tools and request.messages[-1].role == "user"
        return msgspec.structs.replace(
            request,
            messages=self.conversation(request.messages),
            sampling=request.sampling.over(self.sampling),
            max_tokens=self.max_tokens if request.max_tokens is None else request.max_tokens,
            thinking=self.thinking if request.thinking is None else request.thinking,
            format=request.format or (self.format if takes_format else None),
            tools=tools,
            tool_choice="required" if must_call else request.tool_choice,
        )

    def request(self, case: Case) -> ChatRequest:
        """A case's own system prompt, schema or tools take the place of the task's."""
        form = None if case.schema is None else ReplyFormat(schema=case.schema)
        # As a one-off, or else the peak memory would grow with the number of cases.
        return self.fill(ChatRequest(messages=case.messages, format=form, tools=case.tools, one_off=True))

    def shared_by(self, cases: Sequence[Case]) -> tuple["Task", bool]:
        """With the system prompt, schema and tools that all the cases are asked with, and whether any differed."""
        requests = list(map(self.request, cases))
        parts: dict[str, tuple[list[Any], Any]] = {
            "system": ([one.messages[0].content if one.messages[0].role == "system" else "" for one in requests], ""),
            "schema": ([one.format and one.format.schema for one in requests], None),
            "tools": ([one.tools for one in requests], ()),
        }
        same = {name: values[0] for name, (values, _) in parts.items() if values.count(values[0]) == len(values)}
        shared = {name: same.get(name, empty) for name, (_, empty) in parts.items()}
        return msgspec.structs.replace(self, **shared), len(same) < len(parts)


def _format_in(settings: Settings) -> ReplyFormat | None:
    if sum(map(bool, (settings.reply_schema, settings.reply_regex, settings.reply_choices))) > 1:
        raise WorkbenchError("A reply has one format. Set only one of reply_schema, reply_regex and reply_choices.")
    if settings.reply_schema:
        return read_file(Path(settings.reply_schema).expanduser(), read_schema, settings.limits.request_bytes)
    if settings.reply_regex:
        return read_regex(settings.reply_regex)
    return read_choices("\n".join(settings.reply_choices)) if settings.reply_choices else None


def spell_calls(calls: tuple[ToolCall, ...]) -> str:
    return "\n".join(f"{call.name}({call.arguments})" for call in calls)
