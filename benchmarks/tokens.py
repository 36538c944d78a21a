"""Counting against the usual tools. Run `python -m benchmarks.tokens [PART]...`, with the `torch` extra.

We cut a long text where the tokenizer itself ends a word, and encode the parts on every core; the bare encode uses one.
A tokenizer with no such boundaries, or a GGUF's, takes the text whole. The processor uses its Pillow back end.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import alternate
from workbench.models.fetch import fetch_tokenizer
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef
from workbench.tokens import count, open_model
from workbench.tokens.presets import DEFAULT_PRESET

MB = 1_000_000
AUTO_TOKENIZER = (
    "import sys, transformers; print(len(transformers.AutoTokenizer.from_pretrained(sys.argv[1]).encode('Hi')))"
)


def timed(work: Callable[[], object], repeats: int = 1) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return run


def start_up(folder: Path) -> None:
    """Run before this process grows: a child's peak memory starts at its parent's."""
    peaks: dict[str, float] = {}

    def process(name: str, *arguments: str) -> Callable[[], float]:
        def run() -> None:
            child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise SystemExit(f"{name} failed")
            peaks[name] = usage.ru_maxrss * 1024 / MB

        return timed(run)

    ours = process("ours", "-m", "workbench", "tokens", "Hi", "--model", DEFAULT_PRESET.repo)
    times = alternate({"ours": ours, "auto": process("auto", "-c", AUTO_TOKENIZER, str(folder))}, rounds=3)
    print(f"start: {times['ours']:.2f} s against {times['auto']:.2f} s: {times['auto'] / times['ours']:.1f}x faster")
    print(f"memory: {peaks['ours']:.0f} MB against {peaks['auto']:.0f} MB: {peaks['ours'] / peaks['auto']:.2f} of it")


def image(folder: Path) -> None:
    from PIL import Image
    from transformers import AutoTokenizer, Idefics3ImageProcessorPil, Idefics3Processor

    pixels = Idefics3ImageProcessorPil.from_pretrained(folder)
    processor = Idefics3Processor(pixels, AutoTokenizer.from_pretrained(folder), image_seq_len=64)
    model = open_model(folder)
    with tempfile.TemporaryDirectory() as scratch:
        Image.effect_mandelbrot((1920, 1080), (-2, -1, 1, 1), 50).convert("RGB").save(path := Path(scratch, "a.jpg"))
        ours = timed(lambda: count(model, "Hi", images=path), repeats=50)
        times = alternate({"ours": ours, "real": timed(lambda: processor(text="<image>Hi", images=Image.open(path)))})
    ratio = times["real"] / times["ours"]
    print(f"image: {times['ours'] * 1000:.2f} ms, the processor {times['real'] * 1000:.0f} ms: {ratio:.0f}x faster")


def long_text(folder: Path) -> None:
    from tokenizers import Tokenizer

    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(path.read_bytes() for path in sources).decode("ascii", errors="ignore")[:MB]
    model, bare, tenfold = open_model(folder), Tokenizer.from_file(str(folder / "tokenizer.json")), text * 10
    times = alternate(
        {
            "bare": timed(lambda: bare.encode(text)),
            "1": timed(lambda: count(model, text)),
            "10": timed(lambda: count(model, tenfold)),
        },
        rounds=3,
    )
    print(
        f"1 MB: {times['1']:.2f} s, a bare encode {times['bare']:.2f} s: {times['1'] / times['bare']:.2f} of its time"
    )
    print(f"10 MB: {times['10']:.2f} s: {times['10'] / times['1']:.1f}x 1 MB")


def main() -> None:
    folder = fetch_tokenizer(locate(HubRef(DEFAULT_PRESET.repo), Hub(), need_weights=False))
    for part in (start_up, long_text, image):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part(folder)


if __name__ == "__main__":
    main()
