"""From a rendered prompt and its pictures to token ids, giving up early on what is far too long."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.engines.contract import ContextOverflowError
from workbench.engines.worker.backend import Vocabulary
from workbench.engines.worker.vision import Tile, Vision
from workbench.prompts.messages import Picture
from workbench.prompts.request import InvalidRequestError

# No real text packs this many characters into a token, so a longer prompt is refused without tokenizing it.
_MOST_CHARACTERS_PER_TOKEN = 64
_USUAL_CHARACTERS_PER_TOKEN = 8
# A cut through a marker or a word turns one token into several.
_CUT_TOKENS = 64


class Rendered(NamedTuple):
    texts: Sequence[str]
    pictures: Sequence[Picture] = ()
    """One between each two texts."""


class Tokenized(NamedTuple):
    ids: list[int]
    tiles: list[Tile]


@dataclass(frozen=True)
class Tokenizer:
    vocabulary: Vocabulary
    vision: Vision[Any] | None

    def fitting(self, rendered: Rendered, context: int) -> Tokenized:
        """Refuses a prompt that leaves no room for a reply."""
        tokenized = self.unless_far_too_long(rendered, context)
        if len(tokenized.ids) >= context:
            raise ContextOverflowError(
                "The prompt has {count:,} tokens, which leaves no room in the context of {context:,}. "
                "Shorten it, or run the model with a larger context.",
                count=len(tokenized.ids),
                context=context,
            )
        if self.vision and self.pictures_are_late(tokenized):
            raise ContextOverflowError(
                "This model takes pictures only within the first {limit:,} tokens of a prompt. "
                "Start a new conversation, or send fewer pictures or less text before them.",
                limit=self.vision.picture_limit,
            )
        if not tokenized.ids:
            raise InvalidRequestError("The prompt is empty. Write something for the model to continue.")
        return tokenized

    def pictures_are_late(self, tokenized: Tokenized) -> bool:
        limit = self.vision.picture_limit if self.vision else None
        return limit is not None and min(tokenized.ids[limit:], default=0) < 0

    def unless_far_too_long(self, rendered: Rendered, context: int) -> Tokenized:
        if tokenized := self.within(rendered, 2 * context):
            return tokenized
        if rendered.pictures:
            raise ContextOverflowError(
                "The prompt and its {count:,} pictures are far past the context of {context:,} tokens. Send fewer.",
                count=len(rendered.pictures),
                context=context,
            )
        raise ContextOverflowError(
            "The prompt has {count:,} characters, far past the context of {context:,} tokens. Shorten it.",
            count=len(rendered.texts[0]),
            context=context,
        )

    def within(self, rendered: Rendered, limit: int) -> Tokenized | None:
        """None as soon as a beginning is seen to pass the limit. What is returned may still pass it."""
        ids, tiles = self._text_within(rendered.texts[0], limit), []
        for picture, text in zip(rendered.pictures, rendered.texts[1:], strict=True):
            if not self.vision:
                raise InvalidRequestError(
                    "This model cannot see pictures. Load a vision model; a GGUF needs its mmproj file beside it."
                )
            following = self._text_within(text, limit)
            if ids is None or following is None or len(ids) > limit:
                return None
            picture_ids, picture_tiles = self.vision.read(picture)
            ids += picture_ids + following[len(self.vocabulary.encode_prompt("")) :]  # less its BOS
            tiles += picture_tiles
        return None if ids is None else Tokenized(ids, tiles)

    def _text_within(self, text: str, limit: int) -> list[int] | None:
        """The time that llama.cpp's tokenizer takes grows with the square of the number of markers in a text."""
        if len(text) > limit * _MOST_CHARACTERS_PER_TOKEN:
            return None
        length = limit * _USUAL_CHARACTERS_PER_TOKEN
        while length < len(text):
            if len(self.vocabulary.encode_prompt(text[:length])) > limit + _CUT_TOKENS:
                return None
            length *= 2
        return self.vocabulary.encode_prompt(text)
