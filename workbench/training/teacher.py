"""More cases from few: a larger model is shown some of those to train on, and writes others like them.

Its rows are kept in a file for the user to read. The next training takes what that file holds before it asks for more,
so corrections count, and a run that was cut short goes on.
"""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from workbench.cases.checks import parse_answer, prepare_expected
from workbench.cases.reading import MAX_CASES, read_cases
from workbench.cases.task import Case, Task
from workbench.chat.model_names import split_served_name
from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import naming_failures
from workbench.core.text import clean_text
from workbench.engines.contract import InvalidReplyError
from workbench.engines.schema_check import first_fault
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling
from workbench.settings import Settings, without_reply_defaults
from workbench.training.fields import are_labels
from workbench.training.lesson import Lesson, Options
from workbench.training.split import near_copies, question_of

ROWS_SUFFIX = ".teacher.jsonl"
_SHOWN, _ROWS_A_CALL = 6, 4
_MOST_FRUITLESS_CALLS = 8
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_VARIATIONS = (
    "Make them short.",
    "Make them long, with details that do not matter.",
    "Use other names, numbers and dates.",
    "Write them casually, as someone in a hurry would.",
    "Use other words, and another order of words.",
    "Cover what the examples leave out.",
)
_REQUEST = """Here are solved examples of a job. Each has a prompt, and the answer that is expected for it.
{instructions}
{examples}

Write {count} new examples of the same job, with prompts in the same language. {variation}
Each expected answer must be exactly right for its prompt, and have the form of those above.
Reply with a JSON object that has them in a list called "rows"."""


def with_teachers_cases(
    lesson: Lesson, test: Sequence[Case], options: Options, output: Path, progress: OnProgress
) -> tuple[Lesson, Message]:
    """The teacher sees only the cases to train on, and `test` serves only to drop near-copies."""
    if not 1 <= options.teacher_cases <= MAX_CASES:
        raise WorkbenchError("A teacher writes from 1 to {most:,} cases.", most=MAX_CASES)
    path = options.teacher_file or output.with_suffix(ROWS_SUFFIX)
    cases = _grow(lesson, test, options.teacher or "", options.teacher_cases, path, progress)
    remark = Message(
        "Model-written cases that it also trained on: {count:,}. Only their format was checked. "
        "Read them in {path}; the next training takes your corrections.",
        count=len(cases),
        path=str(path),
    )
    return replace(lesson, train=[*lesson.train, *cases]), remark


def _grow(lesson: Lesson, test: Sequence[Case], ref: str, count: int, path: Path, progress: OnProgress) -> list[Case]:
    form = _Form(lesson)
    known = [question_of(case) for case in (*lesson.train, *lesson.validation, *test)]
    saved = _saved_cases(path, form, lesson.settings)
    cases = _new_among(saved, known)
    if len(cases) >= count:
        return cases
    chance, fruitless = random.Random(f"{lesson.seed} {len(saved)}"), 0
    with ChatService(msgspec.structs.replace(without_reply_defaults(lesson.settings), system_prompt="")) as chat:
        address, served = split_served_name(ref)
        name = chat.load(address, progress, remote_model=served).model
        while len(cases) < count and fruitless < _MOST_FRUITLESS_CALLS:
            stage = Progress(Message("{name} is writing more cases", name=name), len(cases), count)
            written = [case for row in _ask(chat, form.request(chance), stage, progress) if (case := form.case_of(row))]
            new = _new_among(written, [*known, *map(question_of, cases)])[: count - len(cases)]
            _append(path, new, name)
            cases += new
            fruitless = 0 if new else fruitless + 1
    if not cases:
        raise WorkbenchError("{name} wrote no new case that fits the format. Choose a larger teacher.", name=name)
    return cases


class _Form:
    """What a row must look like: the user's own format, or else what all their answers have in common."""

    def __init__(self, lesson: Lesson) -> None:
        self._solved = [case for case in lesson.train if case.check != "declines"]
        self.task = lesson.task.shared_by(self._solved)[0]
        self._model_case = self._solved[0]
        self._answer = _answer_schema(self.task, self._solved)

    def request(self, chance: random.Random) -> ChatRequest:
        shown = chance.sample(self._solved, min(_SHOWN, len(self._solved)))
        examples = [json.dumps(_row(case), ensure_ascii=False) for case in shown]
        tools = [json.dumps(tool.to_message()["function"], ensure_ascii=False) for tool in self.task.tools]
        given = "\n".join(filter(None, [self.task.system, *tools]))
        question = _REQUEST.format(
            instructions=f"The job's instructions are:\n{given}\n" if given else "",
            examples="\n".join(examples),
            count=_ROWS_A_CALL,
            variation=chance.choice(_VARIATIONS),
        )
        row = _object({"prompt": {"type": "string"}, "expected": self._answer})
        schema = _object({"rows": {"type": "array", "items": row, "minItems": 1, "maxItems": _ROWS_A_CALL}})
        return ChatRequest(
            messages=(Turn("user", question),),
            format=ReplyFormat(schema=schema | _definitions(self._answer)),
            sampling=Sampling(temperature=0.9, seed=chance.getrandbits(31)),
            max_tokens=1024 + _ROWS_A_CALL * max(map(len, examples)),
        )

    def case_of(self, row: Any) -> Case | None:
        """A server may ignore the format, so each row is checked here."""
        if not (isinstance(row, dict) and isinstance(row.get("prompt"), str) and row["prompt"].strip()):
            return None
        like = self._model_case
        if "expected" not in row or first_fault(json.dumps(row["expected"]), self._answer):
            return None
        try:
            expected = prepare_expected(row["expected"], like.check, like.fields, [one.name for one in self.task.tools])
        except WorkbenchError:
            return None
        return self.asked_alike(
            Case(messages=(Turn("user", row["prompt"].strip()),), expected=expected, check=like.check)
        )

    def asked_alike(self, case: Case) -> Case:
        """With the system prompt, schema and tools that the user's cases hold themselves."""
        like = self._model_case
        system = [turn for turn in like.messages[:1] if turn.role == "system"]
        return msgspec.structs.replace(
            like, messages=(*system, case.messages[-1]), expected=case.expected, check=case.check, alternatives=()
        )


def _answer_schema(task: Task, cases: Sequence[Case]) -> dict[str, Any]:
    if task.tools and cases[0].check == "tool":
        calls = [
            _object({"name": {"const": tool.name}, "arguments": tool.parameters or {"type": "object"}})
            for tool in task.tools
        ]
        inner = {name: part for tool in task.tools for name, part in _definitions(tool.parameters or {}).items()}
        return {"type": "array", "items": {"anyOf": calls}, **inner}
    return task.schema or _schema_of([case.expected for case in cases])


def _schema_of(values: Sequence[Any]) -> dict[str, Any]:
    if all(isinstance(value, dict) for value in values):
        names = dict.fromkeys(name for value in values for name in value)
        inner = {name: [value[name] for value in values if name in value] for name in names}
        # Only a whole answer is held to its labels: a field's few values may be times or names that happen to recur.
        schema = _object({name: _types_of(seen) for name, seen in inner.items()})
        return schema | {"required": [name for name, seen in inner.items() if len(seen) == len(values)]}
    if all(isinstance(value, str) for value in values) and are_labels(values):
        return {"enum": sorted(set(values))}
    return _types_of(values)


def _types_of(values: Sequence[Any]) -> dict[str, Any]:
    return {"anyOf": [{"type": name} for name in sorted({_JSON_TYPES.get(type(value), "null") for value in values})]}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _definitions(schema: dict[str, Any]) -> dict[str, Any]:
    """A reference is to the root, so these must be at the root of any schema that holds this one."""
    return {name: schema[name] for name in ("$defs", "definitions") if name in schema}


def _row(case: Case) -> dict[str, Any]:
    return {"prompt": question_of(case), "expected": case.expected}


def _ask(chat: ChatService, request: ChatRequest, stage: Progress, progress: OnProgress) -> Iterator[Any]:
    progress(stage)
    with chat.submit(request) as reply, suppress(InvalidReplyError):  # some of its rows may still be sound
        for _ in reply:
            progress(stage)
    answer = parse_answer(reply.completion.text.strip())
    if isinstance(answer, dict) and isinstance(answer.get("rows"), list):
        yield from json.loads(clean_text(json.dumps(answer["rows"], ensure_ascii=False)))


def _new_among(cases: Sequence[Case], known: Sequence[str]) -> list[Case]:
    groups = near_copies([*known, *map(question_of, cases)])
    return [cases[min(group) - len(known)] for group in groups if min(group) >= len(known)]


def _saved_cases(path: Path, form: _Form, settings: Settings) -> list[Case]:
    if not (path.is_file() and path.read_bytes().strip()):
        return []
    cases = read_cases(path, settings.limits.request_bytes, form.task).cases
    for number, case in enumerate(cases, 1):
        if case.check != "declines" and not form.case_of(_row(case)):
            raise WorkbenchError(
                "Case {number} of {path} does not have the form of your answers. Correct it, or remove the file.",
                number=number,
                path=str(path),
            )
    return list(map(form.asked_alike, cases))


def _append(path: Path, cases: Sequence[Case], teacher: str) -> None:
    lines = [json.dumps(_row(case) | {"written_by": teacher}, ensure_ascii=False) + "\n" for case in cases]
    if lines:
        with naming_failures(path), path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            start = "" if file.read(1) in (b"", b"\n") else "\n"  # an editor may have dropped the last line's end
            file.write((start + "".join(lines)).encode())
