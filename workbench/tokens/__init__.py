"""The exact cost of a prompt: tokenizers, chat templates and vision families.

The names load on first use, since the chat engine imports this package for its templates alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.tokens.api import compare, count, open_model
    from workbench.tokens.media import Media
    from workbench.tokens.vision import placeholder_tokens

__all__ = ["Media", "compare", "count", "open_model", "placeholder_tokens"]
_HOMES = {"Media": "media", "placeholder_tokens": "vision"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
