"""Which of a row's columns make the prompt and the answer, in the shapes that data sets and eval tools use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from workbench.errors import WorkbenchError
from workbench.messages import Message

CONVERSATION_NAMES = ("messages", "conversations", "conversation")
# Those that a row has are joined in this order, as Alpaca, Dolly and SQuAD mean them.
_TASK_NAMES = ("instruction", "prompt", "提示词")
_CONTEXT_NAMES = ("context", "contexts", "retrieved_contexts", "passage")
_QUESTION_NAMES = ("input", "user_input", "question", "query", "输入", "问题")
_JOINED_NAMES = (*_TASK_NAMES, *_CONTEXT_NAMES, *_QUESTION_NAMES)
PROMPT_NAMES = (*CONVERSATION_NAMES, *_TASK_NAMES, *_QUESTION_NAMES, "text")
# These can only mean the right answer. Beside one of them, `answer` or `output` is what some model once said.
_RIGHT_ANSWER_NAMES = (
    *("expected", "expected_answer", "expected_output", "__expected", "assert", "预期"),
    *("ideal", "ground_truth", "ground_truths", "reference", "references", "reference_answer", "gold", "target"),
)
_ANSWER_NAMES = ("answer", "answers", "output", "completion", "response", "label", "答案", "输出")
EXPECTED_NAMES = (*_RIGHT_ANSWER_NAMES, *_ANSWER_NAMES)
# Under these, a list of texts is the accepted answers. Under the others it is one answer, in JSON.
_LISTS_ACCEPTED = {
    "ideal",
    "answer",
    "answers",
    "ground_truth",
    "ground_truths",
    "reference",
    "references",
    "gold",
    "答案",
}
SETUP_NAMES = ("system", "history", "schema", "tools", "check", "fields")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "observation": "tool"}
_PROMPTFOO_PREFIX = re.compile(r"([a-z][a-z-]*)(?:\([\d.]+\))?:\s*(.*)", re.DOTALL)
_PROMPTFOO_JUDGES = (
    "llm-",
    "model-",
    "not-",
    "is-",
    "contains-",
    "similar",
    "grade",
    "javascript",
    "python",
    "fn",
    "file",
)


class Columns(msgspec.Struct, frozen=True):
    """How a file was read."""

    prompt: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()

    def __or__(self, other: "Columns") -> "Columns":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Columns(*(tuple(dict.fromkeys((*ours, *theirs)))[:50] for ours, theirs in pairs))

    def describe(self) -> Message:
        used = Message(
            "The prompt comes from: {prompt}. The expected answer comes from: {expected}.",
            prompt=", ".join(self.prompt),
            expected=", ".join(self.expected or self.prompt),
        )
        return Message("{used} Not used: {unused}.", used=used, unused=", ".join(self.unused)) if self.unused else used


class Expectation(NamedTuple):
    accepted: Sequence[Any]
    check: str | None = None
    """Where the file's own notation names one."""


def is_filled(cell: object) -> bool:
    return cell not in (None, "", [])


def columns_of(cells: Mapping[str, Any]) -> Columns:
    filled = [name for name, cell in cells.items() if is_filled(cell)]
    prompt = [name for name in CONVERSATION_NAMES if name in filled][:1]
    prompt = prompt or [name for name in _JOINED_NAMES if name in filled]
    # Beside an instruction, `text` is the whole exchange written out, with its answer.
    if "text" in filled and not {*CONVERSATION_NAMES, *_TASK_NAMES}.intersection(prompt):
        prompt.insert(0, "text")
    expected = [name for name in _RIGHT_ANSWER_NAMES if name in cells] or [
        name for name in _ANSWER_NAMES if name in cells
    ]
    expected = [name for name in expected if name in filled] or expected[:1]
    if any(cells[name] != cells[expected[0]] for name in expected):
        raise WorkbenchError(
            "The columns {names} could each be the answer. "
            "Call the right one 'expected', and rename or remove the rest.",
            names=", ".join(expected),
        )
    unused = (name for name in filled if name not in (*prompt, *expected, *SETUP_NAMES))
    return Columns(tuple(prompt), tuple(expected[:1]), tuple(name[:60] for name in unused))


def as_openai_message(message: Any) -> Any:
    """ShareGPT says `from` and `value`."""
    if not (isinstance(message, Mapping) and "from" in message and "role" not in message):
        return message
    speaker = str(message["from"]).lower()
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": message.get("value")}


def expectation_in(name: str, cell: Any, *, wants_list: bool) -> Expectation:
    """`wants_list` is for a case whose schema or check makes a list one answer."""
    if name == "__expected":
        found = _PROMPTFOO_PREFIX.fullmatch(str(cell))
        if found and found[1] in ("contains-any", "contains-all"):
            return _promptfoo([{"type": found[1], "value": [part.strip() for part in found[2].split(",")]}])
        if found and (found[1] in _PROMPTFOO_CHECKS or found[1].startswith(_PROMPTFOO_JUDGES)):
            return _promptfoo([{"type": found[1], "value": found[2]}])
        return _promptfoo(
            [{"type": cell} if cell in ("is-json", "contains-json") else {"type": "equals", "value": cell}]
        )
    if name == "assert":
        return _promptfoo(cell if isinstance(cell, list) else [cell])
    if name == "answers" and isinstance(cell, Mapping) and "text" in cell:  # SQuAD
        cell = cell["text"]
    is_texts = isinstance(cell, list) and cell and all(isinstance(one, str) for one in cell)
    return Expectation(list(dict.fromkeys(cell)) if is_texts and name in _LISTS_ACCEPTED and not wants_list else [cell])


_PROMPTFOO_CHECKS = ("equals", "contains", "contains-all", "contains-any", "icontains", "starts-with", "regex")


def _promptfoo(assertions: Sequence[Any]) -> Expectation:
    pairs = [
        (str(one.get("type")), one.get("value")) if isinstance(one, Mapping) else (str(one), None) for one in assertions
    ]
    if unknown := [kind for kind, _ in pairs if kind not in _PROMPTFOO_CHECKS]:
        raise WorkbenchError(
            "promptfoo's '{kind}' cannot be checked here. Use one of: {kinds}.",
            kind=unknown[0][:40],
            kinds=", ".join(_PROMPTFOO_CHECKS),
        )
    match pairs:
        case [("equals", value)]:
            return Expectation([value])
        case [("contains" | "contains-all", value)]:
            return Expectation([value], "contains")
        case [("contains-any", list(values))]:
            return Expectation(values, "contains")
        case [("regex", value)]:
            return Expectation([value], "regex")
    # All must hold, which one expression says by looking ahead for each.
    return Expectation(
        [r"\A" + "".join(_look_ahead(kind, value) for kind, value in pairs)] if pairs else [None], "regex"
    )


def _look_ahead(kind: str, value: Any) -> str:
    texts = [re.escape(str(text)) for text in (value if isinstance(value, list) else [value])]
    if kind in ("equals", "starts-with"):
        return f"(?={texts[0]}" + (r"\Z)" if kind == "equals" else ")")
    wanted = {"regex": [f"(?:{value})"], "icontains": [f"(?i:{texts[0]})"], "contains-any": [f"(?:{'|'.join(texts)})"]}
    return "".join(f"(?=(?s:.*?){one})" for one in wanted.get(kind, texts))
