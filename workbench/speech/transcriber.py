"""Greedy decoding of one stretch of sound, with the checks that keep Whisper from inventing words."""

import math
from dataclasses import dataclass

import numpy as np

from workbench.speech.sound import RATE, Samples
from workbench.speech.whisper_cpp import WINDOW_STEP, Whisper

_POSITIONS_PER_SECOND = 50
# Whisper was trained on windows of 1,500 positions. With under 450, it often repeats itself.
_FEWEST_POSITIONS, _SILENT_POSITIONS = 512, 192
_NO_SPEECH, _UNSURE = 0.6, -1.0  # OpenAI's own thresholds
# Claps and rustling score from here up, and so do some single words. Only the words are decoded with confidence.
_PERHAPS_NO_SPEECH = 0.25
_ECHO_TOKENS = 4
_LOOP_TOKENS, _LOOP_COPIES = 24, 3
# These open a note such as "[music]" or "(sighs)", which nobody said.
_NOTE_MARKS = (*'"#()*+/:;<=>@[\\]^_`{|}~「」『』♪♫', "<<", ">>", ">>>", "--", "---", "((", "))", "[[", "]]", "♪♪")


@dataclass(frozen=True)
class Heard:
    text: str
    tokens: int
    no_speech: float
    """The model's probability that nobody speaks."""
    logprob: float = 0.0
    """The mean over the tokens."""
    repeats: bool = False

    @property
    def is_doubtful(self) -> bool:
        return self.repeats or self.logprob < _UNSURE

    @property
    def is_speech(self) -> bool:
        return any(map(str.isalnum, self.text)) and not (self.is_doubtful and self.no_speech >= _PERHAPS_NO_SPEECH)


class Transcriber:
    def __init__(self, model: Whisper) -> None:
        self._model = model
        marks = [" -", " '", *_NOTE_MARKS, *(f" {mark}" for mark in _NOTE_MARKS)]
        self._unspoken = [tokens[0] for tokens in map(model.tokenize, marks) if len(tokens) == 1]

    def hear(self, samples: Samples, language: str | None, prompt: str) -> Heard:
        """The encoder's time grows with its window, so the whole one is used only if a short one goes wrong."""
        positions = math.ceil(len(samples) / RATE * _POSITIONS_PER_SECOND) + _SILENT_POSITIONS
        positions = max(_FEWEST_POSITIONS, math.ceil(positions / WINDOW_STEP) * WINDOW_STEP)
        if positions < self._model.window:
            heard = self._hear(samples, positions, language, prompt)
            if not (heard.is_doubtful and heard.is_speech):
                return heard
        return self._hear(samples, self._model.window, language, prompt)

    def _hear(self, samples: Samples, positions: int, language: str | None, prompt: str) -> Heard:
        with self._model.listening(samples, positions):
            return self._decode(language, prompt, is_trial=positions < self._model.window)

    def _decode(self, language: str | None, prompt: str, *, is_trial: bool) -> Heard:
        model = self._model
        # Asked before the prompt, which would make the model expect speech.
        first = _log_softmax(model.decode([model.start], 0))
        if (no_speech := math.exp(first[model.no_speech])) >= _NO_SPEECH:
            return Heard("", 0, no_speech)
        opening = [model.start]
        if model.languages:
            likeliest = max(model.languages.values(), key=first.__getitem__)
            opening += [model.languages[language] if language else likeliest, model.transcribe]
        if prompt and no_speech < _PERHAPS_NO_SPEECH:  # or it may recite the prompt, and be sure of it
            opening = [model.earlier_text, *model.tokenize(f" {prompt}")[5 - model.text_context // 2 :], *opening]
        return self._write([*opening, model.no_timestamps], no_speech, is_trial=is_trial)

    def _write(self, opening: list[int], no_speech: float, *, is_trial: bool) -> Heard:
        model, logprobs, repeats = self._model, [], False
        tokens: list[int] = []
        logits = model.decode(opening, 0)
        while len(opening) + len(tokens) < model.text_context:
            logits = logits[: model.end + 1]
            logits[self._unspoken] = -np.inf
            token = int(logits.argmax())
            logprobs.append(_log_softmax(logits)[token])
            if token == model.end:
                break
            tokens.append(token)
            if repeats := is_trial and echoes(tokens):
                break
            if repeats := len(once := without_loop(tokens)) < len(tokens):
                tokens = once
                break
            logits = model.decode([token], len(opening) + len(tokens) - 1)
        return Heard(model.spell(tokens), len(tokens), no_speech, float(np.mean(logprobs)), repeats)


def echoes(tokens: list[int]) -> bool:
    """Whether the last few tokens came before. A speaker may do that too, which only costs a second look."""
    tail = tokens[-min(_ECHO_TOKENS, max(2, len(tokens) // 2)) :]
    return any(tokens[start : start + len(tail)] == tail for start in range(len(tokens) - 2 * len(tail) + 1))


def without_loop(tokens: list[int]) -> list[int]:
    """If they end in the same phrase over and over, only its first copy is kept."""
    for length in range(1, len(tokens) // _LOOP_COPIES + 1):
        copies = max(_LOOP_COPIES, math.ceil(_LOOP_TOKENS / length))
        if tokens[-length * copies :] == tokens[-length:] * copies:
            return tokens[: -length * (copies - 1)]
    return tokens


def _log_softmax(logits: Samples) -> Samples:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
