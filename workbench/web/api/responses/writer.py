"""A reply as a response: a list of output items, each of which is opened, grown and closed in a stream."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from workbench.engines.events import (
    Accepted,
    CallPart,
    Event,
    Finished,
    Logprobs,
    Reasoning,
    Text,
    TokenLogprob,
    Verdict,
)
from workbench.engines.reply import Completion
from workbench.web.api.logprobs import token_entries
from workbench.web.api.streaming import Payload, Writer


class ResponseWriter(Writer):
    """Events share the response's own dictionaries, so each must be framed before the next is asked for."""

    def __init__(
        self, options: Payload, model: str, namespaced: Mapping[str, Payload], keep: Callable[[Payload], bool] | None
    ) -> None:
        """`keep` is given the response when it ends, however it ends, and says whether it was stored."""
        self._namespaced, self._keep = namespaced, keep
        self._items: list[Payload] = []
        self._open: list[int] = []
        self._calls: dict[int, int] = {}
        """From a call's index to its item's."""
        self._unsent_tokens: list[TokenLogprob] = []
        self._sent = 0
        self._response: Payload = options | {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "store": keep is not None,
            "status": "in_progress",
            "output": self._items,
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }

    def whole(self, completions: Sequence[Completion]) -> Payload:
        (completion,) = completions
        assert completion.finished
        events: list[Event] = [Reasoning(completion.reasoning)] if completion.reasoning else []
        if completion.text:
            events += [Logprobs(tuple(completion.logprobs)), Text(completion.text)]
        events += [CallPart(index, one.arguments, one.name, one.id) for index, one in enumerate(completion.tool_calls)]
        for event in (*events, completion.finished):
            list(self.chunks(0, event))  # building the stream builds the response
        return self._response

    def chunks(self, index: int, event: Event) -> Iterator[Payload]:
        match event:
            case Accepted():
                yield _event("created", response=self._response)
                yield _event("in_progress", response=self._response)
            case Logprobs(tokens):
                self._unsent_tokens += tokens
            case Reasoning(text):
                yield from self._add_text("reasoning", text)
            case Text(text):
                yield from self._add_text("message", text)
            case CallPart():
                yield from self._add_to_call(event)
            case Verdict():
                self._response |= event.summary()
            case Finished():
                yield from self._finish(event)

    def failure(self, body: Payload) -> Iterator[Payload]:
        error = body["error"]
        # Clients look for the error in one of three places.
        yield error | body | {"type": "error"}
        self._response |= {"status": "failed", "error": {"code": "server_error", "message": error["message"]}}
        self._store()
        yield _event("failed", response=self._response)

    def frame(self, payload: Payload) -> bytes:
        numbered = payload | {"sequence_number": self._sent}
        self._sent += 1
        return b"event: %s\n%s" % (payload["type"].encode(), super().frame(numbered))

    def _add_text(self, kind: str, text: str) -> Iterator[Payload]:
        if not self._items or self._items[-1]["type"] != kind:
            yield from self._close_items("completed")
            yield from self._open_text_item(kind)
        index = len(self._items) - 1
        part = self._items[index]["content"][0]
        part["text"] += text
        tokens, self._unsent_tokens = token_entries(self._unsent_tokens), []
        delta = _event(f"{part['type']}.delta", **self._place(index), content_index=0, delta=text)
        if kind == "message":
            part["logprobs"] += tokens
            delta["logprobs"] = tokens
        yield delta

    def _open_text_item(self, kind: str) -> Iterator[Payload]:
        item: Payload
        part: Payload
        if kind == "message":
            item = {"id": _new_id("msg"), "type": kind, "role": "assistant", "content": []}
            part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        else:
            item = {"id": _new_id("rs"), "type": kind, "summary": [], "content": []}
            part = {"type": "reasoning_text", "text": ""}
        yield self._open_item(item)
        item["content"].append(part)
        yield _event("content_part.added", **self._place(len(self._items) - 1), content_index=0, part=part)

    def _add_to_call(self, piece: CallPart) -> Iterator[Payload]:
        self._unsent_tokens = []  # the protocol has no place for a call's probabilities
        if piece.index not in self._calls:
            # Earlier calls stay open: a remote server may send the pieces of several in turn.
            if self._items and self._items[-1]["type"] != "function_call":
                yield from self._close_items("completed")
            self._calls[piece.index] = len(self._items)
            call = {"id": _new_id("fc"), "type": "function_call", "call_id": piece.id, "arguments": ""}
            yield self._open_item(call | self._namespaced.get(piece.name, {"name": piece.name}))
        if piece.arguments:
            index = self._calls[piece.index]
            self._items[index]["arguments"] += piece.arguments
            yield _event("function_call_arguments.delta", **self._place(index), delta=piece.arguments)

    def _open_item(self, item: Payload) -> Payload:
        item["status"] = "in_progress"
        self._open.append(len(self._items))
        self._items.append(item)
        return _event("output_item.added", output_index=self._open[-1], item=item)

    def _close_items(self, status: str) -> Iterator[Payload]:
        closing, self._open = self._open, []
        for index in closing:
            item, place = self._items[index], self._place(index)
            if item["type"] == "function_call":
                yield _event("function_call_arguments.done", **place, name=item["name"], arguments=item["arguments"])
            else:
                (part,) = item["content"]
                whole = {name: part[name] for name in ("text", "logprobs") if name in part}
                yield _event(f"{part['type']}.done", **place, content_index=0, **whole)
                yield _event("content_part.done", **place, content_index=0, part=part)
            item["status"] = status
            yield _event("output_item.done", output_index=index, item=item)

    def _finish(self, finished: Finished) -> Iterator[Payload]:
        if not self._items:  # an empty reply is still a message
            yield from self._open_text_item("message")
        status = "completed" if finished.finish_reason in ("stop", "tool_calls") else "incomplete"
        yield from self._close_items(status)
        usage = {
            "input_tokens": finished.prompt_tokens,
            "input_tokens_details": {"cached_tokens": finished.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": finished.completion_tokens,
            # Clients insist on this field. Engines do not count reasoning apart from the rest.
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": finished.prompt_tokens + finished.completion_tokens,
        }
        self._response |= {"status": status, "usage": usage if finished.exact else usage | {"estimated": True}}
        if finished.finish_reason == "length":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._store()
        # Never response.incomplete: after it the openai package gives no final response at all.
        yield _event("completed", response=self._response)

    def _store(self) -> None:
        if self._keep:
            self._response["store"] = self._keep(self._response)

    def _place(self, index: int) -> Payload:
        return {"item_id": self._items[index]["id"], "output_index": index}


def _event(kind: str, /, **fields: object) -> Payload:
    return {"type": f"response.{kind}", **fields}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
