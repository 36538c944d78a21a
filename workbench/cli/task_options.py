"""The options that describe the user's task, for `eval` and `train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cases.task import CHECKS, Task
from workbench.core.text import read_text
from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_file, read_schema, read_typed_tools
from workbench.settings import Settings

Cases = Annotated[
    Path, typer.Option(metavar="FILE", help="JSONL, JSON or CSV with 'prompt' and 'expected'; or the word example.")
]
System = Annotated[str | None, typer.Option(metavar="TEXT", help="A system prompt.")]
SystemFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The same, from a file.")]
Examples = Annotated[Path | None, typer.Option(metavar="FILE", help="Solved cases, shown before each case.")]
Schema = Annotated[Path | None, typer.Option(metavar="FILE", help="Hold each answer to this JSON schema.")]
Tools = Annotated[Path | None, typer.Option(metavar="FILE", help="Tools to offer, in OpenAI's form.")]
Check = Annotated[
    str | None, typer.Option(metavar="|".join(CHECKS), help="By default, it follows from the expected answer.")
]
Field = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Compare only this JSON field; repeatable.")]
IgnoreCase = Annotated[bool, typer.Option("--ignore-case", help="Take capitals and small letters alike.")]
MaxTokens = Annotated[int, typer.Option(metavar="N", help="The longest answer.")]
Thinking = Annotated[bool | None, typer.Option(help="The template's reasoning switch, if it has one.")]


def task_of(given: dict[str, Any], settings: Settings) -> Task:
    """From a command's `locals()`."""
    limit, system, system_file = settings.limits.request_bytes, given["system"], given["system_file"]
    if system and system_file:
        raise WorkbenchError("There is one system prompt. Give only one of --system and --system-file.")
    return Task(
        system=read_text(system_file, limit).strip() if system_file else system or "",
        schema=read_file(given["schema"], read_schema, limit).schema if given["schema"] else None,
        tools=read_file(given["tools"], read_typed_tools, limit) if given["tools"] else (),
        check=given["check"],
        fields=tuple(given["field"] or ()),
        ignore_case=given["ignore_case"],
        max_tokens=given["max_tokens"],
        thinking=given["thinking"],
    )
