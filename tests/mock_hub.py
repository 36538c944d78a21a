"""A Hugging Face Hub on loopback, reached through HF_ENDPOINT."""

import hashlib
import importlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34
TOKEN = "hf_let_me_in"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repos, self.requests = {}, []
        self.gated, self.cut_off = set(), set()
        self.serves_ranges = True
        self.commit = COMMIT

    def downloads(self):
        return [path.split("/main/")[1] for method, path in self.requests if method == "GET" and "/resolve/" in path]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        match = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/resolve/[^/]+/(.+))?", self.path)
        repo, name = match.groups() if match else ("", None)
        if repo not in hub.repos:
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if repo in hub.gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        if not name:
            siblings = [{"rfilename": name} for name in hub.repos[repo]]
            return self.answer(200, json.dumps({"id": repo, "sha": hub.commit, "siblings": siblings}).encode())
        if (content := hub.repos[repo].get(name)) is None:
            return self.answer(404)  # bare, as a mirror's is
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        if (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))) and hub.serves_ranges:
            start, end = map(int, wanted.groups())
            if start >= len(content):
                return self.answer(416, headers={"Content-Range": f"bytes */{len(content)}"})
            return self.answer(206, content[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(content)}"})
        return self.answer(200, content, headers, cut=name in hub.cut_off)

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


@contextmanager
def hub_environment(**variables):
    """The client reads its variables once, on import."""
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            importlib.reload(constants)
            yield
    finally:
        importlib.reload(constants)


@contextmanager
def running_hub(home):
    with MockHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        variables = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN": "", "HF_HUB_OFFLINE": "0"}
        with hub_environment(HF_ENDPOINT=address, NO_PROXY="127.0.0.1", **variables):
            yield hub
        hub.shutdown()
