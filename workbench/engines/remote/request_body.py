"""The body that asks a server for a reply, in the spelling that this kind of server knows."""

import json
import re
import secrets
from typing import Any

from workbench.engines.remote.protocol import ModelCard
from workbench.prompts.markers import defuse_for_server
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat

Body = dict[str, Any]
_DEFAULT_TEXT_TOKENS = 16
_ADDED_TOKENS = 4  # a tokenizer may put a few of its own around a prompt


def request_body(request: ChatRequest, model: ModelCard) -> Body:
    """Only what the request sets is sent, so the server's defaults hold and a strict one finds nothing to refuse."""
    body: Body = {"model": model.id, "stream": True, "stream_options": {"include_usage": True}}
    if request.prompt is None:
        body["messages"] = _messages(request)
    else:
        body["prompt"] = request.prompt
    optional = {
        "max_tokens": request.max_tokens or _room_after_prompt(request, model),
        "stop": None if request.format else list(request.stop),
        "ignore_eos": request.ignore_end,
        "logit_bias": {str(token): bias for token, bias in request.logit_bias.items()},
        "reasoning_effort": request.reasoning_effort,
        "chat_template_kwargs": None if request.thinking is None else {"enable_thinking": request.thinking},
    }
    body |= {name: value for name, value in optional.items() if value}
    if request.format:
        body |= _format(request.format, model, is_chat=request.prompt is None)
    body |= _sampling(request, model) | _tools(request, model) | _logprobs(request) | _privacy(request, model)
    if model.owned_by != "workbench":  # which keeps users' text as text by itself
        body |= {name: defuse_for_server(body[name]) for name in ("messages", "tools") if name in body}
    return body


def _messages(request: ChatRequest) -> list[Body]:
    """Reasoning goes back only inside a tool loop. Before that templates drop it, and some servers refuse it."""
    messages = [turn.to_message() for turn in request.messages]
    last_question = max((index for index, turn in enumerate(request.messages) if turn.role == "user"), default=0)
    for message in messages[:last_question]:
        message.pop("reasoning_content", None)
    return messages


def _privacy(request: ChatRequest, model: ModelCard) -> Body:
    """The server's own cache of prompts would tell one visitor what another has sent."""
    if request.private and model.is_llama_server:
        return {"cache_prompt": False}
    if request.private and model.owned_by in ("vllm", "sglang", "workbench"):
        return {"cache_salt": request.cache_key or secrets.token_hex(16)}
    return {}


def _room_after_prompt(request: ChatRequest, model: ModelCard) -> int | None:
    """Left without a limit, vLLM and SGLang end a text completion after 16 tokens. No token is shorter than a byte."""
    if request.prompt is None or not model.max_model_len:
        return None
    room = model.max_model_len - len(request.prompt.encode()) - _ADDED_TOKENS
    return room if room > _DEFAULT_TEXT_TOKENS else None


def _sampling(request: ChatRequest, model: ModelCard) -> Body:
    names = {"repeat_window": "repeat_last_n"}
    if not model.is_llama_server:
        names["repeat_penalty"] = "repetition_penalty"
    options = {names.get(name, name): value for name, value in request.sampling.given().items()}
    options.pop("penalty_window", None)  # no server has it
    if options.get("top_k") == 0 and not model.is_llama_server:
        options["top_k"] = -1  # "all" for vLLM and SGLang
    return options


def _logprobs(request: ChatRequest) -> Body:
    if request.logprobs is None:
        return {}
    alternatives = max(request.logprobs, 1)  # for 0, llama-server sends nothing at all
    return {"logprobs": True, "top_logprobs": alternatives} if request.prompt is None else {"logprobs": alternatives}


def _tools(request: ChatRequest, model: ModelCard) -> Body:
    if not request.tools:
        return {}
    options: Body = {"tools": [tool.to_message() for tool in request.tools]}
    if request.required_tool and model.is_llama_server:  # it ignores a choice that names a tool
        only = [tool.to_message() for tool in request.tools if tool.name == request.required_tool]
        options |= {"tools": only, "tool_choice": "required"}
    elif request.required_tool:
        options["tool_choice"] = {"type": "function", "function": {"name": request.required_tool}}
    elif request.tool_choice != "auto":
        options["tool_choice"] = request.tool_choice
    if not request.parallel_tool_calls:
        options["parallel_tool_calls"] = False
    return options


def _format(form: ReplyFormat, model: ModelCard, *, is_chat: bool) -> Body:
    if form.schema is not None:
        if model.is_llama_server and not is_chat:
            return {"json_schema": form.schema}
        if form.schema == {"type": "object"} and not model.is_llama_server:
            return {"response_format": {"type": "json_object"}}
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": form.schema}}}
    # OpenAI's protocol has neither of the other two, and most servers ignore an option that they do not know.
    if model.owned_by in ("vllm", "workbench"):
        return {"structured_outputs": {"choice": list(form.choices)} if form.choices else {"regex": form.regex}}
    if model.owned_by == "sglang":
        return {"regex": "|".join(map(re.escape, form.choices)) if form.choices else form.regex}
    if model.is_llama_server and form.choices:
        return {"grammar": "root ::= " + " | ".join(json.dumps(choice, ensure_ascii=False) for choice in form.choices)}
    raise InvalidRequestError(
        "This remote server is not known to enforce that kind of {name}. Use a JSON schema with an enum or a pattern.",
        name="response_format",
    )
