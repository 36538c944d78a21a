"""The faults that benchmarks/load.py causes: a full queue, a killed engine, and SIGTERM."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import NamedTuple

import httpx
import psutil

from benchmarks.servers import Running

SLOTS = WAITING = 8
_BURST = 32
_LONG_REPLY = 400


class Outcome(NamedTuple):
    met: bool
    figures: str


def client_of(server: Running) -> httpx.Client:
    return httpx.Client(base_url=server.url, timeout=180, trust_env=False, verify=False)  # plain HTTP needs no roots


def completion(http: httpx.Client, prompt: str, max_tokens: int) -> AbstractContextManager[httpx.Response]:
    body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    return http.stream("POST", "/v1/completions", json=body)


def texts(response: httpx.Response) -> Iterator[str]:
    """A streamed reply's pieces. An error event is the word ERROR."""
    for line in response.iter_lines():
        if line.startswith("data: {"):
            event = json.loads(line[6:])
            yield " ERROR " if "error" in event else event["choices"][0]["text"]


def overfill(server: Running) -> Outcome:
    """Send more requests at once than the slots and the queue hold."""

    def knock(http: httpx.Client) -> tuple[int, bool, float]:
        started = time.perf_counter()
        with completion(http, "Once upon a time", 32) as response:
            seconds = time.perf_counter() - started
            response.read()
        return response.status_code, "retry-after" in response.headers, seconds

    with client_of(server) as http, ThreadPoolExecutor(_BURST) as pool:
        answers = list(pool.map(knock, [http] * _BURST))
    served = sum(status == 200 for status, _, _ in answers)
    refusals = [seconds for status, retry, seconds in answers if status == 429 and retry]
    slowest = max(refusals, default=0)
    return Outcome(
        served == SLOTS + WAITING and served + len(refusals) == _BURST and slowest < 1,
        f"{served} served, {len(refusals)} got 429 with Retry-After, the slowest in {slowest * 1000:.0f} ms",
    )


def kill_engine(server: Running, times: int) -> Outcome:
    errors = recovered = 0
    slowest, before = 0.0, len(server.process.children(recursive=True))
    with client_of(server) as http:
        for _ in range(times):
            with ExitStack() as stack:
                replies = _open_replies(stack, http)
                server.engine().kill()
                killed = time.perf_counter()
                errors += sum("ERROR" in "".join(reply) for reply in replies)
            with completion(http, "The capital of France is", 4) as response:
                recovered += "Paris" in "".join(texts(response))
            slowest = max(slowest, time.perf_counter() - killed)
    extra = len(server.process.children(recursive=True)) - before
    return Outcome(
        errors == times * SLOTS and recovered == times and not extra,
        f"{errors} of {times * SLOTS} open replies got an error; the next request worked {recovered} of {times} "
        f"times, at worst {slowest:.1f} s after the kill; {extra} processes left",
    )


def terminate(server: Running, meanwhile: Callable[[Running], object]) -> Outcome:
    """SIGTERM while replies stream and `meanwhile` has a job running."""
    with client_of(server) as http, ExitStack() as stack:
        stack.enter_context(ThreadPoolExecutor(1)).submit(meanwhile, server)  # it ends with the server
        replies, patience = _open_replies(stack, http), time.monotonic() + 60
        while len(family := [server.process, *server.process.children()]) < 3 and time.monotonic() < patience:
            time.sleep(0.05)
        server.process.terminate()
        started = time.perf_counter()
        told = sum("ERROR" in "".join(reply) for reply in replies)
        while (left := list(filter(_is_alive, family))) and time.perf_counter() < started + 30:
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        for process in left:
            process.kill()
    return Outcome(
        not left and seconds < 5,
        f"{len(family) - len(left)} of {len(family)} processes ended in {seconds:.1f} s; {told} of {SLOTS} replies "
        "ended with an error event",
    )


def _open_replies(stack: ExitStack, http: httpx.Client) -> list[Iterator[str]]:
    """A reply in each slot, past its first token."""
    replies = [texts(stack.enter_context(completion(http, f"Story {n}:", _LONG_REPLY))) for n in range(SLOTS)]
    for reply in replies:
        next(reply)
    return replies


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False
