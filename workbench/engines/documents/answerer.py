"""An index as a model: a conversation goes in, and out come a quotation, its source and a verdict."""

import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from pathlib import Path

from workbench.core.memory import release_freed_memory
from workbench.core.progress import OnProgress
from workbench.documents.search import MAX_QUESTION_CHARACTERS, Found, Search
from workbench.documents.store import IndexFile
from workbench.engines.contract import ContextOverflowError, EngineInfo
from workbench.engines.documents.parts import Part, TextEmbedder, open_reranker, open_writer
from workbench.engines.documents.writer import source_of, write_answer
from workbench.engines.events import Accepted, Event, Finished, Source, Text, Verdict
from workbench.errors import WorkbenchError
from workbench.models.formats.index_file import Role
from workbench.prompts.request import ChatRequest, InvalidRequestError, Request
from workbench.speech.names import names_in

_SUGGESTIONS = 3
_PASSAGES_FOR_NAMES = 500  # so that a large index starts as quickly


class IndexAnswerer:
    def __init__(self, path: Path, parts: Mapping[Role, Part], progress: OnProgress) -> None:
        with ExitStack() as stack:
            index = stack.enter_context(IndexFile(path))
            embedder = TextEmbedder(parts["embedder"], stack, progress)
            if not embedder.made(index.header.probe):
                raise WorkbenchError(
                    "{model} is no longer the model that {name} was made with. Index the documents again.",
                    model=embedder.name,
                    name=path.name,
                )
            self._reranker = open_reranker(parts["reranker"], progress)
            self._writer = open_writer(parts["writer"], stack, progress) if "writer" in parts else None
            self._search = Search(index, embedder.question, self._reranker.score)
            self._search.find("ready")  # read the vectors in now, so that the first visitor does not wait for the disk
            passages = index.passages(count=_PASSAGES_FOR_NAMES)
            names = names_in(text for passage in passages for text in (*passage.headings[-1:], passage.text))
            self._opened = stack.pop_all()
        release_freed_memory()
        self.info = EngineInfo(
            engine="documents",
            model=path.name,
            slots=1,
            generates_tokens=False,
            reranks=True,
            names=names,
            path=str(path),
        )

    def answer(self, request: Request) -> Generator[Event, None, None]:
        if not isinstance(request, ChatRequest):
            yield from self._reranker.answer(request)
            return
        started, header = time.perf_counter(), self._search.index.header
        questions = _questions_in(request)
        yield Accepted()
        found = self._search.answer(questions)
        declined = found.confidence < header.threshold
        sources: tuple[Source, ...] = ()
        if declined:
            text = header.decline
        elif self._writer:
            text, sources = yield from write_answer(self._writer, questions, found)
        else:
            text, sources = found.quotation, (source_of(found.passages[0], found.quoted),)
        suggestions = _nearest_headings(found) if declined else ()
        yield Text(text)
        yield Verdict(declined=declined, confidence=found.confidence, sources=sources, suggestions=suggestions)
        yield Finished(
            finish_reason="stop",
            prompt_tokens=0,
            cached_tokens=0,
            completion_tokens=0,
            first_token_seconds=time.perf_counter() - started,
        )

    def close(self) -> None:
        self._opened.close()


def _questions_in(request: ChatRequest) -> list[str]:
    if request.format or request.tool_choice == "required" or request.required_tool:
        raise InvalidRequestError(
            "An index answers in its documents' words, so it takes no reply format and calls no tool.",
            name="response_format",
        )
    asked = [request.prompt] if request.prompt else [turn.content for turn in request.messages if turn.role == "user"]
    if not (asked and asked[-1].strip()):
        raise InvalidRequestError("There is no question to look up. Type one.", name="messages")
    if len(asked[-1]) > MAX_QUESTION_CHARACTERS:
        raise ContextOverflowError(
            "A question may have at most {limit:,} characters. Ask it more briefly.", limit=MAX_QUESTION_CHARACTERS
        )
    return [question[:MAX_QUESTION_CHARACTERS] for question in asked]


def _nearest_headings(found: Found) -> tuple[str, ...]:
    return tuple(dict.fromkeys(passage.headings[-1] for passage in found.passages if passage.headings))[:_SUGGESTIONS]
