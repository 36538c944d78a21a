"""What the tabs' handlers have in common."""

from collections.abc import Mapping
from typing import Any

Updates = dict[Any, Any]
"""New values or properties, by component."""
Values = Mapping[Any, Any]
"""What a handler is given when its inputs are a set: the value of each, by component."""

# Each tab draws its own progress, and its handlers are no part of the public interface.
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "undocumented"}
# Chat's handlers: the engine's queue is the one limit on how many visitors chat at once.
UNLIMITED: dict[str, Any] = {"show_progress": "hidden", "concurrency_limit": None}
