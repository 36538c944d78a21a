"""Reaches into the Gradio applications that serve the page, one for each language."""

from pathlib import Path

import gradio as gr
from fastapi import FastAPI
from starlette.routing import Mount

from workbench.settings import Settings
from workbench.web.gradio_compat.check import check_mounted, check_package
from workbench.web.gradio_compat.queue import tune_queue
from workbench.web.gradio_compat.sessions import Sessions


def upload_folder() -> Path:
    """Gradio hands a handler only the files that are under this folder."""
    check_package()
    return Path(gr.utils.get_upload_folder())


def limit_pages(app: FastAPI, settings: Settings, uploads: Path) -> Sessions:
    """Send the mounted pages' uploads to our folder, and bound their queues and what they keep for visitors."""
    pages = [route.app for route in app.routes if isinstance(route, Mount) and isinstance(route.app, gr.routes.App)]
    for page in pages:
        check_mounted(page)
        page.uploaded_file_dir = str(uploads)
        tune_queue(page.get_blocks(), settings)
    return Sessions(settings, [page.get_blocks() for page in pages])
