"""Uploaded images and videos, read as they arrive.

Their sizes are kept in the browser, beside the list of files, so that a restart of the server cannot drop a listed
file from the count. Only the previews are kept on the server.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import msgspec

from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.prompts.media import Media, check_item_count
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page

_COUNT_LISTED = "(files) => (files?.length ? String(files.length) : '')"


class NotReadError(WorkbenchError):
    """Files are listed whose sizes are not known, so no count would be right."""


@dataclass(frozen=True)
class Uploaded:
    media: tuple[Media, ...]
    previews: Mapping[int, bytes | None]
    """By the identity of each of `media`: two files can share a name and a size."""
    unreadable: int


class Uploads:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._files = gr.File(
            label=page.t("Image and video files"),
            file_count="multiple",
            visible=not page.policy.is_kiosk,
            elem_id="tokens-upload",
        )
        self._listed, self._sizes, self._previews = widgets.hidden_text(), widgets.hidden_text(), gr.State([])
        self._runner = Runner(page, "tokens-upload", at_once=2)
        self.inputs = [self._listed, self._sizes, self._previews]
        self._files.change(None, self._files, self._listed, js=_COUNT_LISTED)
        outputs = [self._sizes, self._previews]
        self._runner.on(self._files.change, self._measure, [self._files], outputs, api_name="read_media")

    def read(self, values: Mapping[Any, Any]) -> Uploaded:
        try:
            sizes = msgspec.json.decode(values.get(self._sizes) or "[]", type=list[Media | None])
        except (msgspec.DecodeError, UnicodeError):
            sizes = []
        if str(len(sizes)) != (values.get(self._listed) or "0"):
            raise NotReadError(
                "The listed files have not been read yet. If their reading has stopped, remove them and add them again."
            )
        previews = dict(zip(map(id, sizes), values.get(self._previews) or (), strict=False))
        return Uploaded(tuple(filter(None, sizes)), previews, sizes.count(None))

    def cleared(self) -> Updates:
        return {self._files: None, self._listed: "", self._sizes: "", self._previews: [], self._runner.status: ""}

    def _measure(self, run: Run, paths: list[str] | None) -> Updates:
        from workbench.prompts.media_files import read_uploads

        # The earlier files must not be counted if this fails or is cancelled.
        run.show({self._sizes: "", self._previews: []})
        if not paths:
            return {}
        self._page.policy.check_upload()
        check_item_count(len(paths))
        uploads = run.in_process(partial(read_uploads, [Path(path) for path in paths]))
        sizes = [file.media and asdict(replace(file.media, name=clean_text(file.media.name))) for file in uploads]
        problems = "".join(markup.notice("error", self._page.t(file.problem)) for file in uploads if file.problem)
        return {
            self._sizes: json.dumps(sizes),
            self._previews: [file.preview for file in uploads],
            self._runner.status: problems,
        }
