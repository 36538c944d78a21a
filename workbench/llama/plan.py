"""How the chat engine sizes its llama.cpp context. Memory estimates use the same rules, without loading llama.cpp."""

from workbench.core.machine import threads_for
from workbench.llama.kernels import uses_amx
from workbench.settings import ENGINE_SETTINGS, Settings

_MOST_UNDOABLE_TOKENS = 7


def settings_in_effect(settings: Settings) -> dict[str, int | bool | str]:
    """The engine settings, with this machine's choices in place of those that are not set."""
    threads = threads_for(settings.threads)
    values = {name: getattr(settings, name) for name in ENGINE_SETTINGS}
    prefill_threads = threads_for(settings.prefill_threads or threads)
    return values | {"threads": threads, "prefill_threads": prefill_threads, "amx": uses_amx(settings.amx)}


def logits_rows(settings: Settings) -> int:
    """One step gives logits for every slot, or for one slot's whole draft."""
    return max(settings.slots, min(settings.draft_tokens + 1, settings.batch_size // 2))


def tokens_per_batch(settings: Settings) -> int:
    return max(settings.batch_size, 2 * logits_rows(settings))


def window_cells(window: int, settings: Settings) -> int:
    """The cache that a sliding-window layer needs when it keeps only each slot's window."""
    return window * settings.slots + tokens_per_batch(settings)


def undoable_tokens(state_bytes: int, settings: Settings) -> int:
    """Undoing a drafted token takes one more copy of every slot's recurrent state, of `state_bytes` each."""
    affordable = settings.prefix_memory // (max(1, state_bytes) * settings.slots)
    return min(affordable, settings.draft_tokens, _MOST_UNDOABLE_TOKENS)
