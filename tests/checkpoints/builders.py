"""Small checkpoints for the tests, written by the formats' own libraries."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

CASTS = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp8": ml_dtypes.float8_e4m3fn}


def weights():
    random = np.random.default_rng(1)
    shapes = {"embed.weight": (50, 48), "layers.0.fc.weight": (64, 64), "head.weight": (3, 7), "norm.weight": (48,)}
    return {name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def laya(source, precision):
    """The stored tensors of a variant, and the values that rounding leaves, worked out before any packing."""
    stored, rounded = {}, {}
    for name, values in source.items():
        if precision in CASTS or values.ndim < 2:
            stored[name] = values.astype(CASTS.get(precision, np.float16))
            rounded[name] = stored[name].astype(np.float32)
            continue
        pad = -values.size % 64 if precision == "int4" else 0
        groups = np.pad(values.ravel(), (0, pad)).reshape(-1, 64 if precision == "int4" else values[0].size)
        scales = np.abs(groups).max(axis=1, keepdims=True) / (7 if precision == "int4" else 127)
        scales[scales == 0] = 1
        codes = np.rint(groups / scales)
        stored[f"{name}.__scale__"] = scales.ravel().astype(np.float16)
        rounded[name] = (codes * scales.astype(np.float16)).ravel()[: values.size].reshape(values.shape)
        pairs = (codes + 8).reshape(-1, 2) if precision == "int4" else None
        stored[name] = codes.astype(np.int8).reshape(values.shape) if pairs is None else (pairs @ [16, 1]).astype("u1")
        if pad:
            stored[f"{name}.__pad__"] = np.array(pad, np.int32)
    return stored, rounded


def write_folder(folder, stored, **side_files):
    """`config_json={...}` writes config.json, and `PRECISION_txt="int4"` PRECISION.txt."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    for name, content in side_files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
    return folder


def raw_safetensors(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def write_gguf(path, tensors, metadata=(), architecture="llama", **options):
    """Each tensor is an array, or the bytes of its blocks and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in dict(metadata).items():
        adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
        adders[type(value)](key, value)
    for name, tensor in tensors.items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def alarms(report):
    return [(found.severity, found.tensor, str(found.message)) for found in report.findings if found.severity != "info"]


def only_alarm(report, severity, tensor, words):
    [found] = alarms(report)
    assert found[:2] == (severity, tensor)
    assert words in found[2]
