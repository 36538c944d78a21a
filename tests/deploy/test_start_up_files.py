"""The systemd unit and the browser's script that every bundle holds."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from workbench.deploy.bundle import START_UP_FILES

pytestmark = pytest.mark.slow


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_has_no_complaint():
    checked = subprocess.run(["systemd-analyze", "verify", START_UP_FILES / "workbench.service"], capture_output=True)
    assert checked.returncode == 0
    assert b"workbench.service" not in checked.stdout + checked.stderr  # an unknown key is only a warning


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("curl")), reason="needs the system's Chromium")
def test_the_browser_opens_the_page(tmp_path):
    (tmp_path / "index.html").write_text("<script>document.write('kio' + 'sk')</script>")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        flags = ["--headless", "--dump-dom", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        environment = os.environ | {"WORKBENCH_URL": f"http://127.0.0.1:{server.server_port}/"}
        shown = subprocess.run(
            ["sh", START_UP_FILES / "browser.sh", *flags], env=environment, capture_output=True, text=True, timeout=120
        )
        server.shutdown()
    assert "<body>kiosk" in shown.stdout, shown.stderr
