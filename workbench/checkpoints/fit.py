"""Whether a model fits a device's memory: its weights, the KV cache, and an estimate of the rest."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workbench.checkpoints.kv_cache import BATCH, CACHE_TYPES, CELL_STEP, Dimensions, padded_cells
from workbench.errors import WorkbenchError
from workbench.messages import Message

MAX_CONTEXT = 1 << 24
# The chat engine's process before it loads a model, and each token's share of llama.cpp's vocabulary tables.
_PROCESS_BYTES = 58_000_000
_TOKEN_BYTES = 330
_LOGITS_ROWS = 24


@dataclass(frozen=True)
class Fit:
    """Sizes in bytes. The weights and the KV cache are exact; `compute` and `runtime`, and so the total, are not."""

    context: int
    cache_type: str
    weights: int
    kv_cache: int
    compute: int
    runtime: int
    memory: int | None
    longest_context: int | None
    """The longest that fits `memory`, up to the one the model was trained for; 0 if none does."""
    notes: tuple[Message, ...]

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.compute + self.runtime

    @property
    def fits(self) -> bool | None:
        return None if self.memory is None else self.total <= self.memory

    def to_dict(self) -> dict[str, Any]:
        derived = {"total": self.total, "total_exact": False, "fits": self.fits, "notes": list(map(str, self.notes))}
        return vars(self) | derived


def estimate_fit(
    weights: int, model: Dimensions | None, context: int, cache_type: str, memory: int | None, *, full_window: bool
) -> Fit:
    """For the chat engine's set-up: one pool of cache, batches of 512 and flash attention, on the CPU."""
    cache_type = cache_type.strip().lower()
    if cache_type not in CACHE_TYPES:
        raise WorkbenchError(
            "There is no cache type '{type}'. Choose from {types}.", type=cache_type[:40], types=", ".join(CACHE_TYPES)
        )
    if not 1 <= context <= MAX_CONTEXT:
        raise WorkbenchError("The context must be from 1 to {limit:,} tokens.", limit=MAX_CONTEXT)
    if model is None:
        raise WorkbenchError(
            "Fit needs the layers and attention heads of a model that llama.cpp runs. "
            "Give a GGUF, or safetensors with their config.json."
        )
    runtime = _PROCESS_BYTES + _TOKEN_BYTES * model.vocabulary

    def cache_and_compute(tokens: int) -> tuple[int, int]:
        return model.kv_bytes(tokens, cache_type, full_window), _compute_bytes(model, tokens)

    longest = None
    if memory is not None:
        most = min(model.trained_context or MAX_CONTEXT, MAX_CONTEXT)
        choices = range(CELL_STEP, padded_cells(most) + 1, CELL_STEP)
        steps_that_fit = bisect_right(choices, memory - weights - runtime, key=lambda n: sum(cache_and_compute(n)))
        longest = min(most, CELL_STEP * steps_that_fit)
    notes = tuple(_notes(model, context))
    return Fit(context, cache_type, weights, *cache_and_compute(context), runtime, memory, longest, notes)


def _compute_bytes(model: Dimensions, context: int) -> int:
    """One layer's float32 activations for a batch, the attention mask, and the logits with their copy."""
    cells = padded_cells(context)
    batch = min(BATCH, cells)
    activations = 4 * batch * (3 * model.feed_forward + 4 * model.hidden)
    return activations + 2 * batch * cells + 4 * _LOGITS_ROWS * model.vocabulary


def _notes(model: Dimensions, context: int) -> Iterator[Message]:
    if not model.layers and not model.has_other_state:
        yield Message("This model keeps no KV cache.")
    elif model.from_config:
        yield Message(
            "The weights are counted as stored, and the cache as llama.cpp would size it. "
            "Chat converts safetensors to Q8_0 first: inspect that GGUF for its figure."
        )
    if model.has_other_state:
        yield Message("Some layers keep a recurrent state of fixed size, which is not counted.")
    if model.trained_context and context > model.trained_context:
        yield Message("The model was trained for a context of {context:,} tokens.", context=model.trained_context)
