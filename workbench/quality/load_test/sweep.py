"""Sweeping concurrency against an engine: each client sends its next request as soon as its last has ended."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import pairwise
from typing import Protocol

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Finished, Reasoning, Text
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, Sampling
from workbench.quality.load_test.result import Level, LoadPlan, LoadReport, Percentiles
from workbench.quality.load_test.sensors import Monitor, Readings
from workbench.quality.load_test.steps import Excerpt, as_one_log
from workbench.quality.tuning.search import describe

# Each is one token in common vocabularies.
_WORDS = (
    "river stone light house garden winter road window music paper market bridge forest table engine morning "
    "island letter machine cloud train school water friend mountain city door field story night small green"
)
# A high temperature keeps replies from repeating themselves. Drafting would guess repeats, and inflate the speed.
_SAMPLING = Sampling(temperature=1.0, top_p=0.9)


class Target(Protocol):
    """What a load test needs of an engine. A `ChatService` has all of it."""

    @property
    def pid(self) -> int | None: ...

    def require_info(self) -> EngineInfo: ...

    def submit(self, request: ChatRequest) -> Reply: ...

    def step_log(self) -> bytes: ...


@dataclass
class _Outcomes:
    """One level, as its clients saw it."""

    finished: list[Finished] = field(default_factory=list)
    errors: list[WorkbenchError] = field(default_factory=list)
    chunk_gaps: list[float] = field(default_factory=list)
    seconds: float = 0


def run_load_test(target: Target, plan: LoadPlan | None = None, progress: OnProgress = no_progress) -> LoadReport:
    plan, info = plan or LoadPlan(), target.require_info()
    progress(Progress(Message("Warming up")))
    make_request = _warm_up(target, plan)
    monitor = Monitor(target.pid) if target.pid else None
    levels: list[Level] = []
    excerpts, warnings = [], []
    for clients in plan.concurrency:
        started = time.time()
        with monitor or nullcontext():
            outcomes = asyncio.run(_run_level(target, make_request, clients, plan.rounds, progress))
        if not outcomes.finished:  # the engine has gone; what was measured is kept
            if not levels:
                raise outcomes.errors[0]
            reason = outcomes.errors[0].message
            warnings.append(Message("The test ended at {clients} clients. {reason}", clients=clients, reason=reason))
            break
        excerpt = Excerpt.since(target.step_log(), started) if info.has_step_log else None
        levels.append(_summarize(clients, outcomes, excerpt, monitor.readings if monitor else Readings()))
        warnings += _warnings(levels[-1], outcomes, excerpt, plan)
        excerpts += [excerpt] if excerpt else []
    return LoadReport(
        model=info.model,
        engine=info.engine,
        plan=plan,
        timed_by="steps" if info.has_step_log else "chunks",
        levels=levels,
        warnings=list(dict.fromkeys(warnings)),
        notes=list(_notes(levels, info)),
        step_log=as_one_log(excerpts) if excerpts else None,
        settings=info.settings,
    )


def _request(plan: LoadPlan, *, chat: bool, ignore_end: bool) -> ChatRequest:
    """No two prompts begin alike, in this run or the next, so none is served from the cache."""
    words = " ".join(random.choices(_WORDS.split(), k=plan.prompt_words))
    text = f"{words}\n\nWrite a long story with these words."
    return ChatRequest(
        messages=(Turn("user", text),) if chat else (),
        prompt=None if chat else text,
        sampling=_SAMPLING,
        max_tokens=plan.max_tokens,
        ignore_end=ignore_end,
    )


def _warm_up(target: Target, plan: LoadPlan) -> Callable[[], ChatRequest]:
    """Find a form of request that the engine takes: a base model has no chat, and a strict server no ignore_eos."""
    short = LoadPlan(prompt_words=plan.prompt_words, max_tokens=2)
    refusals = []
    for chat, ignore_end in ((True, True), (True, False), (False, True)):
        try:
            target.submit(_request(short, chat=chat, ignore_end=ignore_end)).collect()
            return partial(_request, plan, chat=chat, ignore_end=ignore_end)
        except InvalidRequestError as error:
            refusals.append(error)
    raise refusals[0]


async def _run_level(
    target: Target, make_request: Callable[[], ChatRequest], clients: int, rounds: int, progress: OnProgress
) -> _Outcomes:
    outcomes, stage = _Outcomes(), Message("Measuring at concurrency {clients}", clients=clients)

    async def client() -> None:
        for _ in range(rounds):
            arrivals = []
            try:
                with target.submit(make_request()) as reply:
                    async for event in reply:
                        if isinstance(event, Text | Reasoning):
                            arrivals.append(time.monotonic())
                        elif isinstance(event, Finished):
                            outcomes.finished.append(event)
                outcomes.chunk_gaps += [later - earlier for earlier, later in pairwise(arrivals)]
            except WorkbenchError as error:
                outcomes.errors.append(error)
            progress(Progress(stage, len(outcomes.finished) + len(outcomes.errors), clients * rounds))

    progress(Progress(stage, 0, clients * rounds))
    started = time.monotonic()
    await asyncio.gather(*(client() for _ in range(clients)))
    outcomes.seconds = time.monotonic() - started
    return outcomes


def _summarize(clients: int, outcomes: _Outcomes, excerpt: Excerpt | None, readings: Readings) -> Level:
    ends = outcomes.finished
    generated = sum(end.completion_tokens for end in ends)
    first_chunks = [end.first_token_seconds for end in ends if end.first_token_seconds is not None]
    return Level(
        concurrency=clients,
        requests=len(ends),
        failed=len(outcomes.errors),
        seconds=outcomes.seconds,
        prompt_tokens=sum(end.prompt_tokens for end in ends),
        cached_tokens=sum(end.cached_tokens for end in ends),
        completion_tokens=generated,
        tokens_per_second=generated / outcomes.seconds,
        exact=all(end.exact for end in ends),
        first_token_seconds=Percentiles.of(excerpt.first_token_seconds() if excerpt else first_chunks),
        # A local engine gathers text before it sends it, so only its log has each token's time.
        between_tokens_seconds=Percentiles.of(excerpt.token_gaps() if excerpt else outcomes.chunk_gaps),
        **asdict(readings),
    )


def _warnings(level: Level, outcomes: _Outcomes, excerpt: Excerpt | None, plan: LoadPlan) -> Iterator[Message]:
    clients = level.concurrency
    if outcomes.errors:
        yield Message(
            "At {clients} clients, {failed} requests failed. {reason}",
            clients=clients,
            failed=level.failed,
            reason=outcomes.errors[0].message,
        )
    if level.throttled:
        yield Message("The machine was throttled at {clients} clients. Check its cooling and power.", clients=clients)
    if level.exact and level.completion_tokens < level.requests * plan.max_tokens:
        yield Message("Some replies were shorter than asked: the context is too small, or the server ended them.")
    if excerpt and len(excerpt.requests) > level.requests + level.failed:
        yield Message("Other requests used the engine during the test, and slowed it.")
    if excerpt and excerpt.steps and excerpt.steps[0].decode_requests and len(excerpt.requests) <= level.requests:
        yield Message("The step log holds only the end of a level, so the times are from that part.")


def _notes(levels: list[Level], info: EngineInfo) -> Iterator[Message]:
    requests = sum(level.requests for level in levels)
    yield Message(
        "Times are the 50th / 90th / 99th percentiles. A request averaged {prompt:.0f} prompt tokens ({cached:.0f} "
        "cached) and {generated:.0f} generated.",
        prompt=sum(level.prompt_tokens for level in levels) / requests,
        cached=sum(level.cached_tokens for level in levels) / requests,
        generated=sum(level.completion_tokens for level in levels) / requests,
    )
    if not all(level.exact for level in levels):
        yield Message("The server reports no token counts, so those marked ≈ are estimates.")
    if not info.has_step_log:
        yield Message("A remote server is timed by its chunks, network included. A chunk may hold several tokens.")
        return
    if info.settings:
        yield Message("The engine's settings were {settings}.", settings=describe(info.settings))
    if info.slots and any(level.concurrency > info.slots for level in levels):
        yield Message("The engine generates {slots} at a time; further clients wait in its queue.", slots=info.slots)
    if all(level.peak_celsius is None and level.clock_mhz is None for level in levels):
        yield Message("This system reports no temperature or CPU clock.")
