"""`serve --no-page`, as a process of its own."""

import re
import signal
import subprocess
import sys
from contextlib import suppress

import httpx

from tests.support import ROOT, free_port, wait_until

# `-X importtime` would also report the engine's process, which may import what it likes.
SERVE = """
import signal, sys
from workbench.cli.main import main
signal.signal(signal.SIGUSR1, lambda *_: print(*sys.modules, flush=True))
main()
"""


def test_the_routes_and_the_key_work_without_the_pages_libraries(small_gguf):
    port = free_port()
    options = ["serve", "--no-page", "--port", str(port), "--model", str(small_gguf), "--api-key", "key"]
    web = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer key"}, timeout=120)

    def is_ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return web.get("/health").status_code == 200

    with web, subprocess.Popen([sys.executable, "-c", SERVE, *options], cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            wait_until(is_ready)
            body = {"messages": [{"role": "user", "content": "A number?"}], "guided_regex": r"\d{3}"}
            answer = web.post("/v1/chat/completions", json=body).json()
            assert re.fullmatch(r"\d{3}", answer["choices"][0]["message"]["content"])
            assert "--no-page" in web.get("/").json()["message"]
            assert web.get("/v1/models", headers={"Authorization": "Bearer no"}).status_code == 401
            assert web.get("/v1/models", headers={"Host": "other.test"}).status_code == 403
            process.send_signal(signal.SIGUSR1)
            imported = set(process.stdout.readline().decode().split())
        finally:
            process.terminate()
    assert imported & {"fastapi", "gradio", "pandas", "torch", "transformers"} == {"fastapi"}
    assert process.returncode == 0
