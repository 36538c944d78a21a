"""Embeddings from the workbench beside llama-server, on the same file, over HTTP, alternating.

python -m benchmarks.embeddings PATH/TO/llama-server [--model REF] [--rounds N]

A request costs our Python server about 1.5 ms of CPU, beside 2.5 ms in the model, which is why single queries lose. A
list's texts run side by side on small contexts, each with its share of the threads.
"""

import argparse
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path

from benchmarks.servers import Running, running, workbench_command
from benchmarks.timing import alternate
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.models.locate import find_model
from workbench.settings import Settings


def texts_of(words: int, count: int) -> list[str]:
    prose = (files("workbench.quality") / "data" / "sample.txt").read_text(encoding="utf-8").split()
    return [" ".join(prose[(7 * start + offset) % len(prose)] for offset in range(words)) for start in range(count)]


def cases() -> dict[str, tuple[list[list[str]], int]]:
    """Each case's requests, and how many clients send them."""
    queries = [[text] for text in texts_of(8, 96)]
    return {
        "single queries": (queries, 1),
        "queries from 8 clients": (queries, 8),
        "a list of 128 sentences": ([texts_of(16, 128)], 1),
        "a list of 16 passages": ([texts_of(150, 16)], 1),
    }


def embed(server: Running, texts: list[str]) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=600)
    body = json.dumps({"input": texts, "encoding_format": "base64"})
    connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
    answer = json.loads(connection.getresponse().read())
    connection.close()
    if len(answer.get("data", ())) != len(texts):
        raise RuntimeError(str(answer)[:300])


def texts_per_second(server: Running, requests: list[list[str]], clients: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(partial(embed, server), requests))
    return sum(map(len, requests)) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built for this CPU from the same llama.cpp source")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    model = runnable_gguf(find_model(arguments.model, Settings()), Settings())
    threads = usable_threads()
    with (
        running([*workbench_command(model), "--no-page", "--threads", threads]) as ours,
        running([arguments.peer, "-m", model, "--embeddings", "--threads", threads]) as peer,
    ):
        for name, (requests, clients) in cases().items():
            own, other = (partial(texts_per_second, server, requests, clients) for server in (ours, peer))
            rates = alternate({"workbench": own, "llama-server": other}, arguments.rounds)
            shown = "; ".join(f"{label} {rate:.4g}" for label, rate in rates.items())
            print(f"{name}, texts/s: {shown} ({rates['workbench'] / rates['llama-server']:.2f}x)", flush=True)


if __name__ == "__main__":
    main()
