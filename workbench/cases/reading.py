"""Reading a file of cases: JSON Lines, JSON, or a table as a spreadsheet saves it."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.cases.checks import check_named, prepare_expected, usual_check
from workbench.cases.columns import (
    CONVERSATION_NAMES,
    EXPECTED_NAMES,
    PROMPT_NAMES,
    Columns,
    Expectation,
    as_openai_message,
    columns_of,
    expectation_in,
    is_filled,
)
from workbench.cases.rows import (
    Rows,
    column_key,
    find_header,
    is_json,
    json_rows,
    read_rows_text,
    sheet_rows,
    table_rows,
    yaml_rows,
)
from workbench.cases.task import Case, Task
from workbench.core.nesting import parse_json
from workbench.core.sheets import is_workbook
from workbench.core.text import clean_text
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.formats import read_schema, read_typed_tools
from workbench.prompts.messages import Turn, read_messages
from workbench.settings import Settings

EXAMPLE_CASES = Path(__file__).parent / "data" / "cases.json"
MAX_CASES = 10_000

_TEMPLATE_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class CaseFile(NamedTuple):
    cases: list[Case]
    columns: Columns


def read_job(path: Path, task: Task, settings: Settings, examples: str | Path | None = None) -> tuple[Task, CaseFile]:
    """The cases, and the task as they will be asked: with its examples, and by default the operator's prompt."""
    limit = settings.limits.request_bytes
    task = replace(task, system=clean_text(task.system), tools=tuple(task.tools), fields=tuple(task.fields))
    if examples:
        task = task.with_examples(read_cases(Path(examples), limit, replace(task, check=None, fields=())).cases)
    file = read_cases(path, limit, task)
    task = replace(task, system=task.system or settings.system_prompt)
    task.request(file.cases[0])  # refuse a bad option before any model is loaded
    return task, file


def read_cases(path: Path, limit: int, task: Task | None = None) -> CaseFile:
    task, columns = task or Task(), Columns()
    if task.check:
        check_named(task.check)
    cases: list[Case] = []
    overridden = [name for name in ("system", "schema", "tools", "check", "fields") if getattr(task, name)]
    for line, row in _file_rows(path, limit, overridden):
        cells = {column_key(name): cell.strip() if isinstance(cell, str) else cell for name, cell in row.items()}
        if all(cell in (None, "") for cell in cells.values()):
            continue
        if len(cases) == MAX_CASES:
            raise LimitError("{name} has over {limit:,} cases. Use a part of it.", name=path.name, limit=MAX_CASES)
        try:
            own = columns_of(cells)
            cases.append(_case(cells, own, task))
            columns |= own
        except WorkbenchError as error:
            raise WorkbenchError(
                "Case {number} of {name}, at line {line}: {reason}",
                number=len(cases) + 1,
                name=path.name,
                line=line,
                reason=error.message,
                **{name: value for name, value in error.values.items() if name == "flags"},
            ) from error
    if not cases:
        raise WorkbenchError("{name} holds no cases. Give each a prompt and an expected answer.", name=path.name)
    return CaseFile(cases, columns)


def holds_cases(path: Path, limit: int) -> bool:
    """Whether a file is meant as cases rather than as prose. It may still have mistakes."""
    if is_workbook(path):
        return True
    text = read_rows_text(path, limit)
    if not (is_json(text, path.name) or _is_yaml(path.name)):
        is_table = path.suffix.lower() in (".csv", ".tsv")
        return bool(find_header(text if is_table else text.partition("\n")[0], PROMPT_NAMES, EXPECTED_NAMES))
    try:
        names = {column_key(name) for name in next(_rows(text, path.name), (0, {}))[1]}
    except WorkbenchError:
        return False
    has_both = not (names.isdisjoint(PROMPT_NAMES) or names.isdisjoint(EXPECTED_NAMES))
    return has_both or not names.isdisjoint(CONVERSATION_NAMES)


def _is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def _file_rows(path: Path, limit: int, overridden: Collection[str]) -> Rows:
    if not is_workbook(path):
        return _rows(read_rows_text(path, limit), path.name, overridden)
    if not (rows := sheet_rows(path, limit, PROMPT_NAMES, EXPECTED_NAMES)):
        raise _no_header(path.name)
    return rows


def _no_header(name: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} has no columns called 'prompt' and 'expected'. Add a header row such as: prompt,expected", name=name
    )


def _rows(text: str, name: str, overridden: Collection[str] = ()) -> Rows:
    """What stands beside a list of `cases` holds for each of them, unless an option has `overridden` it."""
    if not (is_json(text, name) or _is_yaml(name)):
        if not (header := find_header(text, PROMPT_NAMES, EXPECTED_NAMES) or find_header(text, ["__expected"])):
            raise _no_header(name)
        for line, row in table_rows(text, name, header, EXPECTED_NAMES):
            yield line, _with_variables({"vars": dict(row)}) if "__expected" in row else row
        return
    for line, row in (yaml_rows if _is_yaml(name) else json_rows)(text, name):
        # JSON can spell half of a surrogate pair, which could not be printed or saved.
        shared = json.loads(clean_text(json.dumps(row, ensure_ascii=False)))
        if not (holder := next((key for key in ("cases", "tests") if isinstance(shared.get(key), list)), None)):
            yield line, _with_variables(shared)
            continue
        listed = shared.pop(holder)
        shared = {key: value for key, value in shared.items() if column_key(key) not in overridden}
        for case in listed:
            yield line, _with_variables(shared | (case if isinstance(case, dict) else {"prompt": case}))


def _with_variables(row: dict[str, Any]) -> dict[str, Any]:
    """promptfoo keeps a test's inputs under `vars`, and fills them into the one template under `prompts`."""
    if not isinstance(variables := row.get("vars"), dict):
        return row
    rest = {name: cell for name, cell in row.items() if name != "vars"}
    match rest.get("prompts"):
        case str(template) | [str(template)] if _TEMPLATE_VARIABLE.search(template):
            del rest["prompts"]
            return rest | {
                "prompt": _TEMPLATE_VARIABLE.sub(lambda found: _json_text(variables.get(found[1])), template)
            }
    inputs = [name for name in variables if not name.startswith("__")]
    if len(inputs) == 1 and column_key(inputs[0]) not in PROMPT_NAMES:
        variables["prompt"] = variables.pop(inputs[0])
    return rest | variables


def _case(cells: Mapping[str, Any], columns: Columns, task: Task) -> Case:
    messages = _messages(cells, columns.prompt)
    tools = read_typed_tools(_json_text(cells.get("tools")))
    schema = read_schema(_json_text(cells["schema"])).schema if cells.get("schema") else None
    tool_names, held_to = [tool.name for tool in tools or task.tools], task.schema if schema is None else schema
    check_name = cells.get("check") or task.check
    if columns.expected:
        wants_list = bool(tool_names) or check_name == "json" or (held_to or {}).get("type") == "array"
        expectation = expectation_in(columns.expected[0], cells[columns.expected[0]], wants_list=wants_list)
    elif messages[-1].role == "assistant":  # as fine-tuning data has it
        calls = [call.to_message() for call in messages[-1].tool_calls]
        messages, expectation = messages[:-1], Expectation([calls or messages[-1].content.strip()])
    else:
        raise WorkbenchError("It has no expected answer. Add one, or remove the case.")
    if not messages or messages[-1].role in ("system", "assistant"):
        raise WorkbenchError("Its messages must end with the user's turn, or with a tool's result.")
    fields = _field_names(cells.get("fields")) or task.fields
    if check_name := expectation.check or check_name:
        check = check_named(str(check_name))
    else:
        check = usual_check(
            expectation.accepted[0], fields=fields, tool_names=tool_names, has_schema=held_to is not None
        )
    expected, *alternatives = (
        prepare_expected(one, check, fields, tool_names) for one in expectation.accepted or [None]
    )
    return Case(
        messages=messages,
        expected=expected,
        alternatives=tuple(alternatives),
        check=check,
        fields=fields if check == "fields" else (),
        schema=schema,
        tools=tools,
    )


def _messages(cells: Mapping[str, Any], names: Sequence[str]) -> tuple[Turn, ...]:
    given = cells[names[0]] if names else []
    if names and names[0] in CONVERSATION_NAMES:
        given = _list_in(given)
        if given is None:
            raise WorkbenchError("Its messages are not a JSON list. For a single question, call the column 'prompt'.")
    if isinstance(given, list) and len(names) <= 1:
        messages = read_messages([as_openai_message(message) for message in given])
    else:
        parts = (part for name in names for part in (cells[name] if isinstance(cells[name], list) else [cells[name]]))
        messages = (*_history(cells.get("history")), Turn("user", "\n\n".join(dict.fromkeys(map(_json_text, parts)))))
    if not messages:
        raise WorkbenchError("It has no prompt. Add one, or remove the case.")
    if cells.get("system") and messages[0].role != "system":
        return (Turn("system", _json_text(cells["system"])), *messages)
    return messages


def _history(cell: object) -> list[Turn]:
    """Alpaca's earlier exchanges, each a question and its answer."""
    pairs = _list_in(cell) if is_filled(cell) else []
    if pairs is None or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise WorkbenchError("Its history is not a JSON list of pairs, each a question and its answer.")
    return [
        Turn(role, _json_text(text)) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _list_in(cell: object) -> list[Any] | None:
    with suppress(ValueError):
        cell = parse_json(cell) if isinstance(cell, str) else cell
    return cell if isinstance(cell, list) else None


def _field_names(cell: object) -> tuple[str, ...]:
    names = cell if isinstance(cell, list) else re.split(r'[,;\[\]"]', str(cell or ""))
    return tuple(filter(None, (str(name).strip() for name in names)))


def _json_text(cell: object) -> str:
    """What a table's cell would hold."""
    if cell is None:
        return ""
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
