import hashlib
import shutil

import numpy as np
import pytest

from tests.checkpoints.builders import alarms, laya, only_alarm, weights, write_folder
from workbench.checkpoints import inspect_checkpoint

FC = "layers.0.fc.weight"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "fp8", "int8", "int4"])
def test_a_variant_has_its_true_count_values_and_loss(precision, tmp_path):
    source = weights()
    stored, rounded = laya(source, precision)
    folder = write_folder(tmp_path / "variant", stored, PRECISION_txt=f"\ufeff{precision.upper()}\r\n")
    report = inspect_checkpoint(folder, scan=True, against=write_folder(tmp_path / "source", source))
    assert (report.precision, report.declared_precision, alarms(report)) == (precision, precision, [])
    assert {tensor.name: tensor.shape for tensor in report.tensors} == {k: v.shape for k, v in source.items()}
    assert report.parameters == 2400 + 4096 + 21 + 48
    for name, values in rounded.items():
        np.testing.assert_array_equal(report.tensor(name).array(), values)
    ours, theirs = (np.concatenate([side[name].ravel() for name in source]) for side in (rounded, source))
    assert report.relative_error == pytest.approx(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), rel=1e-4)
    assert report.loss.overall.cosine == pytest.approx(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    assert report.loss.overall.max_error == pytest.approx(np.abs(ours - theirs).max())
    assert report.statistics[FC].to_dict()["deviation"] == pytest.approx(rounded[FC].std())


def test_int4_puts_the_earlier_value_in_the_high_nibble_and_admits_unknown_shapes(tmp_path):
    packed = np.array([0xF1, 0x9A] + [0x88] * 30, np.uint8)
    stored = {"w": packed, "w.__scale__": np.array([0.5], np.float16), "w.__pad__": np.array(61, np.int32)}
    report = inspect_checkpoint(write_folder(tmp_path, stored))
    [tensor] = report.tensors
    assert (tensor.shape, tensor.count, tensor.array().tolist()) == (None, 3, [3.5, -3.5, 0.5])
    assert "unknown" in str(report.findings[0].message)


@pytest.mark.slow
def test_int4_shapes_come_from_the_config(tmp_path):
    config = {"model_type": "modernbert", "architectures": ["ModernBertForSequenceClassification"], "vocab_size": 50}
    config |= {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 10}
    config |= {"pad_token_id": 0, "attn_implementation": "someone/kernel"}
    shapes = {"model.embeddings.tok_embeddings.weight": (50, 48), "encoder.layers.0.mlp.Wi.weight": (20, 48)}
    stored = laya({name: np.ones(shape, np.float32) for name, shape in shapes.items()}, "int4")[0]
    report = inspect_checkpoint(write_folder(tmp_path, stored, config_json=config))
    assert ({tensor.name: tensor.shape for tensor in report.tensors}, report.findings) == (shapes, [])


@pytest.mark.parametrize(
    ("precision", "part", "value", "severity", "words"),
    [
        ("int4", FC, 0x80, "error", "impossible code"),
        ("int8", FC, -128, "error", "impossible code"),
        ("int4", f"{FC}.__scale__", np.nan, "error", "NaN or infinity in 1 of its scales"),
        ("int8", f"{FC}.__scale__", np.inf, "error", "NaN or infinity in 1 of its scales"),
        ("int4", f"{FC}.__scale__", 0, "warning", "underflowed"),
        ("fp8", FC, np.nan, "error", "NaN in 1 of"),
        ("fp16", FC, -np.inf, "error", "Infinity in 1 of"),
    ],
)
def test_a_scan_finds_one_planted_value(precision, part, value, severity, words, tmp_path):
    stored = laya(weights(), precision)[0]
    stored[part].reshape(-1)[-1] = value
    assert alarms(inspect_checkpoint(write_folder(tmp_path, stored))) == []
    only_alarm(inspect_checkpoint(tmp_path, scan=True), severity, FC, words)


@pytest.mark.parametrize(
    ("change", "tensor", "words"),
    [
        (lambda stored: stored.pop(f"{FC}.__scale__"), FC, "is missing"),
        (lambda stored: stored.pop(FC), f"{FC}.__scale__", "weight is missing"),
        (lambda stored: stored.update({f"{FC}.__scale__": np.ones(63, np.float16)}), FC, "63 where 64"),
        (lambda stored: stored["head.weight.__pad__"].fill(64), "head.weight", "0 to 63"),
    ],
)
def test_headers_show_broken_companions(change, tensor, words, tmp_path):
    stored = laya(weights(), "int4")[0]
    change(stored)
    only_alarm(inspect_checkpoint(write_folder(tmp_path, stored), scan=True), "error", tensor, words)


def test_zero_matrices_alarm_and_zero_biases_and_buffers_do_not(tmp_path):
    source = weights() | {FC: np.zeros((64, 64), np.float32), "fc.bias": np.zeros(64, np.float32)}
    stored = laya(source, "int4")[0] | {"position_ids": np.zeros((1, 8), np.int64)}
    only_alarm(inspect_checkpoint(write_folder(tmp_path, stored), scan=True), "warning", FC, "are zero")


def test_side_files_of_a_release_archive(tmp_path):
    dual = {"kind_labels": ["spam", "scam"], "scope_labels": None, "severity_labels": ["low"]}
    sides = {"config_json": {"id2label": {"1": "normal", "0": "ad"}}, "dual_config_json": dual, "PRECISION_txt": "int4"}
    folder = write_folder(tmp_path / "laya", laya(weights(), "int8")[0], **sides)
    digest = hashlib.sha256((folder / "model.safetensors").read_bytes()).hexdigest()
    lines = f"sha256:\n  {digest}  model.safetensors (9 bytes)\n  {'0' * 64}  config.json  (2 bytes)\n"
    (folder / "VERIFICATION.txt").write_text(lines)
    for kind in ("gztar", "zip"):
        report = inspect_checkpoint(shutil.make_archive(tmp_path / "release", kind, tmp_path, "laya"), scan=True)
        assert report.heads == {"binary": ["ad", "normal"], "kind": ["spam", "scam"], "severity": ["low"]}
        checksum, label = (text for _, _, text in alarms(report))
        assert "SHA-256 of config.json" in checksum
        assert "PRECISION.txt says int4, but the tensors are int8" in label
        assert report.tensor(FC).array().shape == (64, 64)
