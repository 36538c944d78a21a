"""A Space's card: the keys and limits of the Hub's configuration reference, narrowed to what this app runs with."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta

from workbench.configuration.file import read_card_section
from workbench.errors import WorkbenchError

_Colour = Literal["red", "yellow", "green", "blue", "indigo", "purple", "pink", "gray"]
_Header = Literal["cross-origin-embedder-policy", "cross-origin-opener-policy", "cross-origin-resource-policy"]
_REPO = r"[\w.-]+(/[\w.-]+)?"
_Repo = Annotated[str, Meta(pattern=rf"^{_REPO}$")]
# The blocks that hold emoji, the joiner and the selector, or a keycap.
_EMOJI = "^([\u00a9\u00ae\u200d\u203c-\u2bff\u3030\u303d\u3297\u3299\ufe0f\U0001f000-\U000e007f]+|.\ufe0f?\u20e3)$"
_REMEDIES = {
    "colorFrom": "Use red, yellow, green, blue, indigo, purple, pink or gray.",
    "emoji": "Use an emoji and nothing else.",
    "python_version": 'Give 3.11 or later, in quotes: "3.11".',
    "sdk": "This app is a gradio Space.",
    "app_file": "This app starts from app.py.",
    "short_description": "The Hub rejects one of over 60 characters.",
}
_REMEDIES["colorTo"] = _REMEDIES["colorFrom"]


class _Card(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    title: Annotated[str, Meta(min_length=1)]
    sdk: Literal["gradio"]
    sdk_version: str
    python_version: Annotated[str, Meta(pattern=r"^3\.(1[1-9]|[2-9]\d)(\.\d+)?$")]  # the Hub's default is too old
    app_file: Literal["app.py"]
    emoji: Annotated[str, Meta(pattern=_EMOJI)] | None = None
    colorFrom: _Colour | None = None
    colorTo: _Colour | None = None
    short_description: Annotated[str, Meta(max_length=60)] | None = None
    license: str | None = None
    suggested_hardware: str | None = None
    suggested_storage: Literal["small", "medium", "large"] | None = None
    models: tuple[_Repo, ...] = ()
    datasets: tuple[_Repo, ...] = ()
    tags: tuple[str, ...] = ()
    thumbnail: str | None = None
    pinned: bool = False
    header: Literal["default", "mini"] = "default"
    fullWidth: bool = True
    base_path: Annotated[str, Meta(pattern="^/")] | None = None
    disable_embedding: bool = False
    startup_duration_timeout: str | None = None
    custom_headers: dict[_Header, str] = {}
    preload_from_hub: tuple[Annotated[str, Meta(pattern=rf"^{_REPO}( \S+){{0,2}}$")], ...] = ()
    hf_oauth: bool = False
    hf_oauth_scopes: tuple[str, ...] = ()
    hf_oauth_expiration_minutes: Annotated[int, Meta(ge=1, le=43_200)] | None = None
    hf_oauth_authorized_org: str | tuple[str, ...] | None = None


def read_card(config: Path) -> dict[str, Any]:
    """The checked `card` section of a file such as spaces.yaml, which `read_config` has accepted."""
    card = read_card_section(config)
    if not isinstance(card, dict):
        raise WorkbenchError("{path} has no 'card' section. Start from the project's spaces.yaml.", path=str(config))
    try:
        msgspec.convert(card, _Card)
    except msgspec.ValidationError as error:
        key = re.search(r"(?:`\$\.|field `)([^`\[]+)", str(error))
        raise WorkbenchError(
            "The card's '{key}' is not valid: {reason}. {remedy}",
            key=key[1] if key else "keys",
            reason=re.sub(r" matching regex .*", " of another form", str(error).partition(" - at `")[0]),
            remedy=_REMEDIES.get(key[1] if key else "", "See https://huggingface.co/docs/hub/spaces-config-reference"),
        ) from error
    return card


def front_matter(card: dict[str, Any]) -> str:
    return f"---\n{yaml.safe_dump(card, sort_keys=False, allow_unicode=True)}---\n"
