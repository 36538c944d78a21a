"""Whether a server stays within its `memory` setting under mixed load.

Clients hold conversations with long pastes, ask for JSON and hang up, so that every cache fills. The figure is the
highest sum of the proportional set sizes of the server and all its children, sampled five times a second.
"""

import argparse
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.servers import running, workbench_command
from workbench.core.sizes import parse_size

WORDS = "harbour lantern ticket museum river garden window market evening letter".split()  # noqa: SIM905
RECORD = {"type": "json_schema", "json_schema": {"name": "r", "schema": {"type": "object", "properties": {}}}}


def visit(server, seed, deadline):
    chance, replies = random.Random(seed), 0
    while time.monotonic() < deadline:
        messages = [{"role": "user", "content": " ".join(chance.choices(WORDS, k=chance.choice((20, 300, 600))))}]
        if chance.random() < 0.1:
            server.hang_up_after(0.5, messages)
            continue
        server.chat(messages, max_tokens=16, **({"response_format": RECORD} if chance.random() < 0.3 else {}))
        server.chat(
            [*messages, {"role": "assistant", "content": "Yes."}, messages[0] | {"content": "Go on."}], max_tokens=8
        )
        replies += 2
    return replies


def held(root):
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--memory", default="450MB")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--page", action="store_true", help="serve the page too")
    given = parser.parse_args()
    command = [*workbench_command(given.model), *([] if given.page else ["--no-page"])]
    with running(command, os.environ | {"WORKBENCH_MEMORY": given.memory}) as server, ThreadPoolExecutor(4) as clients:
        deadline, peak = time.monotonic() + given.seconds, 0
        visits = [clients.submit(visit, server, seed, deadline) for seed in range(4)]
        while not all(one.done() for one in visits):
            peak = max(peak, held(server.process))
            time.sleep(0.2)
        print(f"{sum(one.result() for one in visits)} replies; at most {peak / 1e6:.0f} MB of {given.memory}")
    raise SystemExit(peak > parse_size(given.memory))


if __name__ == "__main__":
    main()
