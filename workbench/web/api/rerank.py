"""Reranking, in the protocol that Cohere, Jina, vLLM and llama-server share."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, PositiveInt
from starlette.responses import Response

from workbench.chat.service import ChatService
from workbench.engines.reply import Completion
from workbench.prompts.request import RerankRequest
from workbench.web.api.bodies import Body
from workbench.web.api.streaming import Answer, Payload, Writer


class Document(BaseModel):
    text: str


class RerankBody(Body):
    query: str
    documents: list[str | Document]
    model: str | None = None
    top_n: PositiveInt | None = None
    return_documents: bool | None = None


def router(chat: ChatService) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.post("/rerank")
    async def rerank(body: RerankBody) -> Response:
        """The documents in order of how well they answer the query, best first."""
        body.refuse_unsupported()
        request = RerankRequest(body.query, tuple(one if isinstance(one, str) else one.text for one in body.documents))
        writer = _RerankWriter(chat.model_name(body.model), body.top_n, request.texts if body.return_documents else ())
        return Answer(chat, [request], writer, stream=False, model=body.model)

    return routes


@dataclass
class _RerankWriter(Writer):
    model: str
    top_n: int | None
    returned_texts: Sequence[str]

    def whole(self, completions: Sequence[Completion]) -> Payload:
        (completion,) = completions
        assert completion.finished
        ranked = sorted(enumerate(completion.scores), key=lambda entry: -entry[1])[: self.top_n]
        results: list[Payload] = [{"index": index, "relevance_score": score} for index, score in ranked]
        if self.returned_texts:
            for result in results:
                result["document"] = {"text": self.returned_texts[result["index"]]}
        tokens = completion.finished.prompt_tokens
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": self.model, "results": results, "usage": usage}
