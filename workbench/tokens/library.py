"""The last few models that the page counted with, kept open."""

import threading
import time
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field

from workbench.core.progress import OnProgress, no_progress
from workbench.models.refs import LocalRef, Ref
from workbench.settings import Settings
from workbench.tokens.isolated import Isolated
from workbench.tokens.model import Model, Opener

OPEN_TOKENIZERS = 4
_REMEMBERED = 64
_RETRY_SECONDS = 60


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    model: Model | None = None
    opened: float = 0

    @property
    def usable(self) -> Model | None:
        """A failure is remembered for a minute, so that typing does not ask the hub at every key."""
        model = self.model
        if model and isinstance(model.tokenizer, Isolated):
            return model if model.tokenizer.alive else None
        return model if time.monotonic() - self.opened < _RETRY_SECONDS else None


class Library:
    def __init__(self, settings: Settings, capacity: int = OPEN_TOKENIZERS) -> None:
        self._opener = Opener(settings, isolate=True)
        self._capacity = capacity
        self._entries: OrderedDict[object, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def has(self, ref: Ref) -> bool:
        entry = self._entries.get(_key(ref))
        return bool(entry and entry.usable)

    def open(self, ref: Ref, *, trusted: bool = True, progress: OnProgress = no_progress) -> Model:
        key = _key(ref)
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            if len(self._entries) > _REMEMBERED:
                self._entries.popitem(last=False)
        with entry.lock:  # visitors who want the same model wait for one download
            if model := entry.usable:
                return model
            entry.model = model = self._opener.open(ref, trusted=trusted, progress=progress)
            entry.opened = time.monotonic()
        with self._lock:
            holding = [key for key, kept in self._entries.items() if kept.model and kept.model.tokenizer]
            for old in holding[: -self._capacity]:
                del self._entries[old]
        return model


def _key(ref: Ref) -> object:
    """A file that was written again is another model."""
    if isinstance(ref, LocalRef):
        with suppress(OSError):
            paths = [ref.path, *ref.path.glob("*.json"), *ref.path.glob("*.jinja")]
            return ref, max(path.stat().st_mtime_ns for path in paths)
    return ref
