"""Files made for a size, beside llama-quantize's with an importance matrix from the same text: their KL and speed.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.calibration PEER/bin FOLDER [--model REF] [--only quality|speed]

Files that are already in FOLDER are used again, so `--only speed` is quick on a second run.

Both sides start from the BF16 model and the bundled calibration text without its conversations (6,300 tokens). KL comes
from `compare`, on 765 tokens of each of two texts: its own, and a part of Python's language reference. numpy gets one
thread, as it does from the command.
"""

import argparse
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.quality import MODEL, output_of
from benchmarks.timing import alternate
from workbench.convert import Calibration, quantize
from workbench.convert.calibration.sample import BUNDLED_TEXT
from workbench.core.machine import usable_threads
from workbench.core.memory import peak_memory
from workbench.llama.context import Context, Feed
from workbench.llama.model import Model
from workbench.quality import compare
from workbench.quality.samples import SAMPLE_PASSAGE
from workbench.settings import load_settings

TYPES = ("IQ4_NL", "Q4_K_M")
PREFILL_TOKENS, DECODE_TOKENS = 128, 24


def make_files(peer: Path, folder: Path, model: str, threads: int) -> tuple[Path, dict[Path, Path]]:
    """The source, and for each of the peer's files ours of that size."""
    source, imatrix = folder / "BF16.gguf", folder / "imatrix.gguf"
    if not source.exists():
        quantize(model, "bf16", source)
    if not imatrix.exists():
        output_of(peer / "llama-imatrix", "-m", source, "-f", BUNDLED_TEXT, "-o", imatrix, "-t", threads, "--no-ppl")
    pairs = {folder / f"peer-{name}.gguf": folder / f"size-of-{name}.gguf" for name in TYPES}
    for name, theirs in zip(TYPES, pairs, strict=True):
        if not theirs.exists():
            output_of(peer / "llama-quantize", "--imatrix", imatrix, source, theirs, name, threads)
    if not all(map(Path.exists, pairs.values())):
        sizes, calibration = [theirs.stat().st_size for theirs in pairs], Calibration([BUNDLED_TEXT.read_text()])
        started, cpu_started = time.perf_counter(), time.process_time()
        variants = quantize(source, [], folder, sizes=sizes, calibration=calibration, overwrite=True)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        peak = peak_memory() or 0
        print(f"both sizes: {seconds:.0f} s, {cpu_seconds:.0f} s of CPU, with {threads} threads")
        print(f"peak memory: {peak / 1e6:.0f} MB, {peak / source.stat().st_size:.2f}x the source")
        for variant, ours in zip(variants, pairs.values(), strict=True):
            variant.path.replace(ours)
    return source, pairs


def measure_quality(source: Path, pairs: dict[Path, Path]) -> None:
    """On compare's own text, and on one that people wrote: a part of Python's language reference."""
    reference = source.with_name("reference.txt")
    reference.write_text(topics["objects"] + topics["execmodel"][:3_000])
    files = [path for pair in pairs.items() for path in pair]
    for text in (SAMPLE_PASSAGE, reference):
        comparison = compare([source, *files], text)
        print(f"\n{text.name}: {comparison.notes[0]}")
        divergences = {}
        for path, score in zip(files, comparison.models[1:], strict=True):
            assert score.kl_divergence
            divergences[path], error = score.kl_divergence
            print(f"{path.stem:16} {score.size_bytes / 1e6:6.1f} MB  KL {divergences[path]:.4f} ± {error:.4f}")
        for theirs, ours in pairs.items():
            print(f"{ours.stem}: KL {divergences[ours] / divergences[theirs] - 1:+.0%} against the peer's", flush=True)


def measure_speed(pairs: dict[Path, Path], threads: int, rounds: int) -> None:
    tokens = np.random.default_rng(0).integers(100, 5_000, PREFILL_TOKENS).tolist()
    steps = {
        "prefill": [Feed(0, 0, tokens, 1)],
        "decode": [Feed(0, position, [token], 1) for position, token in enumerate(tokens[:DECODE_TOKENS])],
    }

    def rate(context: Context, feeds: list[Feed]) -> float:
        context.keep(0, 0)
        started = time.perf_counter()
        for feed in feeds:
            context.decode([feed])
        return sum(len(feed.tokens) for feed in feeds) / (time.perf_counter() - started)

    for pair in pairs.items():
        with ExitStack() as stack:
            contexts = [Context(Model(path), cells=PREFILL_TOKENS, threads=threads) for path in pair]
            for context in contexts:
                stack.enter_context(closing(context)).decode(steps["decode"][:1])  # brings the weights into memory
            for phase, feeds in steps.items():
                contenders = {"peer": partial(rate, contexts[0], feeds), "ours": partial(rate, contexts[1], feeds)}
                theirs, ours = alternate(contenders, rounds).values()
                print(f"{pair[1].stem} {phase}: {ours:.1f} / {theirs:.1f} tokens a second, {ours / theirs:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder of llama-imatrix and llama-quantize")
    parser.add_argument("folder", type=Path, help="where the files of one model are kept")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--only", choices=("quality", "speed"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    threads = load_settings().threads or usable_threads()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    source, pairs = make_files(arguments.peer, arguments.folder, arguments.model, threads)
    if arguments.only != "speed":
        measure_quality(source, pairs)
    if arguments.only != "quality":
        measure_speed(pairs, threads, arguments.rounds)


if __name__ == "__main__":
    main()
