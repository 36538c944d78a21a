"""The driver as the scheduler's back end."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, no_progress
from workbench.engines.axera.driver import Driver
from workbench.engines.axera.encoder import AxeraTile, AxeraVision
from workbench.engines.axera.inputs import PictureRows
from workbench.engines.axera.opening import open_driver
from workbench.engines.axera.runtime import Device, npu_failed
from workbench.engines.axera.source import Prepared
from workbench.engines.axera.vocabulary import FolderVocabulary
from workbench.engines.worker.backend import Backend, Capabilities, Feed, State
from workbench.prompts.request import Sampling
from workbench.settings import Settings


class AxeraBackend(Backend):
    """One slot: the runtime has one set of buffers for each layer, so runs must not overlap."""

    vision: AxeraVision | None

    def __init__(
        self,
        driver: Driver,
        vocabulary: FolderVocabulary,
        sampling: Sampling,
        close: Callable[[], None] = lambda: None,
        vision: AxeraVision | None = None,
    ) -> None:
        self._driver, self._close = driver, close
        self._held = 0
        self.vocabulary, self.vision = vocabulary, vision
        shapes = driver.shapes
        self.capabilities = Capabilities(
            engine="axera",
            context=shapes.context,
            slots=1,
            batch_size=max((group.tokens for group in shapes.prefill), default=1),
            fast_prefill_limit=shapes.prefill_limit,
            needs_checkpoints=driver.is_recurrent,
            image_tokens=vision.picture_tokens if vision else None,
            sampling=sampling,
            tokenizer_path=str(vocabulary.folder),
        )

    def prefill_room(self, position: int) -> int:
        return self._driver.room(position)

    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        (feed,) = feeds
        self._held, end = feed.position, feed.position + len(feed.tokens)
        pictures = self._pictures_in(feed) if self.vision else []
        try:
            while self._held < end:  # a tile comes whole, and may take several slices
                start = self._held
                stop = end if end - start == 1 else min(end, start + self._driver.room(start))
                starting = pictures and [placed for placed in pictures if start <= placed[0] < stop]
                hidden = self._driver.feed(start, feed.tokens[start - feed.position : stop - feed.position], starting)
                self._held = stop  # only now have they reached every layer
            return self._driver.logits(hidden) if feed.outputs else np.empty((0, 0), np.float32)
        except RuntimeError as error:
            raise npu_failed(error) from error

    def keep(self, slot: int, count: int) -> int:
        if count < self._held:
            self._held = 0 if self._driver.is_recurrent else count
        return self._held

    def checkpoint(self, slot: int) -> State:
        return self._driver.save_state()

    def restore(self, slot: int, checkpoint: State, count: int) -> bool:
        if count > self._held:  # the attention layers' rows are not in a checkpoint
            return False
        self._driver.load_state(checkpoint)
        self._held = count
        return True

    def close(self) -> None:
        self._close()

    def _pictures_in(self, feed: Feed) -> list[tuple[int, PictureRows]]:
        assert self.vision
        parts = self.vision.parts_of(feed.tokens)
        return [(feed.position + start, part.values) for start, part in parts if isinstance(part, AxeraTile)]


def open_backend(prepared: Prepared, settings: Settings, progress: OnProgress = no_progress) -> AxeraBackend:
    vocabulary_of = partial(FolderVocabulary, prepared.open_tokenizer())
    device = Device.choose(settings)
    try:
        driver = open_driver(prepared, device, progress, vocabulary_of)
        vocabulary, vision = vocabulary_of(driver.vocabulary_size), None
        if (stated := prepared.architecture.vision) and prepared.encoder:
            session = device.open(prepared.encoder, first=False)
            vision = AxeraVision(session, prepared.encoder.name, stated, driver.shapes.hidden_size, vocabulary)
            vision.picture_limit = driver.picture_limit
        backend = AxeraBackend(driver, vocabulary, prepared.sampling, device.close, vision)
        backend.why_blind = prepared.architecture.why_blind
        if vision and any(prepared.post.parent.glob("*tokenizer*")):  # only the package tells Tokens a picture's size
            backend.capabilities = replace(backend.capabilities, tokenizer_path=str(prepared.post.parent))
        return backend
    except BaseException:
        device.close()
        raise
