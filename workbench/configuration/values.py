"""Settings' names and values as people type them, checked against the struct that declares them."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import urlsplit

import msgspec

from workbench.configuration.units import bytes_in, plain_text, seconds_in
from workbench.errors import WorkbenchError
from workbench.messages import Message

Schema = TypeVar("Schema", bound=msgspec.Struct)

_SWITCHES = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_UNITS = {"bytes": bytes_in, "seconds": seconds_in, "timeout": seconds_in}  # by the last word of a setting's name
_WANTED = {
    "int": Message("it takes a whole number in digits, such as 4096"),
    "float": Message("it takes a number"),
    "bool": Message("it takes true or false"),
    "str": Message("it takes text, in quotes if that starts with a bracket or holds a colon"),
}


def plain_name(typed: str) -> str:
    """`Gpu-Layers` and `gpu layers` are `gpu_layers`."""
    return re.sub(r"[-\s]+", "_", typed.strip().lower())


def similar_name(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is probably a slip for."""
    same_letters = (other for other in known if sorted(other) == sorted(name))
    return next(iter(get_close_matches(name, known, n=1, cutoff=0.8)), None) or next(same_letters, None)


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name in known:
            continue
        if meant := similar_name(name, known):
            raise WorkbenchError("There is no setting called '{name}'. Did you mean '{meant}'?", name=name, meant=meant)
        raise WorkbenchError("There is no setting called '{name}'. docs/settings.md lists them.", name=name[:60])


def read_values(values: Mapping[str, object], schema: type[msgspec.Struct]) -> dict[str, Any]:
    """Each text as the kind of value that its setting holds. One that is not of that kind is left for `build`."""
    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    check_names(map(str, values), types)
    texts = {name: value for name, value in values.items() if isinstance(value, str)}
    lists = {name: _read_items(value, types[name]) for name, value in values.items() if isinstance(value, list)}
    return {**values, **lists, **{name: _read(name, text, types[name]) for name, text in texts.items()}}


def build(values: Mapping[str, object], schema: type[Schema]) -> Schema:
    try:
        return msgspec.convert(read_values(values, schema) if values else {}, schema, strict=False)
    except msgspec.ValidationError as error:
        reason, _, where = str(error).partition(" - at `$.")
        name = re.split(r"\W", where)[0]
        raise WorkbenchError(
            "The setting '{name}' is not valid: {reason}. docs/settings.md gives the allowed values.",
            name=name,
            reason=_in_plain_words(reason, schema.__annotations__.get(name)),
        ) from error


def _in_plain_words(reason: str, annotation: object) -> Message | str:
    """`reason` is msgspec's."""
    if reason.startswith("Invalid enum value"):
        return Message("it takes one of {choices}", choices=", ".join(_choices(annotation)))
    wrong_kind = re.match(r"Expected `(\w+)[^`]*`, got", reason)
    return _WANTED.get(wrong_kind[1], reason) if wrong_kind else reason


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def host_name(typed: str) -> str:
    """What a request's host is compared with: the name in lower case, out of a whole address if one was pasted."""
    text = typed.strip().lower()
    if text.count(":") > 1 and not re.search(r"[/\[]", text):
        return text  # an IPv6 address without its brackets
    with suppress(ValueError):
        name = urlsplit(text if "//" in text else f"//{text}").hostname
        if name and not re.search(r"[*,;\s]", name):
            return name
    raise WorkbenchError(
        "'{text}' in allowed_hosts is not a host name. List each name whole, as in llm.example.com.", text=typed[:60]
    )


def _read(name: str, text: str, annotation: object) -> object:
    if _admits(annotation, tuple):
        separator = r"\n" if name.endswith("_prompts") else r"[,\n]"  # a sentence keeps its commas
        return _read_items([item.strip() for item in re.split(separator, text) if item.strip()], annotation)
    if _admits(annotation, str):
        return text
    word = plain_text(text)
    if _admits(annotation, Literal):
        return re.split("[-_]", word)[0] if name == "language" else word  # as in zh-CN
    if _admits(annotation, bool):
        return _SWITCHES.get(word, word)
    read_amount = _UNITS.get(name.rpartition("_")[2])
    # "1.500" is left for the reader of whole numbers, which finds it ambiguous.
    if read_amount and not re.fullmatch(r"[\d.]+", word) and (amount := read_amount(word)) is not None:
        return amount
    if _admits(annotation, int):
        return _whole_number(word)
    with suppress(ValueError):
        return float(word.replace(",", ".") if re.fullmatch(r"-?\d+,\d{1,2}", word) else word)
    return word


def _read_items(items: list[Any], annotation: object) -> list[Any]:
    """Choices ignore letter case in a list too."""
    if not _admits(annotation, Literal):
        return items
    return [plain_text(item) if isinstance(item, str) else item for item in items]


def _whole_number(word: str) -> object:
    if re.fullmatch(r"\d{1,3}\.\d{3}", word):
        raise WorkbenchError("{text} may be thousands or a decimal. Write the setting without its point.", text=word)
    if re.fullmatch(r"\d{1,3}([, ]\d{3})+", word):
        word = re.sub("[, ]", "", word)
    with suppress(ValueError):
        return int(word)
    return word


def _admits(annotation: object, kind: object) -> bool:
    """Whether `kind` is anywhere in a type, as `int` is in `Annotated[int, ...] | None`."""
    return kind in (annotation, get_origin(annotation)) or any(_admits(part, kind) for part in get_args(annotation))
