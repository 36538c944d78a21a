"""Damage that leaves a file well formed, in every scheme, beside the look-alikes that healthy models have."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save, save_file

from tests.checkpoints.builders import alarms, only_alarm, raw_safetensors, write_folder, write_gguf
from tests.checkpoints.test_schemes import FIXTURES, NAMES, config_of
from tests.mock_hub import running_hub
from workbench.checkpoints import inspect_checkpoint
from workbench.cli.main import run
from workbench.errors import LimitError
from workbench.settings import Settings

GGUF_TYPES = [gguf.GGMLQuantizationType[name] for name in ("F16", "BF16", "Q8_0", "Q4_0", "Q5_1", "MXFP4")]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(0, 0.02, shape).astype(dtype)


def scanned(folder, stored, **side_files):
    return inspect_checkpoint(write_folder(folder, stored, **side_files), scan=True)


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


@pytest.mark.parametrize("name", ["layers.0.up.weight", "embed_tokens.weight"])
@pytest.mark.parametrize(("start", "length"), [(1000, 4096), (2**21 - 700, 1400), (2**20, 2**21), (2**22 - 9000, 9000)])
def test_a_hole_is_found_to_the_byte(name, start, length, tmp_path):
    values = normal(8192, 256, dtype=np.float16)
    content = values.view(np.uint8).ravel()
    content[start - 1 : start + length + 1] = 1
    content[start : start + length] = 0
    report = scanned(tmp_path, {name: values})
    only_alarm(report, "error", name, f"zeros from byte {report.tensors[0].parts[0].offset + start:,} ")


@pytest.mark.parametrize("kind", GGUF_TYPES, ids=str)
def test_a_gguf_may_pad_its_vocabulary_and_may_not_have_a_hole(kind, tmp_path):
    table = normal(1024, 256)
    table[0] = table[1000:] = 0
    path = write_gguf(tmp_path / "m.gguf", {"token_embd.weight": (gguf.quantize(table, kind), kind)})
    assert alarms(inspect_checkpoint(path, scan=True)) == []
    overwrite(path, 8192, bytes(4096))
    only_alarm(inspect_checkpoint(path, scan=True), "error", "token_embd.weight", "hole")


def test_what_healthy_models_hold_raises_no_alarm(tmp_path):
    table, dead = normal(4096, 256), normal(512, 512)
    table[1] = table[4000:] = dead[7] = 0
    spiky = normal(512) / 10
    spiky[3] = 400
    stored = {
        "wte.weight": table,
        "mlp.weight": dead,
        "fused.bias": np.concatenate([normal(512), np.zeros(512, np.float32), spiky]),
        "norm.weight": np.ones(8192, np.float32),
        "attn.bias": np.tril(np.ones((600, 600), np.float32)),
        "attn.masked_bias": np.array(-3e38, np.float32),
        "rope_freqs.weight": np.array([1, 1, 1e30], np.float32),
        "bn.running_var": np.array([1e-3, 1e-3, 1e7], np.float32),
        "identity.weight": np.eye(512, dtype=np.float32),
    }
    assert alarms(scanned(tmp_path, stored)) == []
    dead[100:132] = 0
    only_alarm(scanned(tmp_path, stored), "warning", "mlp.weight", "rows 100 to 131 are all zero")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("name", "shape", "usual"), [("norm.weight", (64,), 0.4), ("fc.weight", (64, 64), -0.02)])
def test_a_flipped_exponent_is_an_error(name, shape, usual, dtype, tmp_path):
    values = (usual * (1 + normal(*shape))).astype(dtype)
    values.reshape(-1)[5:6].view(np.uint8)[-1] ^= 0x40
    only_alarm(scanned(tmp_path, {name: values}), "error", name, "absurd magnitude")


@pytest.mark.parametrize(("name", "shape"), [("fc.bias", (2048,)), ("pruned.weight", (64, 64))])
def test_an_absurd_value_among_zeros_is_an_error(name, shape, tmp_path):
    values = np.zeros(shape, np.float32)
    values.reshape(-1)[3] = 1e38
    only_alarm(scanned(tmp_path, {name: values}), "error", name, "absurd magnitude")


def damaged_fixture(name, folder, part_of, fill):
    """The module's alarms once one of its stored parts is filled with a byte."""
    (path := folder / "model.safetensors").write_bytes((FIXTURES / f"{name}.safetensors").read_bytes())
    (folder / "config.json").write_text(json.dumps(config_of(name)))
    part = part_of(inspect_checkpoint(folder).tensor("proj.weight").parts)
    overwrite(path, part.offset, bytes([fill]) * part.size)
    return [(severity, tensor) for severity, tensor, _ in alarms(inspect_checkpoint(folder, scan=True))]


@pytest.mark.parametrize("name", NAMES)
def test_every_scheme_shows_lost_codes_and_lost_scales(name, tmp_path):
    def scale(parts):
        return next(part for part in parts[1:] if any(word in part.name for word in ("scale", "absmax", "SCB")))

    one_code = 0xFF if name.endswith(("-3", "-5", "-6", "int3-asymmetric")) else 0x55
    if name != "bnb-fp4-odd":  # it has too few codes to judge
        assert damaged_fixture(name, tmp_path, lambda parts: parts[0], one_code) == [("error", "proj.weight")]
    for fill in (0x00,) if "nested" in name else (0x00, 0xFF):  # nested scales are codes, and 0xFF is a valid one
        assert damaged_fixture(name, tmp_path, scale, fill) == [("error", "proj.weight")]


def layers_of(name, folder, part, content):
    """The alarms for three copies of a fixture's module, when the last has a part filled with a byte, or lacks it."""
    source = (FIXTURES / f"{name}.safetensors").read_bytes()
    start = 8 + int.from_bytes(source[:8], "little")
    header, data = {}, b""
    for layer in range(3):
        for key, entry in json.loads(source[8:start]).items():
            is_damaged = (layer, key) == (2, part)
            if not key.startswith("proj") or (is_damaged and content is None):
                continue
            own = source[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            header[f"layers.{layer}.{key}"] = entry | {"data_offsets": [len(data), len(data) + len(own)]}
            data += bytes([content]) * len(own) if is_damaged else own
    (folder / "model.safetensors").write_bytes(raw_safetensors(header, data))
    (folder / "config.json").write_text(json.dumps(config_of(name)))
    return alarms(inspect_checkpoint(folder, scan=True))


@pytest.mark.parametrize("name", NAMES)
def test_any_part_that_one_layer_lacks_is_an_error(name, tmp_path):
    assert layers_of(name, tmp_path, None, None) == []
    with safe_open(FIXTURES / f"{name}.safetensors", "numpy") as file:
        parts = set(file.keys()) - {"expected", "proj.weight_format"}  # which only names the usual layout
    for part in parts:
        found = layers_of(name, tmp_path, part, None)
        assert any(severity == "error" and tensor.startswith("layers.2.") for severity, tensor, _ in found), part


@pytest.mark.parametrize(
    ("name", "part", "severity", "words"),
    [
        ("awq-4", "qzeros", "error", "zero points"),
        ("gptq-4", "qzeros", "error", "zero points"),
        ("ct-int4-asymmetric", "weight_zero_point", "error", "zero points"),
        ("gptq-4-act-order", "g_idx", "warning", "first group's scale"),
        ("mlx-affine-4", "biases", "error", "Zero in 32 of the 32"),
        ("bnb-nf4-nested", "weight.nested_quant_map", "error", "Zero in 256 of the 256"),
        ("bnb-int8", "weight", "error", "All its codes"),
        ("ct-nvfp4", "weight_packed", "error", "All its codes"),
    ],
)
def test_a_part_that_is_all_zeros(name, part, severity, words, tmp_path):
    [found] = layers_of(name, tmp_path, f"proj.{part}", 0)
    assert (*found[:2], words in found[2]) == (severity, "layers.2.proj.weight", True)


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K", "IQ2_XS", "IQ4_NL", "Q1_0"])
def test_gguf_codes_that_are_all_the_same(kind, tmp_path):
    kind = gguf.GGMLQuantizationType[kind]
    blocks = np.full((8, gguf.GGML_QUANT_SIZES[kind][1]), 0xFF if kind.name == "Q1_0" else 0x22, np.uint8)
    blocks[:, :2] = np.full((8, 1), 0.01, np.float16).view(np.uint8)
    report = inspect_checkpoint(write_gguf(tmp_path / "m.gguf", {"w": (blocks, kind)}), scan=True)
    only_alarm(report, "error", "w", "All its codes")


def nvfp4_experts():
    stored = {}
    for number in range(4):
        expert = f"layers.0.experts.{number}.down"
        stored[f"{expert}.weight"] = np.random.default_rng(number).integers(0, 256, (32, 32), np.uint8)
        stored[f"{expert}.weight_scale"] = np.ones((32, 4), ml_dtypes.float8_e4m3fn)
        stored[f"{expert}.weight_scale_2"], stored[f"{expert}.input_scale"] = np.full((2, 1), 0.01, np.float32)
        stored[f"layers.{number}.attn.k_proj.weight"] = normal(8, 8)
        stored[f"layers.{number}.attn.k_proj.k_scale"], stored[f"layers.{number}.attn.v_scale"] = np.ones((2, 1), "f4")
    return stored


@pytest.mark.parametrize("value", [None, 0, np.nan, np.inf, 1e38])
@pytest.mark.parametrize(
    "scale",
    [
        *(f"layers.0.experts.2.down.{name}" for name in ("input_scale", "weight_scale_2")),
        *(f"layers.2.attn.{name}" for name in ("k_proj.k_scale", "v_scale")),
    ],
)
def test_one_scale_that_is_missing_or_unusable_among_siblings(scale, value, tmp_path):
    stored, config = nvfp4_experts(), {"quantization_config": {"quant_method": "modelopt"}}
    assert alarms(scanned(tmp_path, stored, config_json=config)) == []
    if value is None:
        del stored[scale]
    else:
        stored[scale][:] = value
    [(severity, _, message)] = alarms(scanned(tmp_path, stored, config_json=config))
    assert (severity, scale in message) == ("error", True)


def test_a_gguf_scale_that_one_layer_lacks(tmp_path):
    tensors = {f"blk.{layer}.ffn_up.weight": normal(4, 32) for layer in range(3)}
    tensors |= {f"blk.{layer}.ffn_up.scale": np.ones(1, np.float32) for layer in (0, 2)}
    only_alarm(
        inspect_checkpoint(write_gguf(tmp_path / "m.gguf", tensors)), "error", "blk.1.ffn_up", "scale is missing"
    )


def test_the_hubs_checksum_finds_what_no_value_shows(tmp_path, capsys):
    from huggingface_hub import hf_hub_download

    with running_hub(tmp_path / "home") as hub:
        hub.repos["owner/name"] = {"model.safetensors": save({"w": normal(8, 8)})}
        report = inspect_checkpoint("owner/name", scan=True, settings=Settings(cache_dir=str(tmp_path)))
        assert (alarms(report), report.to_dict()["checked"]["sha256"]) == ([], ["model.safetensors"])
        cached = report.tensors[0].parts[0].path
        hf_hub_download("owner/name", "model.safetensors", local_dir=tmp_path / "copy")
        for path in (cached, tmp_path / "copy" / cached.name):
            overwrite(path, path.stat().st_size - 4, b"\1")
        for ref in ("owner/name", cached.parent, tmp_path / "copy"):
            only_alarm(inspect_checkpoint(ref, scan=True), "error", None, "not the one that the hub gave")
    assert run(["inspect", str(write_folder(tmp_path / "own", {"w": normal(8, 8)})), "--scan"]) == 0
    assert "No SHA-256 checksum is known for model.safetensors" in capsys.readouterr().out


@pytest.mark.parametrize("patch", ["a-patch.safetensors", "patch.safetensors"])
def test_the_index_decides_between_two_copies(patch, tmp_path):
    shard = "model-00001-of-00001.safetensors"
    save_file({"a": np.ones(4, "f2"), "b": np.ones(4, "f2")}, tmp_path / shard)
    save_file({"a": np.full(4, 2, "f2")}, tmp_path / patch)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": patch, "b": shard}}))
    report = inspect_checkpoint(tmp_path, scan=True)
    only_alarm(report, "warning", "a", f"{shard} holds a stale copy")
    assert len(report.findings) == 1  # the patch is not offered as another model
    assert (report.parameters, report.tensor("a").array().tolist()) == (8, [2] * 4)


def test_a_sound_file_past_a_limit_is_not_called_damaged(tmp_path):
    write_gguf(tmp_path / "long.gguf", {}, {"text": "x" * 5000})
    save_file({"w": np.ones(1)}, tmp_path / "long.safetensors", {"text": "x" * 5000})
    (tmp_path / "keys.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 70_000) + bytes(2_000_000))
    deep = {"w": {"dtype": "U8", "shape": [1] * 17, "data_offsets": [0, 1]}}
    (tmp_path / "deep.safetensors").write_bytes(raw_safetensors(deep, b"\1"))
    for path in tmp_path.iterdir():
        with pytest.raises(LimitError, match="limit of") as refusal:
            inspect_checkpoint(path, settings=Settings(max_header_bytes=1000))
        assert "damaged" not in str(refusal.value)


def test_zeros_that_may_be_innocent_are_still_reported(tmp_path):
    table, bias = normal(30522, 64), normal(3072)
    table[:5] = 0
    stored = {"word_embeddings.weight": table, "dense.bias": bias}
    [note] = scanned(tmp_path, stored).findings
    assert (note.severity, "rows 0 to 4 are all zero" in str(note.message)) == ("info", True)
    table[15000:15032] = 0
    only_alarm(scanned(tmp_path, stored), "warning", "word_embeddings.weight", "rows 15,000 to 15,031")
    bias[300:1324] = 0
    only_alarm(scanned(tmp_path, {"dense.bias": bias}), "warning", "dense.bias", "4.1 kB of it are zeros")
