"""The exact cost of a prompt: its text, its template, and each vision family's images and video.

The names load on first use, since the chat engine imports this package for its vision families alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.prompts.media import Media
    from workbench.tokens.api import compare, count, open_model
    from workbench.tokens.vision import placeholder_tokens

__all__ = ["Media", "compare", "count", "open_model", "placeholder_tokens"]
_HOMES = {"Media": "prompts.media", "placeholder_tokens": "tokens.vision"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"workbench.{_HOMES.get(name, 'tokens.api')}"), name)
