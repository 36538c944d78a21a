"""A stand-in for `axengine`, for tests only: it computes real transformer layers from the tensors that it is fed.

A fake .axmodel is a JSON file that names a checkpoint and lists shape groups. As on a device, nothing is kept between
runs, positions come only from `indices`, and visibility only from `mask`. Its checks and errors are the real
runtime's. The variables AXENGINE_DOUBLE_* choose the machine that it plays.

At each step the logits must be near transformers' in float32, as |got - expected| / |expected - mean(expected)|. The
bound is 0.03 for tiny random models; Qwen3.5's state is float32 in most tests, since rounding it to bfloat16 takes the
error from 0.009 to 0.047. It is 0.15 for SmolLM2-135M, except on first tokens, where bfloat16 between layers alone
moves the logits by up to 0.25. Thirteen planted faults must each fail the comparison.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from axengine_encoders import encode
from axengine_layers import load_model
from axengine_memory import ChipSession
from ml_dtypes import bfloat16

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
        self._compute = self._layer if "layer" in spec else self._encode if "encoder" in spec else self._post
        self._model = load_model(spec["checkpoint"]) if "checkpoint" in spec else None
        groups = [self._layer_nodes(*item) for item in enumerate(spec["groups"])] if "layer" in spec else None
        self._groups = groups or [self._encoder_nodes() if "encoder" in spec else self._post_nodes()]
        self._sess = ChipSession(*map(len, self._groups[0]))

    def _layer_nodes(self, index, group):
        (tokens, cached), spec = group, self._spec
        hidden, width = spec["hidden"], spec["width"]
        mask, new = (1, tokens, cached + tokens), [(1, tokens, width)] * 2
        if "states" in spec:  # a recurrent layer; with `cold`, its first prefill group takes no state
            mask, new = (1, tokens), spec["states"]
            held = [(1, 1, 1)] * 2 if spec.get("cold") and tokens > 1 and not cached else new
        elif spec.get("borrows"):
            held = [(1, cached + tokens, width)] * 2
        else:
            held = [(1, cached, width) if cached else (1, 1, spec["dummy_width"])] * 2
        kept = spec.get("state_type", bfloat16)
        tail_in, tail_out = (f"_{index}" if index and side in spec["suffixed"] else "" for side in ("in", "out"))
        inputs = [
            node(f"K_cache{tail_in}", held[0], kept),
            node(f"V_cache{tail_in}", held[1], kept),
            node(f"indices{tail_in}", (spec.get("axes", 1) if tokens > 1 else 1, tokens), np.uint32),
            node(f"input{tail_in}", (1, tokens, hidden)),
            node(f"mask{tail_in}", mask),
            *(node(name + tail_in, (1, tokens, spec.get("extra_width", 8))) for name in spec.get("extra_inputs", ())),
        ]
        outputs = {"K_cache_out": (new[0], kept), "V_cache_out": (new[1], kept), "output": [(1, tokens, hidden)]}
        return inputs, [node(name + tail_out, *form) for name, form in outputs.items()]

    def _encoder_nodes(self):
        spec = self._spec
        outputs = [node(f"features_{index}", spec["rows"], spec["gives"]) for index in range(spec["count"])]
        return [node("image", spec["shape"], spec["takes"])], outputs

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
        return [result.astype(one.dtype).reshape(one.shape) for result, one in results]

    def _layer(self, keys, values, indices, *others):
        keys, values, *others = (array[0].astype(np.float32) for array in (keys, values, *others))
        return self._model.layer(self._spec["layer"], keys, values, indices, *others)

    def _encode(self, pixels):
        return encode(self._spec, pixels)

    def _post(self, hidden):
        normed, logits = self._model.post(hidden[0].astype(np.float32))
        return [{"output": logits, "output_norm": normed}[name] for name in self._spec["outputs"]]
