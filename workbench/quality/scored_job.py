"""What a model was scored with, so that chatting with it or bundling it gives the answers that were scored."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from workbench.chat.conversation import Conversation
from workbench.chat.formats import TypedFormat
from workbench.chat.options import Options
from workbench.quality.runs import SavedRun
from workbench.settings import Settings


@dataclass(frozen=True)
class ScoredJob:
    system: str
    schema: str
    """As JSON, or empty."""

    @classmethod
    def of(cls, runs: Sequence[SavedRun]) -> "ScoredJob | None":
        """None unless this is one run on cases that had a system prompt or a schema."""
        task = runs[0].result.get("task", {}) if len(runs) == 1 else {}
        system, schema = task.get("system") or "", task.get("schema")
        if not system and schema is None:
            return None
        return cls(system, "" if schema is None else json.dumps(schema, indent=2, ensure_ascii=False))

    def as_conversation(self) -> Conversation:
        reply_format = TypedFormat("schema", self.schema) if self.schema else TypedFormat()
        return Conversation(self.system, reply_format=reply_format, options=Options(sampling={"temperature": 0}))

    def as_settings(self, settings: Settings, folder: Path) -> Settings:
        """The schema's file is written in `folder`."""
        changes: dict[str, object] = {"system_prompt": self.system, "temperature": 0.0}
        if self.schema:
            (file := folder / "schema.json").write_text(self.schema, encoding="utf-8")
            changes |= {"reply_schema": str(file), "reply_regex": None, "reply_choices": ()}
        return msgspec.structs.replace(settings, **changes)
