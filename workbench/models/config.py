"""Typed look-ups in configs and metadata, where a stranger's file may hold anything under any key."""

from collections.abc import Mapping
from typing import Any

Config = Mapping[str, Any]
_LARGEST = 1 << 32


def whole(config: Config, *keys: str) -> int | None:
    """The first of the keys that holds a positive whole number."""
    return next((value for key in keys if type(value := config.get(key)) is int and 0 < value < _LARGEST), None)


def section(config: Config, key: str) -> Config:
    value = config.get(key)
    return value if isinstance(value, dict) else {}


def items(config: Config, key: str) -> list[Any]:
    value = config.get(key)
    return value if isinstance(value, list) else []


def text(config: Config, *keys: str) -> str:
    """The first of the keys that holds some text."""
    return next((as_text(value) for key in keys if isinstance(value := config.get(key), str) and value), "")


def as_text(value: object) -> str:
    """JSON can spell half a surrogate pair, which no encoder will write back."""
    return str(value).encode(errors="replace").decode()


def language_model(config: Config) -> Config:
    """A Hugging Face config, with the language model's own part on top where a vision model nests one."""
    return {**config, **section(config, "llm_config"), **section(config, "text_config")}
