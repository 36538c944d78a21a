"""The encoder that training starts from, and writing the trained one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.convert.bert import BertConversion
from workbench.convert.gguf_writer import GgufPlan, Output
from workbench.core.formatting import format_bytes
from workbench.core.progress import OnProgress, no_progress
from workbench.engines.encoder.form import KEY, Form
from workbench.engines.encoder.words import WordReader, script_of
from workbench.errors import LimitError, WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.models.fetch import fetch_weights
from workbench.models.locate import find_model
from workbench.training.lesson import Lesson
from workbench.training.swapping import Marked

Tensors = Mapping[str, NDArray[np.float32]]
_TABLE = "token_embd.weight"
_PER_TOKEN = ("tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type")
# A multilingual vocabulary is four fifths of its model. Beyond this size, only the cases' scripts are kept.
_MOST_TOKENS = 40_000
_TYPES = (("Q8_0", "Q8_0"), ("Q8_0", "Q4_0"), ("Q5_0", "Q4_0"), ("Q4_0", "Q4_0"))
"""For the layers and for the table of tokens, best first."""
_ALWAYS_F32 = ("position_embd.weight", "token_types.weight", "cls.output.weight")
_HEADER_BYTES, _BYTES_A_TOKEN = 300_000, 28


class Base:
    def __init__(self, lesson: Lesson, marked: Sequence[Marked], progress: OnProgress) -> None:
        self._lesson = lesson
        checkpoint = fetch_weights(find_model(lesson.base, lesson.settings, prefer_checkpoint=True), progress)
        if isinstance(checkpoint, Path):
            raise WorkbenchError(
                "{name} is a GGUF file. Train from the encoder's own checkpoint.", name=checkpoint.name
            )
        plan = BertConversion(checkpoint, wanted=None, headless=True).plan
        self.metadata, self._outputs = dict(plan.metadata), {output.name: output for output in plan.outputs}
        self._kept = list(range(len(self.metadata["tokenizer.ggml.tokens"])))
        self.vocabulary = self._open_vocabulary()
        if len(self._kept) > _MOST_TOKENS and "tokenizer.ggml.scores" in self.metadata:
            self._keep(self._worth_keeping(marked))
            self.vocabulary = self._open_vocabulary()
        self.shapes = {name: output.shape for name, output in self._outputs.items()}
        self.shapes[_TABLE] = (len(self._kept), self.shapes[_TABLE][1])

    def tensors(self) -> Tensors:
        def read(output: Output) -> NDArray[np.float32]:
            values = output.source if isinstance(output.source, np.ndarray) else output.source.array()
            return values.reshape(output.shape)

        tensors = {name: read(output) for name, output in self._outputs.items()}
        # The second segment becomes the mark of a capital, and starts as no different from the first.
        return tensors | {
            _TABLE: tensors[_TABLE][self._kept],
            "token_types.weight": tensors["token_types.weight"][[0, 0]],
        }

    def types_within_size(self, form: Form) -> tuple[str, str]:
        shapes = self.shapes | {"cls.output.weight": (form.rows().centres.stop, self.shapes[_TABLE][1])}
        header = _HEADER_BYTES + _BYTES_A_TOKEN * len(self._kept) + len(msgspec.json.encode(form))
        for types in _TYPES:
            size = header + sum(
                _output(name, np.empty(0, np.float32), shape, types).size for name, shape in shapes.items()
            )
            if size <= (self._lesson.size or size):
                return types
        raise LimitError(
            "The smallest file from this base takes {size}. Allow that much, or choose a smaller base.",
            size=format_bytes(size),
        )

    def write(self, path: Path, tensors: Tensors, form: Form, progress: OnProgress) -> None:
        types = self.types_within_size(form)
        metadata = self.metadata | {
            "bert.pooling_type": int(gguf.PoolingType.NONE),
            "tokenizer.ggml.token_type_count": 2,
            "bert.classifier.output_labels": _row_names(form),
            KEY: msgspec.json.encode(form).decode(),
        }
        outputs = [_output(name, values, values.shape, types) for name, values in tensors.items()]
        stage = Message("Writing {name}", name=path.name)
        GgufPlan("bert", self._lesson.name, types[0], metadata, outputs).write(path, stage, progress)

    def _open_vocabulary(self) -> Model:
        path = self._lesson.workspace / "vocabulary.gguf"
        GgufPlan("bert", "vocabulary", "F32", self.metadata, []).write(path, Message("Starting"), no_progress)
        try:
            return Model(path, vocabulary_only=True)
        finally:
            path.unlink()

    def _worth_keeping(self, marked: Sequence[Marked]) -> set[int]:
        """The cases' own tokens, every character of their scripts, and then the commonest tokens in those."""
        pieces, scores, kinds = (self.metadata[key] for key in _PER_TOKEN)
        characters = {character for one in marked for character in one.prompt}
        scripts = {"LATIN", "", *map(script_of, characters)}
        foreign = {one for one in set("".join(pieces)) if one.isalpha() and script_of(one) not in scripts}
        readable = [token for token, piece in enumerate(pieces) if foreign.isdisjoint(piece)]
        kept = {token for token in readable if len(pieces[token]) == 1 or kinds[token] != gguf.TokenType.NORMAL}
        reader = WordReader(self.vocabulary, splits_words=False)
        straddling: set[int] = set()
        for one in marked:
            reading, edges = reader.read(one.prompt), {edge for span in one.spans.values() for edge in span}
            kept.update(reading.ids)
            # Without spaces, a token can hold the end of a value and the start of what follows.
            inside = (word for word in reading.words if any(word.start < edge < word.end for edge in edges))
            straddling.update(reading.ids[word.token] for word in inside)
        # The cases' own scripts first: most of the Latin tokens are of languages that a Chinese job never meets.
        own = {one for one in characters if one.isalpha() and script_of(one) != "LATIN"}
        readable.sort(key=lambda token: (bool(own) and pieces[token][-1:].isascii(), -scores[token]))
        kept.update(readable[: max(0, _MOST_TOKENS - len(kept))])
        return kept - {
            token for token in straddling if len(pieces[token]) > 1 and kinds[token] == gguf.TokenType.NORMAL
        }

    def _keep(self, tokens: Iterable[int]) -> None:
        self._kept = sorted(tokens)
        for key, value in self.metadata.items():
            if key in _PER_TOKEN:
                self.metadata[key] = [value[token] for token in self._kept]
            elif key.endswith("_token_id"):
                self.metadata[key] = self._kept.index(value)


def _output(name: str, values: NDArray[np.float32], shape: tuple[int, ...], types: tuple[str, str]) -> Output:
    output = Output(name, values, shape, "F32")
    if len(shape) == 1 or name in _ALWAYS_F32:
        return output
    return replace(output, type="F16" if shape[-1] % 32 else types[name == _TABLE])


def _row_names(form: Form) -> list[Any]:
    """llama.cpp takes the matrix's height from these, and Inspect shows them."""
    kinds = [kind.label for kind in form.kinds]
    values = [f"{'.'.join(choice.path)}={value}" for choice in form.choices for value in choice.values]
    tags = [f"{edge}-{'.'.join(piece.path)}" for piece in form.pieces for edge in "BI"]
    return [*kinds, "off topic", *values, "O", *tags, *(f"centre of {kind}" for kind in kinds)]
