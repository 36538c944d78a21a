import io
import json
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support import ROOT, SMALL_MODEL, free_port, wait_until
from workbench.cli.main import run

pytestmark = pytest.mark.slow


def test_one_shot_json(small_gguf, capsys):
    assert (
        run(
            [
                "chat",
                "What is the capital of France?",
                "--model",
                str(small_gguf),
                "--temperature",
                "0",
                "--max-tokens",
                "8",
                "--json",
            ]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert "Paris" in result["text"]
    assert [result[key] for key in ("finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens")] == [
        "length",
        37,
        0,
        8,
    ]


def test_interactive_chat_remembers_and_survives_a_refusal(small_gguf, capsys, monkeypatch):
    lines = ["My name is Ada.", "word " * 500, "What is my name?", "/exit"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    assert (
        run(["chat", "--model", str(small_gguf), "--temperature", "0", "--max-tokens", "12", "--context", "256"]) == 0
    )
    printed = capsys.readouterr()
    assert "Ada" in printed.out.splitlines()[-1]
    assert "context of 256" in printed.err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["chat", "hi", "--model", "/no/such.gguf"], "/no/such.gguf"),
        (["chat", "hi", "--temperature", "9"], "temperature"),
        (["chat", "hi", "--max-tokens", "many"], "--max-tokens"),
        (["--port", "99999"], "port"),
        (["--profile", "secret"], "profile"),
        (["--host", "0.0.0.0", "--profile", "local"], "--api-key"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_a_refusal_is_one_line_and_status_2(arguments, named, capsys):
    assert run(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run(
            [sys.executable, "-m", "workbench", "--port", port], capture_output=True, text=True, cwd=ROOT
        )
    assert result.returncode == 2
    assert (
        result.stderr
        == f"error: Port {port} is already in use. Stop what is using it, or choose another with --port.\n"
    )


def test_the_server_names_its_profile_logs_no_secret_and_leaves_nothing_on_sigterm(small_gguf):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "workbench",
        "--port",
        str(port),
        "--model",
        SMALL_MODEL,
        "--api-key",
        "open-sesame",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            while "local profile" not in (line := server.stderr.readline()):
                assert line
            client = httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer open-sesame"}, timeout=120
            )
            wait_until(lambda: client.get("/health").status_code == 200)
            process = psutil.Process(server.pid)
            children = process.children(recursive=True)
            loaded = [region.path for member in (process, *children) for region in member.memory_maps()]
            with client.stream("POST", "/generate", json={"prompt": "private words", "ignore_eos": True}) as response:
                server.terminate()
                assert "unloaded" in response.read().decode()
            log = server.stderr.read()
            assert server.wait() == 0
        finally:
            server.kill()
    assert not any("torch" in path or "pandas" in path for path in loaded)
    assert children
    assert not any(child.is_running() for child in children)
    assert not any(text in log for text in ("open-sesame", "private words", "Traceback"))
