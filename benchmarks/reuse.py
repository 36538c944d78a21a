"""How many prompt tokens the workbench and llama-server each reuse, on the same file and the same conversation.

python -m benchmarks.reuse PATH/TO/llama-server MODEL.gguf... [--context N]

These are counts, so one run is enough. Exits with status 1 if the workbench reuses fewer in any request.

The eleven requests are two questions about a document of 800 words, four follow-ups, a retry, two edits, another
visitor and a return. The manual's figures are `cached_tokens` at a context of 4,096, on the tests' tiny random models
with simple templates and Gemma's window set to 512.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.faults import client_of
from benchmarks.servers import Running, running, workbench_command
from workbench.quality.samples import SAMPLE_PASSAGE

Messages = list[dict[str, str]]


def requests() -> Iterator[tuple[str, Messages]]:
    """The replies are written here, so that both servers get the same prompts whatever they generated."""
    words = SAMPLE_PASSAGE.read_text(encoding="utf-8").split()

    def text(start: int, count: int) -> str:
        return " ".join(words[(start + offset) % len(words)] for offset in range(count))

    def chat(*texts: str) -> Messages:
        turns = [{"role": ("user", "assistant")[index % 2], "content": one} for index, one in enumerate(texts)]
        return [{"role": "system", "content": text(900, 60)}, *turns]

    document = text(0, 800)
    yield "a document and a question", chat(f"{document} Who is it about?")
    turns = [f"{document} Where is it set?"]
    yield "the document and another question", chat(*turns)
    for number in range(1, 5):
        turns += [text(50 * number, 20), text(70 * number, 20)]
        yield f"follow-up {number}", chat(*turns)
    yield "a retry", chat(*turns)
    yield "an edit of the last question", chat(*turns[:-1], "Why?")
    yield "another visitor", chat("Hello?")
    yield "back to the first", chat(*turns[:-1], "Why?", "Because.", "And then?")
    yield "an edit of the second question", chat(*turns[:2], "When?")


def reuse(server: Running) -> list[tuple[int, int]]:
    """Each request's cached tokens and prompt tokens."""
    counts = []
    with client_of(server) as http:
        for _, messages in requests():
            # A model with random weights would say what llama-server cannot parse.
            body = {"messages": messages, "max_tokens": 8, "temperature": 0, "logit_bias": {"300": 100}}
            usage = http.post("/v1/chat/completions", json=body).raise_for_status().json()["usage"]
            counts.append((usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built from the same llama.cpp source")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--context", type=int, default=4096)
    given = parser.parse_args()
    missed = False
    for model in given.models:
        environment = {**os.environ, "WORKBENCH_CONTEXT": str(given.context)}
        with running([*workbench_command(model), "--no-page"], environment) as server:
            ours = reuse(server)
        with running([given.peer, "-m", model, "-c", given.context]) as server:
            theirs = reuse(server)
        print(f"{model.name}: reused of the prompt's tokens, workbench / llama-server")
        for (name, _), own, other in zip(requests(), ours, theirs, strict=True):
            print(f"  {name}: {own[0]:,} of {own[1]:,} / {other[0]:,} of {other[1]:,}")
            missed |= own[0] < other[0]
        own_sum, other_sum = (sum(cached for cached, _ in counts) for counts in (ours, theirs))
        print(f"  in all: {own_sum:,} / {other_sum:,} of {sum(length for _, length in ours):,}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
