"""Finds TeX formulas in Markdown, and marks them for the browser to typeset. Prices in dollars stay text."""

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

_LONGEST = 4_000
_CLOSERS = {"$$": "$$", "\\[": "\\]", "\\(": "\\)"}
# A dollar that touches a word or a number on its outer side belongs to that: US$5, $5-$10, $HOME/$USER.
_IN_DOLLARS = re.compile(r"(?<![A-Za-z0-9$])\$((?:[^$\\\n`]|\\.){1,500})\$(?![A-Za-z0-9$])")
_SIGNS = re.compile(r"[\\^_=<>{]|^ *[A-Za-z] *$")
_AMOUNT_AND_WORDS = re.compile(r"\d.*([A-Za-z]{3}|[A-Z]{2}|[^\x00-\x7f])")


def add_formulas(parser: MarkdownIt) -> None:
    # Before Markdown's own rules, which would take the backslashes for escapes and a line's "-" for a list.
    parser.inline.ruler.before("escape", "formula", _within_text)
    parser.block.ruler.before("fence", "formula", _on_own_lines, {"alt": ["paragraph", "list", "blockquote"]})
    parser.add_render_rule("formula", _render)


def _within_text(state: StateInline, silent: bool) -> bool:
    start = state.pos
    opener = state.src[start : start + 2]
    if closer := _CLOSERS.get(opener):
        close = state.src.find(closer, start + 2, min(state.posMax, start + _LONGEST))
        tex, end = state.src[start + 2 : max(close, 0)], close + 2
        if not tex.strip() or (opener == "\\[" and tex.isdigit()):  # \[1\] cites a source
            return False
    elif (match := _IN_DOLLARS.match(state.src, start, state.posMax)) and _is_formula(match[1]):
        tex, end = match[1], match.end()
    else:
        return False
    if not silent:
        token = state.push("formula", "", 0)
        token.content, token.meta = tex, {"display": opener in ("$$", "\\[")}
    state.pos = end
    return True


def _is_formula(between_dollars: str) -> bool:
    starts_open, ends_open = between_dollars[0].isspace(), between_dollars[-1].isspace()
    if starts_open != ends_open:  # "$5 or 6 $"
        return False
    return bool(_SIGNS.search(between_dollars)) or not (starts_open or _AMOUNT_AND_WORDS.match(between_dollars))


def _on_own_lines(state: StateBlock, first: int, limit: int, silent: bool) -> bool:
    start = state.bMarks[first] + state.tShift[first]
    opener = state.src[start : start + 2]
    if opener not in ("$$", "\\[") or state.is_code_block(first):
        return False
    close = state.src.find(_CLOSERS[opener], start + 2, start + _LONGEST)
    last = first + state.src.count("\n", start, max(close, 0))
    if last == first or last >= limit or state.src[close + 2 : state.eMarks[last]].strip():
        return False
    if not silent:
        token = state.push("formula", "", 0)
        token.content = state.getLines(first, last + 1, state.blkIndent, False).strip()[2:-2]
        token.meta = {"display": True}
        state.line = last + 1
    return True


def _render(renderer: Any, tokens: Sequence[Any], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    classes = "chat-formula chat-display" if token.meta["display"] else "chat-formula"
    return f'<span class="{classes}">{escape(token.content.strip())}</span>'
