"""Starting the workbench and llama-server on loopback, and timing streamed replies from either."""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from tests.support import free_port


@dataclass(frozen=True)
class Timed:
    text: str
    first_token_seconds: float
    seconds: float
    prompt_tokens: int
    completion_tokens: int

    @property
    def decode_rate(self) -> float:
        return (self.completion_tokens - 1) / (self.seconds - self.first_token_seconds)


@dataclass(frozen=True)
class Running:
    port: int
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def engine(self) -> psutil.Process:
        """The process that holds the model."""
        return max([self.process, *self.process.children()], key=_runs_llama_cpp)

    def chat(self, messages: Sequence[Mapping[str, str]], **options: Any) -> Timed:
        """The client is bare http.client, since it shares the cores with the server."""
        body = {"messages": messages, "stream": True, "stream_options": {"include_usage": True}, **options}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        started, first, text, usage = time.perf_counter(), 0.0, "", {}
        connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
        for line in connection.getresponse():
            if line.startswith(b"data: {"):
                chunk = json.loads(line[6:])
                usage = chunk.get("usage") or usage
                if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                    first, text = first or time.perf_counter(), text + piece
        ended = time.perf_counter()
        connection.close()
        return Timed(text, first - started, ended - started, usage["prompt_tokens"], usage["completion_tokens"])

    def hang_up_after(self, seconds: float, messages: Sequence[Mapping[str, str]]) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        body = json.dumps({"messages": messages, "stream": True})
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        time.sleep(seconds)
        connection.close()

    def is_healthy(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with suppress(OSError):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False


def _runs_llama_cpp(process: psutil.Process) -> bool:
    return any("libllama" in region.path for region in process.memory_maps())


@contextmanager
def running(command: Sequence[object], env: Mapping[str, str] | None = None) -> Iterator[Running]:
    port = free_port()
    arguments = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server = Running(port, psutil.Process(process.pid))
            while not server.is_healthy():
                if process.poll() is not None:
                    raise RuntimeError(f"{arguments} ended with status {process.returncode}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def workbench_command(model: object) -> list[object]:
    return [sys.executable, "-m", "workbench", "serve", "--model", model]
