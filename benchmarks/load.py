"""The real server in the public profile, on loopback: under load, with a full queue, and with its engine killed.

python -m benchmarks.load [--seconds N] [--kills N] [--memory SIZE] [--model REF] [--vision-model REF] [--case NAME]...

Exits with status 1 if a target is missed.

Of the clients, 24 send a prompt that repeats a word of their own, which the model then repeats; another client's word
is a crossed reply. Eight ask for JSON, each time by a new schema. Two ask a vision model the colour of a new picture.
Memory is that of all the server's processes, in the first and the last fifth of the run.

The case `memory` runs for twice as long, under that setting, with the page. Four clients hold
conversations with long pastes, so that every cache fills; others ask for JSON, hang up, embed with a second model, and
use Traces, Inspect and Tokens every few seconds. The figure is the highest sum of all the processes' resident memory,
read every 20 ms. It counts a shared library once for each process. WORKBENCH_TABS=chat leaves the other tabs out.
"""

import argparse
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import numpy as np
import psutil
from safetensors.numpy import save

from benchmarks import faults
from benchmarks.chat_clients import (
    COLOURS,
    WORDS,
    Tally,
    ask_about_picture,
    ask_for_json,
    ask_for_text,
    ask_for_vector,
    hold_conversation,
    keep_asking,
)
from benchmarks.faults import Outcome, client_of
from benchmarks.servers import Running, running, workbench_command
from benchmarks.visitor import Visitor
from workbench.core.memory import peak_memory
from workbench.core.sizes import parse_size
from workbench.settings import load_settings
from workbench.traces.simulation import Scenario, as_step_log

# Every picture's conversation is parked. With the usual bound, filling it would pass for a leak.
_PREFIX_CACHE_BYTES = 10_000_000
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def upload_trace(visitor: Visitor, number: int) -> bool:
    file = visitor.upload(f"steps-{number}.jsonl", as_step_log(Scenario(seed=number)))
    return f"<h2>steps-{number}.jsonl" in visitor.trigger("traces-upload", "upload", {"traces-upload": [file]})


def upload_checkpoint(visitor: Visitor, number: int) -> bool:
    weights = np.random.default_rng(number).random((8, 512, 512), np.float32)
    file = visitor.upload("model.safetensors", save({f"layers.{n}.weight": one for n, one in enumerate(weights)}))
    said = visitor.trigger("inspect-upload", "upload", {"inspect-upload": [file]})
    return "layers.7.weight" in said + visitor.trigger("inspect-filter", "change")


def count_tokens(visitor: Visitor, number: int) -> bool:
    said = visitor.trigger("tokens-text", "change", {"tokens-text": f"Visitor {number} counts these words."})
    return ">itor<" in said


def uploader(server: Running, upload: Callable[[Visitor, int], bool], deadline: float, pause: float = 0) -> Tally:
    """Each upload is a different file from a new visitor, who never says goodbye. Sends one at the least."""
    tally: Tally = Counter()
    with client_of(server) as http:
        config = http.get("/config").json()
        while not tally or time.monotonic() < deadline:
            try:
                opened = upload(Visitor(http, config), tally.total())
                tally[upload.__name__ if opened else f"FAILED to open in {upload.__name__}"] += 1
            except httpx.HTTPStatusError as error:
                tally[f"FAILED with {error.response.status_code}"] += 1
            time.sleep(pause)
    return tally


def resident_megabytes(root: psutil.Process) -> float:
    total, command = 0, root.cmdline()
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):  # a job that has just ended
            # Until a new process has started its own program, it runs in the server's memory and reports that.
            if process is root or process.cmdline() != command:
                total += process.memory_info().rss
    return total / 1e6


def sustain(server: Running, seconds: float, vision_model: str) -> Outcome:
    uploads = (upload_trace, upload_checkpoint)
    asks = [partial(ask_for_text, word, number % 3 == 0) for number, word in enumerate(WORDS[:24])]
    asks += [partial(ask_for_json, word) for word in WORDS[24:]]
    asks += [partial(ask_about_picture, vision_model, colour) for colour in COLOURS]
    # So that imports, the grammars' table of tokens and the second model do not count as growth.
    for upload in uploads:
        uploader(server, upload, 0)
    for ask in asks[-len(COLOURS) - 1 :]:
        keep_asking(server, ask, 0)
    deadline, memory = time.monotonic() + seconds, []
    with ThreadPoolExecutor(len(asks) + len(uploads)) as pool:
        clients = [pool.submit(keep_asking, server, ask, deadline) for ask in asks]
        clients += [pool.submit(uploader, server, upload, deadline) for upload in uploads]
        while time.monotonic() < deadline:
            memory.append(resident_megabytes(server.process))
            time.sleep(0.5)
    tally: Tally = sum((client.result() for client in clients), Counter())
    fifth = max(1, len(memory) // 5)
    first, last = statistics.mean(memory[:fifth]), statistics.mean(memory[-fifth:])
    met = not any(kind.startswith("FAILED") for kind in tally) and abs(last / first - 1) <= 0.1
    counts = "; ".join(f"{kind} {count}" for kind, count in sorted(tally.items()))
    return Outcome(
        met, f"{counts}; memory {first:.0f} MB in the first fifth, {last:.0f} MB in the last ({last / first:.3f}x)"
    )


def stay_within(server: Running, seconds: float, memory: str) -> Outcome:
    asks = [partial(hold_conversation, word) for word in WORDS[:4]]
    asks += [partial(ask_for_text, WORDS[4], True), partial(ask_for_json, WORDS[5]), partial(ask_for_vector, _EMBEDDER)]
    deadline, peak = time.monotonic() + seconds, 0.0
    with ThreadPoolExecutor(len(asks) + 3) as pool:
        clients = [pool.submit(keep_asking, server, ask, deadline) for ask in asks]
        uses = {"traces": upload_trace, "inspect": upload_checkpoint, "tokens": count_tokens}
        tabs = [use for name, use in uses.items() if name in load_settings().tabs]
        clients += [pool.submit(uploader, server, use, deadline, pause=10) for use in tabs]
        while not all(client.done() for client in clients):
            peak = max(peak, resident_megabytes(server.process))
            time.sleep(0.02)
    tally: Tally = sum((client.result() for client in clients), Counter())
    met = not any(kind.startswith("FAILED") for kind in tally) and peak * 1e6 <= parse_size(memory)
    counts = "; ".join(f"{kind} {count}" for kind, count in sorted(tally.items()))
    own = (peak_memory(server.process.pid) or 0) / 1e6
    return Outcome(met, f"{counts}; at most {peak:.0f} MB of {memory}, and {own:.0f} MB in the server's own process")


@contextmanager
def public_server(model: str, settings: dict[str, object]) -> Iterator[Running]:
    environment = {**os.environ, **{f"WORKBENCH_{name}": str(value) for name, value in settings.items()}}
    with running([*workbench_command(model), "--profile", "public", "--slots", faults.SLOTS], environment) as server:
        yield server


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--vision-model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="the second model")
    parser.add_argument("--seconds", type=float, default=300, help="how long the load lasts")
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--case", action="append", choices=("load", "memory", "queue", "kills", "sigterm"))
    parser.add_argument("--memory", default="500MB")
    given = parser.parse_args(arguments)
    cases: dict[str, Callable[[Running], Outcome]] = {
        "load": partial(sustain, seconds=given.seconds, vision_model=given.vision_model),
        "memory": partial(stay_within, seconds=2 * given.seconds, memory=given.memory),
        "queue": faults.overfill,
        "kills": partial(faults.kill_engine, times=given.kills),
        "sigterm": partial(faults.terminate, meanwhile=partial(uploader, upload=upload_trace, deadline=float("inf"))),
    }
    missed = False
    for name in given.case or cases:
        settings = {"MODELS": given.vision_model, "PREFIX_CACHE_BYTES": _PREFIX_CACHE_BYTES}
        if name == "memory":
            settings = {"MODELS": _EMBEDDER, "MEMORY": given.memory}
        settings["MAX_WAITING_REQUESTS"] = faults.WAITING if name == "queue" else 32
        with public_server(given.model, settings) as server:
            outcome = cases[name](server)
        print(f"{name}: {'met' if outcome.met else 'MISSED'}: {outcome.figures}", flush=True)
        missed |= not outcome.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
