"""Inspect's figures: `python -m benchmarks.inspection speed VOCABULARY.gguf`, `... streaming` and `... fit`.

Memory is read from /proc, so this runs on Linux.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import numpy as np
import psutil
from safetensors.numpy import save_file

from benchmarks.timing import alternate
from workbench.checkpoints import inspect_checkpoint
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


def peak_bytes(pid: int) -> int:
    """The peak resident size, which is at least the private memory."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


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
                    peak, cpu = peak_bytes(child.pid), sum(psutil.Process(child.pid).cpu_times()[:2])
                    child.communicate(b"\n")
                print(f"{option}, {model.stem} MB: {cpu:.1f} s of CPU, peak {peak / MB:.0f} MB")


def fit() -> None:
    from workbench.chat.contract import ChatRequest
    from workbench.chat.service import ChatService
    from workbench.convert import cached_gguf
    from workbench.models.hub import Hub
    from workbench.models.refs import HubRef

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"):
        path = cached_gguf(Hub().fetch(HubRef(name), files), Settings().cache, name=name)
        for context in (2048, 8192):
            with ChatService(Settings(context=context, threads=1)) as chat:
                chat.load(str(path))
                chat.submit(ChatRequest(prompt="one two three " * 200, max_tokens=8)).collect()
                assert chat.pid
                peak = peak_bytes(chat.pid)
            total = inspect_checkpoint(path).estimate_fit(context).total
            print(f"{name}, {context}: estimate {total / MB:.0f} MB, peak {peak / MB:.0f} MB, {total / peak - 1:+.1%}")


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"speed": speed, "streaming": streaming, "fit": fit}
    commands[sys.argv[1]](*sys.argv[2:])
