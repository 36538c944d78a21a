"""The workbench beside llama-server, on the same file, over HTTP, alternating.

python -m benchmarks.chat PATH/TO/llama-server [--model REF] [--rounds N] [--case NAME]... [--config FILE]

Build llama-server for this CPU from the source that `make install` unpacks; a packaged one may use other instructions:

    cmake -S .venv/src/llama.cpp -B peer -DCMAKE_BUILD_TYPE=Release -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF
    cmake --build peer -j --target llama-server llama-perplexity

Both get the same sampling options. A ratio is the median of the rounds' own ratios; single rounds of a tie range from
0.7x to 1.2x. llama-server has its defaults, except `-np 8` for eight clients, `--spec-type ngram-simple` in `quoting`
and `--spec-type ngram-map-k` in `editing`. With one slot it also reads a shared prompt only once, and then answers the
clients in turn. `at-depth` is reported with the settings from `workbench tune`: no flash attention, a batch of 256 and
16 slots. `intents` needs `--intents FOLDER`, with your own cases. In `memory` both have the same context and slots;
ours holds the tables for schemas and may park conversations, while llama-server's prompt cache is off.

WORKBENCH_AMX=false turns AMX off for ours, and LLAMA_ARG_REPACK=0 turns it off for llama-server.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import chat_cases as cases
from benchmarks.servers import Running, running, workbench_command
from benchmarks.timing import in_turn
from workbench.convert.resolve import runnable_gguf
from workbench.models.locate import find_model
from workbench.settings import Settings

EIGHT_SLOTS = ["-np", "8", "-c", "12288"]
N_GRAMS = {"ngram-simple": ["--spec-type", "ngram-simple"], "ngram-map-k": ["--spec-type", "ngram-map-k"]}


@dataclass(frozen=True)
class Contest:
    case: cases.Case
    peers: dict[str, list[str]] = field(default_factory=lambda: {"llama-server": []})
    """The peer's flags for each way that it is run."""
    ours: tuple[str, ...] = ()


def contests(intents: Path | None) -> dict[str, Contest]:
    same_memory = {"same context and slots": ["-c", "4096", "-np", "8", "-kvu", "--cache-ram", "0"]}
    return {
        "one-stream": Contest(cases.one_stream),
        "eight-streams": Contest(cases.eight_streams, {"8 slots": ["-np", "8"]}),
        "prefill": Contest(cases.prefill),
        "quoting": Contest(cases.quoting, N_GRAMS),
        "editing": Contest(cases.editing, N_GRAMS),
        "follow-up": Contest(cases.follow_up, {}),
        "memory": Contest(cases.peak_memory, same_memory),
        "shared-prefix": Contest(cases.shared_prefix, {"one slot": ["-np", "1"], "8 slots": EIGHT_SLOTS}),
        "unrelated-prompts": Contest(cases.unrelated_prompts, {"8 slots": EIGHT_SLOTS}, ("--context", "12288")),
        "returning": Contest(cases.ReturningVisitors()),
        "returning-seeded": Contest(cases.ReturningVisitors(seed=1)),
        "at-depth": Contest(cases.at_depth),
        "json-intent": Contest(cases.json_intent),
        "stopping": Contest(cases.stopping, {}),
        **({"intents": Contest(partial(cases.intents, intents))} if intents else {}),
    }


def measure(contest: Contest, ours: list[object], peer: list[object], rounds: int) -> dict[str, list[float]]:
    commands = {"workbench": [*ours, *contest.ours]} | {
        label: [*peer, *flags] for label, flags in contest.peers.items()
    }

    def next_round(server: Running, numbers: Iterator[int]) -> float:
        return contest.case(server, next(numbers))

    with ExitStack() as stack:
        servers = {label: stack.enter_context(running(command)) for label, command in commands.items()}
        for server in servers.values():
            server.chat([cases.user("Hello")], max_tokens=4, response_format={"type": "json_object"})
        contenders = {label: partial(next_round, server, itertools.count(100)) for label, server in servers.items()}
        return in_turn(contenders, rounds)


def after_restart(ours: list[object], peer: list[object], rounds: int) -> dict[str, list[float]]:
    """First tokens a minute, from a new server with a 1,000-token system prompt. Ours has had one earlier start."""
    prompt = f"{cases.PASSAGE} " * 10

    def first_token(command: list[object]) -> float:
        with running(command, environment) as server:
            question = [cases.system(prompt), cases.user("When did the clock stop?")]
            return 60 / server.chat(question, max_tokens=1, **cases.SAMPLED).seconds

    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "WORKBENCH_SYSTEM_PROMPT": prompt, "WORKBENCH_CACHE_DIR": cache}
        first_token(ours)
        return in_turn({"workbench": partial(first_token, ours), "llama-server": partial(first_token, peer)}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built for this CPU from the same llama.cpp source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--case", action="append", choices=[*contests(Path()), "restart"])
    parser.add_argument("--config", help="settings for the workbench, such as `workbench tune` writes")
    parser.add_argument("--intents", type=Path, help="a folder with intents.jsonl, .system.txt and .schema.json")
    arguments = parser.parse_args()
    model = runnable_gguf(find_model(arguments.model, Settings()), Settings())
    ours = [*workbench_command(model), "--no-page", *(("--config", arguments.config) if arguments.config else ())]
    peer, known = [arguments.peer, "-m", model], contests(arguments.intents)
    for name in arguments.case or [*known, "restart"]:
        run = after_restart if name == "restart" else partial(measure, known[name])
        figures = run(ours, peer, arguments.rounds)
        own = figures.pop("workbench")
        line = f"{name}: workbench {median(own):.4g}"
        for label, theirs in figures.items():
            ratios = [one / other for one, other in zip(own, theirs, strict=True)]
            line += f"; {label} {median(theirs):.4g}, {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)


if __name__ == "__main__":
    main()
