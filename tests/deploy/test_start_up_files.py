"""The systemd unit and the browser's script that every bundle holds."""

import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support import free_port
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


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("curl")), reason="needs the system's Chromium")
def test_the_browser_waits_at_the_bundles_port_but_not_for_a_server_that_ended(tmp_path):
    (tmp_path / "workbench.yaml").write_text(f"title: Hall\nport: {(port := free_port())}\n")
    with subprocess.Popen(["true"]) as server:
        environment = os.environ | {"SERVER_PID": str(server.pid)}
    script = shutil.copy(START_UP_FILES / "browser.sh", tmp_path)
    ended = subprocess.run(["sh", script], env=environment, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (2, f"Waiting for http://127.0.0.1:{port}/\n")
