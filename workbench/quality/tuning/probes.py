"""Short measurements of llama.cpp under one choice of settings, for tuning. They run in a job's process."""

import time
from pathlib import Path

from workbench.engines.llamacpp.backend import LlamaBackend
from workbench.engines.worker.backend import Feed, State
from workbench.llama.kernels import uses_amx
from workbench.llama.model import Model
from workbench.settings import Settings

# Long enough to rise above the timer and the scheduler's jitter, and short enough for many rounds.
_DECODE_SECONDS = 0.4
_PREFILL_SECONDS = 1.5
_FILLING_SECONDS = 12
_DEEPEST = 2000
_FEWEST_TOKENS = 64


class Bench:
    """One model, and the sizes of the measurements, which follow the machine's speed."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._model = path, Model(path, gpu_layers=settings.gpu_layers, amx=uses_amx(settings.amx))
        self.deep_states: dict[str, State] = {}
        """A long conversation, computed once for each layout of the cache."""
        first = self.probe(settings)
        half = first.backend.capabilities.context // 2
        self.prompt_tokens = min(_FEWEST_TOKENS, half)
        rate = first.prefill_rate()
        self.prompt_tokens = min(half, 1024, max(_FEWEST_TOKENS, 1 << int(rate * _PREFILL_SECONDS).bit_length() - 1))
        self.depth = min(half, _DEEPEST, max(_FEWEST_TOKENS, int(rate * _FILLING_SECONDS)))

    def probe(self, settings: Settings) -> "Probe":
        return Probe(self, LlamaBackend(self._model, self._path, settings))


class Probe:
    """Rates are tokens a second. Speed does not depend on which tokens are fed."""

    def __init__(self, bench: Bench, backend: LlamaBackend) -> None:
        self._bench, self.backend = bench, backend

    def prefill_rate(self) -> float:
        self._empty()
        started = time.perf_counter()
        self._fill(self._bench.prompt_tokens)
        return self._bench.prompt_tokens / (time.perf_counter() - started)

    def decode_rate(self) -> float:
        """One reply, deep in a conversation."""
        self._empty()
        states, layout = self._bench.deep_states, self.backend.capabilities.state_format
        if not (layout in states and self.backend.load(0, states[layout])):
            self._fill(self._bench.depth)
            states[layout] = self.backend.save(0)
        return self._decode(slots=1, position=self._bench.depth)

    def total_rate(self) -> float:
        """Every slot writing a reply."""
        self._empty()
        return self._decode(self.backend.capabilities.slots, position=0)

    def _decode(self, slots: int, position: int) -> float:
        def step(number: int) -> None:
            self.backend.step([Feed(slot, position + number, [0], 1) for slot in range(slots)])

        step(0)  # the first of its shape builds a graph
        steps, room = 0, max(1, self.backend.capabilities.context // slots - position - 1)
        started = time.perf_counter()
        while steps < room and (steps < 3 or time.perf_counter() - started < _DECODE_SECONDS):
            steps += 1
            step(steps)
        return slots * steps / (time.perf_counter() - started)

    def _fill(self, count: int) -> None:
        batch_size = self.backend.capabilities.batch_size
        for start in range(0, count, batch_size):
            self.backend.step([Feed(0, start, [0] * min(batch_size, count - start), 0)])

    def _empty(self) -> None:
        for slot in range(self.backend.capabilities.slots):
            self.backend.keep(slot, 0)
