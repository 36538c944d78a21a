"""A visitor to the page without a browser: it sends what the page would send, to any handler, private ones too."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

import httpx


class Visitor:
    def __init__(self, http: httpx.Client, config: Mapping[str, Any]) -> None:
        """`http` has the server's address, and `config` is its answer to /config."""
        self.session = secrets.token_hex(8)
        self._http = http
        self._handlers = config["dependencies"]
        self._components = {component["id"]: component["props"] for component in config["components"]}

    def upload(self, name: str, content: bytes) -> dict[str, Any]:
        (path,) = self._http.post("/gradio_api/upload", files={"files": (name, content)}).raise_for_status().json()
        return as_file(path)

    def trigger(self, element: str, event: str, values: Mapping[str, object] | None = None) -> str:
        """Fire an element's event, and return what the server says, less timings. `values` fill inputs, by id."""
        (number,) = (number for number, props in self._components.items() if props.get("elem_id") == element)
        handler = next(one for one in self._handlers if one["backend_fn"] and [number, event] in one["targets"])
        inputs = [self._components[number] for number in handler["inputs"]]
        return self.call(handler["id"], [(values or {}).get(one.get("elem_id"), one.get("value")) for one in inputs])

    def call(self, handler: int, data: list[object]) -> str:
        call = {"fn_index": handler, "data": data, "session_hash": self.session, "event_data": {}}
        self._http.post("/gradio_api/queue/join", json=call).raise_for_status()
        stream = self._http.get("/gradio_api/queue/data", params={"session_hash": self.session}).raise_for_status()
        messages = [json.loads(line[6:]) for line in stream.text.split("\n") if line.startswith("data: ")]
        outputs = [message.get("output") or {} for message in messages]
        said = [{key: value for key, value in output.items() if "duration" not in key} for output in outputs if output]
        return json.dumps(said, ensure_ascii=False)


def as_file(path: str) -> dict[str, Any]:
    return {"path": path, "meta": {"_type": "gradio.FileData"}}
