"""The llama.cpp back end for a model with a projector, which lets it see pictures."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from workbench.core.machine import threads_for
from workbench.engines.llamacpp.backend import LlamaBackend
from workbench.engines.worker.backend import Feed, State
from workbench.engines.worker.vision import Tile, Vision
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.llama.projector import ImageChunk, Projector
from workbench.models.formats.gguf_file import open_gguf
from workbench.prompts.media import Media
from workbench.prompts.request import InvalidRequestError
from workbench.settings import Settings
from workbench.tokens.vision.idefics import Idefics

_SLICE_SECONDS = 0.15
_LENGTH_BYTES = 4


class LlamaTile(Tile):
    """libmtmd encodes in one call, so that runs in a thread, which works only while `encode` waits for it."""

    def __init__(self, projector: Projector, chunk: ImageChunk) -> None:
        super().__init__(chunk.tokens)
        self.chunk, self._projector = chunk, projector
        self.values = np.empty(0, np.float32)
        self._thread: threading.Thread | None = None
        self._resume, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._slice_end = 0.0
        self._wanted = True
        self._failure: WorkbenchError | None = None

    def encode(self) -> None:
        self._slice_end = time.monotonic() + _SLICE_SECONDS
        if self._thread:
            self._resume.release()
        else:
            self._wanted, self._failure = True, None
            self._thread = threading.Thread(target=self._work, daemon=True)
            self._thread.start()
        self._paused.acquire()
        if self._failure:
            raise self._failure

    def abandon(self) -> None:
        self._wanted = False
        while self._thread:
            self._resume.release()
            self._paused.acquire()

    def _work(self) -> None:
        try:
            self.values = self._projector.encode(self.chunk, self._pause)
            self.encoded = self._wanted
        except WorkbenchError as error:
            self._failure = error
        finally:
            self._thread = None
            self._paused.release()

    def _pause(self) -> bool:
        if self._wanted and time.monotonic() > self._slice_end:
            self._paused.release()
            self._resume.acquire()
        return self._wanted


class LlamaVision(Vision[LlamaTile]):
    def __init__(self, path: Path, model: Model, settings: Settings, batch_size: int) -> None:
        super().__init__()
        self._model, self._budget, self._batch_size = model, settings.image_tokens, batch_size
        self._idefics = Idefics.of_projector(open_gguf(path).metadata)
        self.projector = Projector(
            path,
            model,
            threads=threads_for(settings.prefill_threads or settings.threads),
            use_gpu=settings.gpu_layers != 0,
            most_tokens=self._idefics.tile_tokens if self._idefics else self._budget,
            batch_size=batch_size,
        )

    def split(self, image: Image) -> list[Sequence[int] | LlamaTile]:
        if self._idefics:
            return self._split_as_transformers(image, self._idefics.within(self._budget, *image.size))
        parts = self.projector.split(*image.size, image.tobytes())
        return [self._tile(part) if isinstance(part, ImageChunk) else part for part in parts]

    def _split_as_transformers(self, image: Image, family: Idefics) -> list[Sequence[int] | LlamaTile]:
        """libmtmd enlarges small pictures, and encodes a one-tile picture twice. So it is given one tile at a time."""
        first, *markers = family.spell(Media(*image.size), family.image(*image.size, alone=True)).split("<image>")
        parts: list[Sequence[int] | LlamaTile] = [self._model.encode(first)]
        for tile, marker in zip(family.cut(image), markers, strict=True):
            chunks = [part for part in self.projector.split(*tile.size, tile.tobytes()) if isinstance(part, ImageChunk)]
            parts += [self._tile(chunks[0]), self._model.encode(marker)]
        return parts

    def _tile(self, chunk: ImageChunk) -> LlamaTile:
        if chunk.tokens > self._batch_size and self.projector.must_go_in_whole(chunk):
            raise InvalidRequestError(
                "This model reads a picture's {count:,} tokens in one step. Set batch_size to at least that.",
                count=chunk.tokens,
            )
        return LlamaTile(self.projector, chunk)


class SeeingBackend(LlamaBackend):
    """The scheduler counts tokens, while llama.cpp counts positions, of which a picture may take fewer."""

    vision: LlamaVision

    def __init__(self, model: Model, path: Path, projector: Path, settings: Settings) -> None:
        super().__init__(model, path, settings)
        self.vision = LlamaVision(projector, model, settings, self.capabilities.batch_size)
        self.capabilities = replace(
            self.capabilities,
            image_tokens=settings.image_tokens,
            state_format=f"{self.capabilities.state_format} with pictures",
        )
        # For each slot: how many tokens it held after each tile, and how many positions that tile saved.
        self._savings: list[list[tuple[int, int]]] = [[] for _ in range(settings.slots)]

    def _position(self, slot: int, count: int) -> int:
        return count - sum(saved for held, saved in self._savings[slot] if held <= count)

    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        if len(feeds) > 1 or min(feeds[0].tokens) >= 0:
            return super().step([feed._replace(position=self._position(feed.slot, feed.position)) for feed in feeds])
        [feed], logits = feeds, np.empty((0, self.vocabulary.size), np.float32)
        for start, part in self.vision.parts_of(feed.tokens):
            held = feed.position + start
            position = self._position(feed.slot, held)
            if isinstance(part, LlamaTile):
                self.vision.projector.feed(self._context, feed.slot, position, part.chunk, part.values)
                self._savings[feed.slot].append((held + part.rows, part.rows - part.chunk.positions))
            else:
                is_last = start + len(part) == len(feed.tokens)
                logits = self._context.decode([Feed(feed.slot, position, part, feed.outputs if is_last else 0)])
        return logits

    def keep(self, slot: int, count: int) -> int:
        if not super().keep(slot, self._position(slot, count)):
            count = 0
        self._savings[slot] = [saving for saving in self._savings[slot] if saving[0] <= count]
        return count

    def share(self, source: int, target: int) -> None:
        super().share(source, target)
        self._savings[target] = self._savings[source][:]

    def save(self, slot: int, spare: State | None = None) -> State:
        state, savings = super().save(slot, spare), json.dumps(self._savings[slot]).encode()
        state += savings + len(savings).to_bytes(_LENGTH_BYTES)
        return state

    def load(self, slot: int, state: State) -> bool:
        end = len(state) - _LENGTH_BYTES - int.from_bytes(state[-_LENGTH_BYTES:])
        self._savings[slot] = [(held, saved) for held, saved in json.loads(state[end:-_LENGTH_BYTES])]
        return self._context.load_state(slot, memoryview(state)[:end])
