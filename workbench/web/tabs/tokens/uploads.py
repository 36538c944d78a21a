"""Reading uploaded images and videos as they arrive."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.core.jobs import Job
from workbench.errors import WorkbenchError
from workbench.tokens.media import check_item_count
from workbench.web import markup, widgets
from workbench.web.events import QUIET
from workbench.web.page import Page
from workbench.web.tabs.tokens.form import Form


def read_on_arrival(page: Page, form: Form) -> None:
    def read(paths: list[str] | None) -> Iterator[tuple[Any, str]]:
        from workbench.tokens.media_files import read_uploads

        if not paths:
            yield [], ""
            return
        try:
            page.policy.check_upload()
            check_item_count(len(paths))
            with Job(partial(read_uploads, [Path(path) for path in paths])) as job:
                for progress in job.updates():
                    yield gr.skip(), widgets.progress_bar(page, progress)
                uploads = job.result()
        except WorkbenchError as error:
            yield [], widgets.error_notice(page, error)
        else:
            yield uploads, "".join(markup.notice("error", page.t(file.problem)) for file in uploads if file.problem)

    form.files.change(
        read,
        form.files,
        [form.uploads, form.upload_status],
        trigger_mode="always_last",
        concurrency_limit=2,
        api_name="read_media",
        **QUIET,
    )
