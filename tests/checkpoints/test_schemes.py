"""Every decoder against what the scheme's own library decoded; fixtures/make_fixtures.py made the files."""

import ctypes
import json
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tests.checkpoints.builders import alarms, only_alarm, raw_safetensors, write_folder, write_gguf
from workbench.checkpoints import inspect_checkpoint
from workbench.checkpoints.statistics import distribution
from workbench.models.formats.ggml_types import block_of, type_name
from workbench.models.schemes import ggml
from workbench.models.stored import StoredTensor

FIXTURES = Path(__file__).parent / "fixtures"
UNDECODED = ("Q8_1", "Q8_K", "I8", "I16", "I32", "I64", "F64", "Q1_0")
NAMES = sorted(path.stem for path in FIXTURES.glob("*.safetensors"))


def config_of(name):
    with safe_open(FIXTURES / f"{name}.safetensors", "numpy") as file:
        return json.loads(file.metadata()["config"])


def edited(folder, name, change, **quantization):
    stored, config = load_file(FIXTURES / f"{name}.safetensors"), config_of(name)
    change(stored)
    next(iter(config.values())).update(quantization)
    return inspect_checkpoint(write_folder(folder, stored, config_json=config), scan=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_module_decodes_as_its_library_does(name, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(FIXTURES / f"{name}.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config_of(name)))
    report = inspect_checkpoint(tmp_path, scan=True)
    assert alarms(report) == []
    assert sorted(tensor.name for tensor in report.tensors) == ["expected", "proj.weight"]
    tensor, expected = report.tensor("proj.weight"), report.tensor("expected").array()
    expected = expected.swapaxes(1, 2) if name == "mxfp4" else expected
    assert (tensor.shape, report.parameters, report.precision) == (expected.shape, 2 * expected.size, tensor.type)
    # The expected values are float16, and bfloat16 before that for FP4.
    tolerance = {"rtol": 5e-3 if "fp4" in name else 1.5e-3, "atol": 2e-4 if name.startswith("gptq") else 1e-6}
    np.testing.assert_allclose(tensor.array(), expected, **tolerance)
    np.testing.assert_allclose(tensor.values(70, 201), expected.ravel()[70:201], **tolerance)
    tensor.decoder.chunk = 5 * tensor.decoder.unit  # chunks that start inside words and blocks
    np.testing.assert_allclose(tensor.array(), expected, **tolerance)
    assert sum(distribution(tensor).codes.values()) == expected.size


def test_negative_mlx_scales_are_in_the_fixture_that_raises_no_alarm():
    assert (load_file(FIXTURES / "mlx-affine-4.safetensors")["proj.scales"] < 0).mean() > 0.3


@pytest.mark.parametrize(
    ("name", "companion"),
    [
        ("gptq-4", "scales"),
        ("awq-4", "qzeros"),
        ("ct-int4", "weight_scale"),
        ("bnb-nf4", "weight.absmax"),
        ("bnb-int8", "SCB"),
        ("mlx-affine-4", "biases"),
        ("mxfp4", "weight_scales"),
    ],
)
def test_a_missing_or_misshapen_companion_is_named(name, companion, tmp_path):
    key = f"proj.{companion}"
    only_alarm(edited(tmp_path, name, lambda stored: stored.pop(key)), "error", "proj.weight", f"{key} is missing")
    only_alarm(
        edited(tmp_path, name, lambda stored: stored.update({key: stored[key][1:]})), "error", "proj.weight", key
    )


def test_gptq_labels_are_checked_against_the_data(tmp_path):
    only_alarm(edited(tmp_path, "gptq_v2-4-sym", len, format="gptq"), "warning", "proj.weight", "those of gptq_v2")
    only_alarm(edited(tmp_path, "gptq-4", len, bits=8), "warning", "proj.weight", "bits = 8")
    report = edited(tmp_path, "gptq-4-act-order", lambda stored: stored["proj.g_idx"].fill(9))
    only_alarm(report, "error", "proj.weight", "group that does not exist")


@pytest.mark.parametrize("label", [{"quant_method": "exl9"}, {"format": "marlin"}])
def test_an_unknown_scheme_lists_its_stored_tensors(label, tmp_path):
    report = edited(tmp_path, "gptq-4", len, **label)
    assert (report.precision, report.parameters_exact) == ("unknown", False)
    assert {"proj.qweight", "proj.qzeros", "proj.scales"} < {tensor.name for tensor in report.tensors}
    assert "Unknown quantization scheme" in alarms(report)[0][2]


@pytest.mark.parametrize("kind", [kind for kind in gguf.GGMLQuantizationType if kind.name not in UNDECODED], ids=str)
def test_gguf_blocks_decode_as_the_package_does_whole(kind, tmp_path):
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (6, 512 // block * size), np.uint8)
    tensor = inspect_checkpoint(write_gguf(tmp_path / "m.gguf", {"w": (blocks, kind)})).tensor("w")
    tensor.decoder.chunk = 768
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tensor.array(), gguf.dequantize(blocks, kind))
    codes = distribution(tensor).codes
    if codes:  # random bytes use the whole range, and nothing outside it
        assert sum(codes.values()) == 6 * 512
        assert sum(map(bool, codes.values())) == len(codes)


@pytest.fixture(scope="module")
def libggml():
    package = Path(pytest.importorskip("llama_cpp").__file__).parent
    library = ctypes.CDLL(str(next(package.glob("lib/libggml-base.*"))))
    library.ggml_type_name.restype = ctypes.c_char_p
    return library


def test_every_type_of_llama_cpp_is_known_and_can_be_decoded(libggml, llama_source):
    header = (llama_source / "ggml/include/ggml.h").read_text()
    types = dict(re.findall(r"^ +GGML_TYPE_(\w+) += (\d+),", header, re.MULTILINE))
    assert int(types.pop("COUNT")) >= 44
    for name, number in types.items():
        block = (libggml.ggml_blck_size(int(number)), libggml.ggml_type_size(int(number)))
        assert (type_name(int(number)), block_of(name), ggml.can_decode(name)) == (name, block, True)


@pytest.mark.parametrize("kind", ["q1_0", "q2_0", "q8_K", "f8_e4m3"])
def test_types_that_the_gguf_package_lacks_decode_as_in_llama_cpp(kind, libggml, tmp_path):
    count, size = block_of(kind.upper())
    blocks, expected = np.random.default_rng(0).integers(0, 256, 1024 // count * size, np.uint8), np.empty(1024, "f4")
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (blocks, expected))
    getattr(libggml, f"dequantize_row_{kind}")(*pointers, ctypes.c_int64(1024))
    (tmp_path / "blocks").write_bytes(blocks)
    tensor = ggml.tensor(StoredTensor("w", kind.upper(), (1024,), "blocks", tmp_path / "blocks", 0, blocks.size))
    np.testing.assert_array_equal(tensor.array(), expected)
    assert sum(distribution(tensor).codes.values()) == 1024


@pytest.mark.parametrize(
    "name", ["ct-int4", "ct-int4-asymmetric", "ct-int8", "ct-fp8-channel", "ct-fp8-tensor", "ct-nvfp4"]
)
def test_stacked_experts_decode_as_each_does_alone(name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config_of(name)))
    (path := tmp_path / "model.safetensors").write_bytes((FIXTURES / f"{name}.safetensors").read_bytes())
    alone = inspect_checkpoint(tmp_path).tensor("proj.weight")
    first, header, data = alone.array(), {}, b""
    for part in alone.parts:  # the second expert's values are doubled, through one of its scales
        doubles = part.name.endswith("weight_scale") and name != "ct-nvfp4"
        factor = 2 if doubles else 0.5 if part.name.endswith("global_scale") else 1
        content = part.array().tobytes() + (part.array() * factor).astype(part.array().dtype).tobytes()
        offsets, data = [len(data), len(data) + len(content)], data + content
        header[part.name] = {"dtype": part.dtype, "shape": [2, *part.shape], "data_offsets": offsets}
    path.write_bytes(raw_safetensors(header, data))
    report = inspect_checkpoint(tmp_path, scan=True)
    assert (alarms(report), report.precision, report.parameters) == ([], alone.type, 2 * first.size)
    np.testing.assert_allclose(report.tensor("proj.weight").array(), [first, 2 * first], rtol=1e-6)
