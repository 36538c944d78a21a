"""Tokens' probabilities in OpenAI's two shapes."""

import codecs
from collections.abc import Sequence

from workbench.engines.events import TokenLogprob
from workbench.web.api.streaming import Payload

# JSON has no infinity; this is what OpenAI sends for a token that cannot occur.
_IMPOSSIBLE = -9999.0


def token_entries(tokens: Sequence[TokenLogprob]) -> list[Payload]:
    """As chat completions and the Responses protocol list them."""
    return [_entry(token) | {"top_logprobs": [_entry(other) for other in token.alternatives]} for token in tokens]


class TokenColumns:
    """As text completions list them. One instance follows one reply, to count its characters from chunk to chunk."""

    def __init__(self, prompt: str) -> None:
        self._offset = len(prompt)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def __call__(self, tokens: Sequence[TokenLogprob]) -> Payload:
        offsets = []
        for token in tokens:
            offsets.append(self._offset)
            self._offset += len(self._decoder.decode(token.token))
        return {
            "tokens": [_spelled(token) for token in tokens],
            "token_logprobs": [_finite(token) for token in tokens],
            "top_logprobs": [{_spelled(one): _finite(one) for one in (*token.alternatives, token)} for token in tokens],
            "text_offset": offsets,
        }


def _entry(token: TokenLogprob) -> Payload:
    return {"token": _spelled(token), "logprob": _finite(token), "bytes": list(token.token)}


def _spelled(token: TokenLogprob) -> str:
    """Part of a character is written as escapes, so that two such tokens stay apart as keys."""
    return token.token.decode(errors="backslashreplace")


def _finite(token: TokenLogprob) -> float:
    return max(token.logprob, _IMPOSSIBLE)
