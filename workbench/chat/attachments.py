"""Documents that are attached to a conversation, and answering from them.

The files are kept in the data folder under the hash of their content. The index of each set of them is in the cache,
and is made again when it is missing. It answers from a service of its own, so the current model stays as it is.
"""

import hashlib
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from workbench.chat.conversation import Attachment, Conversation
from workbench.chat.service import ChatService
from workbench.core.jobs import Job
from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import naming_failures, scratch_folder
from workbench.core.text import clean_text
from workbench.engines.contract import EngineInfo
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.formats.index_file import SUFFIX, VERSION
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings

_IDLE_SECONDS = 300
_POLL_SECONDS = 0.05


class Attachments:
    """Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, settings.data / "attachments"
        self._service = ChatService(settings)
        self._lock = threading.Lock()
        self._used_at = 0.0

    def add(self, name: str, content: bytes) -> tuple[Attachment, list[Message]]:
        """Keeps the file if any of it can be read. Also returns what was left out."""
        Policy(self._settings).check_local()
        name = clean_text(Path(name).name).replace("\0", "").lstrip(".") or "document"
        attachment = Attachment(name, hashlib.sha256(name.encode() + b"\0" + content).hexdigest())
        with naming_failures(Path(name)), scratch_folder(self._folder, self._settings.cache) as scratch:
            (scratch / name).write_bytes(content)
            omissions = Job(partial(_check, scratch / name)).result()
            (self._folder / attachment.id).mkdir(exist_ok=True)
            (scratch / name).replace(self._folder / attachment.id / name)
        return attachment, omissions

    def ask(self, conversation: Conversation, progress: OnProgress) -> tuple[EngineInfo, Reply]:
        """Blocks until the reply has begun. Raise from `progress` to cancel."""
        Policy(self._settings).check_local()
        request = ChatRequest(
            messages=tuple(replace(turn, pictures=()) for turn in conversation.turns() if turn.role == "user"),
            free_text=True,
        )
        while self._service.busy or not self._lock.acquire(timeout=_POLL_SECONDS):
            progress(Progress(Message("Waiting for other work of this kind to finish")))
            time.sleep(_POLL_SECONDS)
        try:
            path = str(self._index_of(conversation.documents, progress))
            while self._service.busy:  # loading would cut another conversation's reply
                time.sleep(_POLL_SECONDS)
            info = self._service.require_info() if self._service.ref == path else self._service.load(path, progress)
            return replace(info, model=", ".join(one.name for one in conversation.documents)), self._service.submit(
                request
            )
        finally:
            self._used_at = time.monotonic()
            self._lock.release()

    def sweep(self) -> None:
        """Gives the memory back when nobody has asked for a while."""
        if self._service.ref and time.monotonic() - self._used_at > _IDLE_SECONDS:
            threading.Thread(target=self._close_if_idle, daemon=True).start()

    def close(self) -> None:
        self._service.close()

    def _close_if_idle(self) -> None:
        with self._lock:
            if time.monotonic() - self._used_at > _IDLE_SECONDS:
                self.close()

    def _index_of(self, documents: Sequence[Attachment], progress: OnProgress) -> Path:
        from workbench.indexing import index  # most servers never need it

        key = hashlib.sha256(" ".join([str(VERSION), *sorted(one.id for one in documents)]).encode()).hexdigest()
        path = self._settings.cache.absolute() / "attachments" / key / f"documents{SUFFIX}"
        if not path.exists():
            for document in documents:
                if not (self._folder / document.id).is_dir():
                    raise WorkbenchError(
                        "{name} is not on this server. Remove it, and attach it again.", name=document.name
                    )
            files = [file for document in documents for file in (self._folder / document.id).iterdir()]
            index(files, path, settings=self._settings, progress=progress)
        return path


def _check(path: Path, progress: OnProgress) -> list[Message]:
    from workbench.documents.reading import read_documents

    reading = read_documents([path], progress)
    reasons = [skipped.reason for skipped in reading.skipped]
    if not reading.passages:
        raise WorkbenchError.of(reasons[0] if reasons else Message("{name} holds no text.", name=path.name))
    return reasons
