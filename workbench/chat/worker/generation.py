"""One reply in the making: its tokens so far, how the next is picked, and when it ends."""

import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.chat.contract import ChatRequest, Finished, FinishReason, Reasoning, Text, decode_rate
from workbench.chat.text_stream import TextStream
from workbench.chat.worker.backend import Backend
from workbench.chat.worker.drafting import Drafter
from workbench.chat.worker.prompt import Prompt
from workbench.chat.worker.sampling import Sampler
from workbench.core.steplog import RequestRecord


class Generation:
    def __init__(self, number: int, request: ChatRequest, prompt: Prompt, backend: Backend, arrived: float) -> None:
        self.number = number
        self.tokens = list(prompt.ids)
        self.prompt_tokens = len(prompt.ids)
        self.cached_tokens = 0
        self.sampler = Sampler(request.sampling.over(backend.capabilities.sampling))
        self.drafter = Drafter()
        self.finish_reason: FinishReason | None = None
        self.arrived = arrived
        self.started: float | None = None
        self._first_token: float | None = None
        self._last_token = arrived
        self._vocabulary = backend.vocabulary
        self._end_ids = frozenset() if request.ignore_end else backend.vocabulary.end_ids
        self._text = TextStream(request.stop, split_reasoning=request.prompt is None, opened=prompt.opened_reasoning)
        context = backend.capabilities.context
        self._length_limit = min(context, self.prompt_tokens + (request.max_tokens or context))

    @property
    def completion_tokens(self) -> int:
        return len(self.tokens) - self.prompt_tokens

    @property
    def room(self) -> int:
        """How many more tokens may be generated."""
        return self._length_limit - len(self.tokens)

    def advance(self, logits: NDArray[np.float32], draft: Sequence[int]) -> list[Text | Reasoning]:
        """Sample from each row in turn, for as long as the samples equal the draft that the rows assume.

        Every token is sampled from the model's own logits, so drafting does not change what is generated.
        """
        events = []
        for row, assumed in zip(logits, (*draft, None), strict=True):
            token = self.sampler.sample(row, self.tokens)
            events += self._append(token)
            if self.finish_reason or token != assumed:
                break
        self._last_token = time.time()
        self._first_token = self._first_token or self._last_token
        rate = decode_rate(self.completion_tokens, self._last_token - self._first_token)
        return [type(event)(event.text, rate) for event in events]

    def _append(self, token: int) -> list[Text | Reasoning]:
        self.tokens.append(token)
        ended = token in self._end_ids
        events = [] if ended else self._text.add(self._vocabulary.piece(token))
        if ended or self._text.stopped:
            self.finish_reason = "stop"
        elif not self.room:
            self.finish_reason = "length"
        return events

    def finish(self, reason: FinishReason) -> list[Text | Reasoning | Finished]:
        first, started = self._first_token, self.started
        finished = Finished(
            finish_reason=reason,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            completion_tokens=self.completion_tokens,
            first_token_seconds=first - self.arrived if first else None,
            prefill_seconds=first - started if first and started else None,
            decode_seconds=self._last_token - first if first else None,
        )
        return [*self._text.finish(), finished]

    def record(self, reason: str) -> RequestRecord:
        return RequestRecord(
            id=self.number,
            arrived=self.arrived,
            started=self.started,
            first_token=self._first_token,
            ended=time.time(),
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            completion_tokens=self.completion_tokens,
            finish_reason=reason,
        )
