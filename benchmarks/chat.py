"""The workbench beside llama-server, on the same file, over HTTP, alternating.

python -m benchmarks.chat PATH/TO/llama-server [--model REF] [--rounds N] [--case NAME]...
"""

import argparse
import itertools
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.servers import Running, running, workbench_command
from benchmarks.timing import alternate
from workbench.convert.resolve import runnable_gguf
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import parse_ref
from workbench.settings import Settings

# Both sides get every option, since their defaults differ. Sampling keeps a forced-length reply from
# falling into a loop, which drafting would turn into a flattering figure.
SAMPLED = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "ignore_eos": True}
TOPICS = ("a lighthouse", "a desert train", "a chess game", "an old map", "a snowstorm", "a bakery", "a comet", "a fox")
PASSAGE = (
    "The harbour town woke slowly that morning. Fishing boats slid past the breakwater while gulls argued over the "
    "empty crates. At the bakery on the corner, the first loaves were already cooling on their racks, and the smell "
    "drifted up the hill towards the school. A delivery van waited outside the post office with its engine running. "
    "Nobody noticed that the clock on the town hall had stopped at ten past four, because everyone in that place had "
    "always told the time by the tide."
)
Case = Callable[[Running, int], float]


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def long_chat(number: int) -> list[dict[str, str]]:
    """About 1,000 tokens, different from the first word on so that no cache helps."""
    return [
        {"role": "system", "content": f"{number} is this talk's number."},
        user(f"{PASSAGE} " * 10 + "Sum this up."),
    ]


def one_stream(server: Running, number: int) -> float:
    story = [user(f"Write a long story about {TOPICS[number % 8]}.")]
    return server.chat(story, max_tokens=128, seed=number, **SAMPLED).decode_rate


def eight_streams(server: Running, number: int) -> float:
    def tell(topic: str) -> int:
        story = [user(f"Write story number {number}, about {topic}.")]
        return server.chat(story, max_tokens=48, seed=number, **SAMPLED).completion_tokens

    started = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(tell, TOPICS)) / (time.perf_counter() - started)


def prefill(server: Running, number: int) -> float:
    timed = server.chat(long_chat(number), max_tokens=1, **SAMPLED)
    return timed.prompt_tokens / timed.seconds


def quoting(server: Running, number: int) -> float:
    request = [user(f"Repeat this text exactly, word for word:\n\n{PASSAGE}")]
    timed = server.chat(request, max_tokens=96, temperature=0)
    if PASSAGE[50:250] not in timed.text:
        raise RuntimeError(f"the model did not quote its prompt: {timed.text!r}")
    return timed.decode_rate


def follow_up(server: Running, number: int) -> float:
    """The follow-up's time to first token, over that of the same prompt with nothing cached."""
    question = user("Now say it in five words.")
    first = server.chat(long_chat(number), max_tokens=16, temperature=0)
    answer = {"role": "assistant", "content": first.text}
    warm = server.chat([*long_chat(number), answer, question], max_tokens=2, temperature=0)
    cold = server.chat([*long_chat(number + 500), answer, question], max_tokens=2, temperature=0)
    return warm.first_token_seconds / cold.first_token_seconds


def peak_memory(server: Running, number: int) -> float:
    """In MB, after a long prompt and eight streams."""
    prefill(server, number)
    eight_streams(server, number)
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.engine().pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


# Each case, and the peer's flags for each way that it is run.
CASES: dict[str, tuple[Case, dict[str, list[str]]]] = {
    "one-stream": (one_stream, {"llama-server": []}),
    "eight-streams": (eight_streams, {"llama-server": [], "8 slots": ["-np", "8"]}),
    "prefill": (prefill, {"llama-server": []}),
    "quoting": (quoting, {"llama-server": [], "n-gram mode": ["--spec-type", "ngram-simple"]}),
    "follow-up": (follow_up, {}),
    "memory": (peak_memory, {"same context and slots": ["-c", "4096", "-np", "8", "-kvu", "--cache-ram", "0"]}),
}


def measure(name: str, peer: Path, model: Path, rounds: int) -> dict[str, float]:
    case, peers = CASES[name]
    commands = {"workbench": workbench_command(model)} | {
        label: [peer, "-m", model, *flags] for label, flags in peers.items()
    }

    def next_round(server: Running, numbers: Iterator[int]) -> float:
        return case(server, next(numbers))

    with ExitStack() as stack:
        servers = {label: stack.enter_context(running(command)) for label, command in commands.items()}
        for server in servers.values():
            server.chat([user("Hello")], max_tokens=4)
        contenders = {label: partial(next_round, server, itertools.count(100)) for label, server in servers.items()}
        return alternate(contenders, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="llama-server, built for this CPU from the same llama.cpp source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--case", action="append", choices=CASES)
    arguments = parser.parse_args()
    model = runnable_gguf(locate(parse_ref(arguments.model), Hub()), Settings())
    for name in arguments.case or CASES:
        figures = measure(name, arguments.peer, model, arguments.rounds)
        ours = figures.pop("workbench")
        others = "".join(f"; {label} {figure:.4g} ({ours / figure:.2f}x)" for label, figure in figures.items())
        print(f"{name}: workbench {ours:.4g}{others}", flush=True)


if __name__ == "__main__":
    main()
