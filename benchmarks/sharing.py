"""Speed beside other work, against the best fixed number of threads.

Each contender is a server of its own, asked in turn for a reply of 128 tokens (or for 100 single embeddings), first
alone and then beside a process that spins. A fixed count is the workbench with that many threads, OpenMP's default
spinning and its adapting switched off. The last row is two default servers that answer at once.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks.servers import running, workbench_command
from benchmarks.timing import alternate
from workbench.core.machine import usable_threads

NEVER_ADAPT = "import math, workbench.core.cores as cores\ncores._WINDOW_SECONDS = math.inf\n"
STORY = [{"role": "user", "content": "Tell a long story about a lighthouse."}]


def rate(server, embeds, tokens=128):
    if not embeds:
        return server.chat(STORY, max_tokens=tokens, ignore_eos=True, temperature=1).decode_rate
    with httpx.Client(base_url=server.url, timeout=600) as client:
        started = time.perf_counter()
        for number in range(100):
            client.post("/v1/embeddings", json={"input": f"When does room {number} open on Sunday?"}).raise_for_status()
        return 100 / (time.perf_counter() - started)


@contextmanager
def busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embeds", action="store_true", help="the model makes embeddings")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, cores = parser.parse_args(), usable_threads()
    command = [*workbench_command(arguments.model), "--no-page"]
    with ExitStack() as stack:
        patch = Path(stack.enter_context(TemporaryDirectory()))
        (patch / "sitecustomize.py").write_text(NEVER_ADAPT)
        fixed = os.environ | {"PYTHONPATH": f"{patch}{os.pathsep}{Path.cwd()}", "GOMP_SPINCOUNT": "300000"}
        ours, twin = (stack.enter_context(running(command)) for _ in range(2))
        all_cores, one_less = (
            stack.enter_context(running([*command, "--threads", n], fixed)) for n in (cores, cores - 1)
        )
        measure = partial(rate, embeds=arguments.embeds)

        def report(name, peer, work=measure):
            contenders = {"ours": partial(work, ours), "fixed": partial(measure, peer)}
            our_rate, fixed_rate = alternate(contenders, arguments.rounds).values()
            print(f"{name}: {our_rate:.1f} against {fixed_rate:.1f} a second, {our_rate / fixed_rate:.2f}x")

        report(f"Alone, against {cores} threads", all_cores)
        with busy_process():
            report(f"Beside a busy process, against {cores - 1}", one_less)
        report(f"Alone again, against {cores} threads", all_cores)
        with ThreadPoolExecutor(2) as clients:
            report(
                "Two at once in total, against one alone", all_cores, lambda _: sum(clients.map(measure, (ours, twin)))
            )


if __name__ == "__main__":
    main()
