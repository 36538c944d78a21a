"""Host work per decoded token on the Axera engine, beside a plain driver, with an NPU that answers at once.

The shapes are Qwen3-0.6B's. Ours runs the product's whole decode step: scheduler, driver, sampler, text and step log.

There are 28 layers, a context of 2,559 and a vocabulary of 151,936, with synthetic logits and top-p sampling. The plain
driver rebuilds its mask at each step and sorts the vocabulary. axengine's own copying of every input to the device, the
293 MB cache included, is outside these figures.
"""

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil
from ml_dtypes import bfloat16

from benchmarks.timing import alternate
from workbench.core.steplog import Header, StepLog
from workbench.engines.axera.architecture import LayerKind
from workbench.engines.axera.backend import AxeraBackend
from workbench.engines.axera.driver import Driver, Layer
from workbench.engines.axera.embeddings import map_embeddings
from workbench.engines.axera.inputs import Inputs
from workbench.engines.axera.runtime import Array, Signature, Tensor
from workbench.engines.axera.shapes import PostShapes, read_layer
from workbench.engines.worker.generation import Generation
from workbench.engines.worker.prompt import Prompt
from workbench.engines.worker.scheduler import Scheduler
from workbench.prompts.request import DEFAULT_SAMPLING, ChatRequest

LAYERS, CONTEXT, VOCABULARY, HIDDEN, WIDTH = 28, 2559, 151_936, 1024, 1024
PROMPT, TOKENS = 64, 200
TEMPERATURE, TOP_P = 0.6, 0.9


class InstantSession:
    def __init__(self, *outputs: Array) -> None:
        self._outputs = list(outputs)

    def run(self, output_names: None, input_feed: dict[str, Array], *, shape_group: int = 0) -> list[Array]:
        return self._outputs


def instant_npu(logits: Array) -> tuple[list[Any], Any]:
    rows = [np.ones((1, 1, size), bfloat16) for size in (WIDTH, WIDTH, HIDDEN)]
    return [InstantSession(*rows) for _ in range(LAYERS)], InstantSession(logits.astype(bfloat16).reshape(1, 1, -1))


def our_step(logits: Array, table: Array) -> Callable[[], object]:
    sizes = {"K_cache": (CONTEXT, WIDTH), "V_cache": (CONTEXT, WIDTH), "input": (1, HIDDEN), "mask": (1, CONTEXT + 1)}
    inputs = [Tensor(name, "bfloat16", (1, *shape)) for name, shape in sizes.items()]
    widths = {"K_cache_out": WIDTH, "V_cache_out": WIDTH, "output": HIDDEN}
    outputs = tuple(Tensor(name, "bfloat16", (1, 1, size)) for name, size in widths.items())
    shapes = read_layer("layer", [Signature((*inputs, Tensor("indices", "uint32", (1, 1))), outputs)], LayerKind())
    layers, post = instant_npu(logits)
    opened = [Layer(one, LayerKind(), shapes) for one in layers]
    driver = Driver(opened, post, PostShapes(inputs[2], 0, VOCABULARY), Inputs(table, CONTEXT))
    vocabulary: Any = SimpleNamespace(folder="", end_ids=frozenset(), piece=lambda token: b" word")
    backend = AxeraBackend(driver, vocabulary, DEFAULT_SAMPLING)
    scheduler = Scheduler(backend, lambda *_: None, StepLog(Header()), prefill_chunk=64, draft_tokens=0)
    scheduler.add(Generation(1, ChatRequest(prompt=""), Prompt([0]), backend, time.time()))
    return scheduler.step


def plain_step(logits: Array, table: Array) -> Callable[[], object]:
    """As a demo script does it, though it too copies no cache: a new mask each step, and a sort of the vocabulary."""
    layers, post = instant_npu(logits)
    caches = [np.zeros((2, 1, CONTEXT, WIDTH), bfloat16) for _ in layers]
    tokens, random = [0], np.random.default_rng()

    def step() -> None:
        position = len(tokens) - 1
        mask = np.full((1, 1, CONTEXT + 1), -65536, np.float32)
        mask[..., :position] = mask[..., -1] = 0
        shared = {"mask": mask.astype(bfloat16), "indices": np.array([[position]], np.uint32)}
        hidden = table[tokens[-1]].reshape(1, 1, -1)
        for layer, (keys, values) in zip(layers, caches, strict=True):
            feed = {"K_cache": keys, "V_cache": values, "input": hidden, **shared}
            keys[:, position], values[:, position], hidden = layer.run(None, feed)
        scores = post.run(None, {"input": hidden})[0].ravel().astype(np.float32) / TEMPERATURE
        shares = np.exp(scores - scores.max())
        shares /= shares.sum()
        order = np.argsort(-shares)
        nucleus = order[: np.searchsorted(np.cumsum(shares[order]), TOP_P) + 1]
        tokens.append(random.choice(nucleus, p=shares[nucleus] / shares[nucleus].sum()))

    return step


def warmed(make: Callable[[], Callable[[], object]]) -> Callable[[], object]:
    step = make()
    for _ in range(PROMPT):
        step()
    return step


def milliseconds(make: Callable[[], Callable[[], object]]) -> float:
    step, started = warmed(make), time.perf_counter()
    for _ in range(TOKENS):
        step()
    return 1000 * (time.perf_counter() - started) / TOKENS


def bytes_allocated(step: Callable[[], object]) -> float:
    peaks = []
    for _ in range(9):
        tracemalloc.start()
        step()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return statistics.median(peaks)


def main() -> None:
    random = np.random.default_rng(0)
    flat = random.normal(0, 2, VOCABULARY)
    peaked = flat + 20 * np.isin(np.arange(VOCABULARY), random.integers(0, VOCABULARY, 10))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "embeddings.bfloat16.bin"
        with path.open("wb") as file:
            file.truncate(VOCABULARY * HIDDEN * 2)
        before = psutil.Process().memory_info().rss
        table = map_embeddings(path, VOCABULARY, HIDDEN)
        grown = psutil.Process().memory_info().rss - before
        print("| Logits | Ours, ms | Plain, ms | Ratio |\n|---|---|---|---|")
        for name, logits in (("A few likely tokens", peaked), ("No clear favourite", flat)):
            steps = {"ours": our_step, "plain": plain_step}
            times = alternate({who: partial(milliseconds, partial(make, logits, table)) for who, make in steps.items()})
            print(f"| {name} | {times['ours']:.2f} | {times['plain']:.2f} | {times['ours'] / times['plain']:.2f} |")
        allocated = bytes_allocated(warmed(partial(our_step, peaked, table)))
    print(f"\nOne token allocates {allocated / 1e6:.2f} MB; the cache is {LAYERS * CONTEXT * WIDTH * 4 / 1e6:.0f} MB.")
    print(f"Opening the {table.nbytes / 1e6:.0f} MB embedding table adds {grown / 1e6:.1f} MB of resident memory.")


if __name__ == "__main__":
    main()
