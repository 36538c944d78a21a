"""A model's Markdown as HTML that is safe by construction: raw HTML stays text, and nothing can be embedded."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from workbench.web.tabs.chat.formulas import add_formulas

_LONGEST_COLOURED = 20_000


class Markdown:
    def __init__(self, *, links: bool) -> None:
        self._streaming = _parser(links, None)  # colouring a growing block again and again would slow the model
        self._final = _parser(links, _colour)

    def render(self, text: str, *, final: bool = True) -> str:
        return str((self._final if final else self._streaming).render(text))


def _parser(links: bool, colour: Any) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"html": False, "breaks": True, "highlight": colour}).disable("image")
    if not links:
        parser.disable(["link", "autolink"])
    parser.validateLink = lambda url: url.lower().startswith(("http://", "https://", "mailto:"))  # type: ignore[method-assign]
    parser.add_render_rule("link_open", _open_elsewhere)
    add_formulas(parser)
    return parser


def _open_elsewhere(renderer: Any, tokens: Sequence[Any], index: int, options: Any, env: Any) -> str:
    tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer nofollow"}
    return str(renderer.renderToken(tokens, index, options, env))


def _colour(code: str, language: str, _: str) -> str:
    """An empty result leaves the block to be escaped as plain code."""
    if not language or len(code) > _LONGEST_COLOURED:
        return ""
    try:
        return str(highlight(code, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True)))
    except ClassNotFound:
        return ""
