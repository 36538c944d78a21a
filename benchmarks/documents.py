"""Answering from documents: how often it is right, how soon, in how much memory, and at what size.

python -m benchmarks.documents accuracy JOB... [--half first|second] [--writer REF]
python -m benchmarks.documents weights ARTICLES
python -m benchmarks.documents memory JOB
python -m benchmarks.documents speed JOB PATH/TO/llama-server [--questions N]
python -m benchmarks.documents scale JOB [--sizes N N] [--indexing]

A JOB is a folder with `documents/` and `questions.jsonl`, in which an empty `expected` means that there is no answer.

`weights` fits the confidence on the first half of ARTICLES' questions and on `organisations/`, whose documents and
questions are model-written and model-labelled. So `accuracy` is to be reported on the second half and on other jobs.

`speed` times each answer, and then llama-server's from SmolLM2-360M with the four nearest passages.
`scale` makes passages from the job's words. Its answers use the real models on random vectors, which cost the same to
search. With `--indexing` it times real indexing instead, which takes minutes.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.servers import running, workbench_command
from benchmarks.timing import in_turn
from workbench.cases.checks import passes
from workbench.cases.reading import read_cases
from workbench.cases.task import Case
from workbench.chat.service import ChatService
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.core.memory import peak_memory
from workbench.core.progress import no_progress
from workbench.documents.passages import Passage
from workbench.documents.search import Search
from workbench.documents.store import IndexFile, pack, write_index
from workbench.engines.documents.opening import TextEmbedder, open_reranker
from workbench.engines.documents.parts import prepare_part
from workbench.indexing import index
from workbench.models.locate import find_model
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings, load_settings

ORGANISATIONS = Path(__file__).with_name("organisations")
PEER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def cases_in(path: Path, half: str | None = None) -> list[Case]:
    cases = read_cases(path / "questions.jsonl" if path.is_dir() else path, 1 << 30).cases
    return {"first": cases[: len(cases) // 2], "second": cases[len(cases) // 2 :], None: cases}[half]


@contextmanager
def indexed(documents: Path, writer: str | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield index(documents, Path(folder) / "documents.index", writer=writer).path


@contextmanager
def searching(path: Path) -> Iterator[Search]:
    with ExitStack() as stack, IndexFile(path) as file:
        parts = {
            role: prepare_part(role, ref, load_settings(), no_progress) for role, ref in file.header.models.items()
        }
        embedder = TextEmbedder(parts["embedder"], stack, no_progress)
        yield Search(file, embedder.question, open_reranker(parts["reranker"], no_progress).score)


def accuracy(arguments: argparse.Namespace) -> None:
    for job in arguments.jobs:
        cases = cases_in(job, arguments.half)
        right = first = answerable = declined = invented = 0
        lengths = []
        with indexed(job / "documents", arguments.writer) as path, ChatService() as chat, searching(path) as search:
            chat.load(str(path))
            written = [passage.text for passage in search.index.passages()]
            for case in cases:
                reply = chat.submit(ChatRequest(messages=case.messages)).collect()
                assert reply.verdict
                if case.check == "declines":
                    declined += reply.verdict.declined
                else:
                    answerable += 1
                    right += not reply.verdict.declined and passes(case, reply.text)
                    first += passes(case, (reply.verdict.sources or search.answer([case.prompt]).passages)[0].text)
                if not reply.verdict.declined:
                    lengths.append(len(reply.text))
                    invented += not all(any(line in text for text in written) for line in reply.text.splitlines())
        print(
            f"{job.name}: {right} of {answerable} right; {declined} of {len(cases) - answerable} declined; "
            f"{first} with the right passage first; {invented} not in the documents' words; "
            f"median {statistics.median(lengths)} characters",
            flush=True,
        )


def weights(arguments: argparse.Namespace) -> None:
    """Each article question counts half, as there are more of them, and one with no answer five times that."""
    jobs = [(path, cases_in(path.with_suffix(".csv")), 1.0, 1.0) for path in sorted(ORGANISATIONS.glob("*.md"))]
    jobs.append((arguments.job / "documents", cases_in(arguments.job, "first"), 0.5, 2.5))
    rows = []
    for documents, cases, with_answer, without in jobs:
        with indexed(documents) as path, searching(path) as search:
            for case in cases:
                if not (found := search.answer([case.prompt])).evidence.names_heading:
                    weight = without if case.check == "declines" else with_answer
                    rows.append((*found.evidence.features(), passes(case, found.quotation), weight))
    print(regression(np.array(rows)).round(2).tolist())


def regression(rows: np.ndarray) -> np.ndarray:
    """Newton's method, with a ridge on the features in units of their spread. A row ends in its label and weight."""
    features, labels, counts = rows[:, :-2], rows[:, -2], rows[:, -1]
    ridge, fitted = np.diag(features.var(axis=0)), np.zeros(features.shape[1])
    for _ in range(20):
        likely = 1 / (1 + np.exp(-features @ fitted))
        curvature = (features.T * counts * likely * (1 - likely)) @ features + ridge
        fitted += np.linalg.solve(curvature, features.T @ (counts * (labels - likely)) - ridge @ fitted)
    return fitted


def memory(arguments: argparse.Namespace) -> None:
    with indexed(arguments.job / "documents") as path:
        with running([*workbench_command(path), "--no-page", "--threads", usable_threads()]) as server:
            for case in cases_in(arguments.job)[::20]:
                server.chat([{"role": "user", "content": case.prompt}])
            peaks = [peak_memory(one.pid) or 0 for one in (server.process, *server.process.children(recursive=True))]
        print(f"Peaks of each process: {' + '.join(f'{peak / 1e6:.0f}' for peak in peaks)} = {sum(peaks) / 1e6:.0f} MB")


def speed(arguments: argparse.Namespace) -> None:
    model, threads = runnable_gguf(find_model(PEER_MODEL, Settings()), Settings()), usable_threads()
    questions = [case.prompt for case in random.Random(0).sample(cases_in(arguments.job), arguments.questions)]
    with indexed(arguments.job / "documents") as path:
        with searching(path) as search:
            nearest = [np.argsort(-search.index.cosines(search.embed(question)))[:4] for question in questions]
            contexts = [[search.index.passages(int(number), 1)[0].text for number in four] for four in nearest]
        with (
            running([*workbench_command(path), "--no-page", "--threads", threads]) as ours,
            running([arguments.peer, "-m", model, "--threads", threads, "-c", 2048]) as peer,
        ):
            pairs = []
            for question, context in zip(questions, contexts, strict=True):
                asked = {"role": "user", "content": question}
                system = {"role": "system", "content": "\n\n".join(["Answer from this context.", *context])}
                pairs.append(
                    (ours.chat([asked]).seconds, peer.chat([system, asked], temperature=0, max_tokens=128).seconds)
                )
    own, other = (statistics.median(seconds) for seconds in zip(*pairs, strict=True))
    print(f"Seconds: {own:.2f} / {other:.2f}, {statistics.median(other / own for own, other in pairs):.1f}x")


def scale(arguments: argparse.Namespace) -> None:
    with indexed(arguments.job / "documents") as path, IndexFile(path) as real, ExitStack() as stack:
        words = [word for passage in real.passages() for word in passage.text.split()]
        requests = [ChatRequest(messages=case.messages) for case in cases_in(arguments.job)[::60]]
        contenders = {}
        for size in arguments.sizes:
            chance, target = random.Random(size), path.with_name(f"{size}.index")
            texts = [" ".join(chance.choices(words, k=20)) for _ in range(size)]
            if arguments.indexing:
                target.with_suffix(".txt").write_text("\n\n".join(texts), encoding="utf-8")
                started = time.perf_counter()
                passages = index(target.with_suffix(".txt"), target).passages
                print(
                    f"{passages:,} passages: {1000 * (time.perf_counter() - started) / passages:.2f} ms each",
                    flush=True,
                )
                continue
            vectors = np.random.default_rng(size).standard_normal((size, real.header.dimensions), np.float32)
            entries = (
                (Passage("made up", (), None, text), pack(row)) for text, row in zip(texts, vectors, strict=True)
            )
            write_index(target, msgspec.structs.replace(real.header, passages=size), entries)
            chat = stack.enter_context(ChatService())
            chat.load(str(target))
            contenders[f"{size:,}"] = partial(seconds_per_answer, chat, requests)
        for name, seconds in in_turn(contenders, rounds=3).items():
            print(f"{name} passages: {statistics.median(seconds):.3f} s an answer")


def seconds_per_answer(chat: ChatService, requests: Sequence[ChatRequest]) -> float:
    started = time.perf_counter()
    for request in requests:
        chat.submit(request).collect()
    return (time.perf_counter() - started) / len(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {work: commands.add_parser(work.__name__) for work in (accuracy, weights, memory, speed, scale)}
    for work, own in parsers.items():
        own.set_defaults(work=work)
        if work is not accuracy:
            own.add_argument("job", type=Path)
    parsers[accuracy].add_argument("jobs", type=Path, nargs="+")
    parsers[accuracy].add_argument("--half", choices=("first", "second"))
    parsers[accuracy].add_argument("--writer")
    parsers[speed].add_argument("peer", type=Path)
    parsers[speed].add_argument("--questions", type=int, default=7)
    parsers[scale].add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parsers[scale].add_argument("--indexing", action="store_true")
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
