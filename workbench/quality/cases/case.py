"""One case, and what all the cases of a run have in common."""

import json
from typing import Any, Literal, get_args

import msgspec

from workbench.chat.contract import ChatRequest, ReplyFormat, Sampling, Tool, ToolCall, Turn

Check = Literal["exact", "contains", "regex", "json", "fields", "tool"]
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
        if self.check == "contains":
            return "\n".join(self.expected)
        return self.expected if isinstance(self.expected, str) else json.dumps(self.expected, ensure_ascii=False)

    def each_accepted(self) -> list["Case"]:
        return [
            msgspec.structs.replace(self, expected=one, alternatives=()) for one in (self.expected, *self.alternatives)
        ]

    def turns_with_answer(self) -> tuple[Turn, ...]:
        """The conversation as it would stand after a right answer."""
        if self.check == "tool":
            return (*self.messages, Turn("assistant", "", tool_calls=self._expected_calls()))
        return (*self.messages, Turn("assistant", self.each_accepted()[0].expected_text))

    def _expected_calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(call["name"], json.dumps(call["arguments"], ensure_ascii=False) if "arguments" in call else "")
            for call in self.expected
        )


class Task(msgspec.Struct, frozen=True, kw_only=True):
    """What is asked for every case. A case's own system prompt, schema or tools take the place of these."""

    system: str = ""
    examples: tuple[Turn, ...] = ()
    """Earlier turns of the conversation, which show the model how to answer."""
    schema: dict[str, Any] | None = None
    tools: tuple[Tool, ...] = ()
    ignore_case: bool = False
    max_tokens: int = DEFAULT_MAX_TOKENS
    thinking: bool | None = None

    def request(self, case: Case) -> ChatRequest:
        """What the cases share comes first, so that an engine computes it once."""
        system: tuple[Turn, ...] = (Turn("system", self.system),) if self.system else ()
        turns = case.messages
        if turns[0].role == "system":
            system, turns = turns[:1], turns[1:]
        schema = self.schema if case.schema is None else case.schema
        return ChatRequest(
            messages=(*system, *self.examples, *turns),
            sampling=_GREEDY,
            max_tokens=self.max_tokens,
            thinking=self.thinking,
            format=None if schema is None else ReplyFormat(schema=schema),
            tools=case.tools or self.tools,
            one_off=True,  # or else the peak memory would grow with the number of cases
        )


def spell_calls(calls: tuple[ToolCall, ...]) -> str:
    return "\n".join(f"{call.name}({call.arguments})" for call in calls)
