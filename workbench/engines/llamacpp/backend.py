"""The llama.cpp back end: a GGUF file's vocabulary and one context, as the scheduler wants them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.machine import threads_for
from workbench.engines import own_task
from workbench.engines.text_stream import shown_markers
from workbench.engines.worker.backend import Backend, Capabilities, Feed, State
from workbench.errors import WorkbenchError
from workbench.llama import plan
from workbench.llama.context import Context
from workbench.llama.library import library
from workbench.llama.model import Model
from workbench.models.gguf_sampling import SAMPLING_KEYS
from workbench.prompts.request import DEFAULT_SAMPLING, Sampling
from workbench.prompts.templates import ChatTemplate, with_one_bos
from workbench.prompts.tokenizers.gguf import encode_prompt
from workbench.settings import Settings

# A new request cannot start during a step, so on a slow machine a prefill step is cut to about this long.
# Shorter steps cost speed: every step reads all the weights.
_STEP_SECONDS = 5.0
# llama.cpp's attention kernel works in tiles of this many tokens, and is slower on fewer.
_TILE = 64


def _own_sampling(model: Model) -> Sampling:
    """What the file's makers advise. A value that is out of range is passed over."""
    sampling = DEFAULT_SAMPLING
    for name, key in SAMPLING_KEYS.items():
        with suppress(ValueError, WorkbenchError):
            value: Any = key.kind(model.metadata(key.in_gguf) or "")
            sampling = Sampling(**{name: value}).over(sampling)
    return sampling


class GgufVocabulary:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._pieces: dict[int, bytes] = {}
        self.size, self.end_ids = model.vocabulary_size, model.end_ids
        source = model.chat_template
        self.template = ChatTemplate(source, model.template_markers, model.markers) if source else None
        self._shown_markers = shown_markers(source)

    def encode_prompt(self, text: str) -> list[int]:
        return with_one_bos(encode_prompt(self._model, text), self._model.bos_id, self._model.adds_bos)

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            shown = self._model.token_text(token) in self._shown_markers
            self._pieces[token] = self._model.piece(token, special=shown)
        return self._pieces[token]


class LlamaBackend(Backend):
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        self.own_task = own_task.read_own_task(model.metadata(own_task.KEY), path.name)
        context = min(settings.context, model.trained_context or settings.context)
        outputs = plan.logits_rows(settings)
        window = model.sliding_window
        self._window = window if model.keeps_every_position else 0
        make_context = partial(
            Context,
            model,
            cells=context,
            threads=threads_for(settings.threads),
            prefill_threads=threads_for(settings.prefill_threads or settings.threads),
            slots=settings.slots,
            batch_size=plan.tokens_per_batch(settings),
            max_outputs=outputs,
            flash_attention=settings.flash_attention,
            cache_type=settings.cache_type,
            full_window=False,  # even with room for all, llama.cpp overwrites and does not save what left the window
        )
        self._context = make_context()
        # Read the weights in now, so that the first visitor does not wait for the disk.
        self._context.decode([Feed(0, 0, [model.bos_id or 0], 1)])
        if not model.keeps_every_position:
            undoable = plan.undoable_tokens(self._context.state_size(0, partial=True), settings)
            self._context.close()
            self._context = make_context(undoable_tokens=undoable)
            outputs = self._context.undoable_tokens + 1
        self._context.keep(0, 0)
        self.vocabulary = GgufVocabulary(model)
        file = path.stat()
        written_by = (library().describe(), settings.cache_type, settings.flash_attention)
        self.capabilities = Capabilities(
            engine="llama.cpp",
            context=context,
            slots=settings.slots,
            batch_size=self._context.batch_size,
            max_outputs=outputs,
            batch_dependent=True,
            shares_cells=True,
            saves_sequences=True,
            state_format=repr((path.name, file.st_size, file.st_mtime_ns, *written_by)),
            needs_checkpoints=window > 0 or not model.keeps_every_position,
            has_window=window > 0,
            copied_window=window if plan.window_cells(window, settings) > context else 0,  # or else all have room
            tokenizer_path=str(path),
            sampling=_own_sampling(model),
            settings=plan.settings_in_effect(settings) | {"context": context},
        )
        self._prefill_room = 2 * _TILE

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

    def interrupt(self) -> None:
        self._context.interrupt()

    def share(self, source: int, target: int) -> None:
        self._context.share(source, target)

    def checkpoint(self, slot: int) -> State:
        return self._context.save_state(slot, partial=True)

    def holds_window(self, slot: int, count: int) -> bool:
        window_start = max(0, self._position(slot, count) - self._window)
        return self._window > 0 and 0 <= self._context.first_position(slot) <= window_start

    def _position(self, slot: int, count: int) -> int:
        """llama.cpp's position for the token after `count` others. Only pictures make the two differ."""
        return count

    def restore(self, slot: int, checkpoint: State, count: int) -> bool:
        return self._context.load_state(slot, checkpoint, partial=True) and self.keep(slot, count) == count

    def saved_size(self, slot: int) -> int:
        return self._context.state_size(slot)

    def save(self, slot: int, spare: State | None = None) -> State:
        return self._context.save_state(slot, spare=spare if isinstance(spare, bytearray) else None)

    def load(self, slot: int, state: State) -> bool:
        return self._context.load_state(slot, state)
