"""A Hugging Face tokenizer as the scheduler's vocabulary, checked against the model's size."""

from collections.abc import Iterable
from pathlib import Path

from workbench.engines.text_stream import shown_markers
from workbench.errors import WorkbenchError
from workbench.prompts.request import InvalidRequestError
from workbench.prompts.templates import ChatTemplate, with_one_bos
from workbench.prompts.tokenizers.folder import FolderTokenizer

# Builds often ship no generation_config.json, and a tokenizer.txt may list only some of these as ends.
_END_MARKERS = (
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|end_of_text|>"),
    *("<end_of_turn>", "<turn|>", "<end_of_utterance>"),
)
# Models round their tables up, and Gemma 3's tokenizer has an image token that its text models lack.
_MAX_PADDING = 1024
_MAX_UNUSED = 8


class FolderVocabulary:
    def __init__(self, tokenizer: FolderTokenizer, model_size: int) -> None:
        if not -_MAX_UNUSED <= model_size - tokenizer.vocabulary_size <= _MAX_PADDING:
            raise WorkbenchError(
                "The tokenizer has {tokens:,} tokens and the model scores {size:,}, so it is another model's (or the "
                "build gives no full logits). Name the original model in the tokenizer setting (WORKBENCH_TOKENIZER).",
                flags="--tokenizer",
                tokens=tokenizer.vocabulary_size,
                size=model_size,
            )
        self._tokenizer, self.size = tokenizer, model_size
        source = tokenizer.chat_template
        self.template = ChatTemplate(source, tokenizer.special_tokens, tokenizer.markers) if source else None
        self.end_ids = tokenizer.end_ids | {token for token in self._ids(_END_MARKERS) if tokenizer.is_control(token)}
        self._shown_ids = self._ids(shown_markers(source))

    @property
    def folder(self) -> Path:
        return self._tokenizer.folder

    def encode_prompt(self, text: str) -> list[int]:
        tokenizer = self._tokenizer
        ids = with_one_bos(tokenizer.encode(text), tokenizer.bos_id, tokenizer.adds_bos)
        if (highest := max(ids, default=0)) >= self.size:
            raise InvalidRequestError(
                "The model has no embedding for the token {token}. Take it out of the prompt.",
                token=tokenizer.token_text(highest),
            )
        return ids

    def piece(self, token: int) -> bytes:
        return self._tokenizer.piece(token, special=token in self._shown_ids)

    def _ids(self, spellings: Iterable[str]) -> frozenset[int]:
        return frozenset(token for token in map(self._tokenizer.token_id, spellings) if token is not None)
