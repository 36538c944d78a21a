"""Cases as token ids. The engine's own code builds the prompt, so a model learns from the very ids that it meets."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.cases.task import Case, Task
from workbench.engines.schema_check import first_fault
from workbench.engines.worker.backend import Vocabulary
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.prompt import Prompt, build_prompt
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.rendering import Renderer
from workbench.prompts.request import ChatRequest

_MARK = "7c1e5a"
_ANY_LENGTH = 1 << 20


class Example(NamedTuple):
    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    """With the token that ends the turn."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


class Speller:
    def __init__(self, vocabulary: Vocabulary, task: Task) -> None:
        if vocabulary.template is None:
            raise WorkbenchError("The base has no chat template. Name its instruct version.")
        self._vocabulary, self._task = vocabulary, task
        self._renderer, self._markers = Renderer(vocabulary.template), vocabulary.template.markers
        self._grammars = ConstraintCompiler(vocabulary)
        self._end = self._end_of_turn()

    def example(self, case: Case) -> Example:
        return self._spell(case)[1]

    def checked_example(self, case: Case) -> Example:
        """Raises if the engine's grammar would not let the model give this answer."""
        prompt, example = self._spell(case)
        words = example.answer[:-1]
        if prompt.grammar and words:
            allowed = self._grammars.compile(prompt.grammar).allowed_start(words)
            if len(allowed) < len(words):
                rest = b"".join(map(self._vocabulary.piece, words[len(allowed) :])).decode(errors="replace")
                raise WorkbenchError("Its answer breaks the format, from '{text}' on.", text=rest[:40])
        return example

    def as_learned(self, case: Case) -> Case:
        """With an object's keys in the order in which the model writes them."""
        if case.check not in ("json", "fields"):
            return case
        return replace(case, expected=_answer_turn(case, self._task.request(case)).content, alternatives=())

    def _spell(self, case: Case) -> tuple[Prompt, Example]:
        request = self._task.request(case)
        prompt = build_prompt(request, self._vocabulary, _ANY_LENGTH)
        turn = _answer_turn(case, request)
        if turn.tool_calls:
            answer = self._written_calls(request, turn)
        else:
            space = " " if prompt.shape.follows_label and turn.content else ""
            answer = self._encode(space + self._markers.as_text(turn.content))
        return prompt, Example(tuple(prompt.ids), (*answer, self._end))

    def _written_calls(self, request: ChatRequest, turn: Turn) -> list[int]:
        """As the template writes them: the part of its text that takes the place of an answer in words."""
        before = self._rendered(request, Turn("assistant", _MARK)).partition(_MARK)[0]
        written = self._rendered(request, turn)
        start = next((at for at, pair in enumerate(zip(before, written, strict=False)) if len(set(pair)) > 1), None)
        ids = self._encode(written[len(before) if start is None else start :].lstrip())
        return ids[: next((at for at, token in enumerate(ids) if token in self._vocabulary.end_ids), len(ids))]

    def _end_of_turn(self) -> int:
        asked = ChatRequest(messages=(Turn("user", "?"),))
        after = self._encode(self._rendered(asked, Turn("assistant", _MARK)).partition(_MARK)[2])
        ends = [token for token in after if token in self._vocabulary.end_ids] or sorted(self._vocabulary.end_ids)
        if not ends:
            raise WorkbenchError("The base has no token that ends a reply. Name its instruct version.")
        return ends[0]

    def _rendered(self, request: ChatRequest, answer: Turn) -> str:
        turns = (*request.messages, answer)
        return self._renderer.render(turns, request.tools, generation_prompt=False, thinking=request.thinking)

    def _encode(self, text: str) -> list[int]:
        """In the middle of a text: a first character takes the BOS and the space that a tokenizer may add."""
        start = self._vocabulary.encode_prompt("\x02")
        return self._vocabulary.encode_prompt("\x02" + text)[len(start) :]


def _answer_turn(case: Case, request: ChatRequest) -> Turn:
    """A grammar writes an object's keys in the schema's order, so that is the order to learn."""
    turn, right = case.answer_turn(), case.each_accepted()[0]
    schemas = {tool.name: tool.parameters or {} for tool in request.tools}
    calls = tuple(
        replace(call, arguments=_as_json(json.loads(call.arguments or "{}"), schemas[call.name]))
        for call in turn.tool_calls
    )
    schema = request.format.schema if request.format else None
    if schema is not None and case.check in ("json", "fields"):
        return replace(turn, content=_as_json(right.expected, schema))
    return replace(turn, tool_calls=calls)


def _as_json(value: Any, schema: Mapping[str, Any]) -> str:
    return json.dumps(_in_order(value, schema, schema), ensure_ascii=False)


def _in_order(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    parts = list(_parts(value, schema, root))
    if isinstance(value, list):
        items = {"allOf": [part["items"] for part in parts if "items" in part]}
        return [_in_order(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    named = {name: inner for part in parts for name, inner in part.get("properties", {}).items()}
    return {name: _in_order(value[name], named.get(name), root) for name in {**named, **value} if name in value}


def _parts(value: Any, schema: Any, root: Mapping[str, Any], depth: int = 16) -> Iterator[Mapping[str, Any]]:
    """The schema, and those that it refers to or chooses for this value."""
    if not (isinstance(schema, Mapping) and depth):
        return
    yield schema
    inner = list(schema.get("allOf", ()))
    if reference := schema.get("$ref"):
        target: Any = root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, Mapping) else None
        inner.append(target)
    definitions = {name: root[name] for name in ("$defs", "definitions") if name in root}
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(option, Mapping) and not first_fault(json.dumps(value), {**definitions, **option}):
            inner.append(option)
            break
    for part in inner:
        yield from _parts(value, part, root, depth - 1)
