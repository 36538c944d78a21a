"""An embedding package as an `Embedder`: a text's vector is the state of its last token."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, no_progress
from workbench.engines.axera.driver import Driver
from workbench.engines.axera.opening import open_driver
from workbench.engines.axera.runtime import Array, Device, Signature, npu_failed, signatures
from workbench.engines.axera.shapes import PostShapes, read_post_input, role
from workbench.engines.axera.source import Prepared
from workbench.engines.axera.vocabulary import FolderVocabulary
from workbench.engines.worker.embedding import EmbedderCapabilities
from workbench.models.config import text, whole
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.settings import Settings


class AxeraEmbedder:
    def __init__(self, driver: Driver, device: Device, tokenizer: FolderTokenizer, tokenizer_type: str) -> None:
        self._driver, self._device = driver, device
        self._vocabulary = FolderVocabulary(tokenizer, driver.vocabulary_size)
        # Qwen3's embedding models were trained with this token after every text.
        end = tokenizer.token_id("<|endoftext|>") if tokenizer_type.lower().startswith("qwen3") else None
        self._ending = [] if end is None else [end]
        post = signatures(driver.post)[0]
        self._post_input, self._post_output = post.inputs[0], _vector_output(post, driver.shapes.hidden_size)
        self.capabilities = EmbedderCapabilities(
            engine="axera",
            context=driver.shapes.context,
            dimensions=driver.shapes.hidden_size,
            batch_tokens=driver.shapes.context,
            tokenizer_path=str(tokenizer.folder),
        )

    def encode(self, text: str) -> list[int]:
        return self._vocabulary.encode_prompt(text) + self._ending

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        try:
            return np.array([self._vector(tokens).reshape(-1) for tokens in texts], np.float32)
        except RuntimeError as error:
            raise npu_failed(error) from error

    def close(self) -> None:
        self._device.close()

    def _vector(self, tokens: Sequence[int]) -> Array:
        position = 0
        while position < len(tokens):
            fed = tokens[position : position + self._driver.room(position)]
            hidden = self._driver.feed(position, fed)
            position += len(fed)
        if self._post_output is None:
            return hidden
        name, _, shape = self._post_input
        return self._driver.post.run(None, {name: hidden.reshape(shape)})[self._post_output]


def open_embedder(prepared: Prepared, settings: Settings, progress: OnProgress = no_progress) -> AxeraEmbedder:
    tokenizer = prepared.open_tokenizer()
    # With no logits to count, the config must say how many rows the table of embeddings has.
    rows = whole(prepared.package, "tokens_embed_num") or tokenizer.vocabulary_size

    def read_post(name: str, groups: Sequence[Signature], hidden_size: int) -> PostShapes:
        return PostShapes(read_post_input(name, groups, hidden_size), 0, rows)

    device = Device.choose(settings)
    try:
        driver = open_driver(prepared, device, progress, partial(FolderVocabulary, tokenizer), read_post)
        return AxeraEmbedder(driver, device, tokenizer, text(prepared.package, "tokenizer_type"))
    except BaseException:
        device.close()
        raise


def _vector_output(post: Signature, hidden_size: int) -> int | None:
    """Which of the post model's outputs is the normalized state. With none, ax-llm takes the last layer's own."""
    fitting = {role(one.name): place for place, one in enumerate(post.outputs) if math.prod(one.shape) == hidden_size}
    return fitting.get("output_norm", fitting.get("output"))
