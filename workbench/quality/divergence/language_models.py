"""Scoring language models against a baseline. All of them step through the text together, so no logits are stored."""

import math
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from workbench.core.machine import threads_for
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.quality.divergence.result import Comparison, Score
from workbench.quality.divergence.runner import BATCH_TOKENS, SPEED_ROUNDS, Runner
from workbench.quality.divergence.scoring import Tally, tally
from workbench.settings import Settings

Tokens = NDArray[np.int32]
_TOKENS_KEY = struct.pack("<Q21sII", 21, b"tokenizer.ggml.tokens", 9, 8)  # its length, itself, "array", "of strings"
_PIECE_CHARACTERS = 100_000
# Byte-level BPE always splits here, so cutting the text here changes no token.
_SAFE_CUT = re.compile(r"(?<=\S\n)(?=\S)")


@dataclass(frozen=True)
class Passage:
    """llama-perplexity's windows: whole ones only, of which the second half is scored. A short text is scored whole."""

    tokens: Tokens
    context: int
    bos: int | None

    @property
    def is_short(self) -> bool:
        return len(self.tokens) < self.context

    @property
    def first_scored(self) -> int:
        """The position whose logits are the first to be scored, against the token after it."""
        return 0 if self.is_short else self.context // 2

    @property
    def scored(self) -> int:
        if self.is_short:
            return len(self.tokens) - 1
        return len(self.tokens) // self.context * (self.context - self.first_scored - 1)

    def windows(self) -> Iterator[Tokens]:
        for start in range(0, max(1, len(self.tokens) - self.context + 1), self.context):
            window = self.tokens[start : start + self.context].copy()
            if self.bos is not None:
                window[0] = self.bos
            yield window

    def describe(self) -> Message:
        if self.is_short:
            return Message("Scored {count:,} tokens: the whole text after its first token.", count=self.scored)
        return Message(
            "Scored {count:,} of the text's {total:,} tokens: the second half of each whole window of {context:,}, "
            "as llama-perplexity does.",
            count=self.scored,
            total=len(self.tokens),
            context=self.context,
        )


def compare_language_models(
    models: Sequence[tuple[Score, Path]], text: str, context: int, settings: Settings, progress: OnProgress
) -> Comparison:
    """Each model comes as its description, with no measurements yet, and its GGUF file."""
    progress(Progress(Message("Checking the vocabularies")))
    passage = _read_passage(models, text, context)
    scores: list[Score] = []
    for group in _groups(models):
        measured = _score_together(group, passage, settings, progress)
        scores += measured[1:] if scores else measured
    scores[0] = replace(scores[0], kl_divergence=None, kl_divergence_p99=None, top1_agreement=None)
    threads = threads_for(settings.threads)
    notes = [
        passage.describe(),
        Message(
            "KL is how far a variant's next-token probabilities are from the baseline's; 0 is identical. "
            "KL mean averages it over the text, and KL 99% is the value that only the worst 1% of tokens exceed. "
            "Same top-1 is how often both pick the same next token. "
            "Perplexity is how surprised a model is by the text; lower is better."
        ),
        Message("± is one standard error. Speeds are tokens a second here (threads: {threads}).", threads=threads),
    ]
    for score in scores:
        if score.perplexity and not math.isfinite(score.perplexity.value):
            notes.append(Message("{name} gives NaN, so it is damaged. Scan it to find the tensor.", name=score.name))
    return Comparison("language model", scores, passage.scored, notes)


def _read_passage(models: Sequence[tuple[Score, Path]], text: str, context: int) -> Passage:
    (first, first_path), *others = models
    baseline = Model(first_path, vocabulary_only=True)
    if not baseline.generates_text:
        raise WorkbenchError("{name} does not predict text, so it cannot be scored this way.", name=first.name)
    vocabulary = _stored_vocabulary(first_path)
    for score, path in others:
        if _stored_vocabulary(path) != vocabulary:
            raise WorkbenchError(
                "The vocabulary of {name} differs from that of {baseline}. Compare variants of one model.",
                name=score.name,
                baseline=first.name,
            )
    bos = baseline.bos_id if baseline.adds_bos else None
    pieces = [np.array(baseline.encode(piece, parse_special=False), np.int32) for piece in _pieces(text)]
    tokens = np.concatenate([np.array([] if bos is None else [bos], np.int32), *pieces])
    if len(tokens) < 2 or not text.strip():
        raise WorkbenchError("The text is too short to score. Give at least a few words.")
    return Passage(tokens, min(context, baseline.trained_context or context), bos)


def _stored_vocabulary(path: Path) -> bytes:
    """The list of tokens as a checked GGUF stores it: far quicker than asking llama.cpp for each."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (start := data.find(_TOKENS_KEY)) < 0:
            return b""
        length_at, end = struct.Struct("<Q").unpack_from, start + len(_TOKENS_KEY) + 8
        for _ in range(length_at(data, end - 8)[0]):
            end += 8 + length_at(data, end)[0]
        return data[start:end]


def _pieces(text: str) -> Iterator[str]:
    """Tokenizing takes many times a text's size in memory, so a long one is taken in parts."""
    start = 0
    while start < len(text):
        cut = _SAFE_CUT.search(text, start + _PIECE_CHARACTERS, start + 2 * _PIECE_CHARACTERS)
        stop = cut.start() if cut else start + 2 * _PIECE_CHARACTERS
        yield text[start:stop]
        start = stop


def _groups(models: Sequence[tuple[Score, Path]]) -> Iterator[list[tuple[Score, Path]]]:
    """The baseline with as many of the others as memory holds at once, and at least one."""
    free_memory = psutil.virtual_memory().available
    group = list(models[:2])
    for model in models[2:]:
        if sum(score.memory_bytes for score, _ in (*group, model)) > free_memory:
            yield group
            group = [models[0]]
        group.append(model)
    yield group


def _score_together(
    group: Sequence[tuple[Score, Path]], passage: Passage, settings: Settings, progress: OnProgress
) -> list[Score]:
    tallies = [Tally(passage.scored) for _ in group]
    with ExitStack() as stack:
        runners: list[Runner] = []
        for score, path in group:
            progress(Progress(Message("Loading {name}", name=score.name), len(runners), len(group)))
            runners.append(stack.enter_context(closing(Runner(path, passage.context, settings))))
        done, first = 0, passage.first_scored
        for window in passage.windows():
            progress(Progress(Message("Scoring the text"), done, passage.scored))
            for runner in runners:
                runner.start(window[:first])
            for position in range(first, len(window) - 1, BATCH_TOKENS):
                tokens, targets = window[position:][:BATCH_TOKENS], window[position + 1 :][:BATCH_TOKENS]
                tally([runner.predict(tokens, position)[: len(targets)] for runner in runners], targets, tallies)
                done += len(targets)
        for round_number in range(SPEED_ROUNDS):  # in turns, so that a busy moment slows them all alike
            progress(Progress(Message("Measuring speed"), round_number, SPEED_ROUNDS))
            for runner in runners:
                runner.sample_speed(passage.tokens, prefill=passage.is_short)
    return [
        replace(
            score,
            kl_divergence=totals.divergence.estimate(),
            kl_divergence_p99=totals.worst_divergence.estimate(),
            top1_agreement=totals.agreement.estimate(),
            perplexity=totals.perplexity(),
            prefill_tokens_per_second=runner.speeds()[0],
            decode_tokens_per_second=runner.speeds()[1],
        )
        for (score, _), totals, runner in zip(group, tallies, runners, strict=True)
    ]
