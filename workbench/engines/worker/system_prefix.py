"""The operator's system prompt, computed once and kept on disk, so that a restart does not read it again.

Nothing that a visitor typed is ever written here.
"""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import staged
from workbench.engines.room import check_room
from workbench.engines.worker.backend import Backend, Feed, State
from workbench.engines.worker.boundaries import system_prompt_ids
from workbench.engines.worker.prefixes import Parked
from workbench.engines.worker.slots import Slots
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings

# A file is the SHA-256 of the rest, and then the back end's saved state. The version is part of its name's hash.
_VERSION = 1
_DIGEST_BYTES = 32
_KEPT_FILES = 4


def warm_system_prompt(backend: Backend, slots: Slots, settings: Settings, progress: OnProgress) -> None:
    """Leave the system prompt in the cache, and pinned in RAM for when it has been pushed out."""
    limits = backend.capabilities
    slots.public_tokens = tokens = _tokens(backend, settings)
    if not (settings.system_prompt and tokens):
        return
    check_room(len(tokens), limits.context)
    if not limits.saves_sequences:
        return
    key = hashlib.sha256(repr((_VERSION, limits.state_format, tokens)).encode()).hexdigest()[:32]
    path = settings.cache / "prefixes" / f"{key}.state"
    slot = slots.claim(slots.find(tokens))
    state = _read(path)
    if state and backend.load(slot.index, state):
        slots.extend(slot, tokens)
    else:
        while (held := len(slot.tokens)) < len(tokens):
            progress(Progress(Message("Reading the system prompt"), held, len(tokens)))
            part = tokens[held : held + min(limits.batch_size, backend.prefill_room(held))]
            backend.step([Feed(slot.index, held, part, 0)])
            slots.extend(slot, part)
        state = backend.save(slot.index)
        _write(path, state, settings)
    if limits.needs_checkpoints:
        slots.checkpoint(slot)
    slots.parked.pinned = Parked(tokens, dict(slot.checkpoints), state=state)
    slots.release(slot)


def _tokens(backend: Backend, settings: Settings) -> list[int]:
    """No tokens for a prompt that cannot be used. Each request will be told why."""
    try:
        return system_prompt_ids(settings.system_prompt, backend)
    except WorkbenchError:
        return []


def _read(path: Path) -> State | None:
    with suppress(OSError), path.open("rb") as file:
        digest, state = file.read(_DIGEST_BYTES), file.read()
        if hashlib.sha256(state).digest() == digest:
            return state
    return None


def _write(path: Path, state: State, settings: Settings) -> None:
    try:
        with staged(path, settings.cache, replace=True) as draft, draft.open("wb") as file:
            file.writelines([hashlib.sha256(state).digest(), state])
        for old in sorted(path.parent.glob("*.state"), key=lambda file: file.stat().st_mtime)[:-_KEPT_FILES]:
            old.unlink()
    except (WorkbenchError, OSError) as error:  # a read-only kiosk still works, and starts more slowly
        logging.getLogger(__name__).warning("The system prompt's cache was not saved: %s", error)
