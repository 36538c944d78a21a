"""A local engine whose model generates no tokens: it shouts the question back, a word at a time."""

import itertools

from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, Finished, Text


class Shouter:
    info = EngineInfo(engine="shouting", model="", slots=1)

    def answer(self, request):
        question = request.messages[-1].content
        words = {"for ever": itertools.repeat("a"), "fail": map(str, (1 / 0 for _ in "a"))}.get(
            question, question.split()
        )
        yield Accepted()
        yield from (Text(word.upper()) for word in words)
        yield Finished(finish_reason="stop", prompt_tokens=0, cached_tokens=0, completion_tokens=0)

    def close(self):
        pass


def load(prepared, settings, progress):
    return Shouter()
