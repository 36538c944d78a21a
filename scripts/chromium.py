"""Starts Chromium for browser tests and benchmarks: the system's own if there is one, or else Playwright's."""

import shutil
from typing import Any

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_CAMERA = "--use-fake-device-for-media-stream"  # it shows a test pattern
# Even headless, each window draws its address bar as web pages, which costs as much CPU as the page under test.
_OWN_PAGES = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,PreloadTopChromeWebUI"
# Our list replaces Playwright's, so it repeats those that call home or disturb a test.
_OF_PLAYWRIGHT = (
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,Translate"
)


def system_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch_chromium(playwright: Any) -> Any:
    flags = [*_QUIET, _CAMERA, f"--disable-features={_OWN_PAGES},{_OF_PLAYWRIGHT}"]
    return playwright.chromium.launch(executable_path=system_chromium(), args=flags)
