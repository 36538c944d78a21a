"""A request in the Responses protocol, and the chat request that it stands for."""

import json
from typing import Any, Literal

from workbench.core.text import clean_text
from workbench.messages import Message
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat
from workbench.web.api.bodies import Body, OpenAiBody, TemplateOptions, read_turns, unsupported
from workbench.web.api.reply_formats import ResponseFormat
from workbench.web.api.streaming import Payload
from workbench.web.api.tool_options import ToolOptions, full_name

_ROLES = ("system", "developer", "user", "assistant")
_ECHOED = {"instructions", "max_output_tokens", "temperature", "top_p", "metadata", "previous_response_id"}


class TextOptions(Body):
    format: ResponseFormat | None = None


class ReasoningOptions(Body):
    effort: str | None = None
    summary: str | None = None
    """Changes nothing: the reasoning itself is always sent."""


class ResponsesBody(OpenAiBody, ToolOptions):
    input: str | list[dict[str, Any]]
    instructions: str | None = None
    max_output_tokens: int | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    chat_template_kwargs: TemplateOptions | None = None
    include: list[str] | None = None
    top_logprobs: int | None = None
    truncation: Literal["auto", "disabled"] | None = None
    metadata: dict[str, str] | None = None
    store: bool | None = None
    """Whether the response is kept in memory for a while, which is the default."""
    previous_response_id: str | None = None

    def items(self) -> list[Payload]:
        if not (self.input or self.previous_response_id):
            raise InvalidRequestError("{name} is empty. Give a text or a list of messages.", name="input")
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}] if self.input else []
        return self.input

    def to_request(self, items: list[Payload]) -> ChatRequest:
        """`items` are the whole conversation. As at OpenAI, an earlier request's instructions are no part of it."""
        messages: list[Payload] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in items:
            _add_item(messages, item)
        wants_logprobs = "message.output_text.logprobs" in (self.include or ())
        return self._request(
            messages=read_turns(messages),
            max_tokens=self.max_output_tokens,
            thinking=self.chat_template_kwargs.enable_thinking if self.chat_template_kwargs else None,
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            logprobs=self.top_logprobs or (0 if wants_logprobs else None),
            drop_old_turns=self.truncation == "auto",
            **self.tool_fields(),
        )

    def echo(self) -> Payload:
        """The options that a response repeats."""
        options = self.model_dump(include=_ECHOED) | {
            "tools": self.tools or [],
            "tool_choice": self.tool_choice or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "truncation": self.truncation or "disabled",
        }
        return dict(json.loads(clean_text(json.dumps(options, ensure_ascii=False))))

    def _formats(self) -> list[ReplyFormat | None]:
        return super()._formats() + ([self.text.format.read()] if self.text and self.text.format else [])


def _add_item(messages: list[Payload], item: Payload) -> None:
    match item.get("type") or "message":
        case "message" if item.get("role") == "assistant" and messages and _only_reasons(messages[-1]):
            messages[-1]["content"] = _content(item.get("content"))
        case "message" if item.get("role") in _ROLES:
            messages.append({"role": item["role"], "content": _content(item.get("content"))})
        case "message":
            raise InvalidRequestError(
                "A message in {name} needs one of these roles: {roles}.", name="input", roles=", ".join(_ROLES)
            )
        case "function_call":
            # Here each call is an item; for a template, a turn's text and all its calls are one message.
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": full_name(item), "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        case "function_call_output":
            output = _content(item.get("output"))
            messages.append({"role": "tool", "content": output, "tool_call_id": item.get("call_id")})
        case "reasoning":
            parts = item.get("content") or item.get("summary")
            texts = [part.get("text") for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
            if reasoning := "\n".join(text for text in texts if isinstance(text, str)):
                messages.append({"role": "assistant", "content": "", "reasoning_content": reasoning})
        case other:
            raise unsupported(str(other), Message("Send messages, function_call and function_call_output items."))


def _only_reasons(message: Payload) -> bool:
    """Reasoning is an item of its own, before the text and the calls of the same turn."""
    return "reasoning_content" in message and not (message["content"] or message.get("tool_calls"))


def _content(content: object) -> object:
    """In the shape that chat completions give it."""
    return [_part(part) for part in content] if isinstance(content, list) else content


def _part(part: object) -> Payload:
    if not isinstance(part, dict):
        return {"type": "text", "text": part}
    match part.get("type"):
        case "input_text" | "output_text":
            return {"type": "text", "text": part.get("text")}
        case "input_image":
            return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    return part
