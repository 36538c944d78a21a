"""The double's layer graphs: each family's arithmetic in float32, a layer at a time."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from safetensors import safe_open


@cache
def load_model(folder):
    config = json.loads((Path(folder) / "config.json").read_bytes())
    config = config.get("text_config", config)
    with safe_open(Path(folder) / "model.safetensors", "numpy") as file:
        names = [name for name in file.keys() if not re.search(r"\bvis(ion|ual)", name)]  # noqa: SIM118
        weights = {text_name(name): file.get_tensor(name).astype(np.float32) for name in names}
    family = {"gemma3_text": Gemma3, "gemma4_text": Gemma4, "qwen3_5_text": Qwen35}
    return family.get(config["model_type"], Transformer)(config, weights)


def text_name(name):
    """A tensor's name as it would be in a model without vision."""
    return re.sub(r".*(?=lm_head)", "", re.sub(r".*(text|language)_model\.(model\.)?", "model.", name))


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def rounded(x):
    return x.astype(bfloat16).astype(np.float32)


class Transformer:
    """Llama, Qwen2, Qwen3 and Qwen3-VL's language model."""

    norm_offset = 0

    def __init__(self, config, weights):
        self.config, self.weights = config, weights

    def unit(self, x):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + self.config["rms_norm_eps"])

    def norm(self, x, name):
        return self.unit(x) * (self.weights[f"{name}.weight"] + self.norm_offset)

    def linear(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def activate(self, x):
        return x * sigmoid(x)

    def rope(self, layer):
        return self.config.get("rope_parameters") or self.config

    def rotate(self, x, positions, layer):
        """`positions` has one row, or M-RoPE's three, which the frequencies take in turns."""
        rope, half = self.rope(layer), x.shape[-1] // 2
        turning = int(half * rope.get("partial_rotary_factor", 1))
        half = half if rope.get("rope_type") == "proportional" else turning
        pairs = np.arange(half)
        axes = np.zeros(half, int)
        if len(positions) == 3:
            axes = np.where(pairs < 3 * np.array(rope["mrope_section"])[pairs % 3], pairs % 3, 0)
        speeds = rope["rope_theta"] ** (-pairs / half) * (pairs < turning)
        angles = (positions[axes].T * speeds).astype(np.float32)[:, None]
        first, second, cos, sin = x[..., :half], x[..., half : 2 * half], np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin, x[..., 2 * half :]], -1)

    def heads(self, x, name, count):
        x = x.reshape(len(x), count, -1)
        return self.norm(x, name) if f"{name}.weight" in self.weights else x

    def new_rows(self, layer, x, positions):
        name, shared = f"model.layers.{layer}.self_attn", self.config["num_key_value_heads"]
        keys = self.rotate(self.heads(self.linear(x, f"{name}.k_proj"), f"{name}.k_norm", shared), positions, layer)
        return rounded(keys.reshape(len(x), -1)), rounded(self.linear(x, f"{name}.v_proj"))

    def score_scale(self, size):
        return self.config.get("query_pre_attn_scalar", size) ** -0.5

    def mix(self, layer, queries, keys, values, positions, mask):
        heads, shared = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        queries = self.rotate(self.heads(queries, f"model.layers.{layer}.self_attn.q_norm", heads), positions, layer)
        count, _, size = queries.shape
        keys, values = (rows.reshape(-1, shared, 1, size).transpose(1, 2, 0, 3) for rows in (keys, values))
        queries = queries.transpose(1, 0, 2).reshape(shared, heads // shared, count, size)
        scores = queries @ keys.swapaxes(-1, -2) * self.score_scale(size) + mask
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ values / shares.sum(-1, keepdims=True)).reshape(heads, count, size)
        return mixed.transpose(1, 0, 2).reshape(count, -1)

    def gated_queries(self, x, name):
        return self.linear(x, name), 1

    def attend(self, layer, x, old_keys, old_values, positions, mask):
        name, cached = f"model.layers.{layer}.self_attn", mask.shape[-1] - len(x)
        new = self.new_rows(layer, x, positions)
        both = (
            np.concatenate([old[:cached], rows]) if cached else rows
            for old, rows in zip((old_keys, old_values), new, strict=True)
        )
        queries, gate = self.gated_queries(x, f"{name}.q_proj")
        return *new, self.linear(self.mix(layer, queries, *both, positions, mask) * gate, f"{name}.o_proj")

    def mlp(self, x, name):
        gate = self.activate(self.linear(x, f"{name}.gate_proj"))
        return self.linear(gate * self.linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def layer(self, layer, old_keys, old_values, positions, x, mask):
        name = f"model.layers.{layer}"
        normed = self.norm(x, f"{name}.input_layernorm")
        keys, values, attended = self.attend(layer, normed, old_keys, old_values, positions, mask)
        x = x + attended
        return keys, values, x + self.mlp(self.norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")

    def post(self, x):
        normed = self.norm(x, "model.norm")
        return normed, normed @ self.weights.get("lm_head.weight", self.weights["model.embed_tokens.weight"]).T


class Gemma(Transformer):
    def activate(self, x):
        return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))) / 2

    def rope(self, layer):
        return self.config["rope_parameters"][self.config["layer_types"][layer]]

    def layer(self, layer, old_keys, old_values, positions, x, mask):
        name = f"model.layers.{layer}"
        normed = self.norm(x, f"{name}.input_layernorm")
        keys, values, attended = self.attend(layer, normed, old_keys, old_values, positions, mask)
        x = x + self.norm(attended, f"{name}.post_attention_layernorm")
        fed = self.mlp(self.norm(x, f"{name}.pre_feedforward_layernorm"), f"{name}.mlp")
        return keys, values, x + self.norm(fed, f"{name}.post_feedforward_layernorm")


class Gemma3(Gemma):
    norm_offset = 1

    def layer(self, layer, old_keys, old_values, positions, x, mask):
        return super().layer(layer, old_keys, old_values, positions, x if layer else x * x.shape[-1] ** 0.5, mask)


class Gemma4(Gemma):
    def score_scale(self, size):
        return 1

    def new_rows(self, layer, x, positions):
        keys, _ = super().new_rows(layer, x, positions)
        values = self.linear(x, f"model.layers.{layer}.self_attn.v_proj")
        values = self.unit(values.reshape(len(x), self.config["num_key_value_heads"], -1))
        return keys, rounded(values.reshape(len(x), -1))

    def attend(self, layer, x, old_keys, old_values, positions, mask):
        name = f"model.layers.{layer}.self_attn"
        if layer < self.config["num_hidden_layers"] - self.config["num_kv_shared_layers"]:
            return super().attend(layer, x, old_keys, old_values, positions, mask)
        mixed = self.mix(layer, self.linear(x, f"{name}.q_proj"), old_keys, old_values, positions, mask)
        useless = np.full((len(x), old_keys.shape[-1]), np.nan)  # so that a host which keeps them is found out
        return useless, useless, self.linear(mixed, f"{name}.o_proj")

    def layer(self, layer, old_keys, old_values, positions, x, mask, own_input):
        name = f"model.layers.{layer}"
        keys, values, x = super().layer(layer, old_keys, old_values, positions, x, mask)
        gated = self.activate(self.linear(x, f"{name}.per_layer_input_gate")) * own_input
        x = x + self.norm(self.linear(gated, f"{name}.per_layer_projection"), f"{name}.post_per_layer_input_norm")
        return keys, values, x * self.weights[f"{name}.layer_scalar"]


class Qwen35(Transformer):
    norm_offset = 1

    def gated_queries(self, x, name):
        both = self.linear(x, name).reshape(len(x), self.config["num_attention_heads"], 2, -1)
        return both[:, :, 0].reshape(len(x), -1), sigmoid(both[:, :, 1].reshape(len(x), -1))

    def attend(self, layer, x, old_keys, old_values, positions, mask):
        if self.config["layer_types"][layer] == "full_attention":
            return super().attend(layer, x, old_keys, old_values, positions, mask)
        return self.recur(f"model.layers.{layer}.linear_attn", x, old_keys, old_values, mask.ravel())

    def recur(self, name, x, recent, memory, is_token):
        """The gated delta rule. The two states are the convolution's last inputs and each head's memory."""
        config, weights, count = self.config, self.weights, len(x)
        assert set(is_token) <= {0, 1}, "a recurrent layer's mask is 1 or 0"
        kernel = weights[f"{name}.conv1d.weight"][:, 0].T
        heads, key_size = config["linear_num_value_heads"], config["linear_key_head_dim"]
        if recent.size == 1:  # the dummies of a group that starts from nothing
            recent = np.zeros((len(kernel) - 1, kernel.shape[1]), np.float32)
            memory = np.zeros((heads, key_size, config["linear_value_head_dim"]), np.float32)
        stream = np.concatenate([recent, self.linear(x, f"{name}.in_proj_qkv")])
        mixed = self.activate(sum(stream[shift : shift + count] * taps for shift, taps in enumerate(kernel)))
        width = config["linear_num_key_heads"] * key_size
        queries, keys = (part.reshape(count, -1, key_size) for part in (mixed[:, :width], mixed[:, width : 2 * width]))
        queries, keys = (
            np.repeat(part / np.sqrt((part * part).sum(-1, keepdims=True) + 1e-6), heads // part.shape[1], 1)
            for part in (queries, keys)
        )
        values = mixed[:, 2 * width :].reshape(count, heads, -1)
        strength = sigmoid(self.linear(x, f"{name}.in_proj_b"))
        pace = np.logaddexp(0, self.linear(x, f"{name}.in_proj_a") + weights[f"{name}.dt_bias"])
        kept = np.exp(-np.exp(weights[f"{name}.A_log"]) * pace)
        read = np.zeros_like(values)
        for at in np.flatnonzero(is_token):
            memory = memory * kept[at, :, None, None]
            surprise = values[at] - (keys[at, :, None] @ memory)[:, 0]
            memory = memory + keys[at, :, :, None] * (surprise * strength[at, :, None])[:, None]
            read[at] = (queries[at, :, None] @ memory)[:, 0] * key_size**-0.5
        read = (self.unit(read) * weights[f"{name}.norm.weight"]).reshape(count, -1)
        output = self.linear(read * self.activate(self.linear(x, f"{name}.in_proj_z")), f"{name}.out_proj")
        return stream[int(is_token.sum()) :][: len(recent)], memory, output
