"""Who may reuse computed tokens. What was reused shows in the counts and the timing, so it must not be a stranger's.

Each sequence in the cache lists keys, with how many of its tokens each one opens. A request holds the key of its own
`cache_key`, and one for each reply in its conversation, which only someone who knows all up to that reply can make.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress

from workbench.prompts.messages import ToolCall, Turn
from workbench.prompts.request import ChatRequest

EVERYONE = b"everyone"


class ReuseKeys:
    def __init__(self, request: ChatRequest) -> None:
        self._hash = hashlib.sha256(ascii(request.cache_key).encode())
        self.standing: bytes | None = EVERYONE
        """Opens all of the request's tokens, from the moment that they are computed."""
        if request.private:
            self.standing = self._hash.digest() if request.cache_key else None
        self.held = {self.standing} if self.standing else set()
        self._is_conversation = request.private and bool(request.messages)
        if self._is_conversation:
            self._hash.update(ascii([request.tool_choice == "none", *map(repr, request.tools)]).encode())
            for turn in request.messages:
                self._hash.update(_spelled(turn))
                if turn.role == "assistant":
                    self.held.add(self._hash.digest())

    def after_reply(self, text: str, calls: Sequence[ToolCall]) -> bytes | None:
        """The key that the next turn will hold. An empty reply earns none, or a guessed prompt could be tested."""
        if not (self._is_conversation and (text.strip() or calls)):
            return None
        following = self._hash.copy()
        following.update(_spelled(Turn("assistant", text, tool_calls=tuple(calls))))
        return following.digest()


def _spelled(turn: Turn) -> bytes:
    """Without what clients change when they send a reply back: reasoning, ids, and spacing."""
    calls = [(call.name, _tidy(call.arguments)) for call in turn.tool_calls]
    pictures = [hashlib.sha256(picture.data).digest() for picture in turn.pictures]
    return ascii((turn.role, turn.content.strip(), calls, pictures)).encode()


def _tidy(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments
