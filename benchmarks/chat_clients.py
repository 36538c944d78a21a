"""The clients that benchmarks/load.py chats with. Each can tell a wrong reply from its own."""

import base64
import io
import itertools
import json
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import httpx
import jsonschema
from PIL import Image

from benchmarks.faults import client_of, completion, texts
from benchmarks.servers import Running

# One for each client. Its prompt repeats the word, so the model does too, and any other of these is a crossed reply.
WORDS = (
    *("apple", "river", "stone", "cloud", "tiger", "lemon", "piano", "glass", "horse", "bread", "chair", "ocean"),
    *("maple", "robot", "candle", "garden", "silver", "window", "rabbit", "pepper", "castle", "violin", "butter"),
    *("planet", "monkey", "hammer", "circle", "forest", "orange", "pencil", "winter", "dragon"),
)
COLOURS = ("red", "blue")
Tally = Counter[str]
Ask = Callable[[httpx.Client, int], str]
"""Sends the request of this number, and says how it went. What went wrong starts with FAILED."""


def keep_asking(server: Running, ask: Ask, deadline: float) -> Tally:
    """Asks once at the least."""
    tally: Tally = Counter()
    with client_of(server) as http:
        while not tally or time.monotonic() < deadline:
            try:
                tally[ask(http, tally.total())] += 1
            except httpx.HTTPStatusError as error:
                tally[f"FAILED with {error.response.status_code}"] += 1
    return tally


def ask_for_text(word: str, hangs_up: bool, http: httpx.Client, number: int) -> str:
    with completion(http, f"{number}:" + f" {word}" * 8, max_tokens=200 if hangs_up else 24) as response:
        said = set("".join(itertools.islice(texts(response.raise_for_status()), 3 if hangs_up else None)).split())
    if "ERROR" in said or said & (set(WORDS) - {word}):
        return "FAILED with an error event" if "ERROR" in said else "FAILED as crossed"
    return ("hung up" if hangs_up else "whole") + ("" if word in said else ", without its word")


def ask_for_json(word: str, http: httpx.Client, number: int) -> str:
    """No two requests have the same schema, so each is compiled, and another's reply cannot validate."""
    fields = {word: {"type": "integer", "minimum": number, "maximum": number + 9}, "ripe": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    form = {"type": "json_schema", "json_schema": {"name": word, "schema": schema}}
    said = _chat(http, f"Describe the {word}.", response_format=form, temperature=1, max_tokens=64)
    try:
        jsonschema.validate(json.loads(said), schema)
    except (ValueError, jsonschema.ValidationError):
        return "FAILED to follow its schema"
    return "JSON"


def hold_conversation(word: str, http: httpx.Client, number: int) -> str:
    """A paste of up to 600 words, and a follow-up."""
    messages = [{"role": "user", "content": f"{number}:" + f" {word}" * (20, 300, 600)[number % 3]}]
    for _ in range(2):
        reply = http.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 16}).raise_for_status()
        messages += [reply.json()["choices"][0]["message"], {"role": "user", "content": "Go on."}]
    return "conversations"


def ask_for_vector(model: str, http: httpx.Client, number: int) -> str:
    time.sleep(10)
    http.post("/v1/embeddings", json={"model": model, "input": f"Text number {number}"}).raise_for_status()
    return "vectors"


def ask_about_picture(model: str, colour: str, http: httpx.Client, number: int) -> str:
    """Every picture has the same size and differs in a pixel, so each is encoded."""
    picture, file = Image.new("RGB", (320, 240), colour), io.BytesIO()
    picture.putpixel((number % 320, number // 320 % 240), (255, 255, 255))
    picture.save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What colour is this?"}]
    said = _chat(http, content, model=model, temperature=0, max_tokens=12).lower()
    if any(other in said for other in COLOURS if other != colour):
        return "FAILED with another's picture"
    return "pictures" + ("" if colour in said else ", without their colour")


def _chat(http: httpx.Client, content: object, **options: Any) -> str:
    response = http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": content}], **options})
    return str(response.raise_for_status().json()["choices"][0]["message"]["content"])
