"""Picking the next token from a row of logits, without ever sorting the vocabulary.

The options apply in transformers' order: biases, penalties, the grammar, temperature, top-k, top-p, min-p.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.engines.contract import EngineUnavailableError
from workbench.prompts.request import DEFAULT_SAMPLING, Sampling

Row = NDArray[np.float32]

# Tokens this many nats below the best hold under 4e-6 of the probability together, even with 262,144 of them.
_NEGLIGIBLE = 25.0
_BLOCK = 512


class Sampler:
    """One reply's options and random state."""

    def __init__(self, options: Sampling, bias: Mapping[int, float] | None = None) -> None:
        self._biased = np.array(list(bias or ()), np.int64)
        self._biases = np.array(list((bias or {}).values()), np.float32)
        values = options.over(DEFAULT_SAMPLING).given()
        self._temperature = values["temperature"]
        self._top_k = int(values["top_k"])
        self._top_p = values["top_p"]
        self._min_p = values["min_p"]
        self._penalty = values["repeat_penalty"]
        self._window = int(values["repeat_window"])
        self._presence, self._frequency = values["presence_penalty"], values["frequency_penalty"]
        self._penalty_window = int(values["penalty_window"])
        self.greedy = self._temperature < 1e-4 or self._top_k == 1 or self._top_p == 0
        self.rarely_strays = self.greedy or self._temperature <= 0.3
        self._random = np.random.default_rng(None if options.seed is None else options.seed % 2**64)

    def sample(
        self, logits: Row, history: Sequence[int] = (), *, generated: int = 0, allowed: NDArray[np.bool_] | None = None
    ) -> int:
        """`history` is the prompt and then the `generated` tokens of the reply. `logits` is left unchanged."""
        if len(self._biased):
            logits = logits.copy()
            logits[self._biased] += self._biases
        if self._penalty != 1 and self._window and history:
            logits = self._penalized(logits, history)
        if generated and (self._presence or self._frequency):
            tokens, counts = np.unique(
                history[-min(generated, self._penalty_window or generated) :], return_counts=True
            )
            logits = logits.copy()
            logits[tokens] -= self._presence + self._frequency * counts
        if allowed is not None:
            logits = np.where(allowed, logits, np.float32(-np.inf))
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise EngineUnavailableError("The model gave NaN or infinite logits. Scan its file in the Inspect tab.")
        if self.greedy:
            return best
        tokens = np.flatnonzero(
            logits >= max(logits[best] - _NEGLIGIBLE * self._temperature, self._top_k_floor(logits))
        )
        if 0 < self._top_k < len(tokens):
            tokens = tokens[np.argpartition(logits[tokens], -self._top_k)[-self._top_k :]]
        weights = np.exp((logits[tokens] - logits[best]) / np.float32(self._temperature))
        nucleus_mass = self._top_p * float(weights.sum())
        if self._min_p:
            weights *= weights >= self._min_p
        return int(tokens[self._draw_from_nucleus(weights, nucleus_mass)])

    def _top_k_floor(self, logits: Row) -> float:
        """A cheap bound that the k best tokens all reach: the k-th largest of the maxima of disjoint groups."""
        if not 0 < self._top_k <= _BLOCK <= len(logits):
            return -np.inf
        maxima = logits[: len(logits) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=0)
        return float(np.partition(maxima, -self._top_k)[-self._top_k])

    def _penalized(self, logits: Row, history: Sequence[int]) -> Row:
        recent = np.array([token for token in history[-self._window :] if token >= 0], np.int64)  # not a picture's
        penalized, values = logits.copy(), logits[recent]
        penalized[recent] = np.where(values > 0, values / self._penalty, values * self._penalty)
        return penalized

    def _draw_from_nucleus(self, weights: Row, nucleus_mass: float) -> int:
        """Draw until the token is inside the nucleus. A miss also rules out every token that is no likelier."""
        while True:
            index = self._draw(weights)
            if self._top_p == 1:
                return index
            weights = weights * (weights > weights[index])
            if float(weights.sum()) < nucleus_mass:
                return index

    def _draw(self, weights: Row) -> int:
        """A block first and then a token within it, since a running sum over every token is slow."""
        start = 0
        if len(weights) > _BLOCK:
            start = _BLOCK * self._pick(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._pick(weights[start : start + _BLOCK])

    def _pick(self, weights: Row) -> int:
        running = weights.cumsum(dtype=np.float64)
        return int(running.searchsorted(self._random.random() * running[-1], side="right"))


def log_probabilities(logits: Row, token: int, alternatives: int) -> list[tuple[int, float]]:
    """The token's own, and then those of the likeliest tokens in order."""
    shifted = logits - logits.max()
    log_total = float(np.log(np.exp(shifted).sum(dtype=np.float64)))
    likeliest = np.argpartition(shifted, -alternatives)[-alternatives:].tolist() if alternatives else []
    likeliest.sort(key=lambda other: -shifted[other])
    # JSON cannot spell minus infinity; this floor is OpenAI's.
    return [(one, max(float(shifted[one]) - log_total, -9999.0)) for one in (token, *likeliest)]
