"""Reading uploaded images and videos as they arrive."""

from functools import partial
from pathlib import Path

from workbench.tokens.media import check_item_count
from workbench.web import markup
from workbench.web.events import Updates
from workbench.web.jobs import Run
from workbench.web.page import Page
from workbench.web.tabs.tokens.form import Form


def read_on_arrival(page: Page, form: Form) -> None:
    def read(run: Run, paths: list[str] | None) -> Updates:
        from workbench.tokens.media_files import read_uploads

        run.show({form.uploads: []})  # the earlier files must not be counted if this fails or is cancelled
        if not paths:
            return {}
        page.policy.check_upload()
        check_item_count(len(paths))
        uploads = run.in_process(partial(read_uploads, [Path(path) for path in paths]))
        problems = "".join(markup.notice("error", page.t(file.problem)) for file in uploads if file.problem)
        return {form.uploads: uploads, form.upload_runner.status: problems}

    form.upload_runner.on(form.files.change, read, [form.files], [form.uploads], api_name="read_media")
