"""Having a chat model word the answer from the passages that the search found."""

import json
from collections.abc import Generator, Sequence

from workbench.documents.follow_ups import earlier_question
from workbench.documents.passages import Passage
from workbench.documents.quoting import Quote, sentences_of
from workbench.documents.search import Found
from workbench.documents.store import with_headings
from workbench.engines.contract import Engine
from workbench.engines.events import Event, Source, Text
from workbench.engines.reply_check import check_reply
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling

_PASSAGES = 3
_ANSWER_CHARACTERS = 300
_MOST_TOKENS = 1024
_SYSTEM = (
    "Answer the question from the passages alone, in the question's language. Reply in JSON. "
    'As "quote", copy the sentence that holds the answer. As "answer", give the answer in one short sentence.'
)


def source_of(quote: Quote) -> Source:
    passage, quoted = quote.passage, (quote.start, quote.end) if quote.text else None
    heading = " › ".join(passage.headings)
    return Source(file=passage.document, text=passage.text, page=passage.page, heading=heading, quoted=quoted)


def write_answer(
    writer: Engine, questions: Sequence[str], found: Found
) -> Generator[Event, None, tuple[str, tuple[Source, ...]]]:
    """Returns the answer with its quotation, and the passages that the writer read, with the quoted one first."""
    passages = list(dict.fromkeys([*(quote.passage for quote in found.quotes), *found.passages[:_PASSAGES]]))
    quotable = {quote.text: quote for passage in reversed(passages) for quote in sentences_of(passage)}
    request = _request(questions, passages, list(quotable))
    with writer.submit(request) as reply:
        for _ in reply:
            yield Text("")  # a request can be cancelled only between events
    if not (reply.completion.finished and reply.completion.finished.finish_reason == "stop"):
        return found.quotation, tuple(map(source_of, found.quotes))  # its context ran out
    check_reply(request, reply.completion)  # a server may ignore the schema
    written = json.loads(reply.completion.text)
    quote = quotable[written["quote"]]
    unquoted = [Quote(passage, 0, 0) for passage in passages if passage != quote.passage]
    return f"{written['answer'].strip()}\n\n“{quote.text}”", tuple(map(source_of, [quote, *unquoted]))


def _request(questions: Sequence[str], passages: Sequence[Passage], sentences: list[str]) -> ChatRequest:
    """The grammar allows only a whole sentence as the quotation, and no quotation marks anywhere else."""
    answer = {"type": "string", "pattern": f'^[^"“”「」]{{1,{_ANSWER_CHARACTERS}}}$'}
    schema = {
        "type": "object",
        "properties": {"quote": {"type": "string", "enum": sentences}, "answer": answer},
        "required": ["quote", "answer"],
        "additionalProperties": False,
    }
    question = " ".join(filter(None, [earlier_question(questions), questions[-1]]))
    content = "\n\n".join(["Passages:", *map(with_headings, passages), f"Question: {question}"])
    return ChatRequest(
        messages=(Turn("system", _SYSTEM), Turn("user", content)),
        format=ReplyFormat(schema=schema),
        sampling=Sampling(temperature=0.0),
        max_tokens=_MOST_TOKENS,
        thinking=False,
        one_off=True,
    )
