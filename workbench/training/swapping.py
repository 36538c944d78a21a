"""More from few cases: a value that the prompt spells out is exchanged for another case's, in prompt and answer."""

import copy
import random
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.cases.task import Case
from workbench.engines.encoder.words import word_edges
from workbench.training.fields import Fields, Path, are_labels, expected_fields, label_path, labels_of, spell

Spans = dict[Path, tuple[int, int]]
_SWAPPED_SHARE = 0.5


class Marked(NamedTuple):
    """A prompt, its answer, and where the prompt spells out the answer's values."""

    prompt: str
    fields: Fields
    spans: Spans
    label: str


def mark(cases: Sequence[Case], label: Path | None, paths: Collection[Path] | None = None) -> list[Marked]:
    """Of the `paths`, or else of all fields but the label."""
    marked = []
    for case, name in zip(cases, labels_of(cases, label), strict=True):
        fields = expected_fields(case)
        sought = {path: one for path, one in fields.items() if path != label and (paths is None or path in paths)}
        marked.append(Marked(case.prompt, fields, _locate(case.prompt, sought), name))
    return marked


def _locate(prompt: str, fields: Fields) -> Spans:
    """The longest values first, so that none is taken for a part of another."""
    texts = {path: one if isinstance(one, str) else spell(one) for path, one in fields.items() if _is_plain(one)}
    edges = word_edges(prompt)
    spans: Spans = {}
    for path, text in sorted(texts.items(), key=lambda item: -len(item[1])):
        found = [match.span() for match in re.finditer(re.escape(text), prompt, re.IGNORECASE)]
        free = [(lo, hi) for lo, hi in found if all(hi <= start or end <= lo for start, end in spans.values())]
        whole = [span for span in free if edges.issuperset(span)]
        # Some languages join endings to a name. A number inside another is never the value.
        starting = [span for span in free if span[0] in edges and text[-1].isalpha()]
        if candidates := whole or starting:
            spans[path] = min(candidates, key=lambda span: prompt[span[0] : span[1]] != text)
    return spans


def _is_plain(value: Any) -> bool:
    return type(value) in (str, int, float) and bool(str(value).strip())


class Swapper:
    def __init__(self, marked: Sequence[Marked]) -> None:
        self._values: dict[Path, list[tuple[str, str, Any]]] = defaultdict(list)
        for one in marked:
            for path, (start, end) in one.spans.items():
                self._values[path].append((one.label, one.prompt[start:end], one.fields[path]))
        # A name may stand in any kind of case. A word from a short list may be what tells the kinds apart.
        self._listed = {path for path, found in self._values.items() if are_labels([value for *_, value in found])}

    def swap(self, marked: Marked, chance: random.Random) -> Marked:
        prompt, fields, spans, reached = "", dict(marked.fields), {}, 0
        for path, (start, end) in sorted(marked.spans.items(), key=lambda item: item[1]):
            text = marked.prompt[start:end]
            if chance.random() < _SWAPPED_SHARE:
                others = [one for one in self._values[path] if path not in self._listed or one[0] == marked.label]
                _, text, fields[path] = chance.choice(others)
            prompt += marked.prompt[reached:start]
            spans[path] = (len(prompt), len(prompt) + len(text))
            prompt, reached = prompt + text, end
        return Marked(prompt + marked.prompt[reached:], fields, spans, marked.label)


def swapped_cases(cases: Sequence[Case], chance: random.Random) -> list[Case]:
    """The cases in their order, with about half of the values that their prompts spell out exchanged."""
    marked = mark(cases, label_path(cases))
    swapper = Swapper(marked)
    return [_rewritten(case, swapper.swap(one, chance)) for case, one in zip(cases, marked, strict=True)]


def _rewritten(case: Case, marked: Marked) -> Case:
    if not marked.spans or case.alternatives:
        return case
    expected = marked.fields[()] if () in marked.spans else copy.deepcopy(case.expected)
    for path in filter(None, marked.spans):
        holder = expected[0] if case.check == "tool" else expected
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = marked.fields[path]
    return replace(
        case, messages=(*case.messages[:-1], replace(case.messages[-1], content=marked.prompt)), expected=expected
    )
