"""One HTML file that opens with no network: it carries plotly.js, and may request nothing."""

from html import escape
from typing import Any

# Chart colours that read on both the light and the dark theme.
PALETTE = ("#4f7cf0", "#f08c3a", "#2fb08a", "#c765d6", "#e05468", "#c9a722", "#3fb3d4", "#8a93a6")
_STYLE = """
body { max-width: 1100px; margin: 0 auto; padding: 16px; font: 15px/1.5 system-ui, sans-serif; color: #1f2633; }
h1 { font-size: 1.4rem; } h2 { margin: 24px 0 4px; font-size: 1.05rem; } p { margin: 4px 0; overflow-wrap: anywhere; }
table { border-collapse: collapse; }
td, th { padding: 3px 24px 3px 0; border-bottom: 1px solid #dde1e8; text-align: left; }
"""
_POLICY = "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:"


def offline_page(title: str, body: str, style: str) -> str:
    """`title` is plain text, and `body` is HTML."""
    from plotly.offline import get_plotlyjs

    return (
        '<!doctype html><html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{escape(title)}</title>'
        f"<style>{_STYLE}{style}</style><script>{get_plotlyjs()}</script></head><body>{body}</body></html>"
    )


def chart_html(figure: Any) -> str:
    figure.update_layout(
        height=340,
        margin={"l": 70, "r": 10, "t": 30, "b": 50},
        legend={"orientation": "h", "y": 1, "yanchor": "bottom"},
    )
    options = {"displaylogo": False, "responsive": True}
    return str(figure.to_html(full_html=False, include_plotlyjs=False, default_height="340px", config=options))
