"""Settings from a YAML file: at its top level, in a `settings` section beside a Space's `card`, or both.

The file is read as YAML's tree of nodes. Loading it as values would keep only the last of two equal names, and would
turn `012345` into a number and `no` into false before the setting's type is known.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from workbench.configuration.values import check_names, plain_name, read_values
from workbench.errors import LimitError, WorkbenchError

MAX_BYTES = 1_000_000

FILE_SETTINGS = ("logo", "example_pictures", "reply_schema")
_PATHS = ("cache_dir", "data_dir", "runs_dir", "hub_mirror", *FILE_SETTINGS)
_REFS = ("model", "models", "tokenizer")
_ALSO_A_CARDS = ("title", "models")
_NO_BREAK_AFTER_NAME = re.compile(rb"^( *\w+:)\xc2\xa0", re.MULTILINE)
_STANDARD_TAG = "tag:yaml.org,2002:"


class _Entry(NamedTuple):
    name: str
    key: yaml.Node
    value: yaml.Node

    @property
    def line(self) -> int:
        return int(self.key.start_mark.line) + 1


class _CardLoader(yaml.SafeLoader):
    """Keeps a date as text: no key of a card is one, and 2026-13-45 would be an error."""


_CardLoader.add_constructor(f"{_STANDARD_TAG}timestamp", lambda _loader, node: node.value)


def read_file(path: Path, schema: type[msgspec.Struct], version: int) -> dict[str, Any]:
    """The settings that the file gives a value, with its relative paths made relative to the file."""
    known = schema.__struct_fields__
    written: dict[str, tuple[object, int]] = {}
    with _naming_failures(path):
        for entry in setting_entries(path, known):
            value = _value(entry, path)
            if entry.name == "version":
                _check_version(value, version, path)
                continue
            check_names([entry.name], known)
            if value is not None and written.setdefault(entry.name, (value, entry.line))[0] != value:
                raise WorkbenchError(
                    "{path} sets '{name}' twice, on lines {first} and {second}. Remove one.",
                    path=str(path),
                    name=entry.name,
                    first=written[entry.name][1],
                    second=entry.line,
                )
    values = read_values({name: value for name, (value, _) in written.items()}, schema)
    return {name: _anchored(name, value, path.parent) for name, value in values.items()}


def read_card_section(path: Path) -> object:
    """A Space's card as the Hub's own YAML reader would take it, or None."""
    with _naming_failures(path):
        cards = [entry.value for entry in _top_entries(path) if entry.name == "card"]
        return _CardLoader("").construct_document(cards[-1]) if cards else None


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:  # its text quotes the line, perhaps a key
            reason = f"line {error.problem_mark.line + 1}: {error.problem}. A value with such signs needs quotes."
        raise WorkbenchError("Cannot read the config file {path}: {reason}", path=str(path), reason=reason) from error


def _top_entries(path: Path) -> list[_Entry]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise LimitError("{path} is over 1 MB, the limit for a config file. Name a YAML file.", path=str(path))
    # Text copied from a web page has no-break spaces, which YAML does not take for the space after a colon.
    content = _NO_BREAK_AFTER_NAME.sub(rb"\1 ", content)
    return [entry for document in yaml.compose_all(content, yaml.SafeLoader) for entry in _entries(document, path)]


def setting_entries(path: Path, known: Collection[str]) -> Iterator[_Entry]:
    top = _top_entries(path)
    sections = [entry.value for entry in top if entry.name == "settings"]
    # A section that only exists to be referred to, as in `<<: *defaults`, is read where it is used.
    referred_to = [value for node in sections if isinstance(node, yaml.MappingNode) for _, value in node.value]
    for entry in top:
        if entry.name == "settings":
            yield from _entries(entry.value, path)
        elif entry.name == "card":
            _check_card(entry.value, known, path)
        elif entry.name in known or entry.value not in referred_to:
            yield entry


def _entries(node: yaml.Node, path: Path) -> list[_Entry]:
    if _is_null(node):
        return []
    if not isinstance(node, yaml.MappingNode) or not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
        raise WorkbenchError("The config file {path} must hold lines of 'name: value'.", path=str(path))
    entries = [_Entry(plain_name(key.value), key, value) for key, value in node.value]
    own = [entry for entry in entries if entry.name != "<<"]
    merged = [other for entry in entries if entry.name == "<<" for other in _entries(entry.value, path)]
    overridden = {entry.name for entry in own}
    return [entry for entry in merged if entry.name not in overridden] + own


def _check_card(card: yaml.Node, known: Collection[str], path: Path) -> None:
    for entry in _entries(card, path):
        if entry.name in (*known, "settings") and entry.name not in _ALSO_A_CARDS:
            raise WorkbenchError(
                "Line {line} of {path} puts '{name}' in the card, where it has no effect. Move it out.",
                line=entry.line,
                path=str(path),
                name=entry.name,
            )


def _value(entry: _Entry, path: Path) -> object:
    """Text, a list of texts, or None. Anything else is given as an empty object, which no setting takes."""
    node = entry.value
    if not node.tag.startswith(_STANDARD_TAG) or (entry.name.endswith("_key") and _is_lost_to_syntax(entry)):
        raise WorkbenchError(
            "On line {line} of {path}, YAML takes the value of '{name}' for something else. Put it in quotes.",
            line=entry.line,
            path=str(path),
            name=entry.name,
        )
    if isinstance(node, yaml.SequenceNode):
        return [item.value if isinstance(item, yaml.ScalarNode) else {} for item in node.value if not _is_null(item)]
    if isinstance(node, yaml.ScalarNode):
        return None if _is_null(node) else node.value
    return {}


def _is_null(node: yaml.Node) -> bool:
    return node.tag == f"{_STANDARD_TAG}null"


def _is_lost_to_syntax(entry: _Entry) -> bool:
    """In `api_key: #x1` the key is a comment and in `api_key: &x1` an anchor, which would leave a server open."""
    after = entry.key.end_mark
    return _is_null(entry.value) and bool(re.match(r" *: +[#&]\S", str(after.buffer)[after.pointer :]))


def _check_version(written: object, newest: int, path: Path) -> None:
    number = re.fullmatch(r"v?(\d{1,9})(\.\d+)*", str(newest if written is None else written).strip().lower())
    if not number or int(number[1]) < 1:
        raise WorkbenchError(
            "The config file {path} has a version that no release wrote. Write 'version: {newest}'.",
            path=str(path),
            newest=newest,
        )
    if int(number[1]) > newest or re.search(r"\.\d*[1-9]", number[0]):
        raise WorkbenchError("The config file {path} is from a newer release. Upgrade the workbench.", path=str(path))


def _anchored(name: str, value: object, folder: Path) -> object:
    """Make a relative path relative to the config file, so that a bundle can be moved."""
    if isinstance(value, list):
        return [_anchored(name, item, folder) for item in value]
    if not isinstance(value, str) or not value:
        return value
    target = folder / os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises on an unknown user
    if name in _PATHS or (name in _REFS and os.path.exists(target)):  # noqa: PTH110 - never raises
        return str(target.absolute())
    return value
