"""What the server keeps for visitors is bounded, and goes again: uploads, exports and sessions."""

import socket
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import pytest
from safetensors.numpy import save

from benchmarks.visitor import Visitor
from tests.support import wait_until
from workbench.web import downloads
from workbench.web.gradio_compat import sessions, uploads

LIMIT = 100_000


@pytest.fixture(scope="module")
def server(serve):
    with serve(tabs=["inspect"], profile="public", max_upload_bytes=LIMIT) as running:
        yield running
    assert not running.app.state.uploads.folder.exists()


@pytest.fixture
def web(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


@pytest.fixture
def arrive(web):
    config = web.get("/config").json()
    return lambda: Visitor(web, config)


def stored(server):
    return [path for path in server.app.state.uploads.folder.rglob("*") if path.is_file()]


def loose(server):
    return list(server.app.state.uploads.folder.glob("tmp*"))


def open_a_file(visitor):
    file = visitor.upload("model.safetensors", save({"marmalade": np.ones(4, np.float32)}))
    visitor.trigger("inspect-upload", "upload", {"inspect-upload": [file]})


def tensors_shown(visitor):
    return visitor.trigger("inspect-filter", "change")


def test_the_stalest_uploads_make_room(server, arrive):
    visitor = arrive()
    files = [visitor.upload(f"{number}.bin", bytes([number]) * 90_000) for number in range(10)]
    assert sum(path.stat().st_size for path in stored(server)) <= 4 * LIMIT
    assert [Path(file["path"]).exists() for file in files] == [False] * 6 + [True] * 4
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        visitor.trigger("inspect-upload", "upload", {"inspect-upload": [files[0]]})


def test_an_upload_expires(server, arrive, monkeypatch):
    arrive().upload("old.bin", b"old")
    now = uploads.time.monotonic()
    monkeypatch.setattr(uploads, "time", type("Later", (), {"monotonic": lambda: now + 3601, "time": lambda: 0}))
    server.app.state.uploads.sweep()
    assert stored(server) == []


def test_an_upload_that_is_cut_off_leaves_nothing(server):
    head = "POST /gradio_api/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 90000\r\n"
    form = 'Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\nContent-Disposition: form-data; name="files"; '
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(f'{head}{form}filename="a.bin"\r\n\r\n{"x" * 50_000}'.encode())
        wait_until(lambda: loose(server))
    assert wait_until(lambda: not loose(server))


def test_a_file_under_another_field_name_is_not_kept(server, web):
    assert web.post("/gradio_api/upload", files={"other": ("a.bin", b"x" * 50_000)}).json() == []
    assert wait_until(lambda: not loose(server))


def test_exports_are_bounded_in_number_size_and_time(monkeypatch):
    def waiting(shelf, addresses):
        return [shelf.take(address.rpartition("/")[2]).status_code == 200 for address in addresses]

    shelf = downloads.Downloads(most_bytes=100)
    assert waiting(shelf, [shelf.offer("a", "x") for _ in range(33)]) == [False] + [True] * 32
    assert waiting(shelf, [shelf.offer("a", "x" * size) for size in (60, 30, 20)]) == [False, True, True]
    assert waiting(shelf, [shelf.offer("a", "x" * size) for size in (1, 500)]) == [False, True]
    monkeypatch.setattr(downloads, "KEEP_SECONDS", -1)
    assert waiting(shelf, [shelf.offer("a", "x")]) == [False]


def test_visitors_who_left_are_forgotten_and_those_present_are_not(server, web, arrive):
    def sweep(seconds):
        # Gradio answers a call a moment before it lets go of it, and until then its visitor counts as present.
        wait_until(lambda: not server.app.state.sessions._pages[0]._queue.event_ids_to_events)
        server.app.state.sessions.sweep(datetime.now() + timedelta(seconds=seconds))

    present, first, *later = (arrive() for _ in range(sessions.MOST_DEPARTED + 2))
    with web.stream("GET", f"/gradio_api/heartbeat/{present.session}"):
        open_a_file(present)
        open_a_file(first)
        for visitor in later[:-1]:
            tensors_shown(visitor)
        open_a_file(later[-1])
        sweep(60)
        assert ["marmalade" in tensors_shown(visitor) for visitor in (first, later[-1])] == [False, True]
        sweep(601)
        assert ["marmalade" in tensors_shown(visitor) for visitor in (present, later[-1])] == [True, False]
