"""Holding a reply to a grammar with llguidance: which tokens may come next, and which must.

The grammar sees each token as the bytes that the reply would show, so what it accepts is what the caller gets.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from workbench.core.text import clean_text
from workbench.engines.worker.backend import Vocabulary
from workbench.prompts import lark
from workbench.prompts.request import InvalidRequestError

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# Goes before text that is encoded, and takes the BOS and the leading space that a tokenizer may add.
_SENTINEL = "\x02"
# llguidance's mark on a token that is no text.
_NOT_TEXT = b"\xff"


class Constraint:
    """One reply's place in its grammar."""

    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher

    @property
    def complete(self) -> bool:
        """Whether nothing but the end can follow."""
        return self._matcher.is_stopped()

    def allowed(self, size: int) -> NDArray[np.bool_]:
        packed = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)

    def forced(self) -> list[int]:
        """The tokens that must come next, whatever the model thinks."""
        tokens = self._matcher.compute_ff_tokens()
        self._check()
        return tokens

    def allowed_start(self, draft: Sequence[int]) -> list[int]:
        return list(draft[: self._matcher.validate_tokens(list(draft))])

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        # A matcher that has failed allows only the end, which would pass for a finished reply.
        if self._matcher.is_error():
            raise InvalidRequestError(
                "The reply could not be held to its format: {reason}. Make the format simpler.",
                reason=lark.reason(self._matcher.get_error()),
                name="response_format",
            )


class ConstraintCompiler:
    """One model's. Its table of tokens takes a moment and some memory, so it is built on first use."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def compile(self, grammar: str) -> Constraint:
        from llguidance import LLMatcher, LLParserLimits

        # The limits count work and not seconds. They give up on a grammar within about a second.
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, clean_text(grammar), log_level=0, limits=limits)
        if matcher.is_error():
            raise InvalidRequestError(
                "{name} or a tool's schema cannot be enforced: {reason}. Change or remove that part.",
                name="response_format",
                reason=lark.reason(matcher.get_error()),
            )
        return Constraint(matcher)

    @cached_property
    def _tokenizer(self) -> "LLTokenizer":
        from llguidance import LLTokenizer, TokenizerWrapper

        if not self._vocabulary.end_ids:
            raise InvalidRequestError("This model has no end token, so its replies cannot be held to a format.")
        return LLTokenizer(TokenizerWrapper(_TokenTable(self._vocabulary)), eos_token=sorted(self._vocabulary.end_ids))


class _TokenTable:
    """A vocabulary in the shape that llguidance asks for."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._sentinel_length = len(vocabulary.encode_prompt(_SENTINEL))
        self.bos_token_id, self.eos_token_id = None, min(vocabulary.end_ids)
        pieces = (b"" if token in vocabulary.end_ids else vocabulary.piece(token) for token in range(vocabulary.size))
        self.tokens = [piece or _NOT_TEXT + b"<%d>" % token for token, piece in enumerate(pieces)]
        self._single_bytes = {piece[0]: token for token, piece in enumerate(self.tokens) if len(piece) == 1}

    def __call__(self, data: bytes) -> list[int]:
        try:
            ids = self._vocabulary.encode_prompt(_SENTINEL + data.decode(errors="replace"))[self._sentinel_length :]
        except InvalidRequestError:
            ids = []
        if b"".join(self.tokens[token] for token in ids) == data:
            return ids
        # The text spells a control token, or the tokenizer has normalized it.
        return [self._single_bytes.get(byte, self.eos_token_id) for byte in data]
