"""The pieces of HTML that give every tab one look. Each takes plain text and escapes it."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Literal

from workbench.core.tables import Cell, Table, Translate, scrollable

NoticeKind = Literal["error", "warning", "info", "ok"]


def notice(kind: NoticeKind, text: str) -> str:
    role = "alert" if kind == "error" else "status"
    return f'<div class="wb-notice wb-{kind}" role="{role}">{escape(text)}</div>'


def note(text: str) -> str:
    """A quiet line: a caption, an assumption, or what an empty place will show."""
    return f'<p class="wb-note">{escape(text)}</p>'


def figures(items: Iterable[tuple[str, str]]) -> str:
    """A row of headline numbers, from (label, value) pairs."""
    tiles = "".join(f"<div><dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>" for label, value in items)
    return f'<dl class="wb-figures">{tiles}</dl>'


def meter(label: str, fraction: float | None, *, alarm: bool = False) -> str:
    """A labelled bar, for progress or for a share of some capacity. With no fraction it only shows activity."""
    classes = "wb-meter" + (" wb-alarm" if alarm else "") + (" wb-busy" if fraction is None else "")
    width = 100 if fraction is None else 100 * max(0.0, min(1.0, fraction))
    return f'<div class="{classes}"><span>{escape(label)}</span><div><i style="width:{width:.1f}%"></i></div></div>'


def table(header: Sequence[Cell], rows: Iterable[Sequence[Cell]], translate: Translate = str) -> str:
    return scrollable(Table(header, rows).to_html(translate))
