"""The JSON files and the chat template that lie beside a Hugging Face tokenizer."""

import json
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """The file's object, or an empty one when there is no such file."""
    if not (folder / name).is_file():
        return {}
    try:
        config = json.loads((folder / name).read_bytes())
    except (OSError, ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise WorkbenchError("{name} is not a readable JSON object. Get a fresh copy of it.", name=name)
    return config


def read_chat_template(folder: Path) -> str | None:
    """A vision model's own template comes first: the tokenizer's is often one for text alone."""
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8-sig", errors="replace")
    for name in ("chat_template.json", "processor_config.json", "tokenizer_config.json"):
        template = read_config(folder, name).get("chat_template")
        if isinstance(template, list):
            named = (entry for entry in template if isinstance(entry, dict) and entry.get("name") == "default")
            template = next(named, {}).get("template")
        if template and isinstance(template, str):
            return template
    return None


def read_special_tokens(folder: Path) -> dict[str, str]:
    """`bos_token`, `eos_token` and the like."""
    entries = [*read_config(folder, "special_tokens_map.json").items()]
    entries += read_config(folder, "tokenizer_config.json").items()
    spelled = ((name, value.get("content") if isinstance(value, dict) else value) for name, value in entries)
    return {name: value for name, value in spelled if name.endswith("_token") and isinstance(value, str)}


def read_context(folder: Path) -> int | None:
    """The longest prompt that the model takes, where its files say."""
    config = read_config(folder, "config.json")
    text = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    stated = read_config(folder, "tokenizer_config.json").get("model_max_length")
    positions = text.get("max_position_embeddings") or text.get("n_positions")
    # RoBERTa's table of positions has two rows that no token can use.
    if isinstance(stated, int) and positions == stated + 2:
        return stated
    # A tokenizer with no limit states 10**30.
    return next((size for size in (positions, stated) if isinstance(size, int) and 0 < size < 10**9), None)
