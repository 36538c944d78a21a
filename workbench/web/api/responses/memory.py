"""Recent responses, which a later request names in place of sending them again.

All visitors share it, so nothing lists or searches it: an entry is found only by the random id that the server gave it.
"""

import json
from collections import OrderedDict
from typing import Any

from workbench.prompts.request import InvalidRequestError
from workbench.web.api.streaming import Payload

CONVERSATION_BYTES = 8_000_000
ITEM_BYTES = 2_000_000
# What an entry takes besides its text.
_ENTRY_BYTES = 250


class _Recent:
    """Values as JSON, of which the least recently used leave first."""

    def __init__(self, room: int) -> None:
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._room = room
        self._largest = room // 2

    def put(self, key: str, value: object) -> bool:
        data = json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")
        if key in self._entries or len(data) > self._largest:
            return key in self._entries
        self._entries[key] = data
        self._room -= len(data) + _ENTRY_BYTES
        while self._room < 0:
            self._room += len(self._entries.popitem(last=False)[1]) + _ENTRY_BYTES
        return True

    def get(self, key: object) -> Any:
        if not isinstance(key, str) or key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return json.loads(self._entries[key])


class ResponseMemory:
    """Used only from the server's event loop."""

    def __init__(self) -> None:
        # Apart, so that a few conversations with pictures do not push out everyone's short replies.
        self._conversations, self._items = _Recent(CONVERSATION_BYTES), _Recent(ITEM_BYTES)

    def keep(self, asked: list[Payload], response: Payload) -> bool:
        """Whether there was room for the whole conversation. Ids that came with `asked` are never used as keys."""
        output = [_without_logprobs(item) for item in response["output"]]
        for item in output:
            self._items.put(item["id"], item)
        return self._conversations.put(response["id"], [*asked, *output])

    def conversation(self, previous: str | None, items: list[Payload]) -> list[Payload]:
        """All that a request stands for: what led to the `previous` response, its output, and these items in full."""
        earlier = self._conversations.get(previous) if previous else []
        if earlier is None:
            raise _forgotten("previous_response_id")
        found: dict[str, Payload] = {}
        return [*earlier, *(self._item(item.get("id"), found) if _is_reference(item) else item for item in items)]

    def _item(self, key: Any, found: dict[str, Payload]) -> Payload:
        item: Payload | None = self._items.get(key)
        if item is None:
            raise _forgotten("item_reference")
        if found.setdefault(key, item) is not item:  # or a short request could stand for gigabytes
            raise InvalidRequestError("{name} refers to one item twice. Send each once.", name="input")
        return item


def _is_reference(item: Payload) -> bool:
    return item.get("type") == "item_reference" or [name for name in item if item[name] is not None] == ["id"]


def _without_logprobs(item: Payload) -> Payload:
    parts = [{"type": part["type"], "text": part["text"]} for part in item.get("content", ())]
    return item | {"content": parts} if parts else item


def _forgotten(name: str) -> InvalidRequestError:
    return InvalidRequestError(
        "{name} names nothing that this server holds. It keeps only recent responses, and none after a restart. "
        "Set store to false, and send the whole conversation.",
        name=name,
    )
