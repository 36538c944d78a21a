"""Teaching a chat model to decline, and choosing the confidence below which it does.

It learns to end its reply at once when a prompt is off topic. A format does not let it, so it gives its best guess, and
that guess has a low probability.
"""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench.cases.columns import Columns
from workbench.cases.reading import CaseFile
from workbench.cases.task import Case, Task
from workbench.core.progress import OnProgress
from workbench.prompts.messages import Turn
from workbench.quality.evaluation.evaluate import run_cases
from workbench.training.declining import OFF_TOPIC, Trial
from workbench.training.lesson import Lesson

# Two Chinese characters, or a word that is long enough to have a topic.
_WORD = re.compile(r"(?=([\u4e00-\u9fff]{2}))|\b([^\W\u4e00-\u9fff]{4,})")
_COMMON = 3


def off_topic_cases(cases: Sequence[Case], task: Task) -> list[Case]:
    """The bundled sentences that share no telling word with the cases.

    A job of free text gets none: it may be one such as translating, for which nothing is off topic.
    """
    if not (task.format or all(case.check in ("json", "fields", "tool", "declines") for case in cases)):
        return []
    sentences = OFF_TOPIC.read_text("utf-8").splitlines()
    everyday = Counter(word for sentence in sentences for word in _words(sentence))
    own = {word for case in cases if case.check != "declines" for word in _words(case.prompt)}
    telling = {word for word in own if everyday[word] < _COMMON}
    system = [turn for turn in cases[0].messages[:1] if turn.role == "system"]
    like = replace(cases[0], expected="", check="declines", alternatives=(), fields=())
    return [
        replace(like, messages=(*system, Turn("user", one))) for one in sentences if telling.isdisjoint(_words(one))
    ]


def try_out(model: Path, cases: Sequence[Case], lesson: Lesson, progress: OnProgress) -> Trial[float]:
    """The confidences that the engine itself gives."""
    task = Task(max_tokens=None, ignore_case=lesson.task.ignore_case)
    [answers] = run_cases([model], task, CaseFile(list(cases), Columns()), lesson.settings, progress=progress).models
    right, wrong, off_topic = (list[float]() for _ in range(3))
    for case, result in zip(cases, answers.cases, strict=True):
        is_off_topic = case.check == "declines" or (case.check == "tool" and not case.expected)
        (off_topic if is_off_topic else right if result.passed else wrong).append(result.confidence or 0.0)
    return Trial(right, wrong, off_topic)


def _words(text: str) -> set[str]:
    return {pair or word for pair, word in _WORD.findall(text.casefold())}
