"""The llama.cpp back end: a GGUF file's vocabulary and one context, as the scheduler wants them."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.chat.text_stream import REASONING_MARKERS
from workbench.chat.worker.backend import Backend, Capabilities, Feed
from workbench.core.machine import usable_threads
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.llama.context import Context
from workbench.llama.library import library
from workbench.llama.model import Model
from workbench.models.locate import Located
from workbench.settings import Settings
from workbench.tokens.templates import ChatTemplate, with_one_bos

# Nothing can be stopped or started during a step, so on a slow machine a prefill step is cut to about this long.
# Shorter steps cost speed: every step reads all the weights.
_STEP_SECONDS = 2.5
# llama.cpp's attention kernel works in tiles of this many tokens, and is slower on fewer.
_TILE = 64


def prepare(found: Located, settings: Settings, progress: OnProgress) -> Path:
    from workbench.convert.resolve import runnable_gguf  # the engine's own process does without the converter

    library()  # say that the extra is missing before a long download, not after
    return runnable_gguf(found, settings, progress)


def load(prepared: Path, settings: Settings, progress: OnProgress) -> Backend:
    model = Model(prepared, gpu_layers=settings.gpu_layers, progress=progress)
    if not model.generates_text:
        raise WorkbenchError("{name} is not a model that generates text. Pick a chat model.", name=prepared.name)
    return LlamaBackend(model, prepared, settings)


class GgufVocabulary:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._pieces: dict[int, bytes] = {}
        self.size, self.end_ids = model.vocabulary_size, model.end_ids
        markers = {"bos_token": model.bos_id, "eos_token": model.eos_id}
        special = {name: model.token_text(token) for name, token in markers.items() if token is not None}
        self.template = ChatTemplate(source, special) if (source := model.chat_template) else None

    def encode_prompt(self, text: str) -> list[int]:
        return with_one_bos(self._model.encode(text), self._model.bos_id, self._model.adds_bos)

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            shown = self._model.token_text(token) in REASONING_MARKERS
            self._pieces[token] = self._model.piece(token, special=shown)
        return self._pieces[token]


class LlamaBackend:
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        context = min(settings.context, model.trained_context or settings.context)
        outputs = max(settings.slots, settings.draft_tokens + 1)
        self._context = Context(
            model,
            cells=context,
            threads=settings.threads or usable_threads(),
            slots=settings.slots,
            batch_size=max(settings.batch_size, 2 * outputs),
            max_outputs=outputs,
            flash_attention=settings.flash_attention,
        )
        self.vocabulary = GgufVocabulary(model)
        self.capabilities = Capabilities(
            engine="llama.cpp",
            context=context,
            slots=settings.slots,
            batch_size=self._context.batch_size,
            max_outputs=outputs if model.keeps_every_position else 1,
            batch_dependent=True,
            tokenizer_path=str(path),
        )
        self._prefill_room = _TILE
        # Read the weights in now, so that the first visitor does not wait for the disk.
        self._context.decode([Feed(0, 0, [model.bos_id or 0], 1)])
        self._context.keep(0, 0)

    def prefill_room(self, position: int) -> int:
        return self._prefill_room

    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        started = time.perf_counter()
        logits = self._context.decode(feeds)
        if (count := sum(len(feed.tokens) for feed in feeds)) >= _TILE:
            affordable = count * _STEP_SECONDS / (time.perf_counter() - started)
            self._prefill_room = _TILE * max(1, int(affordable) // _TILE)
        return logits

    def keep(self, slot: int, count: int) -> int:
        return self._context.keep(slot, count)
