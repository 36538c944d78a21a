"""From a request to the token ids that the model is given, leaving out old turns where that is allowed."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.chat.contract import ChatRequest, ContextOverflowError, InvalidRequestError, Tool, Turn
from workbench.chat.text_stream import REASONING_TAGS, CallOptions, ReplyShape, answer_wrapper, open_reasoning_tag
from workbench.chat.worker.backend import Vocabulary
from workbench.chat.worker.grammar import reply_grammar
from workbench.errors import WorkbenchError
from workbench.tokens.rendering import Renderer
from workbench.tokens.templates import ChatTemplate

# A small model can repeat a call without end.
MAX_PARALLEL_CALLS = 16
# No real text packs this many characters into a token, so a longer prompt is refused without tokenizing it.
_MOST_CHARACTERS_PER_TOKEN = 64
_USUAL_CHARACTERS_PER_TOKEN = 8
# A cut through a marker or a word turns one token into several.
_CUT_TOKENS = 64


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    dropped_messages: int = 0
    shape: ReplyShape = field(default_factory=ReplyShape)
    grammar: str | None = None


def build_prompt(request: ChatRequest, vocabulary: Vocabulary, context: int) -> Prompt:
    """The prompt, with room for at least one token of reply."""
    if request.prompt is not None:
        grammar = reply_grammar(request.format, ReplyShape()) if request.format else None
        return Prompt(_encode(request.prompt, vocabulary, context), grammar=grammar)
    template = _template_of(vocabulary)
    renderer, messages = Renderer(template), request.messages
    if request.drop_old_turns:
        reply_room = min(request.max_tokens or context, context // 4)
        messages = _newest_turns(request, renderer, vocabulary, context - reply_room)
    text = _render(renderer, request, messages)
    ids = _encode(text, vocabulary, context)
    shape = _reply_shape(request, renderer, template.source, open_reasoning_tag(text))
    form = None if _must_call(request) else request.format
    grammar = reply_grammar(form, shape) if form or shape.calls else None
    return Prompt(ids, len(request.messages) - len(messages), shape, grammar)


def count_tokens(messages: Sequence[Turn], vocabulary: Vocabulary, context: int) -> int:
    """Refuses what is far past the context, as that could take the tokenizer minutes."""
    text = _render(Renderer(_template_of(vocabulary)), ChatRequest(prompt=""), messages, generation_prompt=False)
    ids = _encode_within(text, vocabulary, 2 * context)
    if ids is None:
        raise _far_too_long(text, context)
    return len(ids)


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


def _render(renderer: Renderer, request: ChatRequest, messages: Sequence[Turn], generation_prompt: bool = True) -> str:
    try:
        return renderer.render(
            messages,
            _offered_tools(request),
            generation_prompt=generation_prompt,
            thinking=request.thinking,
            reasoning_effort=request.reasoning_effort,
        )
    except WorkbenchError as error:
        raise InvalidRequestError.of(error.message) from error


def _reply_shape(request: ChatRequest, renderer: Renderer, source: str, opened: str | None) -> ReplyShape:
    shape = ReplyShape(reasoning_tag=opened, opened=bool(opened), wrapper=answer_wrapper(source))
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


def _encode_within(text: str, vocabulary: Vocabulary, limit: int) -> list[int] | None:
    """None as soon as a beginning of the text is seen to pass the limit.

    The time that llama.cpp's tokenizer takes grows with the square of the number of markers in a text.
    """
    if len(text) > limit * _MOST_CHARACTERS_PER_TOKEN:
        return None
    length = limit * _USUAL_CHARACTERS_PER_TOKEN
    while length < len(text):
        if len(vocabulary.encode_prompt(text[:length])) > limit + _CUT_TOKENS:
            return None
        length *= 2
    return vocabulary.encode_prompt(text)


def _far_too_long(text: str, context: int) -> ContextOverflowError:
    return ContextOverflowError(
        "The prompt has {count:,} characters, far past the context of {context:,} tokens. Shorten it.",
        count=len(text),
        context=context,
    )


def _encode(text: str, vocabulary: Vocabulary, context: int) -> list[int]:
    ids = _encode_within(text, vocabulary, context)
    if ids is None:
        raise _far_too_long(text, context)
    if len(ids) >= context:
        raise ContextOverflowError(
            "The prompt has {count:,} tokens, which leaves no room in the context of {context:,}. "
            "Shorten it, or run the model with a larger context.",
            count=len(ids),
            context=context,
        )
    if not ids:
        raise InvalidRequestError("The prompt is empty. Write something for the model to continue.")
    return ids


def _newest_turns(request: ChatRequest, renderer: Renderer, vocabulary: Vocabulary, budget: int) -> tuple[Turn, ...]:
    """The system prompt and the newest whole turns that fit in `budget`; at the least, the last turn."""
    messages = request.messages
    system_count = next((index for index, turn in enumerate(messages) if turn.role != "system"), len(messages))
    later_starts = (index for index in range(system_count + 1, len(messages)) if messages[index].role == "user")
    starts = [system_count, *later_starts]

    def without(turns: int) -> tuple[Turn, ...]:
        return messages[:system_count] + messages[starts[turns] :]

    def fits(turns: int) -> bool:
        ids = _encode_within(_render(renderer, request, without(turns)), vocabulary, budget)
        return ids is not None and len(ids) <= budget

    if len(starts) == 1 or fits(0):
        return messages
    last = len(starts) - 1
    fewest = bisect_left(range(last), True, lo=1, key=fits)
    # Dropping a turn voids the cached prefix, so go in strides of up to a quarter of what is kept.
    stride = 1 << max(0, (len(starts) - fewest).bit_length() - 3)
    return without(min(last, -(-fewest // stride) * stride))
