"""`workbench train` by the encoder, with its defaults, and the file that it ships.

python -m benchmarks.encoder TRAIN TEST [--off-topic FILE] [--loop] [--linear] [--model FILE]
                             [--peer PATH/TO/llama-server --system-file F --schema F] [--rounds N]

--off-topic  cases whose prompts are beside the job, to count how many are declined
--loop       times the whole command against benchmarks/plain_loop.py, each as a process, alternating
--linear     for a job of labels: logistic regression on the frozen base's vectors, fitted on all of TRAIN
--peer       serves the file against llama-server (built for this CPU) with the prompted 135M, to four clients
--model      uses a file that is already trained
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.servers import running, workbench_command
from benchmarks.timing import alternate
from workbench.cases.reading import read_cases
from workbench.cases.task import Case, Task
from workbench.chat.service import ChatService
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.core.memory import peak_memory
from workbench.models.locate import find_model
from workbench.quality import evaluate
from workbench.settings import load_settings
from workbench.training import before, ways
from workbench.training.fields import answered_fields, expected_fields, label_path

LIMIT = 10**8
CLIENTS = 4


def seconds_of(*command: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def score(model: Path, test: Path, off_topic: Path | None) -> None:
    evaluation = evaluate([model], test)
    [result], label = evaluation.models, label_path(evaluation.cases)
    matched = counted = 0
    for case, answer in zip(evaluation.cases, result.cases, strict=True):
        wanted, got = expected_fields(case), answered_fields(case, answer.answer)
        matched += sum(got.get(path) == value for path, value in wanted.items() if path != label)
        counted += len(wanted.keys() - {label}) + len(got.keys() - {label})
    lost = sum(case.passed and case.declined for case in result.cases)
    print(f"Right: {result.passed}/{result.total} ({result.pass_rate:.1%}), in {model.stat().st_size / 1e6:.1f} MB")
    print(
        f"Right answers declined: {lost} ({lost / max(1, result.passed):.1%}); wrong and not declined: {result.wrong}"
    )
    if counted:
        print(f"Slot F1: {2 * matched / counted:.3f}")
    if off_topic:
        [other] = evaluate([model], off_topic).models
        print(f"Off topic declined: {other.declined}/{other.total} ({other.declined / other.total:.1%})")


def linear_head(train: Sequence[Case], test: Sequence[Case]) -> None:
    """The best of three strengths of regularization on the test itself, which favours the baseline."""
    import torch

    settings = load_settings()
    with ChatService(settings) as chat:
        chat.load(ways.choose(train, None, settings, lambda _: None).base)
        inputs, tested = (torch.tensor([chat.embed(case.prompt)[0] for case in part]) for part in (train, test))
    labels = sorted({case.expected_text for case in train})
    targets = torch.tensor([labels.index(case.expected_text) for case in train])

    def passed(strength: float) -> int:
        head = torch.nn.Linear(inputs.shape[1], len(labels))
        optimizer = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            value = torch.nn.functional.cross_entropy(head(inputs), targets, reduction="sum")
            value = value + head.weight.square().sum() * strength / 2
            value.backward()
            return value

        optimizer.step(loss)
        return sum(labels[pick] == case.expected_text for pick, case in zip(head(tested).argmax(1), test, strict=True))

    print(f"A linear head on the frozen base: {max(map(passed, (1, 0.1, 0.01)))}/{len(test)}")


def replies_a_minute(command: list[object], task: Task, cases: Sequence[Case], peaks: list[int]) -> float:
    """The first round of requests is not timed, so that every slot has the prompt by then."""
    options: dict[str, object] = {"temperature": 0, "max_tokens": 128}
    if task.schema:
        options["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": task.schema}}
    with running(command) as server, ThreadPoolExecutor(CLIENTS) as clients:
        conversations = [[turn.to_message() for turn in task.request(case).messages] for case in cases]
        list(clients.map(partial(server.chat, **options), conversations[:CLIENTS]))
        started = time.perf_counter()
        timed = list(clients.map(partial(server.chat, **options), conversations[CLIENTS:]))
        rate = 60 * len(timed) / (time.perf_counter() - started)
        peaks.append(peak_memory(server.engine().pid) or 0)
        return rate


def serve(model: Path, train: Sequence[Case], test: Sequence[Case], arguments: argparse.Namespace) -> None:
    settings = load_settings()
    system = arguments.system_file.read_text().strip() if arguments.system_file else ""
    task = Task(system=system, schema=json.loads(arguments.schema.read_text()) if arguments.schema else None)
    chat_model = runnable_gguf(find_model(ways.CHAT_BASE, settings), settings)
    peer = [arguments.peer, "-m", chat_model, "--threads", settings.threads or usable_threads()]
    ours: list[int] = []
    theirs: list[int] = []
    contenders = {
        "ours": partial(replies_a_minute, [*workbench_command(model), "--no-page"], Task(), test, ours),
        "peer": partial(replies_a_minute, peer, before.prompted(task, train), test[:44], theirs),
    }
    rates = alternate(contenders, arguments.rounds)
    print(f"Replies a minute: {rates['ours']:,.0f} / {rates['peer']:,.0f} ({rates['ours'] / rates['peer']:.1f}x)")
    print(f"The engine's peak: {max(ours) / 1e6:.0f} / {max(theirs) / 1e6:.0f} MB ({max(ours) / max(theirs):.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("train", "test", "--off-topic", "--peer", "--system-file", "--schema", "--model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--loop", action="store_true")
    parser.add_argument("--linear", action="store_true")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    train, test = read_cases(arguments.train, LIMIT).cases, read_cases(arguments.test, LIMIT).cases
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder, "model.gguf")
        command = ("workbench", "train", "--cases", arguments.train, "--test", arguments.test, "--output", model)
        if arguments.loop:
            loop = partial(seconds_of, "benchmarks.plain_loop", arguments.train, arguments.test)
            times = alternate({"ours": partial(seconds_of, *command, "--overwrite"), "loop": loop}, arguments.rounds)
            print(f"Seconds: {times['ours']:.0f} / {times['loop']:.0f} ({times['ours'] / times['loop']:.2f}x)")
        elif not model.exists():
            print(f"Seconds: {seconds_of(*command):.0f}")
        score(model, arguments.test, arguments.off_topic)
        if arguments.linear:
            linear_head(train, test)
        if arguments.peer:
            serve(model, train, test, arguments)


if __name__ == "__main__":
    main()
