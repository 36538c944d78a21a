"""Putting the Gradio page on the application, once for each language that is served."""

import json
from collections.abc import Callable
from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from workbench.settings import Settings
from workbench.web.i18n import LANGUAGES, Translator, choose_language

STATIC = Path(__file__).parent / "static"
_GRADIO_FIX = Path(__file__).parent / "gradio_compat" / "message_stream.js"
_KIOSK_ONLY = STATIC / "kiosk"
# The system's own fonts have every weight, and Chinese.
_FONTS = ["-apple-system", "Segoe UI", "Roboto", "Noto Sans", "Liberation Sans", "Noto Sans CJK SC", "sans-serif"]
_MONO_FONTS = ["ui-monospace", "Consolas", "Liberation Mono", "monospace"]


def mount_pages(app: FastAPI, settings: Settings, build: Callable[[str], gr.Blocks]) -> None:
    """A fixed language is served at the root. Otherwise English is, and each other language at its own path."""
    if settings.language != "auto":
        _mount(app, settings, build, settings.language, "/")
        return
    for language in LANGUAGES[1:]:
        _mount(app, settings, build, language, f"/{language}")
    _mount(app, settings, build, LANGUAGES[0], "/")
    app.add_middleware(_FollowBrowserLanguage, settings=settings)


def _mount(app: FastAPI, settings: Settings, build: Callable[[str], gr.Blocks], language: str, path: str) -> None:
    folders = [STATIC, _KIOSK_ONLY] if settings.active_profile == "kiosk" else [STATIC]
    paths = [_GRADIO_FIX, *(script for folder in folders for script in sorted(folder.glob("*.js")))]
    scripts = "\n".join(path.read_text() for path in paths)
    t = Translator(language)
    waiting = json.dumps(t("One moment, please. The kiosk is starting again."))
    constants = f"const LANGUAGE = '{language}', IDLE_SECONDS = {settings.idle_seconds}, WAITING_TEXT = {waiting};"
    gr.mount_gradio_app(
        app,
        build(language),
        path,
        theme=gr.themes.Default(primary_hue="blue", neutral_hue="slate", font=_FONTS, font_mono=_MONO_FONTS),
        css_paths=[sheet for folder in folders for sheet in sorted(folder.glob("*.css"))],
        head=f"<script>(() => {{ {constants}\n{scripts} }})();</script>",
        footer_links=[],
        run_history=False,  # it would keep one kiosk visitor's prompts for the next
        enable_monitoring=False,
        ssr_mode=False,  # the Node proxy of server-side rendering would swallow our routes
        mcp_server=False,
        pwa=False,
        show_error=False,
        max_file_size=settings.limits.upload_bytes,
    )


class _FollowBrowserLanguage:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._app
        if scope["type"] == "http" and scope["path"] == "/":
            language = choose_language(self._settings, Headers(scope=scope).get("accept-language", ""))
            if language != LANGUAGES[0]:
                query = scope["query_string"].decode(errors="replace")
                handler = RedirectResponse(f"/{language}/?{query}".rstrip("?"))
        await handler(scope, receive, send)
