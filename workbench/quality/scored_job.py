"""What a model was scored with, so that chatting with it or bundling it gives the answers that were scored."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from workbench.chat.conversation import Conversation
from workbench.chat.formats import TypedFormat
from workbench.chat.options import Options
from workbench.messages import Message
from workbench.quality.load_test.search import describe
from workbench.quality.runs import SavedRun
from workbench.settings import Settings, with_changes

# The engine's settings that change its memory or its answers, and not only its speed.
_SHAPING_SETTINGS = ("context", "slots", "batch_size", "cache_type", "flash_attention")


@dataclass(frozen=True)
class ScoredJob:
    system: str = ""
    schema: str = ""
    """As JSON, or empty. So are the tools."""
    tools: str = ""
    thinking: bool | None = None
    has_examples: bool = False
    varies: bool = False
    """The cases did not all have the same system prompt, schema and tools. What differed is left empty."""

    @classmethod
    def of(cls, runs: Sequence[SavedRun]) -> "ScoredJob | None":
        """None unless this is one run on cases that were more than bare prompts."""
        if len(runs) != 1 or runs[0].kind != "eval":
            return None
        task, cases = runs[0].result.get("task", {}), runs[0].result.get("cases", [])
        parts = [set(part) for part in zip(*(_setup_of(case, task) for case in cases), strict=True)]
        system, schema, tools = [next(iter(part)) if len(part) == 1 else "" for part in parts] or ("", "", "")
        varies = any(len(part) > 1 for part in parts)
        job = cls(system, schema, tools, task.get("thinking"), bool(task.get("examples")), varies)
        return None if job == cls() else job

    def remarks(self) -> Iterator[Message]:
        """What goes along to Chat and into a bundle, and what does not."""
        if self.system or self.schema:
            yield Message("Chat and a bundle take along the job's system prompt and schema, at temperature 0.")
        if self.tools:
            yield Message("Chat takes the tools. A bundle holds none, so your application must send them.")
        if self.has_examples:
            yield Message("The examples do not go along, so answers may be worse. Write them into the system prompt.")
        if self.thinking is not None:
            yield Message("Chat takes the reasoning switch. A bundle leaves it to each request.")
        if self.varies:
            yield Message("A system prompt, schema or tools that differed between the cases do not go along.")

    def as_conversation(self) -> Conversation:
        reply_format = TypedFormat("schema", self.schema) if self.schema else TypedFormat()
        options = Options(sampling={"temperature": 0}, thinking=self.thinking is not False)
        return Conversation(self.system, reply_format=reply_format, tools=self.tools, options=options)

    def as_settings(self, settings: Settings, folder: Path) -> Settings:
        """The schema's file is written in `folder`."""
        changes: dict[str, object] = {"system_prompt": self.system, "temperature": 0.0}
        changes |= {"reply_schema": None, "reply_regex": None, "reply_choices": ()}
        if self.schema:
            (file := folder / "schema.json").write_text(self.schema, encoding="utf-8")
            changes["reply_schema"] = str(file)
        return msgspec.structs.replace(settings, **changes)


def bundle_settings(runs: Sequence[SavedRun], settings: Settings, folder: Path) -> Settings:
    """With an evaluation's job, or with what a tuning found. Files that they name are written in `folder`."""
    if job := ScoredJob.of(runs):
        return job.as_settings(settings, folder)
    if len(runs) == 1 and runs[0].kind == "tune":
        tuned, cores = _engine_of(runs[0]), runs[0].machine.get("usable_cores")
        # "All the cores" is another number on the device.
        tuned |= {
            name: None for name in ("threads", "prefill_threads") if tuned.get("threads") == tuned.get(name) == cores
        }
        return with_changes(settings, tuned)
    return settings


def engine_warnings(runs: Sequence[SavedRun], settings: Settings) -> Iterator[Message]:
    """For a run that was measured with other engine settings than a bundle is about to get."""
    for run in runs:
        then = _engine_of(run)
        if other := [name for name in then if getattr(settings, name) not in (then[name], None)]:
            yield Message(
                "This run was measured with {then}, and the bundle has Chat's {now}. Memory and answers may differ.",
                then=describe({name: then[name] for name in other}),
                now=describe({name: getattr(settings, name) for name in other}),
            )


def _engine_of(run: SavedRun) -> dict[str, Any]:
    measured = {name: run.settings[name] for name in _SHAPING_SETTINGS if name in run.settings}
    return measured | run.result["after"]["settings"] if run.kind == "tune" else measured


def _setup_of(case: Mapping[str, Any], task: Mapping[str, Any]) -> tuple[str, str, str]:
    """The system prompt, the schema and the tools. A file of cases may bring its own, in place of the task's."""
    first = case["messages"][0]
    system = first["content"] if first["role"] == "system" else task.get("system") or ""
    schema = case.get("schema", task.get("schema"))
    tools = case.get("tools") or task.get("tools") or None
    return system, _as_json(schema), _as_json(tools)


def _as_json(value: object) -> str:
    return "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)
