"""The systemd unit and the scripts that every bundle holds, and how they keep a kiosk up."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import psutil
import pytest

from tests.support import ROOT, free_port, wait_until
from workbench.deploy.bundle import START_UP_FILES
from workbench.deploy.heartbeat import Pulse

pytestmark = pytest.mark.slow


@contextmanager
def running(name, folder, *flags, **variables):
    with subprocess.Popen(["sh", folder / name, *flags], env=os.environ | variables) as script:
        try:
            yield psutil.Process(script.pid)
        finally:
            script.terminate()
    assert script.returncode == 0


def started_by(script, word):
    found = []
    for process in script.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] if word in " ".join(process.cmdline()) else []
    return found


def wait_for_a_round(script):
    """The script sleeps between its looks at the browser."""
    earlier = started_by(script, "sleep")
    wait_until(lambda: set(started_by(script, "sleep")) - set(earlier))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_has_no_complaint():
    checked = subprocess.run(["systemd-analyze", "verify", START_UP_FILES / "workbench.service"], capture_output=True)
    assert checked.returncode == 0
    assert b"workbench.service" not in checked.stdout + checked.stderr  # an unknown key is only a warning


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("curl")), reason="needs the system's Chromium")
def test_the_browser_comes_back_when_it_is_closed_and_when_its_page_crashes(tmp_path):
    visits = []

    class Pages(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            visits.extend([self.path] if self.path == "/drawn" else [])

    (tmp_path / "index.html").write_text("<script>fetch('/dr' + 'awn')</script>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        flags = ["--ozone-platform=headless", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        with running(
            "browser.sh", START_UP_FILES, *flags, WORKBENCH_URL=f"http://127.0.0.1:{server.server_port}/"
        ) as script:
            for count, part in enumerate(("--type=renderer", "--app="), 1):
                wait_until(lambda count=count: len(visits) == count)
                wait_for_a_round(script)
                for process in started_by(script, part):
                    process.kill()
            wait_until(lambda: len(visits) == 3)
            [browser] = started_by(script, "--app=")
        server.shutdown()
    wait_until(lambda: not browser.is_running() or browser.status() == psutil.STATUS_ZOMBIE)


def test_the_server_comes_back_when_it_hangs_and_after_an_update(tmp_path, small_gguf):
    bundle, port = shutil.copytree(START_UP_FILES, tmp_path / "kiosk"), free_port()
    (bundle / "workbench.yaml").write_text(f"model: {small_gguf}\npage: false\nport: {port}\nprofile: kiosk\n")

    def answering_server():
        with suppress(httpx.TransportError):
            if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, timeout=1).is_success:
                return started_by(script, "serve")[0]
        return None

    with running("server.sh", bundle, VENV=sys.prefix, PATIENCE="2", PYTHONPATH=str(ROOT)) as script:
        wait_until(answering_server)
        (first := answering_server()).suspend()
        wait_until(lambda: not first.is_running())
        wait_until(answering_server)
        second = answering_server()
        shutil.copytree(bundle.rename(tmp_path / "old"), bundle)
        wait_until(lambda: not second.is_running())
        wait_until(answering_server)


def test_wrong_settings_end_the_script_with_their_reason(tmp_path):
    shutil.copy(START_UP_FILES / "server.sh", tmp_path)
    (tmp_path / "workbench.yaml").write_text("tilte: Hall\n")
    environment = os.environ | {"VENV": sys.prefix}
    ended = subprocess.run(["sh", tmp_path / "server.sh"], env=environment, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr.count("tilte")) == (2, 1)


def test_an_engine_with_work_has_a_pulse_only_while_it_computes():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as engine:
        try:
            chat = SimpleNamespace(status=SimpleNamespace(error=None), busy=True, pid=engine.pid)
            pulse = Pulse(chat)
            wait_until(pulse.is_alive)
            engine.send_signal(signal.SIGSTOP)
            wait_until(lambda: not pulse.is_alive())
            chat.busy = False
            assert pulse.is_alive()
        finally:
            engine.kill()


@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("curl")), reason="needs the system's Chromium")
def test_the_browser_waits_at_the_bundles_port_but_not_for_a_server_that_ended(tmp_path):
    (tmp_path / "workbench.yaml").write_text(f"title: Hall\nport: {(port := free_port())}\n")
    with subprocess.Popen(["true"]) as server:
        environment = os.environ | {"SERVER_PID": str(server.pid)}
    script = shutil.copy(START_UP_FILES / "browser.sh", tmp_path)
    ended = subprocess.run(["sh", script], env=environment, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (2, f"Waiting for http://127.0.0.1:{port}/\n")


def test_the_service_has_a_login_shells_libraries_and_its_own_python(tmp_path):
    (tmp_path / ".profile").write_text("export LD_LIBRARY_PATH=/soc/lib PATH=/usr/bin:/bin\n")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/workbench").write_text('#!/bin/sh\necho "$LD_LIBRARY_PATH"\n')
    (tmp_path / "bin/workbench").chmod(0o755)
    unit = (START_UP_FILES / "workbench.service").read_text().replace("/opt/workbench/bundle", str(START_UP_FILES))
    command = unit.partition("ExecStart=")[2].partition("\n")[0].split(maxsplit=2)
    started = subprocess.run(command, env={"HOME": tmp_path, "VENV": tmp_path}, capture_output=True, text=True)
    assert started.stdout.endswith("/soc/lib\n")
