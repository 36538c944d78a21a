"""A small continuous-batching server on paper, which makes the examples. Its traffic and its timings are invented."""

import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.core.steplog import Header, RequestRecord, Step, StepLog

EPOCH = 1_760_000_000.0


@dataclass(frozen=True)
class Scenario:
    requests: int = 60
    per_second: float = 4.0
    prompt_tokens: tuple[int, int] = (60, 400)
    output_tokens: tuple[int, int] = (20, 90)
    slots: int = 16
    tokens_per_step: int = 256
    cache_tokens: int = 32_768
    warm_up_seconds: float = 0
    pause_seconds: float = 0
    """A break in the traffic, halfway through."""
    seed: int = 1


@dataclass
class _Job:
    id: int
    arrived: float
    prompt: int
    output: int
    fed: int = 0
    generated: int = 0
    started: float | None = None
    first_token: float | None = None


def simulate(scenario: Scenario) -> Iterator[Step | RequestRecord]:
    chance = random.Random(scenario.seed)
    coming, running, now = deque(_traffic(scenario, chance)), list[_Job](), EPOCH
    warm_up = scenario.warm_up_seconds
    while coming or running:
        now = now if running else max(now, coming[0].arrived)
        while coming and coming[0].arrived <= now and _has_room(scenario, running, coming[0]):
            running.append(coming.popleft())
            running[-1].started = now
        decoding = [job for job in running if job.fed == job.prompt]
        chunks = _feed_prompts(running, scenario.tokens_per_step - len(decoding))
        seconds = warm_up + (0.016 + 0.0006 * len(decoding) + 0.00016 * sum(chunks)) * chance.uniform(0.95, 1.1)
        waiting = sum(job.arrived <= now for job in coming)
        for job in running:
            if job.fed == job.prompt:
                job.generated += 1
                job.first_token = job.first_token or now + seconds
        held = sum(job.fed + job.generated for job in running)
        yield Step(now, seconds, len(chunks), sum(chunks), len(decoding), len(decoding), waiting, held, held)
        now, warm_up = now + seconds + 0.0004, 0
        for job in [job for job in running if job.generated == job.output]:
            running.remove(job)
            yield RequestRecord(
                job.id, job.arrived, job.started, job.first_token, now, job.prompt, 0, job.output, "stop"
            )


def as_step_log(scenario: Scenario) -> bytes:
    log = StepLog(Header(engine="simulation", slots=scenario.slots, cache_capacity=scenario.cache_tokens))
    for record in simulate(scenario):
        log.add(record)
    return log.dump()


def _traffic(scenario: Scenario, chance: random.Random) -> Iterator[_Job]:
    time = EPOCH
    for number in range(scenario.requests):
        yield _Job(number, time, chance.randint(*scenario.prompt_tokens), chance.randint(*scenario.output_tokens))
        time += chance.expovariate(scenario.per_second) + scenario.pause_seconds * (number == scenario.requests // 2)
        time += scenario.warm_up_seconds * (number == 0)


def _has_room(scenario: Scenario, running: list[_Job], job: _Job) -> bool:
    reserved = sum(one.prompt + one.output for one in (*running, job))
    return not running or (len(running) < scenario.slots and reserved <= scenario.cache_tokens)


def _feed_prompts(running: list[_Job], budget: int) -> list[int]:
    chunks = []
    for job in running:
        if (chunk := min(budget, job.prompt - job.fed)) > 0:
            chunks.append(chunk)
            job.fed, budget = job.fed + chunk, budget - chunk
    return chunks
