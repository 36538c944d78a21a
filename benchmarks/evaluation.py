"""`workbench eval` beside sending the same cases one by one to llama-server, on the same file, alternating.

python -m benchmarks.evaluation PATH/TO/llama-server [--model REF] [--cases FILE] [--system-file F] [--schema F]

Each round starts each contender afresh, so that neither has seen the prompts. Loading is not timed.
"""

import argparse
import time
from functools import partial
from pathlib import Path

from benchmarks.servers import running
from benchmarks.timing import alternate
from workbench.cases.checks import passes
from workbench.cases.reading import EXAMPLE_CASES
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.models.locate import find_model
from workbench.prompts.formats import read_schema
from workbench.quality.evaluation.evaluate import evaluate
from workbench.quality.evaluation.result import Evaluation
from workbench.settings import load_settings


def one_by_one(command: list[object], evaluation: Evaluation) -> float:
    """Cases a second. The server keeps its defaults, with which it reuses the system prompt too."""
    with running(command) as server:
        started, passed, tokens = time.perf_counter(), 0, 0
        for case in evaluation.cases:
            request = evaluation.task.request(case)
            options: dict[str, object] = {"temperature": 0, "max_tokens": request.max_tokens}
            if request.format:
                schema = {"name": "answer", "schema": request.format.schema}
                options["response_format"] = {"type": "json_schema", "json_schema": schema}
            reply = server.chat([turn.to_message() for turn in request.messages], **options)
            passed, tokens = passed + passes(case, reply.text), tokens + reply.completion_tokens
        seconds = time.perf_counter() - started
    print(f"  llama-server: {seconds:.2f} s, {passed} passed, {tokens} tokens written", flush=True)
    return len(evaluation.cases) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built for this CPU from the same llama.cpp source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cases", type=Path, default=EXAMPLE_CASES)
    parser.add_argument("--system-file", type=Path)
    parser.add_argument("--schema", type=Path)
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    settings = load_settings()
    model = runnable_gguf(find_model(arguments.model, settings), settings)
    run = partial(
        evaluate,
        [model],
        arguments.cases,
        system=arguments.system_file.read_text().strip() if arguments.system_file else "",
        schema=read_schema(arguments.schema.read_text()).schema if arguments.schema else None,
        concurrency=arguments.concurrency,
    )
    evaluations: list[Evaluation] = []

    def batched() -> float:
        evaluations.append(run())
        [result] = evaluations[-1].models
        tokens = sum(case.completion_tokens for case in result.cases)
        print(f"  workbench: {result.seconds:.2f} s, {result.passed} passed, {tokens} tokens written", flush=True)
        return result.cases_per_second or 0

    peer = [arguments.peer, "-m", model, "--threads", settings.threads or usable_threads()]
    rates = alternate({"ours": batched, "peer": lambda: one_by_one(peer, evaluations[0])}, arguments.rounds)
    ours, theirs = rates["ours"], rates["peer"]
    print(f"Cases/s: workbench {ours:.3g}; llama-server {theirs:.3g} ({ours / theirs:.2f}x)")


if __name__ == "__main__":
    main()
