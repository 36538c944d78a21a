"""What the workbench needs to know about one way of writing tool calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.prompts.lark import Rules
from workbench.prompts.messages import Tool, ToolCall
from workbench.prompts.tool_formats.reader import CallReader, Reading


@dataclass(frozen=True, kw_only=True)
class ToolFormat:
    signs: tuple[str, ...]
    """Any of these shows the format, in a template's source or in what it writes for a call to `probe`."""
    markers: tuple[str, ...]
    """The tokens that calls are written with. A vocabulary may class them as control tokens, and hide them."""
    opening: str = ""
    """The marker at which a reply's text ends and its calls begin."""
    bare_openings: Callable[[Sequence[Tool]], list[str]] | None = None
    """For a format with no such marker: the beginnings that make a whole reply a call."""
    grammar: Callable[[Rules, Sequence[Tool], int], str]
    """The Lark expression for all that follows `opening`, given the most calls that a reply may hold."""
    read: Callable[[CallReader, Sequence[Tool]], Reading[None]]
    """Reads one call. The grammar has checked the text, so this only has to find its way in it."""
    write: Callable[[Sequence[ToolCall]], str] | None = None
    """For families with templates that drop the calls of earlier turns."""
    after_results: Callable[[str], str] = str
    """Mends a prompt that ends with the results of calls, where the template leaves the model no turn to answer in."""
    ends_reasoning: bool = False
    """Whether the model may go from its reasoning straight into a call."""
    cue: str = ""
    """What the model was trained to find in the system turn before its tools, and its template leaves to the caller."""
    tools_variable: str = "tools"
    short_ids: bool = False
    """Whether its templates refuse any call id but nine letters and digits."""

    def openings(self, tools: Sequence[Tool]) -> list[str]:
        return self.bare_openings(tools) if self.bare_openings else [self.opening]
