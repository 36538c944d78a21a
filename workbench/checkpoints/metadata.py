"""A model's metadata as one flat, searchable table of text."""

from workbench.models.config import Config, as_text

_MAX_DEPTH = 4
_MAX_ENTRIES = 20_000
_MAX_CHARACTERS = 20_000


def flatten(values: Config, prefix: str = "", depth: int = _MAX_DEPTH) -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in values.items():
        if len(flat) >= _MAX_ENTRIES:
            break
        if isinstance(value, dict) and value and depth:
            flat |= flatten(value, f"{prefix}{key}.", depth - 1)
        else:
            shown = f"{value:.7g}" if isinstance(value, float) else as_text(value)
            flat[as_text(f"{prefix}{key}")] = shown[:_MAX_CHARACTERS] + "…" * (len(shown) > _MAX_CHARACTERS)
    return flat


def search(metadata: dict[str, str], query: str) -> list[tuple[str, str]]:
    words = query.lower().split()
    return [(key, value) for key, value in metadata.items() if all(word in f"{key} {value}".lower() for word in words)]
