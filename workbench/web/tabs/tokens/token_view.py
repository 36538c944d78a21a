"""The coloured view of a prompt's tokens."""

import math
import unicodedata
from html import escape

from workbench.tokens.groups import Group, token_groups
from workbench.tokens.result import Count
from workbench.web import markup
from workbench.web.i18n import Translator

WINDOW = 1500
_COLOURS = 5
_VISIBLE = {" ": "·", "\t": "→", "\n": "↵", "\r": "␍"}


def needs_paging(count: Count) -> bool:
    return count.encoded is not None and len(count.encoded.ids) > WINDOW


def token_view(t: Translator, count: Count, page_number: int = 1) -> str:
    if count.encoded is None:
        return ""
    length = len(count.encoded.ids)
    if not length:
        return markup.note(t("Type some text to see its tokens."))
    pages = math.ceil(length / WINDOW)
    page_number = min(max(1, page_number), pages)
    groups = token_groups(count.encoded, (page_number - 1) * WINDOW, WINDOW)
    spans = "<wbr>".join(_span(t, group, index) for index, group in enumerate(groups))  # lines break between tokens
    caption = t("Point at a token for its id. A small number marks a character made of several tokens.")
    if pages > 1:
        caption = t("Page {page:,} of {pages:,}; the count covers the whole text.", page=page_number, pages=pages)
    label = escape(t("Tokens"))
    return (
        f'<div class="tokens-view" role="region" aria-label="{label}" tabindex="0">{spans}</div>{markup.note(caption)}'
    )


def _span(t: Translator, group: Group, index: int) -> str:
    style = "tokens-control" if group.control or group.repeats > 1 else f"tokens-{index % _COLOURS}"
    badge = ""
    if group.repeats > 1:
        badge = f"×{group.repeats:,}"
    elif len(group.ids) > 1:
        badge = str(len(group.ids))
    title = escape(t("id {ids}", ids=", ".join(map(str, group.ids))))
    text = "".join(map(_character, group.text)) or "<i>∅</i>"
    extra = f' data-badge="{badge}"' if badge else ""
    return f'<span class="{style}" title="{title}"{extra}>{text}</span>'


def _character(character: str) -> str:
    if character in _VISIBLE:
        return f"<i>{_VISIBLE[character]}</i>" + ("<br>" if character == "\n" else "")
    if unicodedata.category(character) in ("Cc", "Cf", "Zs", "Zl", "Zp"):
        return f"<i>U+{ord(character):04X}</i>"
    # As a reference, no character can be read as markup or as the page's own template syntax.
    return character if character.isalnum() else f"&#{ord(character)};"
