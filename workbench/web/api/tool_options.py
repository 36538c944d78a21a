"""The tools that a request offers, and whether one must be called."""

from typing import Any, Literal

from pydantic import BaseModel

from workbench.prompts.messages import read_tools
from workbench.prompts.request import InvalidRequestError

# The starts of the types of tools that are no functions. Clients offer them unasked, and the model is not told of them.
_NEVER_CALLED = (
    *("web_search", "file_search", "tool_search", "code_interpreter", "image_generation", "video_read", "clock", "mcp"),
    *("computer", "shell", "local_shell", "apply_patch", "custom", "programmatic_tool_calling"),
)


class ToolOptions(BaseModel):
    tools: list[Any] | None = None
    tool_choice: Literal["auto", "required", "none"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    def tool_fields(self) -> dict[str, Any]:
        """The ChatRequest's fields."""
        named = _function_name(self.tool_choice) if isinstance(self.tool_choice, dict) else None
        return {
            "tools": read_tools([_as_function(tool) for tool in self._offered()]),
            "tool_choice": "required" if named else self.tool_choice or "auto",
            "required_tool": named,
            "parallel_tool_calls": self.parallel_tool_calls is not False,
        }

    def namespaced(self) -> dict[str, dict[str, Any]]:
        """From the name by which the model knows a function to its `namespace` and its own `name`."""
        grouped = (tool for tool in self._offered() if isinstance(tool, dict) and {"namespace", "name"} <= tool.keys())
        return {full_name(tool): {"namespace": tool["namespace"], "name": tool["name"]} for tool in grouped}

    def _offered(self) -> list[Any]:
        offered = [member for tool in self.tools or () for member in _members(tool)]
        return [tool for tool in offered if not (isinstance(tool, dict) and _is_never_called(tool))]


def _is_never_called(tool: dict[str, Any]) -> bool:
    return str(tool.get("type")).startswith(_NEVER_CALLED)


def _members(tool: Any) -> list[Any]:
    match tool:
        case {"type": "namespace", "name": str(namespace), "tools": list(members)}:
            return [member | {"namespace": namespace} if isinstance(member, dict) else member for member in members]
    return [tool]


def _as_function(tool: Any) -> Any:
    return tool | {"name": full_name(tool)} if isinstance(tool, dict) and "name" in tool else tool


def full_name(function: dict[str, Any]) -> Any:
    """Templates know no namespaces, and two of those may each have a function of one name."""
    match function:
        case {"namespace": str(namespace), "name": str(name)} if namespace:
            return f"{namespace.removesuffix('__')}__{name}"
    return function.get("name")


def _function_name(choice: dict[str, Any]) -> str:
    """It is under `function` in chat completions, and beside `type` in the Responses protocol."""
    match choice:
        case {"function": {"name": str(name)}} if name:
            return name
        case {"type": "function", "name": str(name)} if name:
            return str(full_name(choice))
    raise InvalidRequestError("{name} takes auto, required, none, or one function with its name.", name="tool_choice")
