"""A server on loopback that answers as each test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def usage(prompt, completion, **more):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}}


class Exchange(BaseHTTPRequestHandler):
    """What a test's `answer(exchange)` talks through."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = None
        self.server.seen.append(self)
        self.server.listing(self)

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.streaming = False
        self.server.seen.append(self)
        with suppress(ConnectionError):
            self.server.answer(self)
        self.close_connection = True

    def respond(self, status, body, **headers):
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        kind = "text/html" if isinstance(body, str) else "application/json"
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def send(self, *events):
        """Objects go as events, and bytes as they are."""
        if not self.streaming:
            self.streaming = True
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
        for event in events:
            data = event if isinstance(event, bytes) else f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def finish_with(self, *events):
        self.send(*events, b"data: [DONE]\n\n", b"")

    def wait_for_hang_up(self):
        with suppress(ConnectionError):
            self.rfile.read(1)
        self.server.hung_up.set()

    def log_message(self, *_):
        pass


@contextmanager
def scripted_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen, server.hung_up = [], threading.Event()
        server.prefix, server.cards = "/v1", [{"id": "first"}, {"id": "second:latest"}]
        server.listing = lambda exchange: (
            exchange.respond(200, {"data": server.cards})
            if exchange.path.partition("?")[0] == f"{server.prefix}/models"
            else exchange.respond(404, {"detail": "Not Found"})
        )
        server.answer = lambda exchange: exchange.finish_with(delta(content="Hi"), delta("stop"), usage(9, 2))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
