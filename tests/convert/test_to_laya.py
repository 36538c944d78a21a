"""The safetensors variants: against torch's arithmetic, hand-worked bytes, and the safetensors library's reader."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from workbench.convert import quantize, to_laya
from workbench.errors import WorkbenchError

pytestmark = pytest.mark.slow


@pytest.fixture
def written(tmp_path, settings):
    def write(tensors, variant):
        save_file(tensors, tmp_path / "source.safetensors")
        (result,) = quantize(tmp_path / "source.safetensors", variant, tmp_path / variant, settings=settings)
        return load_file(result.path / "model.safetensors"), result

    return write


@pytest.fixture
def tensors(monkeypatch):
    monkeypatch.setattr(to_laya, "_SLICE", 128)  # so that these span many slices
    torch.manual_seed(0)
    return {
        "matrix": torch.randn(37, 21),
        "experts": torch.randn(2, 20, 16).bfloat16(),
        "zeros": torch.zeros(2, 64),
        "tiny": torch.full((1, 64), 1e-7),
        "bias": torch.tensor([0.3, -500.0, 460.0, 1e-4]),
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 4),
        "ids": torch.arange(70)[None],
        "mask": torch.tensor([True, False, True]),
    }


def same(found, expected):
    kind = (found.dtype, found.shape) == (expected.dtype, expected.shape)
    return kind and torch.equal(found.double(), expected.double())


@pytest.mark.parametrize(
    ("variant", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16), ("fp8", torch.float8_e4m3fn)]
)
def test_casts_equal_torchs(variant, dtype, tensors, written):
    found, result = written(tensors, variant)
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert same(found[name], tensor.to(dtype) if tensor.is_floating_point() else tensor), name
    assert any("too large for fp8" in str(warning) for warning in result.warnings) == (variant == "fp8")


@pytest.mark.parametrize("variant", ["int8", "int4"])
def test_integers_equal_whole_tensor_arithmetic_in_torch(variant, tensors, written):
    expected = {}
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or tensor.dim() < 2 or not tensor.numel():
            expected[name] = tensor.half() if tensor.is_floating_point() else tensor
            continue
        padding, top = -tensor.numel() % 64, 127 if variant == "int8" else 7
        rows = tensor.float().flatten(1)
        if variant == "int4":
            rows = torch.nn.functional.pad(rows.flatten(), (0, padding)).view(-1, 64)
        scale = torch.where(rows.any(1), rows.abs().amax(1) / top, 1)
        codes = (rows / scale[:, None]).round().to(torch.int8)
        expected[f"{name}.__scale__"] = scale.half()
        if variant == "int8":
            expected[name] = codes.view(tensor.shape)
        else:
            expected[name] = ((codes.view(-1, 2) + 8) * torch.tensor([16, 1])).sum(1).to(torch.uint8)
            expected |= {f"{name}.__pad__": torch.tensor(padding, dtype=torch.int32)} if padding else {}
    found, _ = written(tensors, variant)
    assert found.keys() == expected.keys()
    assert [name for name in expected if not same(found[name], expected[name])] == []


def test_int4_by_hand(written):
    found, _ = written({"w": torch.tensor([[14.0, -14.0, 1.0], [3.0, 5.0, -2.0]])}, "int4")
    # Scale 2; the halves 0.5, 1.5 and 2.5 round to even; the earlier value is the high nibble.
    assert found["w"].tolist() == [0xF1, 0x8A, 0xA7] + [0x88] * 29
    assert (found["w.__scale__"].tolist(), found["w.__pad__"].item()) == ([2.0], 58)


def test_the_folder_is_complete(tiny, settings, tmp_path):
    (tiny / "modeling_evil.py").touch()
    (result,) = quantize(tiny, "INT4", tmp_path / "out", settings=settings)
    assert (result.path / "PRECISION.txt").read_text() == "int4\n"
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        assert (result.path / name).read_bytes() == (tiny / name).read_bytes()
    assert not list(result.path.glob("*.py")) and not result.warnings
    assert safe_open(result.path / "model.safetensors", "pt").metadata() == {"format": "pt"}
    assert result.bits_per_weight == pytest.approx(4.25, abs=0.02)


def test_a_variant_as_the_source(tiny, settings, tmp_path):
    (int8,) = quantize(tiny, "int8", tmp_path / "8", settings=settings)
    (int4,) = quantize(int8.path, "int4", tmp_path / "4", settings=settings)
    assert "already quantized (int8)" in str(int4.warnings[0]) and int4.parameters == int8.parameters
    with pytest.raises(WorkbenchError, match="Start from the full model"):
        quantize(int4.path, "int8", tmp_path / "back", settings=settings)


def test_nan_cannot_become_an_integer(written, tmp_path):
    with pytest.raises(WorkbenchError, match="w holds NaN"):
        written({"w": torch.tensor([[1.0, torch.nan]])}, "int8")
    assert not (tmp_path / "int8").exists()
