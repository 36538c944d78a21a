"""One reply in the making: its tokens so far, how the next is picked, and when it ends."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from workbench.core.steplog import RequestRecord
from workbench.engines.events import (
    CallPart,
    Encoding,
    Event,
    Finished,
    FinishReason,
    Logprobs,
    Reasoning,
    Text,
    TokenLogprob,
    decode_rate,
)
from workbench.engines.reply import Completion
from workbench.engines.text_stream import TextStream
from workbench.engines.worker.backend import Backend
from workbench.engines.worker.boundaries import checkpoint_lengths
from workbench.engines.worker.constraint import Constraint
from workbench.engines.worker.drafting import Drafter, StepCosts
from workbench.engines.worker.json_repeats import JsonRepeats
from workbench.engines.worker.prompt import Prompt
from workbench.engines.worker.reuse_keys import ReuseKeys
from workbench.engines.worker.sampling import Sampler, log_probabilities
from workbench.prompts.grammar_schema import for_grammar
from workbench.prompts.request import ChatRequest, InvalidRequestError
from workbench.prompts.tool_formats.schemas import Arguments

# The end of a prompt is remembered with its reply, so that the start of the next reply can be guessed too.
_LEAD_IN = 8


class Generation:
    def __init__(
        self,
        number: int,
        request: ChatRequest,
        prompt: Prompt,
        backend: Backend,
        arrived: float,
        constraint: Constraint | None = None,
        earlier_replies: deque[int] | None = None,
    ) -> None:
        """`earlier_replies` are drafted from, and this reply is added to them."""
        vocabulary, limits = backend.vocabulary, backend.capabilities
        if not all(0 <= token < vocabulary.size for token in request.logit_bias):
            raise InvalidRequestError(
                "{name} takes this model's token ids, from 0 to {last}.", name="logit_bias", last=vocabulary.size - 1
            )
        self.number = number
        self.tokens = list(prompt.ids)
        self.prompt_tokens = len(prompt.ids)
        self.cached_tokens = self._forced_tokens = 0
        self.sampler = Sampler(request.sampling.over(limits.sampling), request.logit_bias)
        self.checkpoint_lengths = checkpoint_lengths(request, prompt, backend) if limits.needs_checkpoints else set()
        self.pushed_out = 0
        self.stalled_seconds = self.encode_seconds = self.pushed_out_seconds = 0.0
        self.tiles = prompt.tiles
        self.encoding: Encoding | None = None
        """The progress that its caller was last told of."""
        # Logits shift a little with the shape of their batch, which is enough to change a seeded draw or a near tie.
        self.seeded = request.sampling.seed is not None
        self.keys = ReuseKeys(request)
        self._written = Completion()
        self._tools = {tool.name: tool for tool in request.tools}
        self._answer_schema = request.format.schema if request.format else None
        self._repeats = JsonRepeats()
        self.must_repeat_exactly = self.seeded or (self.sampler.greedy and not constraint)
        self._earlier_replies = None if self.seeded else earlier_replies
        may_quote = self.sampler.rarely_strays and not constraint
        self._drafter = Drafter(list(self._earlier_replies or ()), quotable=self.prompt_tokens if may_quote else 0)
        self.finish_reason: FinishReason | None = None
        self.arrived = arrived
        self.started: float | None = None
        self.first_token: float | None = None
        self._last_token = arrived
        self._vocabulary = vocabulary
        self._constraint = constraint
        self.one_off = request.one_off
        self._alternatives = request.logprobs
        self._end_ids = frozenset() if request.ignore_end and not constraint else vocabulary.end_ids
        free_text = prompt.shape.calls.after_text if prompt.shape.calls else not request.format
        self._text = TextStream(request.stop if free_text else (), prompt.shape)
        self._length_limit = min(limits.context, self.prompt_tokens + (request.max_tokens or limits.context))
        self._events: list[Event] = []
        self._own_task = backend.own_task if request.messages else None
        self._log_probability = 0.0
        # A trained model shows that a prompt is off topic by wanting to end at once, so its first token is scored.
        if not self._own_task:
            self._append_forced()  # these go in with the prompt

    @property
    def completion_tokens(self) -> int:
        return len(self.tokens) - self.prompt_tokens

    @property
    def room(self) -> int:
        """How many more tokens may be generated."""
        return self._length_limit - len(self.tokens)

    def draft(self, limit: int, costs: StepCosts, others: int) -> list[int]:
        """A guess at the next tokens, for the model to check in the same step."""
        draft = self._drafter.propose(self.tokens, limit, StepCosts() if self.seeded else costs, others)
        draft = list(takewhile(lambda token: token not in self._end_ids, draft))
        return self._constraint.allowed_start(draft) if draft and self._constraint else draft

    def advance(self, logits: NDArray[np.float32], draft: Sequence[int]) -> int:
        """Sample from each row in turn, for as long as the samples equal the draft that the rows assume.

        Every token is sampled from the model's own logits, so drafting does not change what is generated.
        Returns how many of the drafted tokens were right.
        """
        accepted = 0
        for row, assumed in zip(logits, (*draft, None), strict=True):
            token = self._sample(row)
            self._append(token)
            accepted += token == assumed
            if self.finish_reason or token != assumed:
                break
        self._append_forced()
        self._last_token = time.time()
        self.first_token = self.first_token or self._last_token
        return accepted

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        sampled = self.completion_tokens - self._forced_tokens
        rate = decode_rate(sampled, self._last_token - self.first_token) if self.first_token else None
        return [type(event)(event.text, rate) if isinstance(event, Text | Reasoning) else event for event in events]

    def _sample(self, row: NDArray[np.float32]) -> int:
        allowed = self._constraint.allowed(len(row)) if self._constraint else None
        token = self.sampler.sample(row, self.tokens, generated=self.completion_tokens, allowed=allowed)
        while allowed is not None and self._repeats.would_repeat(self._vocabulary.piece(token)):
            allowed[token] = False
            if not allowed.any():  # the check of the finished reply will name the field
                break
            token = self.sampler.sample(row, self.tokens, generated=self.completion_tokens, allowed=allowed)
        if self._own_task:
            self._log_probability += log_probabilities(row, token, 0)[0][1]
        if self._alternatives is not None and token not in self._end_ids:
            scored = log_probabilities(row, token, self._alternatives)
            own, *others = (TokenLogprob(self._vocabulary.piece(one), logprob) for one, logprob in scored)
            self._events.append(Logprobs((TokenLogprob(own.token, own.logprob, tuple(others)),)))
        return token

    def _append_forced(self) -> None:
        """What the grammar leaves no choice about needs no logits, unless the caller wants its probabilities."""
        if self._constraint and self._alternatives is None and not self.finish_reason:
            for token in self._constraint.forced():
                if not self.finish_reason:
                    self._append(token)
                    self._forced_tokens += 1

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        ended = token in self._end_ids
        if not ended:
            self._write(self._text.add(self._vocabulary.piece(token)))
            if self._constraint:
                self._constraint.accept(token)
                ended = self._constraint.complete
        if ended or self._text.stopped:
            self.finish_reason = "tool_calls" if self._text.has_calls else "stop"
        elif not self.room:
            self.finish_reason = "length"

    def _write(self, parts: Sequence[Event]) -> None:
        self._events += parts
        for part in parts:
            if isinstance(part, CallPart):
                if part.name in self._tools:
                    self._repeats = JsonRepeats(Arguments(self._tools[part.name]).schema)
                self._repeats.add(part.arguments)
            elif isinstance(part, Text) and self._answer_schema is not None:
                if not self._written.text:
                    self._repeats = JsonRepeats(for_grammar(self._answer_schema))
                self._repeats.add(part.text)
            self._written.add(part)

    def next_turns_key(self) -> bytes | None:
        """Once it has finished."""
        return self.keys.after_reply(self._written.text, self._written.tool_calls)

    def finish(self, reason: FinishReason) -> list[Event]:
        self._write(self._text.finish())
        if self._earlier_replies is not None:
            self._earlier_replies += self.tokens[max(0, self.prompt_tokens - _LEAD_IN) :]
        if self._own_task and reason != "cancelled":
            is_empty = not (self._written.text.strip() or self._written.tool_calls)
            self._events.append(self._own_task.verdict(self._log_probability, is_empty=is_empty))
        first, started = self.first_token, self.started
        finished = Finished(
            finish_reason=reason,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            completion_tokens=self.completion_tokens,
            first_token_seconds=first - self.arrived if first else None,
            prefill_seconds=first - started if first and started else None,
            decode_seconds=self._last_token - first if first else None,
            forced_tokens=self._forced_tokens,
        )
        return [*self.take_events(), finished]

    def record(self, reason: str) -> RequestRecord:
        return RequestRecord(
            id=self.number,
            arrived=self.arrived,
            started=self.started,
            first_token=self.first_token,
            ended=time.time(),
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            completion_tokens=self.completion_tokens,
            finish_reason=reason,
            pushed_out=self.pushed_out,
            stalled_seconds=self.stalled_seconds,
            encode_seconds=self.encode_seconds,
            pushed_out_seconds=self.pushed_out_seconds,
        )
