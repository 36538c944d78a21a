"""Writing a `tokenizer.txt` in each form that Axera's exporter writes, from a real vocabulary."""

import json
import struct
from base64 import b64encode
from dataclasses import dataclass, field

from tests.engines.axera.builds import edit_json, write_build

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {byte: byte for byte in _PRINTABLE} | dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))


@dataclass
class Vocabulary:
    tokens: list
    specials: list
    stops: list
    merges: list = field(default_factory=list)
    scores: list = field(default_factory=list)
    kinds: list = field(default_factory=list)

    @classmethod
    def of_folder(cls, folder):
        saved = json.loads((folder / "tokenizer.json").read_bytes())
        ids = saved["model"]["vocab"] | {added["content"]: added["id"] for added in saved["added_tokens"]}
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in saved["model"]["merges"]]
        specials = [added["id"] for added in saved["added_tokens"]]
        return cls(sorted(ids, key=ids.get), specials, [ids["<|im_end|>"]], merges)

    @classmethod
    def of_gguf(cls, path):
        content = path.read_bytes()
        tokens, kinds, merges, scores = (_array(content, key) for key in ("tokens", "token_type", "merges", "scores"))
        specials = [token for token, kind in enumerate(kinds) if kind in (3, 4)]
        pairs = [(merge[: merge.index(" ", 1)], merge[merge.index(" ", 1) + 1 :]) for merge in merges]
        return cls(tokens, specials, specials[:1], pairs, scores, kinds)

    def export(self, form):
        size = str(len(self.tokens))
        if form == "BPE":
            number, size = 3, f"{size} {len(self.merges) + 1}"
            lines = [*self.tokens, "#version: 0.2", *map(" ".join, self.merges)]
        elif form == "BPE in base64":
            number, size = 3, f"{size} {len(self.merges)}"
            lines = [f"b64:{_base64(token)}" for token in self.tokens]
            lines += [f"b64:{_base64(left)} b64:{_base64(right)}" for left, right in self.merges]
        elif form == "tiktoken":
            number = 1
            lines = [b64encode(token.translate(_BYTES).encode("latin-1")).decode() for token in self.tokens]
        else:
            number, rows = 0, zip(self.tokens, self.scores, self.kinds, strict=True)
            lines = [f"{_base64(token.replace('▁', ' '))} {score} {kind}" for token, score, kind in rows]
        ids = "".join(f"{token} " for token in [*self.specials, *self.stops])
        heading = [f"430 {number}", f"{len(self.specials)} {len(self.stops)} 0", ids, size]
        return "\n".join([*heading, *lines, ""]).encode()


def write_package(root, checkpoint, tokenizer_type="SmolLM2", form="BPE", **options):
    """As Axera publishes one: no Hugging Face file at all."""
    write_build(root, checkpoint, layout="axllm", **options)
    (root / "tokenizer.txt").unlink()
    (root / "model_tokenizer.txt").write_bytes(Vocabulary.of_folder(checkpoint).export(form))
    edit_json(root / "config.json", tokenizer_type=tokenizer_type, url_tokenizer_model="model_tokenizer.txt")
    return root


def _base64(text):
    return b64encode(text.encode()).decode()


def _array(content, key):
    """One of a GGUF's lists. The gguf package takes many seconds to read a large vocabulary."""
    _, found, rest = content.partition(f"tokenizer.ggml.{key}".encode() + struct.pack("<I", 9))
    if not found:
        return []
    (kind, count), at, texts = struct.unpack_from("<IQ", rest), 12, []
    if kind != 8:
        return struct.unpack_from(f"<{count}{'f' if kind == 6 else 'i'}", rest, at)
    for _ in range(count):
        start, at = at + 8, at + 8 + int.from_bytes(rest[at : at + 8], "little")
        texts.append(rest[start:at].decode())
    return texts
