"""From the heads' outputs to an answer in the form of the cases, and how sure it is."""

import heapq
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.engines.encoder.form import ABSENT, Form, Kind, Piece, tags_of
from workbench.engines.encoder.words import Word

Floats = NDArray[np.float32]
_BEAM = 16
_TAGS_TRIED = 5
# In natural logarithms: what a reading loses for lacking a field that all the cases of its kind have.
_LACKING = 6.0
# And for putting side by side two fields that no case does, which is mostly one long name cut in two.
_STRANGERS = 5.0


class Guess(NamedTuple):
    fields: dict[tuple[str, ...], Any]
    probability: float
    """Of these fields, as the heads give it."""
    cosine: float
    """To the centre of its kind."""

    def confidence(self, form: Form) -> float:
        """Heads are sure of themselves even far from every case, so the distance counts too."""
        edge, width = form.familiar
        return self.probability * (1 + math.tanh((self.cosine - edge) / width / 2)) / 2


def decode(form: Form, text: str, words: Sequence[Word], vectors: Floats, weight: Floats, bias: Floats) -> Guess:
    """`vectors` has a row for each token."""
    rows, mean = form.rows(), vectors.mean(axis=0)
    whole = weight @ mean + bias
    direction = mean / np.linalg.norm(mean)
    # A head that is solved for labels alone reads only the direction, which does better with few cases.
    chances = softmax(whole[rows.kinds] if form.pieces else weight[rows.kinds] @ direction + bias[rows.kinds])
    number = int(chances[:-1].argmax())
    kind, probability = form.kinds[number], float(chances[number])
    fields = {form.pieces[piece].path: None for piece in kind.nulls}
    for choice, own, allowed in zip(form.choices, rows.choices, kind.values, strict=True):
        chances = softmax(whole[own][list(allowed)])
        probability *= float(chances.max())
        if (value := choice.values[allowed[chances.argmax()]]) != ABSENT:
            fields[choice.path] = json.loads(value)
    if kind.pieces and words:
        tags = rows.tags.start + np.array(tags_of(kind))
        spans, chance = _best_spans(
            kind, softmax(vectors[[word.token for word in words]] @ weight[tags].T + bias[tags])
        )
        probability *= chance
        for piece, first, last in spans:
            if (found := value_of(form.pieces[piece], text[words[first].start : words[last].end])) is None:
                probability = 0.0
            else:
                fields[form.pieces[piece].path] = found
    return Guess(fields, probability, float(weight[rows.centres][number] @ direction))


def value_of(piece: Piece, text: str) -> Any:
    """None if the field takes a number and the text is none."""
    if not piece.is_number:
        return piece.spellings.get(text.lower()) or (getattr(text, piece.capitals)() if piece.capitals else text)
    for number in (int, float):
        with suppress(ValueError):
            if math.isfinite(value := number(text)):
                return value
    return None


def assemble(form: Form, fields: dict[tuple[str, ...], Any]) -> Any:
    if () in fields:
        return fields[()]
    answer: dict[str, Any] = {}
    for path in filter(fields.__contains__, form.order):
        holder = answer
        for key in path[:-1]:
            if not isinstance(holder.get(key), dict):
                holder[key] = {}
            holder = holder[key]
        holder.setdefault(path[-1], fields[path])
    return answer


def softmax(logits: Floats) -> NDArray[np.float64]:
    powers = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


_Spans = tuple[tuple[int, int, int], ...]
"""For each piece that was found: its number, and its first and last word."""


def _best_spans(kind: Kind, chances: NDArray[np.float64]) -> tuple[_Spans, float]:
    """The likeliest tags in which each field comes once at most, and their share among all such readings."""
    beam: list[tuple[float, _Spans]] = [(0.0, ())]
    for word, scores in enumerate(np.log(chances + 1e-12).tolist()):
        tried = heapq.nlargest(_TAGS_TRIED, range(1, len(scores)), key=scores.__getitem__)
        longer = [(score + scores[0], spans) for score, spans in beam]
        for score, spans in beam:
            for tag in tried:
                piece, starts = kind.pieces[(tag - 1) // 2], tag % 2 == 1
                before = spans[-1][0] if spans and spans[-1][2] == word - 1 else None
                if starts and all(piece != span[0] for span in spans):
                    is_usual = before is None or (before, piece) in kind.neighbours
                    longer.append((score + scores[tag] - _STRANGERS * (not is_usual), (*spans, (piece, word, word))))
                elif not starts and before == piece:
                    longer.append((score + scores[tag], (*spans[:-1], (piece, spans[-1][1], word))))
        beam = heapq.nlargest(_BEAM, longer)
    lacking = [len(set(kind.required) - {span[0] for span in spans}) for _, spans in beam]
    shares = softmax(np.array([score for score, _ in beam]) - _LACKING * np.array(lacking))
    return beam[shares.argmax()][1], float(shares.max())
