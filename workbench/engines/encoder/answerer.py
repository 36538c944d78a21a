"""A trained encoder, and a published classifier, as models that reply to a chat request."""

import json
import time
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.core.machine import threads_for
from workbench.engines.contract import ContextOverflowError, EngineInfo
from workbench.engines.encoder.decoding import Floats, Guess, assemble, decode, softmax
from workbench.engines.encoder.form import KEY, damaged_heads, read_form
from workbench.engines.encoder.words import Reading, WordReader
from workbench.engines.events import Accepted, CallPart, Event, Finished, Text, Verdict
from workbench.engines.text_stream import new_call_id
from workbench.llama.embedding import EmbeddingContext
from workbench.llama.model import Model
from workbench.models.classifier_head import CLASSIFIER_KEY, read_head
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.formats.gguf_rows import Matrix
from workbench.prompts.request import ChatRequest, Request
from workbench.settings import Settings

MOST_TOKENS = 512
# The end of a longer text could not be among its first tokens, so it is not even tokenized.
_MOST_CHARACTERS = 100 * MOST_TOKENS


class _WithHeads:
    def __init__(self, model: Model, path: Path, settings: Settings, *, each_token: bool) -> None:
        self._tensors, self._name = open_gguf(path).tensors, path.name
        self.limit = min(MOST_TOKENS, model.trained_context)
        self._context = EmbeddingContext(
            model,
            tokens=self.limit,
            threads=threads_for(settings.threads),
            flash_attention=settings.flash_attention,
            each_token=each_token,
        )
        self.info = EngineInfo(
            engine="llama.cpp",
            model=path.name,
            context=self.limit,
            slots=settings.slots,
            generates_tokens=False,
            path=str(path),
            tokenizer_path=str(path),
        )

    def answer(self, request: Request) -> Generator[Event, None, None]:
        """Only the last message is read, since each case was a single question."""
        assert isinstance(request, ChatRequest)
        started, tokens = time.perf_counter(), 0
        events: Sequence[Event] = ()
        # After a tool's result there is nothing to add, and another call would never end.
        if not (request.messages and request.messages[-1].role == "tool"):
            asked = [turn.content for turn in request.messages if turn.role == "user"]
            events, tokens = self._reply((asked[-1] if asked else request.prompt or "")[:_MOST_CHARACTERS])
        seconds = time.perf_counter() - started
        yield Accepted()
        yield from events
        yield Finished(
            finish_reason="tool_calls" if any(isinstance(event, CallPart) for event in events) else "stop",
            prompt_tokens=tokens,
            cached_tokens=0,
            completion_tokens=0,
            first_token_seconds=seconds,
            prefill_seconds=seconds,
        )

    def close(self) -> None:
        self._context.close()

    def _reply(self, text: str) -> tuple[list[Event], int]:
        """With the number of tokens that were read."""
        raise NotImplementedError

    def _layer(self, name: str) -> tuple[Floats, Floats]:
        if not {f"{name}.weight", f"{name}.bias"} <= self._tensors.keys():
            raise damaged_heads(self._name)
        return Matrix(self._tensors[f"{name}.weight"]).rows(), self._tensors[f"{name}.bias"].flat()


class TrainedEncoder(_WithHeads):
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        super().__init__(model, path, settings, each_token=True)
        self._weight, self._bias = self._layer("cls.output")
        self.form = read_form(model.metadata(KEY) or "", path.name, len(self._bias))
        self.info = replace(self.info, names=self.form.names)
        self.reader = WordReader(model, splits_words=self.form.splits_words)
        self._table = Matrix(self._tensors["token_embd.weight"])
        small, capital = Matrix(self._tensors["token_types.weight"]).rows()
        self._capital = capital - small

    def vectors(self, reading: Reading) -> Floats:
        """Training turned BERT's second segment into the mark of a capital. llama.cpp gives every token the first."""
        if len(reading.ids) > self.limit:
            raise ContextOverflowError(
                "The message has {tokens:,} tokens, and this model reads {limit:,}. Shorten it.",
                tokens=len(reading.ids),
                limit=self.limit,
            )
        inputs = self._table.rows(reading.ids)
        inputs[reading.capitals] += self._capital
        return self._context.embed([reading.ids], inputs)

    def guess(self, text: str) -> tuple[Guess, int]:
        reading = self.reader.read(text)
        return decode(self.form, text, reading.words, self.vectors(reading), self._weight, self._bias), len(reading.ids)

    def _reply(self, text: str) -> tuple[list[Event], int]:
        guess, tokens = self.guess(text)
        confidence = guess.confidence(self.form) if text.strip() else 0.0
        verdict = Verdict(declined=confidence < self.form.threshold, confidence=confidence)
        return [*self._spoken(assemble(self.form, guess.fields)), verdict], tokens

    def _spoken(self, answer: Any) -> Iterable[Event]:
        if self.form.reply == "json":
            yield Text(json.dumps(answer, ensure_ascii=False))
        elif self.form.reply == "text":
            yield Text("" if answer == {} else str(answer))
        elif "name" in answer:
            arguments = json.dumps(answer.get("arguments", {}), ensure_ascii=False)
            yield CallPart(0, arguments, answer["name"], new_call_id())


class PublishedClassifier(_WithHeads):
    def __init__(self, model: Model, path: Path, settings: Settings) -> None:
        from workbench.prompts.tokenizers.wordpiece import rebuild_wordpiece, uses_wordpiece

        super().__init__(model, path, settings, each_token=False)
        self._model, self._wordpiece = model, rebuild_wordpiece(model) if uses_wordpiece(model) else None
        self._hidden, self._output = self._layer("cls"), self._layer("cls.output")
        self.head = read_head(model.metadata(CLASSIFIER_KEY) or "", path.name)
        if len(self.head.labels) != len(self._output[1]):
            raise damaged_heads(path.name)

    def logits(self, text: str) -> tuple[Floats, int]:
        """With the text's tokens. A longer text than the model reads is cut, as transformers cuts it."""
        text = text[:_MOST_CHARACTERS]
        ids = self._wordpiece.encode(text).ids if self._wordpiece else self._model.encode(text, add_special=True)
        first = self._context.embed([[*ids[:-1][: self.limit - 1], ids[-1]]])[0]
        hidden = self._hidden[0] @ first + self._hidden[1]
        hidden = np.tanh(hidden) if self.head.activation == "tanh" else np.maximum(hidden, 0)
        return self._output[0] @ hidden + self._output[1], len(ids)

    def probabilities(self, logits: Floats) -> Any:
        return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2 if self.head.independent else softmax(logits)

    def _reply(self, text: str) -> tuple[list[Event], int]:
        logits, tokens = self.logits(text)
        verdict = Verdict(declined=False, confidence=float(self.probabilities(logits).max()))
        return [Text(self.head.labels[logits.argmax()]), verdict], min(tokens, self.limit)
