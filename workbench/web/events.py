"""What the tabs' handlers have in common."""

from typing import Any

Updates = dict[Any, Any]
"""New values or properties, by component."""

# Each tab draws its own progress, and its handlers are no part of the public interface.
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "undocumented"}
