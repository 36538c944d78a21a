"""One language model being scored: its logits over a window of tokens, and how fast it went."""

import statistics
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.machine import threads_for
from workbench.llama.context import Context, Feed
from workbench.llama.model import Model
from workbench.quality.divergence.scoring import Logits
from workbench.settings import Settings

BATCH_TOKENS = 256
SPEED_ROUNDS = 3
_DECODE_TOKENS = 6
_PROMPT_TOKENS = 64


class Runner:
    def __init__(self, path: Path, context: int, settings: Settings) -> None:
        self._model = Model(path, gpu_layers=settings.gpu_layers)
        self._context = Context(
            self._model,
            cells=context,
            threads=threads_for(settings.threads),
            batch_size=BATCH_TOKENS,
            flash_attention=settings.flash_attention,
        )
        self._prompt_tokens = min(_PROMPT_TOKENS, context)
        self._prefill_rates: list[float] = []
        self._decode_rates: list[float] = []
        self._context.decode([Feed(0, 0, [0], 1)])  # brings the weights into memory before anything is timed

    def start(self, tokens: NDArray[np.int32]) -> None:
        """Begin a new sequence with tokens that are not scored. That is a prefill, so its time is a sample too."""
        self._context.keep(0, 0)
        for position in range(0, len(tokens), BATCH_TOKENS):
            batch = tokens[position : position + BATCH_TOKENS].tolist()
            seconds = self._timed(Feed(0, position, batch, 1))
            if position == 0:
                self._prefill_rates.append(len(batch) / seconds)

    def predict(self, tokens: NDArray[np.int32], position: int) -> Logits:
        """The logits after each token, valid until this runner is used again."""
        return self._context.decode([Feed(0, position, tokens.tolist(), len(tokens))])

    def sample_speed(self, tokens: NDArray[np.int32], *, prefill: bool) -> None:
        if prefill:
            self.start(np.resize(tokens[: self._prompt_tokens], self._prompt_tokens))
        self._context.keep(0, 0)
        for position, token in enumerate(np.resize(tokens[:_DECODE_TOKENS], _DECODE_TOKENS).tolist()):
            self._decode_rates.append(1 / self._timed(Feed(0, position, [token], 1)))

    def speeds(self) -> tuple[float, float]:
        """Median tokens a second, in prefill and in decode."""
        return statistics.median(self._prefill_rates), statistics.median(self._decode_rates)

    def _timed(self, feed: Feed) -> float:
        started = time.perf_counter()
        self._context.decode([feed])
        return time.perf_counter() - started

    def close(self) -> None:
        self._context.close()
        self._model.close()
