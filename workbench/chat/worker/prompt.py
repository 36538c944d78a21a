"""From a request to the token ids that the model is given, leaving out old turns where that is allowed."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.chat.contract import ChatRequest, ContextOverflowError, InvalidRequestError, Turn
from workbench.chat.text_stream import REASONING_TAGS, open_reasoning_tag
from workbench.chat.worker.backend import Vocabulary
from workbench.chat.worker.grammar import reply_grammar
from workbench.errors import WorkbenchError

# No real text packs this many characters into a token, so a longer prompt is refused without tokenizing it.
_MOST_CHARACTERS_PER_TOKEN = 64


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    dropped_messages: int = 0
    opened_reasoning: str | None = None
    may_reason: bool = False
    """Whether the reply may start with reasoning, which is then told apart from its text."""
    grammar: str | None = None


def build_prompt(request: ChatRequest, vocabulary: Vocabulary, context: int) -> Prompt:
    """The prompt, with room for at least one token of reply."""
    if request.prompt is not None:
        grammar = reply_grammar(request.format) if request.format else None
        return Prompt(_encode(request.prompt, vocabulary, context), grammar=grammar)
    messages = request.messages
    if request.drop_old_turns:
        reply_room = min(request.max_tokens or context, context // 4)
        messages = _newest_turns(request, vocabulary, context - reply_room)
    text = render(messages, vocabulary, request.thinking)
    opened = open_reasoning_tag(text)
    prompt = Prompt(_encode(text, vocabulary, context), len(request.messages) - len(messages), opened, may_reason=True)
    if not request.format:
        return prompt
    tag = opened or _reasoning_tag(request, vocabulary)
    return replace(prompt, may_reason=bool(tag), grammar=reply_grammar(request.format, tag, opened=bool(opened)))


def _reasoning_tag(request: ChatRequest, vocabulary: Vocabulary) -> str | None:
    """The marker that this model would open its reasoning with, if it reasons."""
    if request.thinking is False or not vocabulary.template:
        return None
    return next((tag for tag, closing in REASONING_TAGS.items() if closing in vocabulary.template.source), None)


def render(
    messages: Sequence[Turn], vocabulary: Vocabulary, thinking: bool | None = None, *, generation_prompt: bool = True
) -> str:
    if vocabulary.template is None:
        raise InvalidRequestError(
            "This model has no chat template. Load its instruct version, or send plain text to /v1/completions."
        )
    plain = [turn.to_message() for turn in messages]
    try:
        return vocabulary.template.render(plain, thinking=thinking, generation_prompt=generation_prompt)
    except WorkbenchError as error:
        raise InvalidRequestError.of(error.message) from error


def _encode(text: str, vocabulary: Vocabulary, context: int) -> list[int]:
    if len(text) > context * _MOST_CHARACTERS_PER_TOKEN:
        raise ContextOverflowError(
            "The prompt has {count:,} characters, far past the context of {context:,} tokens. Shorten it.",
            count=len(text),
            context=context,
        )
    ids = vocabulary.encode_prompt(text)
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


def _newest_turns(request: ChatRequest, vocabulary: Vocabulary, budget: int) -> tuple[Turn, ...]:
    """The system prompt and the newest whole turns that fit in `budget`; at the least, the last turn."""
    messages = request.messages
    system_count = next((index for index, turn in enumerate(messages) if turn.role != "system"), len(messages))
    later_starts = (index for index in range(system_count + 1, len(messages)) if messages[index].role == "user")
    starts = [system_count, *later_starts]

    def without(turns: int) -> tuple[Turn, ...]:
        return messages[:system_count] + messages[starts[turns] :]

    def fits(turns: int) -> bool:
        text = render(without(turns), vocabulary, request.thinking)
        return len(text) <= budget * _MOST_CHARACTERS_PER_TOKEN and len(vocabulary.encode_prompt(text)) <= budget

    if len(starts) == 1 or fits(0):
        return messages
    last = len(starts) - 1
    fewest = bisect_left(range(last), True, lo=1, key=fits)
    # Dropping a turn voids the cached prefix, so go in strides of up to a quarter of what is kept.
    stride = 1 << max(0, (len(starts) - fewest).bit_length() - 3)
    return without(min(last, -(-fewest // stride) * stride))
