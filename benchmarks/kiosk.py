"""A bundle's memory with a visitor on the page, and Chromium's, each started by the bundle's own script.

python -m benchmarks.kiosk BUNDLE --cases FILE [--recording WAV] [--also MODEL PROMPT] [--other-browser SCRIPT]

It needs Xvfb, for a screen of 800x480. The visitor types each case's prompt. Memory is read after every answer, and the
most is reported. It is what the processes would take on a machine of their own: their private pages, and each resident
page of a file once. PSS would be less whenever another program here maps the same libraries.
Set VENV to the environment that install.sh made, to measure with the packages that the kiosk has.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
from playwright.sync_api import expect, sync_playwright

from benchmarks.servers import Running, running
from tests.support import free_port, wait_until
from workbench.cases.reading import read_cases
from workbench.settings import MB

_MAPPING = re.compile(r"^[0-9a-f]+-[0-9a-f]+ \S+ (\S+ \S+ (\d+)).*\n((?:\w+:.*\n)+)", re.MULTILINE)


class Memory(NamedTuple):
    total: int
    private: int
    """What the system cannot drop and read again from a file."""

    def __str__(self) -> str:
        return f"{self.total / MB:.0f} MB, of which {self.private / MB:.0f} private"


def memory_of(top: psutil.Process) -> Memory:
    private, files = 0, defaultdict[str, int](int)
    for process in (top, *top.children(recursive=True)):
        with suppress(OSError):
            private += _kilobytes("Pss_Anon", Path(f"/proc/{process.pid}/smaps_rollup").read_text())
            for place, inode, sizes in _MAPPING.findall(Path(f"/proc/{process.pid}/smaps").read_text()):
                if inode != "0":
                    files[place] = max(files[place], _kilobytes("Rss", sizes) - _kilobytes("Anonymous", sizes))
    return Memory(1024 * (private + sum(files.values())), 1024 * private)


def _kilobytes(name: str, text: str) -> int:
    return sum(map(int, re.findall(rf"^{name}: +(\d+)", text, re.MULTILINE)))


@contextmanager
def started(command: Sequence[object], **options: object) -> Iterator[subprocess.Popen[bytes]]:
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, 15)


def visit(script: Path, server: Running, display: str, prompts: Sequence[str]) -> tuple[Memory, Memory]:
    """The most that our processes took, and the most that the browser's did."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # Chromium's sandbox refuses root
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as playwright:
        Path(home).chmod(0o777)
        environment = {
            "DISPLAY": display,
            "HOME": home,
            "TMPDIR": home,
            "PATH": os.defpath,
            "WORKBENCH_URL": server.url,
        }
        command = ["sh", shutil.copy(script, home), f"--remote-debugging-port={port}"]
        with started(command, env=environment, user=user, cwd=home) as browser:
            wait_until(lambda: any(one.laddr.port == port for one in psutil.net_connections("tcp")))
            time.sleep(2)
            page = playwright.chromium.connect_over_cdp(f"http://127.0.0.1:{port}").contexts[0].pages[0]
            readings = []
            for number, prompt in enumerate(prompts, 1):
                page.locator("#chat-message textarea").fill(prompt)
                page.keyboard.press("Enter")
                expect(page.locator("#chat-log .chat-reply")).to_have_count(number, timeout=120_000)
                expect(page.locator(".chat-streaming")).to_have_count(0, timeout=120_000)
                readings.append((memory_of(server.process), memory_of(psutil.Process(browser.pid))))
    return max(ours for ours, _ in readings), max(theirs for _, theirs in readings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--cases", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=25)
    parser.add_argument("--recording", type=Path, help="Transcribed first, so that the speech model is in memory.")
    parser.add_argument("--also", nargs=2, metavar=("MODEL", "PROMPT"), help="Asked first, of another of its models.")
    parser.add_argument("--other-browser", type=Path, help="Another browser.sh to compare with.")
    given = parser.parse_args()
    prompts = [case.prompt for case in read_cases(given.cases, 32 * MB).cases[: given.questions]]
    with (
        tempfile.TemporaryDirectory() as home,
        started(["Xvfb", "-displayfd", 1, "-screen", 0, "800x480x24"]) as screen,
        running(
            ["sh", given.bundle / "server.sh"], {"VENV": sys.prefix, **os.environ, "HOME": home, "PYTHONPATH": ""}
        ) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client,
    ):
        assert screen.stdout
        display = f":{int(screen.stdout.readline())}"
        if given.recording:
            client.post("/v1/audio/transcriptions", files={"file": given.recording.read_bytes()}).raise_for_status()
        if given.also:
            asked = {"model": given.also[0], "messages": [{"role": "user", "content": given.also[1]}]}
            client.post("/v1/chat/completions", json=asked).raise_for_status()
        for script in filter(None, (given.bundle / "browser.sh", given.other_browser)):
            ours, browser = visit(script, server, display, prompts)
            print(f"{script}\n  ours: {ours}\n  Chromium: {browser}", flush=True)
        for process in (server.process, *server.process.children(recursive=True)):
            print(f"  {process.name()}: {process.memory_info().rss / MB:.0f} MB resident")


if __name__ == "__main__":
    main()
