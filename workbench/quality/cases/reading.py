"""Reading a file of cases: JSON Lines, JSON, or a table as a spreadsheet saves it."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.chat.contract import Turn
from workbench.chat.formats import read_schema, read_typed_tools
from workbench.core.text import clean_text
from workbench.errors import LimitError, WorkbenchError
from workbench.quality.cases.case import Case, Task
from workbench.quality.cases.checks import check_named, prepare_expected, usual_check
from workbench.quality.rows import Rows, column_key, find_header, is_json, json_rows, read_rows_text, table_rows
from workbench.tokens.messages import read_messages

EXAMPLE_CASES = Path(__file__).parents[1] / "data" / "cases.json"
MAX_CASES = 10_000

# In order of preference.
_PROMPT_NAMES = ("messages", "prompt", "input", "question", "text", "提示词", "问题", "输入")
_EXPECTED_NAMES = (
    *("expected", "expected_answer", "expected_output", "answer", "output", "completion", "ideal", "label"),
    *("预期", "答案", "输出"),
)


def read_cases(
    path: Path, limit: int, task: Task | None = None, check: str | None = None, fields: Sequence[str] = ()
) -> list[Case]:
    """`check` and `fields` are for the cases that name none of their own."""
    task = task or Task()
    check = check_named(check) if check else None
    cases: list[Case] = []
    options = {"system": task.system, "schema": task.schema, "tools": task.tools, "check": check, "fields": fields}
    for line, row in _rows(read_rows_text(path, limit), path.name, [name for name, value in options.items() if value]):
        cells = {column_key(name): cell.strip() if isinstance(cell, str) else cell for name, cell in row.items()}
        if all(cell in (None, "") for cell in cells.values()):
            continue
        if len(cases) == MAX_CASES:
            raise LimitError("{name} has over {limit:,} cases. Use a part of it.", name=path.name, limit=MAX_CASES)
        try:
            cases.append(_case(cells, task, check, fields))
        except WorkbenchError as error:
            raise WorkbenchError(
                "Case {number} of {name}, at line {line}: {reason}",
                number=len(cases) + 1,
                name=path.name,
                line=line,
                reason=error.message,
                **{name: value for name, value in error.values.items() if name == "flags"},
            ) from error
        except RecursionError as error:
            raise WorkbenchError(
                "This JSON is nested too deeply or holds an impossible number. Simplify it."
            ) from error
    if not cases:
        raise WorkbenchError("{name} holds no cases. Give each a prompt and an expected answer.", name=path.name)
    return cases


def holds_cases(path: Path, limit: int) -> bool:
    """Whether a file is meant as cases rather than as prose. It may still have mistakes."""
    text = read_rows_text(path, limit)
    if not is_json(text, path.name):
        is_table = path.suffix.lower() in (".csv", ".tsv")
        return bool(find_header(text if is_table else text.partition("\n")[0], _PROMPT_NAMES, _EXPECTED_NAMES))
    try:
        names = {column_key(name) for name in next(_rows(text, path.name), (0, {}))[1]}
    except WorkbenchError:
        return False
    return "messages" in names or not (names.isdisjoint(_PROMPT_NAMES) or names.isdisjoint(_EXPECTED_NAMES))


def _rows(text: str, name: str, overridden: Collection[str] = ()) -> Rows:
    """What stands beside a list of `cases` holds for each of them, unless an option has `overridden` it."""
    if not is_json(text, name):
        if not (header := find_header(text, _PROMPT_NAMES, _EXPECTED_NAMES)):
            raise WorkbenchError(
                "{name} has no columns called 'prompt' and 'expected'. Add a header row such as: prompt,expected",
                name=name,
            )
        yield from table_rows(text, name, header, _EXPECTED_NAMES)
        return
    for line, row in json_rows(text, name):
        # JSON can spell half of a surrogate pair, which could not be printed or saved.
        shared = json.loads(clean_text(json.dumps(row, ensure_ascii=False)))
        if not isinstance(shared.get("cases"), list):
            yield line, shared
            continue
        listed = shared.pop("cases")
        shared = {key: value for key, value in shared.items() if column_key(key) not in overridden}
        for case in listed:
            yield line, shared | (case if isinstance(case, dict) else {"prompt": case})


def _case(cells: Mapping[str, Any], task: Task, check_name: str | None, fields: Sequence[str]) -> Case:
    messages = _messages(cells)
    tools = read_typed_tools(_json_text(cells.get("tools")))
    schema = read_schema(_json_text(cells["schema"])).schema if cells.get("schema") else None
    tool_names = [tool.name for tool in tools or task.tools]
    expected_name = next((name for name in _EXPECTED_NAMES if name in cells), None)
    if expected_name:
        expected = cells[expected_name]
    elif messages[-1].role == "assistant":  # as fine-tuning data has it
        calls = [call.to_message() for call in messages[-1].tool_calls]
        messages, expected = messages[:-1], calls or messages[-1].content.strip()
    else:
        raise WorkbenchError("It has no expected answer. Add one, or remove the case.")
    if not messages or messages[-1].role in ("system", "assistant"):
        raise WorkbenchError("Its messages must end with the user's turn, or with a tool's result.")
    fields = _field_names(cells.get("fields")) or tuple(fields)
    if check_name := cells.get("check") or check_name:
        check = check_named(str(check_name))
    else:
        has_schema = schema is not None or task.schema is not None
        check = usual_check(expected, fields=fields, tool_names=tool_names, has_schema=has_schema)
    return Case(
        messages=messages,
        expected=prepare_expected(expected, check, fields, tool_names),
        check=check,
        fields=fields if check == "fields" else (),
        schema=schema,
        tools=tools,
    )


def _messages(cells: Mapping[str, Any]) -> tuple[Turn, ...]:
    name = next((name for name in _PROMPT_NAMES if cells.get(name) not in (None, "", [])), None)
    if name is None:
        raise WorkbenchError("It has no prompt. Add one, or remove the case.")
    given = cells[name]
    if name == "messages" and isinstance(given, str):
        try:
            given = json.loads(given)
        except ValueError:
            given = None
    if isinstance(given, list):
        messages = read_messages(given)
    elif name == "messages":
        raise WorkbenchError("Its messages are not a JSON list. For a single question, call the column 'prompt'.")
    else:
        messages = (Turn("user", _json_text(given)),)
    if not messages:
        raise WorkbenchError("It has no prompt. Add one, or remove the case.")
    if cells.get("system") and messages[0].role != "system":
        return (Turn("system", _json_text(cells["system"])), *messages)
    return messages


def _field_names(cell: object) -> tuple[str, ...]:
    names = cell if isinstance(cell, list) else re.split(r'[,;\[\]"]', str(cell or ""))
    return tuple(filter(None, (str(name).strip() for name in names)))


def _json_text(cell: object) -> str:
    """What a table's cell would hold."""
    if cell is None:
        return ""
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
