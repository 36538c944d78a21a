"""Loading a build onto the NPU, and the driver as the scheduler's back end."""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from workbench.chat.contract import EngineUnavailableError, Sampling
from workbench.chat.engines.axera.driver import Driver, Layer
from workbench.chat.engines.axera.embeddings import map_embeddings
from workbench.chat.engines.axera.runtime import Device, Signature, sentence, signatures
from workbench.chat.engines.axera.shapes import read_layer, read_post
from workbench.chat.engines.axera.source import Prepared
from workbench.chat.engines.axera.vocabulary import FolderVocabulary
from workbench.chat.worker.backend import Backend, Capabilities, Feed
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings
from workbench.tokens.folder import FolderTokenizer


class AxeraBackend(Backend):
    """One slot: the runtime has one set of buffers for each layer, so runs must not overlap."""

    def __init__(
        self, driver: Driver, vocabulary: FolderVocabulary, sampling: Sampling, close: Callable[[], None] = lambda: None
    ) -> None:
        self._driver, self._close = driver, close
        self._held = 0
        self.vocabulary = vocabulary
        shapes = driver.shapes
        self.capabilities = Capabilities(
            engine="axera",
            context=shapes.context,
            slots=1,
            batch_size=max((group.tokens for group in shapes.prefill), default=1),
            fast_prefill_limit=shapes.prefill_limit,
            sampling=sampling,
            tokenizer_path=str(vocabulary.folder),
        )

    def prefill_room(self, position: int) -> int:
        return self._driver.room(position)

    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        (feed,) = feeds
        self._held = feed.position
        try:
            hidden = self._driver.feed(feed.position, feed.tokens)
            self._held += len(feed.tokens)  # only now have they reached every layer
            return self._driver.logits(hidden) if feed.outputs else np.empty((0, 0), np.float32)
        except RuntimeError as error:
            raise EngineUnavailableError(
                "The NPU failed while running the model: {reason} Load the model again; if it recurs, restart the "
                "board and see its kernel log.",
                reason=sentence(error),
            ) from error

    def keep(self, slot: int, count: int) -> int:
        self._held = min(self._held, count)
        return self._held

    def close(self) -> None:
        self._close()


def open_backend(prepared: Prepared, settings: Settings, progress: OnProgress = no_progress) -> AxeraBackend:
    tokenizer = FolderTokenizer(prepared.tokenizer)
    device = Device.choose(settings)
    try:
        return _load(prepared, tokenizer, device, progress)
    except BaseException:
        device.close()
        raise


def _load(prepared: Prepared, tokenizer: FolderTokenizer, device: Device, progress: OnProgress) -> AxeraBackend:
    """The first layer and the post model give every size, so mismatches show before the slow part."""
    first, *others = prepared.layers
    stage = Message("Loading the layers onto the NPU")
    progress(Progress(stage, 0, len(prepared.layers)))
    sessions = [device.open(first, first=True)]
    groups = signatures(sessions[0])
    shapes = read_layer(first.name, groups)
    post = device.open(prepared.post, first=False)
    post_shapes = read_post(prepared.post.name, signatures(post), shapes.hidden_size)
    vocabulary = FolderVocabulary(tokenizer, post_shapes.vocabulary_size)
    embeddings = map_embeddings(prepared.embeddings, post_shapes.vocabulary_size, shapes.hidden_size)
    for path in others:
        progress(Progress(stage, len(sessions), len(prepared.layers)))
        sessions.append(device.open(path, first=False))
        if signatures(sessions[-1]) != groups:
            raise WorkbenchError(
                "{name} has other shape groups than {first}. Use layers that are all from one build.",
                name=path.name,
                first=first.name,
            )
    layers = [Layer(session, window) for session, window in zip(sessions, prepared.windows, strict=True)]
    driver = Driver(layers, shapes, post, post_shapes, embeddings)
    return AxeraBackend(driver, vocabulary, prepared.sampling, device.close)


def list_groups(
    prepared: Prepared, settings: Settings, progress: OnProgress = no_progress
) -> dict[str, list[Signature]]:
    """What the first layer and the post model report, unchecked."""
    first = prepared.layers[0]
    progress(Progress(Message("Reading {name}", name=first.name)))
    with closing(Device.choose(settings)) as device:
        return {path.name: signatures(device.open(path, first=path == first)) for path in (first, prepared.post)}
