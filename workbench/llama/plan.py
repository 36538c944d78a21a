"""How the chat engine sizes its llama.cpp context. Memory estimates use the same rules, without loading llama.cpp."""

from workbench.settings import Settings

_MOST_UNDOABLE_TOKENS = 7


def logits_rows(settings: Settings) -> int:
    """One step gives logits for every slot, or for one slot's whole draft."""
    return max(settings.slots, settings.draft_tokens + 1)


def tokens_per_batch(settings: Settings) -> int:
    return max(settings.batch_size, 2 * logits_rows(settings))


def window_cells(window: int, settings: Settings) -> int:
    """The cache that a sliding-window layer needs when it keeps only each slot's window."""
    return window * settings.slots + tokens_per_batch(settings)


def undoable_tokens(state_bytes: int, settings: Settings) -> int:
    """Undoing a drafted token takes one more copy of every slot's recurrent state, of `state_bytes` each."""
    affordable = settings.prefix_memory // (max(1, state_bytes) * settings.slots)
    return min(affordable, settings.draft_tokens, _MOST_UNDOABLE_TOKENS)
