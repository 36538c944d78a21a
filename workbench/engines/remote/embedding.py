"""One request for embeddings, passed on to a remote server."""

import asyncio
import math
from array import array

import httpx
import msgspec

from workbench.engines.contract import EngineUnavailableError
from workbench.engines.events import Accepted, Finished, Vectors
from workbench.engines.remote import failures
from workbench.engines.remote.client import Client
from workbench.engines.remote.protocol import ModelCard
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError
from workbench.prompts.request import EmbeddingRequest

# The answer for this many texts stays under the client's limit on a body, even with vectors of 4,096 values.
_TEXTS_PER_CALL = 256
_CHARACTERS_PER_TOKEN = 4


class _Item(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None


class _Answer(msgspec.Struct):
    data: list[_Item]
    usage: _Usage | None = None


class EmbeddingExchange:
    def __init__(
        self, client: Client, base: httpx.URL, model: ModelCard, request: EmbeddingRequest, reply: Reply
    ) -> None:
        self._client, self._base, self._model, self._request, self._reply = client, base, model, request, reply
        self._rows: list[array[float]] = []
        self._tokens, self._exact = 0, True

    async def run(self, timeout: float) -> None:
        texts = self._request.texts
        try:
            for start in range(0, len(texts), _TEXTS_PER_CALL):
                async with asyncio.timeout(timeout):
                    await self._ask(texts[start : start + _TEXTS_PER_CALL])
        except TimeoutError:
            raise failures.stalled(self._client.address, timeout) from None

    def end(self, *, cancelled: bool, error: BaseException | None) -> None:
        if isinstance(error, WorkbenchError):
            self._reply.push(error)
        elif error:
            reason = self._client.address.hide(repr(error))
            self._reply.push(EngineUnavailableError("The request could not be sent: {reason}.", reason=reason))
        else:
            finished = Finished(
                finish_reason="cancelled" if cancelled else "stop",
                prompt_tokens=self._tokens,
                cached_tokens=0,
                completion_tokens=0,
                exact=self._exact,
            )
            self._reply.push(Accepted(), Vectors(tuple(self._rows)), finished)

    async def _ask(self, texts: tuple[str, ...]) -> None:
        body: dict[str, object] = {"model": self._model.id, "input": texts, "encoding_format": "float"}
        if self._request.dimensions:
            body["dimensions"] = self._request.dimensions
        if self._request.truncate:
            body["truncate"] = True
        async with self._client.open(self._base, "embeddings", body) as response:
            answer: _Answer = self._client.decode(await self._client.read(response), _Answer)
        if len(answer.data) != len(texts):
            raise failures.wrong_protocol(self._client.address)
        for item in sorted(answer.data, key=lambda item: item.index):
            if not (length := math.hypot(*item.embedding)):
                raise failures.wrong_protocol(self._client.address)
            self._rows.append(array("f", (value / length for value in item.embedding)))  # not every server normalizes
        if answer.usage and answer.usage.prompt_tokens:
            self._tokens += answer.usage.prompt_tokens
        else:
            self._tokens += math.ceil(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN)
            self._exact = False
