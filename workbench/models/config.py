"""The one reader of a model's configs, and typed look-ups for files that may hold anything under any key."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from workbench.errors import WorkbenchError
from workbench.models.files import Listing, read_json, read_side_file

Config = Mapping[str, Any]
_LARGEST = 1 << 32


def whole(config: Config, *keys: str) -> int | None:
    """The first of the keys that holds a positive whole number. A config edited by hand may have 28.0 or "28"."""
    for key in keys:
        with suppress(ValueError):  # what msgspec raises, also for text that is not Unicode
            if 0 < (value := msgspec.convert(config.get(key), int, strict=False)) < _LARGEST:
                return value
    return None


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


class ConfigFiles:
    """The configs and the chat template in one folder. Names match in any letter case, and a missing file is empty."""

    def __init__(self, files: Listing) -> None:
        self._files = {name.lower(): file for name, file in files.items()}

    def has(self, name: str) -> bool:
        return name.lower() in self._files

    def json(self, name: str) -> dict[str, Any]:
        try:
            return read_json(self._files[name.lower()]) if self.has(name) else {}
        except WorkbenchError as failure:
            self._unreadable(failure)
            return {}

    def text(self, name: str) -> str:
        try:
            return read_side_file(self._files[name.lower()]).decode("utf-8-sig") if self.has(name) else ""
        except WorkbenchError as failure:
            self._unreadable(failure)
        except UnicodeDecodeError:
            self._unreadable(WorkbenchError("{name} is not UTF-8 text. Save it as UTF-8 and try again.", name=name))
        return ""

    def model_config(self) -> dict[str, Any]:
        config = self.json("config.json")
        if "quantization_config" not in config and (gptq := self.json("quantize_config.json")):
            config["quantization_config"] = {"quant_method": "gptq"} | gptq
        return config

    def chat_template(self) -> str | None:
        """A vision model's own template comes first: the tokenizer's is often one for text alone."""
        if template := self.text("chat_template.jinja"):
            return template
        for name in ("chat_template.json", "processor_config.json", "tokenizer_config.json"):
            config = self.json(name)
            named = [entry for entry in items(config, "chat_template") if isinstance(entry, dict)]
            default = next((entry for entry in named if entry.get("name") == "default"), {})
            if template := text(config, "chat_template") or text(default, "template"):
                return template
        return None

    def special_tokens(self) -> dict[str, str]:
        """`bos_token`, `eos_token` and the like."""
        entries = [*self.json("special_tokens_map.json").items(), *self.json("tokenizer_config.json").items()]
        spelled = ((name, value.get("content") if isinstance(value, dict) else value) for name, value in entries)
        return {name: value for name, value in spelled if name.endswith("_token") and isinstance(value, str)}

    def context(self) -> int | None:
        """The longest prompt that the model takes, where its files say."""
        positions = whole(language_model(self.json("config.json")), "max_position_embeddings", "n_positions")
        stated = whole(self.json("tokenizer_config.json"), "model_max_length")  # 10**30 for no limit, which is left out
        # RoBERTa's table of positions has two rows that no token can use.
        return stated if stated and positions in (None, stated + 2) else positions

    def _unreadable(self, failure: WorkbenchError) -> None:
        raise failure
