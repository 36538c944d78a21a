"""The first minutes: `make run` in a new clone with empty caches, until the page answers and until a first token.

python -m benchmarks.first_run [REVISION]...
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support import free_port

QUESTION = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


def wait_for(make: subprocess.Popen, method: str, url: str, **request) -> None:
    while make.poll() is None:
        with suppress(httpx.TransportError):
            if httpx.request(method, url, timeout=None, **request).is_success:
                return
        time.sleep(1)
    raise RuntimeError(f"make run ended with status {make.returncode}")


def first_run(revision: str, folder: Path) -> tuple[float, float]:
    clone, port = folder / "clone", free_port()
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", Path(__file__).parents[1], clone], check=True)
    subprocess.run(["git", "-C", clone, "checkout", "--quiet", revision], check=True)
    homes = {name: str(folder / name) for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "HF_HOME")}
    started, url = time.monotonic(), f"http://127.0.0.1:{port}"
    with subprocess.Popen(["make", "run", f"ARGS=--port {port}"], cwd=clone, env=os.environ | homes) as make:
        try:
            wait_for(make, "GET", url)
            page = time.monotonic() - started
            wait_for(make, "POST", f"{url}/v1/chat/completions", json=QUESTION)
            return page, time.monotonic() - started
        finally:
            make.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revisions", nargs="*", default=["HEAD"])
    for revision in parser.parse_args().revisions:
        with tempfile.TemporaryDirectory() as folder:
            page, token = first_run(revision, Path(folder))
        print(f"{revision}: the page after {page:.0f} s, the first token after {token:.0f} s", flush=True)


if __name__ == "__main__":
    main()
