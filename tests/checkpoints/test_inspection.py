"""Real models, other formats' references, the hub, Axera folders and the command."""

import csv
import json
import shutil

import numpy as np
import pytest

from tests.checkpoints.builders import alarms, laya, only_alarm, weights, write_folder, write_gguf
from tests.checkpoints.test_schemes import edited
from tests.support import SMALL_MODEL
from workbench.checkpoints import inspect_checkpoint
from workbench.cli.main import run
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub


def test_a_real_gguf_is_healthy_and_close_to_its_source(small_gguf, small_checkpoint):
    report = inspect_checkpoint(small_gguf, scan=True, against=small_checkpoint)
    assert (report.precision, report.parameters, report.context, alarms(report)) == ("Q8_0", 134_515_008, 8192, [])
    assert (len(report.loss.tensors), report.loss.unmatched) == (272, [])
    assert 0.004 < report.relative_error < report.loss.worst()[0][1].relative_error < 0.012
    assert "<|im_start|>" in report.chat_template


RAMP = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.mark.parametrize(
    ("architecture", "source", "name", "stored"),
    [
        ("llama", {"model.layers.0.self_attn.q_proj.weight": RAMP}, "attn_q", RAMP[[0, 2, 1, 3, 4, 6, 5, 7]]),
        ("llama", {"model.layers.0.self_attn.k_proj.weight": RAMP}, "attn_k", RAMP[[0, 4, 1, 5, 2, 6, 3, 7]]),
        ("qwen2", {"model.layers.0.self_attn.q_proj.weight": RAMP}, "attn_q", RAMP),
        ("gemma3", {"model.layers.0.input_layernorm.weight": RAMP[0]}, "attn_norm", RAMP[0] + 1),
        ("gpt2", {"h.0.mlp.c_fc.weight": RAMP}, "ffn_up", RAMP.T.copy()),
        (
            "qwen3moe",
            {f"model.layers.0.mlp.experts.{number}.up_proj.weight": RAMP + number for number in (0, 1)},
            "ffn_up_exps",
            np.stack([RAMP, RAMP + 1]),
        ),
    ],
)
def test_ggufs_rewrites_are_undone_in_both_directions(architecture, source, name, stored, tmp_path):
    keys = {"block_count": 1, "attention.head_count": 2, "attention.head_count_kv": 1}
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    path = write_gguf(tmp_path / "m.gguf", {f"blk.0.{name}.weight": stored}, metadata, architecture)
    folder = write_folder(tmp_path / "source", source)
    for own, other in ((path, folder), (folder, path)):
        loss = inspect_checkpoint(own, against=other).loss
        assert (loss.relative_error, loss.overall.count, loss.unmatched) == (0, stored.size, [])


def test_what_cannot_be_matched_is_listed(tmp_path):
    source = weights()
    changed = {f"model.{name}": values for name, values in source.items() if name != "norm.weight"}
    changed |= {"model.head.weight": source["head.weight"].T.copy(), "extra": RAMP}
    changed["model.embed.weight"] = source["embed.weight"] * np.nan
    own, other = write_folder(tmp_path / "own", changed), write_folder(tmp_path / "other", source)
    loss = inspect_checkpoint(own, against=other).loss
    assert list(loss.tensors) == ["model.layers.0.fc.weight"]
    assert sorted(name for name, _ in loss.unmatched) == [
        "extra",
        "model.embed.weight",
        "model.head.weight",
        "norm.weight",
    ]
    with pytest.raises(WorkbenchError, match="No tensor can be matched"):
        inspect_checkpoint(write_folder(own, {"extra": RAMP}), against=other)


def test_awq_is_said_to_mislead(tmp_path):
    edited(tmp_path, "awq-4", len)
    assert "overstate" in str(inspect_checkpoint(tmp_path, against=tmp_path).loss.notes[0])


def test_a_hub_id_reads_headers_by_range_and_downloads_nothing(monkeypatch):
    monkeypatch.setattr(Hub, "cached", lambda *_: None)
    monkeypatch.setattr(Hub, "fetch", lambda *_, **__: pytest.fail("downloaded"))
    report = inspect_checkpoint(SMALL_MODEL)
    assert (report.precision, report.parameters, report.size, alarms(report)) == ("bf16", 134_515_008, 269_060_552, [])


def test_a_hub_model_gives_exact_counts_from_headers_and_is_fetched_for_a_scan(monkeypatch, tmp_path):
    remote, cache = write_folder(tmp_path / "remote", laya(weights(), "int4")[0]), tmp_path / "cache"

    def read_range(hub, ref, name, start, length):
        content = (remote / name).read_bytes()
        return content[start : start + length], len(content)

    monkeypatch.setattr(Hub, "list_files", lambda *_: ["model.safetensors"])
    monkeypatch.setattr(Hub, "read_range", read_range)
    monkeypatch.setattr(Hub, "cached", lambda hub, ref, name: cache / name if cache.exists() else None)
    monkeypatch.setattr(Hub, "fetch", lambda *_, **__: shutil.copytree(remote, cache))
    assert (inspect_checkpoint("owner/name").parameters, cache.exists()) == (6565, False)
    assert len(inspect_checkpoint("owner/name", scan=True).statistics) == 4


def test_an_axera_folder_shows_its_parts_and_what_is_missing(tmp_path):
    config = {"model_type": "llama", "num_hidden_layers": 3, "vocab_size": 100, "hidden_size": 8}
    (tmp_path / "Toy").mkdir()
    (tmp_path / "Toy" / "config.json").write_text(json.dumps(config))
    (tmp_path / "Toy" / "tokenizer.json").write_text("{}")
    (layers := tmp_path / "Toy_axmodel").mkdir()
    for name in ("llama_p128_l0_together", "llama_p128_l2_together", "llama_post"):
        (layers / f"{name}.axmodel").write_bytes(bytes(900))
    (layers / "model.embed_tokens.weight.bfloat16.bin").write_bytes(b"\x80\x3f" * 800)
    report = inspect_checkpoint(layers, scan=True)
    assert report.findings == inspect_checkpoint(tmp_path, scan=True).findings
    only_alarm(report, "error", None, "these are missing: 1")
    assert (report.size, report.parameters_exact, report.tensors[-1].shape) == (4300, False, (100, 8))
    assert (report.tensors[-1].array() == 1).all()


def test_the_command(tmp_path, capsys):
    source = weights() | {"=cmd()\x1b[2J": RAMP}
    folder, reference = write_folder(tmp_path / "a", laya(source, "int8")[0]), write_folder(tmp_path / "b", source)
    arguments = ["inspect", str(folder), "--scan", "--against", str(reference), "--csv", str(tmp_path / "t.csv")]
    assert run([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["precision"], result["parameters"], result["findings"]) == ("int8", 6597, [])
    assert 0 < result["relative_error"] < 0.01
    assert {"name": "head.weight", "type": "int8", "shape": [3, 7]}.items() < result["tensors"][-2].items()
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert "'=cmd()\x1b[2J" in [row[0] for row in rows]

    assert run([*arguments, "--tensors", "--tensor", "head.weight", "--metadata", "format"]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("3 × 7", "codes used", "header.format", "No problems"))
    assert "\x1b" not in text
    (path := folder / "model.safetensors").write_bytes(path.read_bytes()[:-1])
    assert run(["inspect", str(folder)]) == 1
    assert run(["inspect", str(tmp_path / "t.csv")]) == 2
