"""An index as a model: a conversation goes in, and out come a quotation, its source and a verdict."""

import time
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from workbench.core.memory import release_freed_memory, release_mapped_files
from workbench.core.progress import OnProgress
from workbench.documents.search import MAX_QUESTION_CHARACTERS, Found, Search
from workbench.documents.store import IndexFile
from workbench.engines.contract import ContextOverflowError, EngineInfo
from workbench.engines.documents.opening import TextEmbedder, open_reranker, open_writer
from workbench.engines.documents.parts import Part
from workbench.engines.documents.writer import source_of, write_answer
from workbench.engines.events import Accepted, Event, Finished, Source, Text, Verdict
from workbench.errors import WorkbenchError
from workbench.models.formats.index_file import Role
from workbench.prompts.request import ChatRequest, InvalidRequestError, Request

_SUGGESTIONS = 3


class IndexAnswerer:
    def __init__(self, path: Path, parts: Mapping[Role, Part], progress: OnProgress) -> None:
        with ExitStack() as stack:
            index = stack.enter_context(IndexFile(path))
            embedder = TextEmbedder(_with_one_thread(parts["embedder"]), stack, progress)
            if not embedder.made(index.header.probe):
                raise WorkbenchError(
                    "{model} is no longer the model that {name} was made with. Index the documents again.",
                    model=embedder.name,
                    name=path.name,
                )
            self._reranker = open_reranker(parts["reranker"], progress)
            self._writer = open_writer(parts["writer"], stack, progress) if "writer" in parts else None
            self._search = Search(index, embedder.question, self._reranker.score)
            self._search.answer(
                ["ready"]
            )  # read the vectors in now, so that the first visitor does not wait for the disk
            self._opened = stack.pop_all()
        release_freed_memory()
        self.info = EngineInfo(
            engine="documents",
            model=path.name,
            slots=1,
            generates_tokens=False,
            reranks=True,
            path=str(path),
            cites_sources=True,
            topics=index.header.headings,
            names=index.header.names,
        )

    def answer(self, request: Request) -> Generator[Event, None, None]:
        if not isinstance(request, ChatRequest):
            yield from self._reranker.answer(request)
            return
        started, header = time.perf_counter(), self._search.index.header
        questions = _questions_in(request)
        yield Accepted()
        found = self._search.answer(questions)
        release_mapped_files()  # or else the embedder's table of tokens would come into memory, question by question
        declined = found.confidence < header.threshold
        sources: tuple[Source, ...] = ()
        if declined:
            text = header.decline
        elif self._writer:
            text, sources = yield from write_answer(self._writer, questions, found)
        else:
            text, sources = found.quotation, tuple(map(source_of, found.quotes))
        suggestions = _nearest_headings(found, answered=not declined)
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


def _with_one_thread(part: Part) -> Part:
    """A question is embedded in milliseconds, and each further thread would take a context's memory."""
    return part._replace(settings=msgspec.structs.replace(part.settings, threads=1))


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


def _nearest_headings(found: Found, *, answered: bool) -> tuple[str, ...]:
    """Without those that the answer has just come from."""
    quoted = {heading for quote in found.quotes for heading in quote.passage.headings} if answered else set()
    nearest = dict.fromkeys(passage.headings[-1] for passage in found.passages if passage.headings)
    return tuple(heading for heading in nearest if heading not in quoted)[:_SUGGESTIONS]
