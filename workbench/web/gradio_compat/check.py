"""The start-up check that the installed Gradio still has every internal that this package uses."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import gradio as gr
from starlette.routing import NoMatchFound

from workbench.errors import WorkbenchError

TESTED_VERSION = "6.34.0"

_IN_THE_PACKAGE = ("routes.App.get_blocks", "utils.get_upload_folder")
_IN_A_PAGE = (
    "api_open",
    "state_holder.capacity",
    "state_holder.session_data",
    "state_holder.time_last_used",
    "_queue.max_size",
    "_queue.max_thread_count",
    "_queue.sleep_when_free",
    "_queue.progress_update_sleep_when_free",
    "_queue.ANALYTICS_MAX_EVENTS",
    "_queue.ANAYLTICS_CACHE_FREQUENCY",  # Gradio's own spelling
    "_queue.event_ids_to_events",
    "_queue.pending_messages_per_session",
    "_queue.pending_event_ids_session",
)
# If one of these moved, the gate would no longer see the uploads, calls and heartbeats that it has to check.
_ROUTES = {
    "upload_file": "/gradio_api/upload",
    "queue_join": "/gradio_api/queue/join",
    "heartbeat": "/gradio_api/heartbeat/id",
}


def check_package() -> None:
    _refuse_if_any(_absent(gr, _IN_THE_PACKAGE))


def check_mounted(app: Any) -> None:
    """Assigning to an attribute that Gradio has renamed would raise nothing, and a limit would silently be off."""
    missing = _absent(app, ["uploaded_file_dir"]) + _absent(app.get_blocks(), _IN_A_PAGE)
    _refuse_if_any(missing + [path for name, path in _ROUTES.items() if _path_of(app, name) != path])


def _path_of(app: Any, route: str) -> str | None:
    try:
        return app.url_path_for(route, **({"session_hash": "id"} if route == "heartbeat" else {}))
    except NoMatchFound:
        return None


def _absent(owner: object, names: Iterable[str]) -> list[str]:
    missing = []
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            missing.append(name)
    return missing


def _refuse_if_any(missing: list[str]) -> None:
    if missing:
        raise WorkbenchError(
            "Gradio {installed} lacks what the workbench relies on: {names}. Run: pip install gradio=={tested}",
            installed=gr.__version__,
            names=", ".join(missing),
            tested=TESTED_VERSION,
        )
