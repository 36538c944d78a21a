"""Gradio's own copy of KaTeX, which typesets formulas without asking another host. Its files' names hold a hash."""

from pathlib import Path

import gradio as gr


def katex_files() -> dict[str, str]:
    """The addresses of its `js` and `css`, from the server's root. One that Gradio lacks is left out."""
    assets = Path(gr.__file__).parent / "templates" / "frontend" / "assets"
    return {kind: f"/assets/{path.name}" for kind in ("js", "css") for path in assets.glob(f"katex-*.{kind}")}
