"""The tools that a request offers, and whether one must be called."""

from typing import Any, Literal

from pydantic import BaseModel

from workbench.prompts.messages import read_tools
from workbench.prompts.request import InvalidRequestError


class ToolOptions(BaseModel):
    tools: list[Any] | None = None
    tool_choice: Literal["auto", "required", "none"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    def tool_fields(self) -> dict[str, Any]:
        """The ChatRequest's fields."""
        named = _function_name(self.tool_choice) if isinstance(self.tool_choice, dict) else None
        return {
            "tools": read_tools(self.tools),
            "tool_choice": "required" if named else self.tool_choice or "auto",
            "required_tool": named,
            "parallel_tool_calls": self.parallel_tool_calls is not False,
        }


def _function_name(choice: dict[str, Any]) -> str:
    """It is under `function` in chat completions, and beside `type` in the Responses protocol."""
    match choice:
        case {"function": {"name": str(name)}} | {"type": "function", "name": str(name)} if name:
            return name
    raise InvalidRequestError("{name} takes auto, required, none, or one function with its name.", name="tool_choice")
