"""The system's Firefox, driven through WebDriver BiDi. Playwright needs its own build, or a newer one than Debian's."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

from tests.browser.conftest import PATIENCE_MS
from tests.support import wait_until

_CENTRE = """(() => { const found = document.querySelector(%s);
    if (!found?.checkVisibility()) return null;
    const { x, y, width, height } = found.getClientRects()[0], centre = [x + width / 2, y + height / 2];
    return found.contains(document.elementFromPoint(...centre)) && centre.map(Math.round); })()"""


class Tab:
    def __init__(self, socket):
        self._socket, self._numbers, self.errors = socket, itertools.count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]

    def _call(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(90))).get("id") != number:
            if (entry := answer["params"])["type"] == "javascript" and entry["level"] == "error":
                self.errors.append(entry["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def resize(self, width, height):
        self._call("browsingContext.setViewport", context=self._context, viewport={"width": width, "height": height})

    def open(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, code):
        target = {"context": self._context}
        result = self._call("script.evaluate", expression=f"JSON.stringify({code})", target=target, awaitPromise=False)
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map((one) => one.textContent)")

    def reach(self, selector):
        """Waits until the element is on the screen with nothing over it, and gives its centre."""
        return wait_until(lambda: self.evaluate(_CENTRE % json.dumps(selector)), PATIENCE_MS / 1000)

    def tap(self, selector):
        x, y = self.reach(selector)
        steps = [{"type": "pointerMove", "x": x, "y": y}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act(type="pointer", id="finger", parameters={"pointerType": "touch"}, actions=steps)

    def type(self, text):
        keys = text.replace("\n", "\ue006")
        steps = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._act(type="key", id="keys", actions=steps)

    def _act(self, **source):
        self._call("input.performActions", context=self._context, actions=[source])


@contextmanager
def firefox_tab(program, profile):
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    address = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port = json.loads(wait_until(lambda: address.exists() and address.read_text()))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
