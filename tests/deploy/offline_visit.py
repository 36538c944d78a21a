"""Run inside a network namespace: installs a bundle from a read-only mount, uses it, and prints what it saw as JSON."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from scripts.chromium import launch_chromium
from tests.deploy.tour import started, use_every_tab

URL = "http://127.0.0.1:7860"  # the namespace has ports of its own


def main(bundle, home, ip):
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    expect.set_options(timeout=90_000)
    requests = []
    subprocess.run(["mount", "--bind", "-o", "ro", bundle, bundle], check=True)
    # A new user on a new machine: an empty home, which goes with the namespace, and a Python with no packages.
    subprocess.run(["mount", "-t", "tmpfs", "home", home], check=True)
    bare = {"HOME": home, "PATH": os.defpath, "PYTHON": os.path.realpath(sys.executable), "WORKBENCH_THREADS": "1"}
    install = ["sh", Path(bundle) / "install.sh"]
    with started(install, URL, stdout=sys.stderr, env=bare, cwd=home), sync_playwright() as playwright:
        context = launch_chromium(playwright).new_context(viewport={"width": 800, "height": 480}, locale="en-US")
        context.set_default_timeout(90_000)
        context.on("request", lambda request: requests.append(request.url))
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        page = context.new_page()
        # What the content policy stops is never sent, and was wanted all the same.
        page.expose_function("blocked", lambda url: requests.append(url))
        page.add_init_script("addEventListener('securitypolicyviolation', (event) => blocked(event.blockedURI))")
        page.goto(URL)
        use_every_tab(page)
        assert not errors, errors
        seen = {"speed": page.text_content(".chat-speed b"), "text": page.locator("body").text_content()}
    seen["prefixes"] = len(list(Path(home).glob(".cache/edge-llm-workbench/prefixes/*.state")))
    print(json.dumps({"interfaces": [name for _, name in socket.if_nameindex()], "requests": requests, **seen}))


if __name__ == "__main__":
    main(*sys.argv[1:])
