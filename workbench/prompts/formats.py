"""Reading reply formats and tools as people type or save them, for the page and the command line alike."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from workbench.core.nesting import parse_json
from workbench.core.text import clean_text, read_text
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, read_tools
from workbench.prompts.request import InvalidRequestError, ReplyFormat

FormatKind = Literal["text", "json", "schema", "regex", "choices"]
Read = TypeVar("Read")

# An object with none of these would allow any reply, so it is more likely a sample of the answer than a schema.
_LIMITING_KEYWORDS = {"type", "properties", "items", "prefixItems", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_CODE_FENCE = re.compile(r"\A[ \t]*```\w*|```\Z")


class TypedFormat(msgspec.Struct, frozen=True, omit_defaults=True):
    """A reply format as it was typed, which may hold a mistake."""

    kind: FormatKind = "text"
    text: str = ""

    @classmethod
    def of(cls, form: ReplyFormat | None) -> "TypedFormat":
        if form is None:
            return cls()
        if form.schema is not None:
            return cls("schema", json.dumps(form.schema, indent=2, ensure_ascii=False))
        return cls("choices", "\n".join(form.choices)) if form.regex is None else cls("regex", form.regex)

    def read(self) -> ReplyFormat | None:
        match self.kind:
            case "json":
                return ReplyFormat(schema={"type": "object"})
            case "schema":
                return read_schema(self.text)
            case "regex":
                return read_regex(self.text)
            case "choices":
                return read_choices(self.text)
        return None


def read_schema(text: str) -> ReplyFormat:
    """A bare JSON schema, or one inside OpenAI's `response_format`, with as much of the request around it as came."""
    if not text.strip():
        raise InvalidRequestError("The schema is empty. Write one, such as {example}.", example='{"type": "object"}')
    schema = _parse(text)
    for wrapper in ("response_format", "json_schema", "schema"):
        if isinstance(schema, dict) and isinstance(schema.get(wrapper), dict) and _is_wrapper(schema):
            schema = schema[wrapper]
    if schema == {"type": "json_object"}:
        schema = {"type": "object"}
    if not isinstance(schema, dict) or (schema and _is_wrapper(schema)):
        raise InvalidRequestError(
            "This is JSON, but not a schema. A schema describes the reply, such as {example}.",
            example='{"type": "object", "properties": {"city": {"type": "string"}}}',
        )
    return ReplyFormat(schema=schema)


def read_regex(text: str) -> ReplyFormat:
    """Spaces at its ends are part of the expression; the line breaks that an editor leaves there are not."""
    if not (regex := text.strip("\r\n")):
        raise InvalidRequestError("The regular expression is empty. Write one, such as {example}.", example="yes|no")
    return ReplyFormat(regex=clean_text(regex))


def read_choices(text: str) -> ReplyFormat:
    """One on each line, or a JSON list of strings."""
    lines = [line.strip() for line in clean_text(text).splitlines() if line.strip()]
    if "".join(lines).replace(" ", "").startswith(('["', "[]")):
        lines = _parse(text)
    elif len(lines) == 1:  # "yes, no" could be one choice or two
        raise InvalidRequestError("There is only one choice. Put each choice on a line of its own.")
    if not (lines and all(isinstance(line, str) and line for line in lines)):
        raise InvalidRequestError("Give the choices one on each line, or as a JSON list of texts that are not empty.")
    return ReplyFormat(choices=tuple(dict.fromkeys(lines)))


def read_typed_tools(text: str) -> tuple[Tool, ...]:
    """A list of tools in OpenAI's form, a request that holds one, or a single tool. No text means no tools."""
    if not text.strip():
        return ()
    tools = _parse(text)
    if isinstance(tools, dict) and "tools" in tools:
        tools = tools["tools"]
    return read_tools(tools if isinstance(tools, list) else [tools])


def read_file(path: Path, read: Callable[[str], Read], limit: int) -> Read:
    """Apply one of the readers above to a file, and name the file in its error."""
    text = read_text(path, limit)
    try:
        return read(text)
    except WorkbenchError as error:
        raise WorkbenchError("{file}: {reason}", file=path.name, reason=error.message) from error


def _is_wrapper(document: dict[str, Any]) -> bool:
    return document.get("type") in ("json_schema", "json_object", "function") or not _LIMITING_KEYWORDS & set(document)


def _parse(text: str) -> Any:
    text = _CODE_FENCE.sub("", text.rstrip())  # as it is copied from a manual or from a model's reply
    try:
        return parse_json(text, allow_nan=False)
    except json.JSONDecodeError as error:
        raise InvalidRequestError(
            "This is not valid JSON: at line {line}, column {column}, {reason}. "
            "JSON takes double quotes, no comments, and no comma after the last item.",
            line=error.lineno,
            column=error.colno,
            reason=(error.msg[:1].lower() + error.msg[1:]).removesuffix(" at").removesuffix(" starting"),
        ) from error
    except ValueError as error:
        raise InvalidRequestError("This JSON holds an impossible number, such as NaN. Correct it.") from error
