"""OpenAI's protocol for embeddings."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter
from starlette.responses import Response

from workbench.chat.service import ChatService
from workbench.engines.reply import Completion
from workbench.prompts.request import EmbeddingRequest, InvalidRequestError
from workbench.web.api.bodies import Body
from workbench.web.api.streaming import Answer, Payload, Writer


class EmbeddingsBody(Body):
    input: str | list[Any]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    truncate: bool | None = None

    def to_request(self) -> EmbeddingRequest:
        self.refuse_unsupported()
        texts = [self.input] if isinstance(self.input, str) else self.input
        if not all(isinstance(text, str) for text in texts):
            raise InvalidRequestError(
                "{name} must be a text or a list of texts. Token ids are refused, since they are another tokenizer's. "
                "In LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False.",
                name="input",
            )
        return EmbeddingRequest(tuple(texts), self.dimensions, bool(self.truncate))


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.post("/embeddings")
    async def embeddings(body: EmbeddingsBody) -> Response:
        """A vector of length 1 for each text."""
        request = body.to_request()
        writer = _EmbeddingsWriter(chat.model_name(body.model), as_base64=body.encoding_format == "base64")
        return Answer(chat, [request], writer, stream=False, model=body.model)

    return routes


@dataclass
class _EmbeddingsWriter(Writer):
    model: str
    as_base64: bool

    def whole(self, completions: Sequence[Completion]) -> Payload:
        (completion,) = completions
        assert completion.finished
        vectors = [base64.b64encode(row).decode() if self.as_base64 else row.tolist() for row in completion.vectors]
        tokens = completion.finished.prompt_tokens
        usage: Payload = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {
            "object": "list",
            "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(vectors)],
            "model": self.model,
            "usage": usage if completion.finished.exact else usage | {"estimated": True},
        }
