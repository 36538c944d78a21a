"""Changing some settings in a YAML file, and leaving its other lines and its comments as they are."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import yaml

from workbench.configuration.file import setting_entries
from workbench.errors import WorkbenchError


def updated_text(path: Path, values: Mapping[str, object], known: Collection[str]) -> str:
    """Of a file that `read_file` has accepted."""
    text, missing = path.read_bytes().decode(errors="replace"), dict(values)
    entries = [entry for entry in setting_entries(path, known) if entry.name in values]
    for entry in sorted(entries, key=lambda entry: entry.key.start_mark.index, reverse=True):
        before, after = text[: entry.key.end_mark.index], text[entry.value.end_mark.index :]
        text = f"{before}: {json.dumps(values[entry.name], ensure_ascii=False)}{after}"
        missing.pop(entry.name, None)
    if missing:
        text = f"{text.rstrip()}\n{as_text(missing)}".lstrip("\n")
    try:
        list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise WorkbenchError("Lines cannot be added to {path}. Write to another file.", path=str(path)) from error
    return text


def as_text(values: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True)
