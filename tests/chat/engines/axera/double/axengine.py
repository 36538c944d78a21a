"""A stand-in for `axengine`, for tests only: it computes real transformer layers from the tensors that it is fed.

A fake .axmodel is a JSON file that names a checkpoint and lists shape groups. As on a device, nothing is kept between
runs, positions come only from `indices`, and visibility only from `mask`. Its checks and errors are the real
runtime's. The variables AXENGINE_DOUBLE_* choose the machine that it plays.
"""

import json
import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from axengine_memory import ChipSession
from ml_dtypes import bfloat16
from safetensors import safe_open

CHIP, CARD = "AxEngineExecutionProvider", "AXCLRTExecutionProvider"
FAULTS = {
    "no device": RuntimeError("Failed to initialize ax sys."),
    "old sdk": ValueError("Unsupported data type '10'."),
}


def get_available_providers():
    return [{"chip": CHIP, "card": CARD}[kind] for kind in os.environ.get("AXENGINE_DOUBLE_PROVIDERS", "chip").split()]


if not get_available_providers():
    raise ImportError("No providers found. Please make sure you have installed one of the following: ...")
print(f"[INFO] Available providers: {get_available_providers()}")


def node(name, shape, dtype=bfloat16):
    return SimpleNamespace(name=name, dtype=np.dtype(dtype), shape=list(shape))


class InferenceSession:
    def __init__(self, path, sess_options=None, providers=None, provider_options=None):
        if not isinstance(path, str):
            raise TypeError(f"Unable to load model from type '{type(path)}'")
        available = get_available_providers()
        wanted = [providers] if isinstance(providers, str) else providers or available
        provider = next((name for name in wanted if name in available), None)
        if provider is None:
            raise ValueError(f"Selected provider(s): {wanted} is(are) not available.")
        print(f"[INFO] Using provider: {provider}")
        if fault := os.environ.get("AXENGINE_DOUBLE_FAULT"):
            raise FAULTS[fault]
        card = (provider_options or [{}])[0].get("device_id", 0)
        if provider == CARD and str(card) not in os.environ.get("AXENGINE_DOUBLE_CARDS", "0").split():
            raise RuntimeError(f"Device index {card} is out of range.")
        try:
            self._spec = spec = json.loads(Path(path).read_bytes())
        except ValueError:
            raise RuntimeError("Failed to load model.") from None
        self._compute = self._layer if "layer" in spec else self._post
        self._model = load_model(spec["checkpoint"]) if "checkpoint" in spec else None
        groups = [self._layer_nodes(*item) for item in enumerate(spec["groups"])] if "layer" in spec else None
        self._groups = groups or [self._post_nodes()]
        self._sess = ChipSession(*map(len, self._groups[0]))

    def _layer_nodes(self, index, group):
        (tokens, cached), spec = group, self._spec
        hidden, width = spec["hidden"], spec["width"]
        cache_shape = (1, cached, width) if cached else (1, 1, spec["dummy_width"])
        tail_in, tail_out = (f"_{index}" if index and side in spec["suffixed"] else "" for side in ("in", "out"))
        inputs = [
            node(f"K_cache{tail_in}", cache_shape),
            node(f"V_cache{tail_in}", cache_shape),
            node(f"indices{tail_in}", (1, tokens), np.uint32),
            node(f"input{tail_in}", (1, tokens, hidden)),
            node(f"mask{tail_in}", (1, tokens, cached + tokens)),
            *(node(name, (1, tokens, 8)) for name in spec.get("extra_inputs", ())),
        ]
        sizes = {"K_cache_out": width, "V_cache_out": width, "output": hidden}
        return inputs, [node(name + tail_out, (1, tokens, size)) for name, size in sizes.items()]

    def _post_nodes(self):
        sizes = self._spec["outputs"]
        return [node("input", (1, 1, self._spec["hidden"]))], [node(name, (1, 1, sizes[name])) for name in sizes]

    def _group(self, index):
        if not 0 <= index <= len(self._groups):
            raise ValueError(f"Shape group '{index}' is out of range, total {len(self._groups)}.")
        return self._groups[index]  # an IndexError at exactly the count, as in the real one

    def get_inputs(self, shape_group=0):
        return self._group(shape_group)[0]

    def get_outputs(self, shape_group=0):
        return self._group(shape_group)[1]

    def run(self, output_names, input_feed, run_options=None, shape_group=0):
        if output_names is not None:
            raise ValueError("Only None is safe as output_names.")
        if missing := [one.name for one in self.get_inputs() if one.name not in input_feed]:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed.")
        arrays = []
        for one in self.get_inputs(shape_group):
            array = input_feed[one.name]
            assert list(array.shape) == one.shape and array.dtype == one.dtype, f"{one.name} expects {one.shape}"
            # The device reads memory as it lies, so Fortran order arrives scrambled.
            arrays.append(array.ravel("A").reshape(one.shape))
        if (switch := self._spec.get("fails_while")) and Path(switch).exists():
            raise RuntimeError("Failed to run model.")
        results = zip(self._compute(*arrays), self.get_outputs(shape_group), strict=True)
        return [result.astype(bfloat16).reshape(one.shape) for result, one in results]

    def _layer(self, keys, values, indices, hidden, mask):
        cached = mask.shape[-1] - hidden.shape[1]
        keys, values = (rows[0, :cached].astype(np.float32) if cached else None for rows in (keys, values))
        hidden, mask = hidden[0].astype(np.float32), mask[0].astype(np.float32)
        return self._model.layer(self._spec["layer"], keys, values, indices[0], hidden, mask)

    def _post(self, hidden):
        normed, logits = self._model.post(hidden[0].astype(np.float32))
        return [{"output": logits, "output_norm": normed}[name] for name in self._spec["outputs"]]


@cache
def load_model(folder):
    return Transformer(Path(folder))


class Transformer:
    """Llama, Qwen2, Qwen3 and Gemma 3 in float32, a layer at a time."""

    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_bytes())
        self.is_gemma = self.config["model_type"] == "gemma3_text"
        with safe_open(folder / "model.safetensors", "numpy") as file:
            self.weights = {name: file.get_tensor(name).astype(np.float32) for name in file.keys()}  # noqa: SIM118

    def norm(self, x, name):
        scale = self.weights[f"{name}.weight"] + self.is_gemma
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + self.config["rms_norm_eps"]) * scale

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def rotate(self, x, positions, layer):
        rope = self.config.get("rope_parameters") or self.config
        theta = (rope[self.config["layer_types"][layer]] if self.is_gemma else rope)["rope_theta"]
        half = x.shape[-1] // 2
        angles = (positions[:, None, None] * theta ** (-np.arange(half) / half)).astype(np.float32)
        first, second, cos, sin = x[..., :half], x[..., half:], np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def attend(self, layer, x, old_keys, old_values, positions, mask):
        name, count = f"model.layers.{layer}.self_attn", len(x)
        heads, shared = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        q = self.linear(x, f"{name}.q_proj").reshape(count, heads, -1)
        k = self.linear(x, f"{name}.k_proj").reshape(count, shared, -1)
        if f"{name}.q_norm.weight" in self.weights:
            q, k = self.norm(q, f"{name}.q_norm"), self.norm(k, f"{name}.k_norm")
        q, k = self.rotate(q, positions, layer), self.rotate(k, positions, layer)
        new = [
            rows.reshape(count, -1).astype(bfloat16).astype(np.float32)
            for rows in (k, self.linear(x, f"{name}.v_proj"))
        ]
        size = q.shape[-1]
        keys, values = (
            (rows if old is None else np.concatenate([old, rows])).reshape(-1, shared, 1, size).transpose(1, 2, 0, 3)
            for old, rows in zip((old_keys, old_values), new, strict=True)
        )
        queries = q.transpose(1, 0, 2).reshape(shared, heads // shared, count, size)
        scores = queries @ keys.swapaxes(-1, -2) * self.config.get("query_pre_attn_scalar", size) ** -0.5 + mask
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ values / shares.sum(-1, keepdims=True)).reshape(heads, count, size).transpose(1, 0, 2)
        return *new, self.linear(mixed.reshape(count, -1), f"{name}.o_proj")

    def mlp(self, x, name):
        gate = self.linear(x, f"{name}.gate_proj")
        # Both activations are the gate times a sigmoid, here written with tanh.
        inner = (2 / np.pi) ** 0.5 * (gate + 0.044715 * gate * gate * gate) if self.is_gemma else gate / 2
        return self.linear(gate * (1 + np.tanh(inner)) / 2 * self.linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def layer(self, layer, old_keys, old_values, positions, x, mask):
        name = f"model.layers.{layer}"
        if self.is_gemma and layer == 0:
            x = x * x.shape[-1] ** 0.5
        normed = self.norm(x, f"{name}.input_layernorm")
        keys, values, attended = self.attend(layer, normed, old_keys, old_values, positions, mask)
        if self.is_gemma:
            x = x + self.norm(attended, f"{name}.post_attention_layernorm")
            fed = self.mlp(self.norm(x, f"{name}.pre_feedforward_layernorm"), f"{name}.mlp")
            return keys, values, x + self.norm(fed, f"{name}.post_feedforward_layernorm")
        x = x + attended
        return keys, values, x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")

    def post(self, x):
        normed = self.norm(x, "model.norm")
        return normed, normed @ self.weights.get("lm_head.weight", self.weights["model.embed_tokens.weight"]).T
