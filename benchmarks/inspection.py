"""Inspect's figures: `python -m benchmarks.inspection speed VOCABULARY.gguf`, `... streaming` and `... fit`.

Memory is read from /proc, so this runs on Linux.

`fit` starts the real server on each file, sends a prompt of about 600 tokens, and reads each process's peak resident
size. The manual's runs had the f16 cache, `draft_tokens` at 32 and one thread, and a visitor had chatted in Chromium.
`streaming` uses float16 models, half of each one embedding table; its CPU time includes starting Python, and its peak
is the whole resident size. The manual's `speed` figures are from a CPU with AVX-512, the others with AVX2.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import gguf
import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from safetensors.numpy import save_file

from benchmarks.servers import Running, running, workbench_command
from benchmarks.timing import alternate
from scripts.chromium import launch_chromium
from workbench.checkpoints import inspect_checkpoint
from workbench.checkpoints.fit import estimate_memory
from workbench.core.memory import peak_memory
from workbench.settings import Settings

MB = 1e6


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(title: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int) -> None:
    medians = alternate({"ours": partial(seconds, ours), "theirs": partial(seconds, theirs)}, rounds)
    here, there = medians["ours"], medians["theirs"]
    print(f"{title}: {here:.3f} s against {there:.3f} s, {there / here:.1f}x")


def speed(vocabulary: str) -> None:
    import torch

    compare("Opening a GGUF", lambda: inspect_checkpoint(vocabulary), lambda: gguf.GGUFReader(vocabulary), 3)
    random = np.random.default_rng(0)
    packed, scales = random.integers(0, 256, 1 << 25, np.uint8), random.random(1 << 20).astype(np.float16)

    def with_torch() -> "torch.Tensor":
        pairs = torch.from_numpy(packed)
        codes = torch.stack((pairs >> 4, pairs & 15), dim=1).reshape(-1, 64)
        return ((codes.float() - 8) * torch.from_numpy(scales).float()[:, None]).ravel()

    with tempfile.TemporaryDirectory() as folder:
        save_file({"w": packed, "w.__scale__": scales}, Path(folder) / "model.safetensors")
        tensor = inspect_checkpoint(folder).tensor("w")
        assert np.array_equal(tensor.array(), with_torch().numpy())
        for threads in (1, 2):
            torch.set_num_threads(threads)
            compare(f"Decoding 64 Mi int4 values, torch on {threads} threads", tensor.array, with_torch, 15)


def write_model(path: Path, megabytes: int) -> Path:
    """Float16: half of it one embedding table, and the rest in matrices of 2 MB."""
    block = np.random.default_rng(0).normal(0, 0.02, (1000, 1000)).astype(np.float16).tobytes()
    blocks = megabytes // 4
    header, offset = {}, 0
    for name, count in {"embed.weight": blocks, **{f"layers.{n}.weight": 1 for n in range(blocks)}}.items():
        end = offset + count * len(block)
        header[name], offset = {"dtype": "F16", "shape": [1000 * count, 1000], "data_offsets": [offset, end]}, end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines([block] * (2 * blocks))
    return path


def streaming() -> None:
    script = "import sys, workbench.checkpoints as c; c.inspect_checkpoint(sys.argv[1], {}); print(flush=True); input()"
    with tempfile.TemporaryDirectory() as folder:
        models = [write_model(Path(folder) / f"{size}.safetensors", size) for size in (200, 2000)]
        for option in ("scan=True", "against=sys.argv[1]"):
            for model in models:
                command = [sys.executable, "-c", script.format(option), str(model)]
                with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
                    assert child.stdout
                    child.stdout.readline()
                    peak, cpu = peak_memory(child.pid) or 0, sum(psutil.Process(child.pid).cpu_times()[:2])
                    child.communicate(b"\n")
                print(f"{option}, {model.stem} MB: {cpu:.1f} s of CPU, peak {peak / MB:.0f} MB")


def fit(*files: str) -> None:
    """Estimates beside measured peaks: for these GGUF files, or else for three types of both SmolLM2 models."""
    from workbench.convert import quantize

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(file) for file in files]
        for size, kind in product(() if files else ("135M", "360M"), ("Q8_0", "Q4_K_M", "Q4_0")):
            paths.append(Path(folder) / f"SmolLM2-{size}-{kind}.gguf")
            quantize(f"HuggingFaceTB/SmolLM2-{size}-Instruct", kind, paths[-1])
        print("| Model | Context | Engine: estimate, peak | Server | With the server: estimate, peak |")
        for path, (context, page) in product(paths, ((2048, True), (8192, False))):
            estimate = estimate_memory(path, Settings(context=context, page=page))
            engine, server = serving_peaks(path, context, page)
            cells = (beside(estimate.total, engine), "page" if page else "routes")
            whole = beside(estimate.product.bytes, engine + server)
            print(f"| {path.stem} | {context:,} | {' | '.join(cells)} | {whole} |", flush=True)


def serving_peaks(path: Path, context: int, page: bool) -> tuple[int, int]:
    """Of the engine and of the server, after a prompt that fills a batch and whose answer can be drafted."""
    variables = {"WORKBENCH_CONTEXT": str(context), "WORKBENCH_PAGE": str(page), "WORKBENCH_THREADS": "1"}
    with running(workbench_command(path), os.environ | variables) as server:
        if page:
            visit(server)
        server.chat([{"role": "user", "content": "Repeat: " + "one two three " * 200}], max_tokens=24, temperature=0)
        return peak_memory(server.engine().pid) or 0, peak_memory(server.process.pid) or 0


def visit(server: Running) -> None:
    with sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page()
        page.goto(server.url, wait_until="load")
        page.locator("#chat-message textarea").fill("Say hello.")
        page.keyboard.press("Enter")
        page.locator("#chat-log .chat-reply").wait_for()


def beside(estimate: int, peak: int) -> str:
    return f"{estimate / MB:,.0f}, {peak / MB:,.0f} MB ({estimate / peak - 1:+.1%})"


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"speed": speed, "streaming": streaming, "fit": fit}
    commands[sys.argv[1]](*sys.argv[2:])
