"""Comparing variants beside llama-perplexity, and the private memory that writing a safetensors variant takes.

python -m benchmarks.quality PATH/TO/llama-perplexity
python -m benchmarks.quality --memory

Both score the bundled text. Logits depend slightly on a batch's shape, and llama-perplexity batches several windows
together; with `-b 512` its q4_k_m perplexity equals ours to six digits. The 99th percentile of 765 tokens rests on
eight of them, so it differs most.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from safetensors.numpy import save_file

from benchmarks.timing import alternate
from workbench.convert import quantize
from workbench.convert.to_laya import VARIANTS
from workbench.core.machine import usable_threads
from workbench.quality.samples import SAMPLE_PASSAGE

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TYPES = ("f16", "q8_0", "q4_k_m", "q4_0")
WORKBENCH = (sys.executable, "-m", "workbench")
PEER_FIGURES = {
    "kl_divergence": r"Mean\s+KLD:\s+([\d.]+)",
    "kl_divergence_p99": r"99\.0%\s+KLD:\s+([\d.]+)",
    "perplexity": r"Mean PPL\(Q\)\s+:\s+([\d.]+)",
}

Figures = dict[str, float]


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


def run_ours(models: Sequence[Path]) -> list[Figures]:
    output = output_of(*WORKBENCH, "compare", *models, "--threads", usable_threads(), "--json")
    return list(json.loads(output)["models"][1:])


def run_peer(peer: Path, models: Sequence[Path], logits: Path) -> list[Figures]:
    common = (peer, "-c", 512, "-t", usable_threads(), "--kl-divergence-base", logits)
    output_of(*common, "-m", models[0], "-f", SAMPLE_PASSAGE)
    outputs = [output_of(*common, "-m", model, "--kl-divergence") for model in models[1:]]
    return [{name: float(re.findall(pattern, out)[0]) for name, pattern in PEER_FIGURES.items()} for out in outputs]


def compare_beside_peer(peer: Path, folder: Path, rounds: int) -> None:
    models = [variant.path for variant in quantize(MODEL, TYPES, folder)]
    figures: dict[str, list[Figures]] = {}

    def timed(name: str) -> float:
        started = time.perf_counter()
        figures[name] = run_ours(models) if name == "ours" else run_peer(peer, models, folder / "logits")
        return time.perf_counter() - started

    seconds = alternate({"ours": lambda: timed("ours"), "peer": lambda: timed("peer")}, rounds)
    print(f"seconds: ours {seconds['ours']:.1f}, peer {seconds['peer']:.1f}, {seconds['ours'] / seconds['peer']:.2f}x")
    print(f"the peer's logits file: {(folder / 'logits').stat().st_size / 1e6:.0f} MB")
    for name, ours, theirs in zip(TYPES[1:], figures["ours"], figures["peer"], strict=True):
        for key in PEER_FIGURES:
            print(f"{name} {key}: ours {ours[key]:.6f}, peer {theirs[key]:.6f}, {ours[key] / theirs[key] - 1:+.2%}")


def peak_private_bytes(*command: object) -> int:
    """Of the command and its children together, sampled every 10 ms."""
    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            usages = [member.memory_info() for member in (process, *process.children(recursive=True))]
            peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
        time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak


def measure_memory(folder: Path) -> None:
    """On random weights with an embedding as large as laya-ad's, and with a fortieth of that."""
    source, output = folder / "model.safetensors", folder / "variant"
    for rows in (6_400, 256_000):
        values = np.random.default_rng(0).standard_normal((rows, 768), np.float32)
        save_file({"embeddings.weight": values, "experts.weight": values.reshape(2, -1, 768)}, source)
        for variant in VARIANTS:
            peak = peak_private_bytes(*WORKBENCH, "quantize", source, "--to", variant, "--output", output)
            print(f"{source.stat().st_size / 1e6:,.0f} MB to {variant}: {peak / 1e6:.0f} MB of private memory")
            shutil.rmtree(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", type=Path, help="llama-perplexity, built from the same llama.cpp source")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    if not (arguments.peer or arguments.memory):
        parser.error("give llama-perplexity's path, or --memory")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.peer:
            compare_beside_peer(arguments.peer, Path(folder), arguments.rounds)
        if arguments.memory:
            measure_memory(Path(folder))


if __name__ == "__main__":
    main()
