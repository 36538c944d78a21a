"""From a request to the token ids that the model is given, leaving out old turns where that is allowed."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.engines.text_stream import (
    REASONING_TAGS,
    AnswerWrapper,
    CallOptions,
    ReplyShape,
    answer_wrapper,
    open_reasoning_tag,
)
from workbench.engines.worker.backend import Vocabulary
from workbench.engines.worker.grammar import reply_grammar
from workbench.engines.worker.tokenizing import Rendered, Tokenizer
from workbench.engines.worker.vision import Tile, Vision
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.picture_slots import text_around_pictures
from workbench.prompts.rendering import Renderer
from workbench.prompts.request import ChatRequest, InvalidRequestError
from workbench.prompts.templates import ChatTemplate

# A small model can repeat a call without end.
MAX_PARALLEL_CALLS = 16
# A model that was not trained on tools copies the tags around a result into its answer.
_COPIED_RESULT_TAGS = AnswerWrapper("<tool_response>\n", "\n</tool_response>")


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    dropped_messages: int = 0
    shape: ReplyShape = field(default_factory=ReplyShape)
    grammar: str | None = None
    tiles: Sequence[Tile] = ()
    """Those of its pictures. Holding them keeps them from being forgotten."""


def build_prompt(
    request: ChatRequest, vocabulary: Vocabulary, context: int, vision: Vision[Any] | None = None
) -> Prompt:
    """The prompt, with room for at least one token of reply."""
    tokenizer = Tokenizer(vocabulary, vision)
    if request.prompt is not None:
        grammar = reply_grammar(request.format, ReplyShape()) if request.format else None
        return Prompt(tokenizer.fitting(Rendered([request.prompt]), context).ids, grammar=grammar)
    template = _template_of(vocabulary)
    renderer, messages = Renderer(template), request.messages
    if request.drop_old_turns:
        reply_room = min(request.max_tokens or context, context // 4)
        messages = _newest_turns(request, renderer, tokenizer, context - reply_room)
    rendered = _render(renderer, request, messages)
    ids, tiles = tokenizer.fitting(rendered, context)
    ending = rendered.texts[-1]
    shape = _reply_shape(request, renderer, template.source, open_reasoning_tag(ending))
    # A format's own first space is part of the reply.
    shape = replace(shape, follows_label=ending.endswith(":") and not request.format)
    form = None if _must_call(request) else request.format
    grammar = reply_grammar(form, shape) if form or shape.calls else None
    return Prompt(ids, len(request.messages) - len(messages), shape, grammar, tiles)


def count_tokens(
    messages: Sequence[Turn], vocabulary: Vocabulary, context: int, vision: Vision[Any] | None = None
) -> int:
    """Refuses what is far past the context, as that could take the tokenizer minutes."""
    rendered = _render(Renderer(_template_of(vocabulary)), ChatRequest(prompt=""), messages, generation_prompt=False)
    return len(Tokenizer(vocabulary, vision).unless_far_too_long(rendered, context).ids)


def _offered_tools(request: ChatRequest) -> tuple[Tool, ...]:
    """A model that sees tools which it may not call would write its call as text."""
    return () if request.tool_choice == "none" else request.tools


def _must_call(request: ChatRequest) -> bool:
    return bool(_offered_tools(request)) and (request.tool_choice == "required" or request.required_tool is not None)


def _template_of(vocabulary: Vocabulary) -> ChatTemplate:
    if vocabulary.template is None:
        raise InvalidRequestError(
            "This model has no chat template. Load its instruct version, or send plain text to /v1/completions."
        )
    return vocabulary.template


def _render(
    renderer: Renderer, request: ChatRequest, messages: Sequence[Turn], generation_prompt: bool = True
) -> Rendered:
    def render(turns: Sequence[Turn], media: Mapping[int, Sequence[str]]) -> str:
        return renderer.render(
            turns,
            _offered_tools(request),
            generation_prompt=generation_prompt,
            thinking=request.thinking,
            reasoning_effort=request.reasoning_effort,
            media=media,
        )

    try:
        pictures = [picture for turn in messages for picture in turn.pictures]
        return Rendered(text_around_pictures(renderer, messages, render), pictures)
    except WorkbenchError as error:
        raise InvalidRequestError.of(error.message) from error


def _reply_shape(request: ChatRequest, renderer: Renderer, source: str, opened: str | None) -> ReplyShape:
    follows_result = not request.format and any(turn.role == "tool" for turn in request.messages)
    wrapper = answer_wrapper(source) or (_COPIED_RESULT_TAGS if follows_result else None)
    shape = ReplyShape(reasoning_tag=opened, opened=bool(opened), wrapper=wrapper)
    if not (request.format or _offered_tools(request)):
        return replace(shape, any_reasoning=True)
    calls = None
    if _offered_tools(request):
        calls = CallOptions(
            format=renderer.tool_support.format,
            tools=[tool for tool in request.tools if request.required_tool in (None, tool.name)],
            most=MAX_PARALLEL_CALLS if request.parallel_tool_calls and not request.required_tool else 1,
            after_text=not (request.format or _must_call(request)),
        )
    own_tag = next((tag for tag, closing in REASONING_TAGS.items() if closing in source or tag in source), None)
    if calls and calls.after_text:  # as free to reason as a reply with no tools
        own_tag = own_tag or "<think>"
    elif request.thinking is False or request.reasoning_effort == "none":
        own_tag = None
    return replace(shape, reasoning_tag=opened or own_tag, calls=calls)


def _newest_turns(request: ChatRequest, renderer: Renderer, tokenizer: Tokenizer, budget: int) -> tuple[Turn, ...]:
    """The system prompt and the newest whole turns that fit in `budget`; at the least, the last turn."""
    messages = request.messages
    system_count = next((index for index, turn in enumerate(messages) if turn.role != "system"), len(messages))
    later_starts = (index for index in range(system_count + 1, len(messages)) if messages[index].role == "user")
    starts = [system_count, *later_starts]

    def without(turns: int) -> tuple[Turn, ...]:
        return messages[:system_count] + messages[starts[turns] :]

    def fits(turns: int) -> bool:
        tokenized = tokenizer.within(_render(renderer, request, without(turns)), budget)
        return tokenized is not None and len(tokenized.ids) <= budget and not tokenizer.pictures_are_late(tokenized)

    if len(starts) == 1 or fits(0):
        return messages
    last = len(starts) - 1
    fewest = bisect_left(range(last), True, lo=1, key=fits)
    # Dropping a turn voids the cached prefix, so go in strides of up to a quarter of what is kept.
    stride = 1 << max(0, (len(starts) - fewest).bit_length() - 3)
    return without(min(last, -(-fewest // stride) * stride))
