import csv
import io
import json
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from safetensors.numpy import load_file, save_file

from tests.convert.tiny import PASSAGE, byte_tokenizer, edit_json, llama_logits, write_decoder
from workbench.cli.main import run
from workbench.convert import quantize
from workbench.core.formatting import format_bytes
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.models.formats.gguf_file import open_gguf
from workbench.quality import Budget, compare
from workbench.quality.divergence import language_models as compare_language_models
from workbench.quality.divergence import report
from workbench.quality.divergence.saving import outcome_of
from workbench.quality.divergence.scoring import Percentile
from workbench.quality.samples import SAMPLE_PASSAGE
from workbench.runs import RunStore
from workbench.settings import Settings, load_settings

pytestmark = pytest.mark.slow

SHORT = "The ferry left the harbour at twenty past six, before the bakery had opened."


@pytest.fixture(scope="module")
def models(pristine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")
    settings = Settings(cache_dir=str(folder), threads=1)
    return [variant.path for variant in quantize(pristine, "f32,q8_0,q4_0", folder, settings=settings)]


@pytest.fixture
def short(tmp_path):
    (path := tmp_path / "short.txt").write_text(SHORT)
    return path


@pytest.mark.parametrize("adds_bos", [False, True])
def test_figures_agree_with_llama_perplexity(adds_bos, tiny, settings, llama_tool, tmp_path):
    edit_json(tiny / "tokenizer_config.json", add_bos_token=adds_bos)
    # Its logits file cuts off below e^-16, which a model as sharp as this random one would often pass.
    tensors = load_file(tiny / "model.safetensors")
    save_file(tensors | {"model.norm.weight": tensors["model.norm.weight"] / 3}, tiny / "model.safetensors")
    base, small = (variant.path for variant in quantize(tiny, "f32,q4_0", tmp_path, settings=settings))
    common = [llama_tool("llama-perplexity"), "-c", "128", "-t", "1", "--kl-divergence-base", tmp_path / "logits"]
    subprocess.run([*common, "-m", base, "-f", SAMPLE_PASSAGE], check=True, capture_output=True)
    for _ in range(10):  # on a busy machine it may exit before its logging thread has written the last lines
        done = subprocess.run([*common, "-m", small, "--kl-divergence"], check=True, capture_output=True, text=True)
        if "Same top p:" in done.stdout + done.stderr:
            break

    def theirs(label):
        found = re.search(rf"{label}\s*:\s*([\d.]+)(?: ±\s*([\d.]+))?", done.stdout + done.stderr)
        return pytest.approx([float(number) for number in found.groups() if number], rel=0.02)

    first, second = compare([base, small], window=128, settings=settings).models
    assert list(first.perplexity) == theirs(r"Mean PPL\(base\)")
    assert list(second.perplexity) == theirs(r"Mean PPL\(Q\)")
    assert list(second.kl_divergence) == theirs(r"Mean\s+KLD")
    assert [second.kl_divergence_p99.value] == theirs(r"99\.0%\s+KLD")
    assert [100 * share for share in second.top1_agreement] == theirs("Same top p")


def test_a_short_text_is_scored_whole(models, short, settings):
    ids = Model(models[0], vocabulary_only=True).encode(SHORT)
    base, small = (torch.tensor(llama_logits(path, ids)[:-1]).log_softmax(-1) for path in (models[0], models[2]))
    comparison = compare([models[0], models[2], models[0]], short, settings=settings)
    _, variant, itself = comparison.models
    assert comparison.scored == len(ids) - 1
    divergence = torch.nn.functional.kl_div(small, base, log_target=True, reduction="batchmean")
    assert variant.kl_divergence.value == pytest.approx(divergence.item(), rel=1e-3)
    surprise = torch.nn.functional.nll_loss(small, torch.tensor(ids[1:]))
    assert variant.perplexity.value == pytest.approx(surprise.exp().item(), rel=1e-3)
    assert (itself.kl_divergence.value, itself.top1_agreement.value) == (0, 1)
    assert variant.prefill_tokens_per_second > 0 and variant.decode_tokens_per_second > 0


def test_a_checkpoint_is_a_lossless_baseline(tiny, models, short, settings):
    comparison = compare([tiny, models[1]], short, settings=settings)
    assert comparison.models[0].type == "bf16" and comparison.models[1].kl_divergence.value > 0


def test_little_memory_and_many_pieces_change_nothing(models, settings, monkeypatch):
    together = compare(models, settings=settings)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1))
    monkeypatch.setattr(compare_language_models, "_PIECE_CHARACTERS", 2500)
    apart = compare(models, settings=settings)
    assert [(m.name, m.kl_divergence, m.perplexity) for m in apart.models] == [
        (m.name, m.kl_divergence, m.perplexity) for m in together.models
    ]


@pytest.mark.parametrize("count", [1, 2, 99, 5000])
def test_the_streamed_percentile_equals_numpys(count):
    samples = np.random.default_rng(count).exponential(size=count).astype(np.float32)
    percentile = Percentile(count)
    for part in np.array_split(samples, 7):
        percentile.add(part)
    assert percentile.estimate().value == pytest.approx(np.percentile(samples, 99), rel=1e-6)


def test_the_best_that_fits(models, short, settings):
    comparison = compare(models, short, settings=settings)
    full, q8, q4 = comparison.models
    budgets = [None, full.memory_bytes, *(model.memory_bytes - 50_001 for model in (full, q8, q4))]
    assert [comparison.best(budget) for budget in budgets] == [q8, full, q8, q4, None]
    assert q4.memory_bytes > q4.size_bytes
    assert "Nothing fits" in str(report.advice(comparison, 1))
    assert comparison.best(Budget(size=q8.size_bytes)) is q8
    assert comparison.best(Budget(memory=full.memory_bytes, size=q8.size_bytes - 100)) is q4
    assert str(report.advice(comparison, Budget(size=1))).endswith(f"needs {format_bytes(q4.size_bytes)}.")


def test_a_baseline_with_fewer_bits_than_a_variant_gets_a_warning(models, short, settings):
    assert not compare(models[1:], short, settings=settings).warnings()
    outcome = outcome_of(compare(models[::-1], short, settings=settings), Budget(size=1e9))
    assert "tiny-Q4_0, which has fewer bits than tiny-F32" in str(outcome.warnings[0])
    assert list(map(str, outcome.verdicts)) == ["It is the baseline, which loses nothing by definition."]


def test_a_damaged_variant_is_named_and_never_best(models, short, settings, tmp_path):
    content, tensor = bytearray(models[0].read_bytes()), open_gguf(models[0]).tensors["output.weight"]
    content[tensor.offset : tensor.offset + 4] = np.float32("nan").tobytes()
    (tmp_path / "=broken.gguf").write_bytes(content)
    comparison = compare([models[0], tmp_path / "=broken.gguf", models[2]], short, settings=settings)
    assert comparison.best() is comparison.models[2]
    assert any("=broken gives NaN" in str(note) for note in comparison.notes)
    assert len(report.table(comparison, None)[1]) == 3
    assert list(csv.DictReader(io.StringIO(report.as_csv(comparison, None))))[1]["name"] == "'=broken"


def test_another_vocabulary_of_the_same_size_is_refused(models, settings, tmp_path):
    write_decoder(tmp_path / "other")
    byte_tokenizer(PASSAGE.upper()).save(str(tmp_path / "other/tokenizer.json"))
    with pytest.raises(WorkbenchError, match="vocabulary of other differs"):
        compare([models[0], tmp_path / "other"], settings=settings)


@pytest.mark.parametrize(("content", "words"), [(b" \n\n", "too short"), (b"a", "too short"), (b"\xff\xfea", "UTF-8")])
def test_bad_texts(content, words, models, short, settings):
    short.write_bytes(content)
    with pytest.raises(WorkbenchError, match=words):
        compare(models, short, settings=settings)


def test_the_command(models, short, settings, tmp_path, capsys):
    arguments = ["compare", *map(str, models), "--text", str(short)]
    assert run([*arguments, "--json", "--csv", str(tmp_path / "table.csv")]) == 0
    printed, saved = json.loads(capsys.readouterr().out), RunStore(load_settings().runs).open("last")
    assert (saved.kind, saved.result) == ("compare", printed)
    assert [file.name for file in saved.files] == [path.name for path in (*models, short)]
    first, q8, q4 = printed["models"]
    assert "kl_divergence" not in first and 0 < q8["kl_divergence"] < q4["kl_divergence"]
    assert all(model["peak_memory_bytes"] > model["size_bytes"] for model in (first, q8, q4))
    assert q8["best"] and 0 <= q4["top1_agreement"] <= q8["top1_agreement"] <= 1
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text("utf-8-sig"))))
    assert float(rows[2]["kl_divergence"]) == q4["kl_divergence"]
    assert run([*arguments[:2], *arguments[3:], "--memory", f"{q4['memory_bytes']}B"]) == 0
    assert re.search(r"tiny-Q4_0\s+★ best", capsys.readouterr().out)
    assert run(arguments[:2]) == 2
