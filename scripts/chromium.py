"""Starts Chromium for browser tests and benchmarks: the system's own if there is one, or else Playwright's."""

import shutil
from typing import Any

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_CAMERA = "--use-fake-device-for-media-stream"  # it shows a test pattern


def system_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch_chromium(playwright: Any) -> Any:
    return playwright.chromium.launch(executable_path=system_chromium(), args=[*_QUIET, _CAMERA])
