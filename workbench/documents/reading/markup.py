"""HTML, and Markdown by way of HTML."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.text import read_text
from workbench.documents.reading.limits import MAX_FILE_BYTES
from workbench.documents.reading.outline import Block, Grid, Heading, Paragraph, one_line

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_NOT_CONTENT = (
    "script, style, noscript, template, nav, svg, select, iframe, del, [hidden], [role=navigation], "
    "a[href^='#footnote-'], a[href^='#endnote-'], sup.reference"
)
_INLINE = re.compile(
    "a|abbr|b|bdi|bdo|big|br|cite|code|data|dfn|em|font|i|img|ins|kbd|label|mark|q|s|samp|small|span|strike|strong|sub|"
    "sup|time|tt|u|var|wbr|o:p|-text|-comment"
)
_HEADING_LEVELS = {f"h{level}": level for level in range(1, 7)} | {"summary": 8, "dt": 8, "legend": 8}
_BOLD_LEVEL = 7
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n(?:[ -].*\n)*)+---\n")
_OLDER_CHARSET = re.compile(rb"<meta[^>]+charset=[\"']?(?!utf)\w", re.IGNORECASE)
_MAX_SPAN = 100


def read_markdown(path: Path) -> Iterator[Block]:
    from markdown_it import MarkdownIt

    text = _FRONT_MATTER.sub("", read_text(path, MAX_FILE_BYTES)).replace("\xa0", " ")
    # A question or an answer that starts a line keeps that line.
    text = re.sub(r"(?<=\S)\n(?=\**(?:Q|A|问|答)[:：])", "  \n", text)
    return blocks_of(MarkdownIt("commonmark").enable("table").render(text))


def read_html(path: Path) -> Iterator[Block]:
    """Unlike plain text, a page can state its encoding, as those that Word saves do."""
    with path.open("rb") as file:
        states_encoding = _OLDER_CHARSET.search(file.read(1024))
    return blocks_of(path.read_bytes() if states_encoding else read_text(path, MAX_FILE_BYTES))


def blocks_of(html: str | bytes) -> Iterator[Block]:
    from selectolax.lexbor import LexborHTMLParser

    tree = LexborHTMLParser(html, encoding=True)
    for node in reversed(tree.css(_NOT_CONTENT)):
        node.decompose()
    if (title := tree.css_first("title")) and not tree.css_first("h1"):
        yield Heading(title.text(), 0)
    if content := tree.body:
        yield from _blocks(content)


def _blocks(parent: "LexborNode") -> Iterator[Block]:
    run: list[LexborNode] = []
    for node in parent.iter(include_text=True):
        if _INLINE.fullmatch(node.tag or "") and not (
            node.is_element_node and node.css_first("p, div, table, h1, h2, h3, h4")
        ):
            run.append(node)
            continue
        yield from _paragraphs(run)
        run = []
        if level := _HEADING_LEVELS.get(node.tag or ""):
            yield Heading(_text(node).rstrip("¶# "), level)
        elif node.tag in ("ul", "ol") and not node.css_first("h1, h2, h3, h4, h5, h6, table, details"):
            yield Paragraph(_list(node))
        elif node.tag == "pre":
            yield Paragraph(node.text())
        elif node.tag == "table" and not node.css_first("td table, td h1, td h2, td h3"):  # those lay out a page
            yield from _table(node)
        else:
            yield from _blocks(node)
    yield from _paragraphs(run)


def _list(node: "LexborNode") -> str:
    """An item on each line. The numbers of steps are kept."""
    lines, start = [], node.attributes.get("start") or ""
    number = int(start) if start.isdecimal() else 1
    for item in node.iter():
        if text := _text(item).strip():
            lines.append(f"{number}. {text}" if node.tag == "ol" else text)
            number += 1
    return "\n".join(lines)


def _paragraphs(run: list["LexborNode"]) -> Iterator[Block]:
    """Many writers make a heading by setting a short line in bold."""
    nodes = [node for node in run if node.tag == "br" or _text(node).strip()]
    while nodes and nodes[0].tag in ("b", "strong") and (len(nodes) == 1 or nodes[1].tag == "br"):
        bold = one_line(_text(nodes[0]))
        if len(bold) > 100 or bold.endswith((".", "!", "。", "！")):
            break
        yield Heading(bold.rstrip(":："), _BOLD_LEVEL)
        run, nodes = run[list(map(id, run)).index(id(nodes[0])) + 1 :], nodes[2:]
    yield from map(Paragraph, re.split(r"\n\s*\n", "".join(map(_text, run))))


def _text(node: "LexborNode") -> str:
    if node.is_text_node:
        # Chinese has no space where its source breaks a line.
        text = re.sub(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n\s*(?=[\u3000-\u9fff])", "", node.text_content or "")
        return re.sub(r"\s+", " ", text)
    if node.tag == "br":
        return "\n"
    inside = "".join(map(_text, node.iter(include_text=True)))
    return inside if _INLINE.fullmatch(node.tag or "") else f"\n{inside}\n"


def _table(table: "LexborNode") -> Iterator[Block]:
    """A cell that spans several rows or columns is repeated in each."""
    lines = table.css("tr")
    cells: list[dict[int, str]] = [{} for _ in lines]
    for number, line in enumerate(lines):
        column = 0
        for cell in line.css("td, th"):
            while column in cells[number]:
                column += 1
            for row in cells[number : number + _span(cell, "rowspan")]:
                row.update(dict.fromkeys(range(column, column + _span(cell, "colspan")), _text(cell)))
    rows = [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in cells]
    if caption := table.css_first("caption"):
        rows.insert(0, [_text(caption)])
    has_header = None
    if lines and lines[0].css_first("th") and len(rows) > 1 and any(map(one_line, map(_text, lines[0].css("th")))):
        has_header = not lines[0].css_first("th + td")
    elif len(lines) > 1 and all(_is_labelled(line) for line in lines[:2]):
        has_header = False
    yield Grid(rows, has_header=has_header)


def _is_labelled(line: "LexborNode") -> bool:
    """A bold label with its value beside it."""
    return [bool(cell.css_first("b, strong")) for cell in line.css("td")] == [True, False]


def _span(cell: "LexborNode", name: str) -> int:
    value = cell.attributes.get(name) or ""
    return min(max(int(value), 1), _MAX_SPAN) if value.isdecimal() else 1
