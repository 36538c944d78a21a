"""Starts a bundle with no network, does the main job on it, and prints what came back as JSON.

python -m tests.arm.visit BUNDLE HOME [SYSTEM BOARD], inside new network and mount namespaces
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.arm.boards import BOARDS
from workbench.core.child import DEFAULT_VARIABLES

CHAT, EMBEDDER, TRAINED, INDEX = "chat.gguf", "embedder.gguf", "desk.gguf", "museum.index"
QUESTIONS = {
    CHAT: ["What is the capital of France?"],
    TRAINED: ["Two more pillows for room 612, please", "Please call me a taxi to the airport"],
    INDEX: ["Can I bring my dog?", "Who won the football yesterday?"],
}
LOGITS = """
import sys, numpy as np
from pathlib import Path
from workbench.llama.context import Context, Feed
from workbench.llama.library import library
from workbench.llama.model import Model

for path in sorted(Path(sys.argv[1]).glob("models/**/chat*.gguf")):
    model = Model(path)
    ids = model.encode("The harbour town woke slowly that morning. Fishing boats slid past the breakwater while gulls")
    context = Context(model, cells=64, threads=2)
    rows = [context.decode([Feed(0, 0, ids[:-3], len(ids) - 3)]).copy()]  # prefill and decoding have other kernels
    rows += [context.decode([Feed(0, at, [ids[at]], 1)]).copy() for at in range(len(ids) - 3, len(ids))]
    np.save(Path(sys.argv[2], path.stem), np.concatenate(rows))
print(library().describe()["features"])
"""


def use(http, server):
    while server.poll() is None:
        with suppress(httpx.TransportError):
            if http.get("/health").is_success:
                break
        time.sleep(1)
    assert server.returncode is None, "the kiosk did not start"

    def ask(model, question):
        body = {"model": model, "messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 7}
        reply = http.post("/v1/chat/completions", json=body | ({} if model == CHAT else {"max_tokens": None}))
        answer = reply.raise_for_status().json()
        return {"text": answer["choices"][0]["message"]["content"], "declined": answer.get("declined")}

    assert "gradio" in http.get("/").raise_for_status().text
    seen = {model: [ask(model, question) for question in questions] for model, questions in QUESTIONS.items()}
    vectors = http.post("/v1/embeddings", json={"model": EMBEDDER, "input": "A whale's skeleton hangs in the hall."})
    return seen | {EMBEDDER: vectors.raise_for_status().json()["data"][0]["embedding"]}


def main(bundle, home, system=None, board=None):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    environment = {"HOME": home, "PATH": os.defpath, "PATIENCE": "900"}
    start, python = [sys.executable, "-m", "workbench", "--config", f"{bundle}/workbench.yaml"], sys.executable
    if board:
        cpuinfo = Path(home, "cpuinfo")
        cores = range(os.cpu_count())
        cpuinfo.write_text("".join(f"processor\t: {n}\nFeatures\t: {BOARDS[board].features}\n\n" for n in cores))
        subprocess.run(["mount", "--bind", cpuinfo, "/proc/cpuinfo"], check=True)
        environment |= {"PATH": f"{system}/commands:{os.defpath}", "QEMU_CPU": BOARDS[board].cpu}
        start, python = ["sh", f"{bundle}/install.sh"], f"{home}/.local/share/edge-llm-workbench/venv/bin/python"
    with (
        subprocess.Popen(start, env=environment, cwd=home, stdout=sys.stderr) as server,
        httpx.Client(base_url="http://127.0.0.1:7860", timeout=900, trust_env=False) as http,
    ):
        try:
            seen = use(http, server)
        finally:
            server.terminate()
    environment |= DEFAULT_VARIABLES
    features = subprocess.check_output([python, "-c", LOGITS, bundle, home], env=environment, cwd=home, text=True)
    print(json.dumps(seen | {"features": features}))


if __name__ == "__main__":
    main(*sys.argv[1:])
