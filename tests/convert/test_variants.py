"""GGUF variants, the command, and what is left on disk when writing goes wrong."""

import json
import resource
import shutil
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from tests.convert.tiny import llama_logits
from tests.core.test_jobs import cancel
from tests.support import run_workbench, wait_until
from workbench.cli.main import run
from workbench.convert import quantize
from workbench.convert.cache import cached_gguf
from workbench.core.jobs import Job
from workbench.core.staging import remove_leftovers
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.quantize import FILE_TYPES
from workbench.models.formats.gguf_file import open_gguf

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


def test_every_type_is_written_and_runs(tiny, settings, out):
    variants = quantize(tiny, list(FILE_TYPES), out, settings=settings)
    bits = {variant.type: variant.bits_per_weight for variant in variants}
    assert bits["f32"] == 32 and bits["q8_0"] == pytest.approx(8.5, abs=0.05)
    assert bits["q8_0"] > bits["q6_k"] > bits["q5_k_m"] > bits["q4_k_m"] > bits["q2_k"]
    for variant in variants:
        assert variant.path == out / f"tiny-{variant.type.upper()}.gguf"
        assert np.isfinite(llama_logits(variant.path, [5, 6])).all()


def test_a_checkpoint_is_rounded_only_once(tiny, settings, out, llama_tool):
    lossless = cached_gguf(tiny, settings.cache, name="tiny", lossless=True)
    subprocess.run([llama_tool("llama-quantize"), lossless, out / "a.gguf", "q4_0"], check=True, capture_output=True)
    (once,) = quantize(tiny, "q4_0", out / "b.gguf", settings=settings)
    (twice,) = quantize(cached_gguf(tiny, settings.cache, name="tiny"), "q4_0", out / "c.gguf", settings=settings)
    a, b, c = (open_gguf(out / f"{name}.gguf").tensors["blk.0.ffn_up.weight"].raw().tobytes() for name in "abc")
    assert a == b != c
    assert not once.warnings and "already quantized (q8_0)" in str(twice.warnings[0])


@pytest.mark.parametrize(("variant", "error"), [("int8", 0.1), ("fp8", 0.4), ("int4", 0.8)])
def test_a_safetensors_variant_converts_to_gguf(variant, error, tiny, settings, out):
    (written,) = quantize(tiny, variant, out, settings=settings)
    full, small = (
        llama_logits(cached_gguf(folder, settings.cache, name="m", lossless=True), list(range(5, 25)))
        for folder in (tiny, written.path)
    )
    assert 0 < np.linalg.norm(small - full) / np.linalg.norm(full) < error


def test_bf16_is_gguf_or_a_folder_as_the_output_says(tiny, settings, out):
    assert quantize(tiny, "bf16", out / "a.gguf", settings=settings)[0].path.is_file()
    assert quantize(tiny, "bf16", out / "a", settings=settings)[0].path.is_dir()
    assert quantize(out / "a.gguf", "bf16", out / "b", settings=settings)[0].path.is_file()


@pytest.mark.parametrize(
    ("types", "name", "words"),
    [
        ("iq2_xs", "x.gguf", "importance matrix.*q4_k_m"),
        ("int8", "x.gguf", "needs a folder"),
        ("int8,q8_0", "x", "int8 is a safetensors variant"),
        ([], "x", "at least one type"),
    ],
)
def test_wrong_types(types, name, words, tiny, settings, out):
    with pytest.raises(WorkbenchError, match=words):
        quantize(tiny, types, out / name, settings=settings)


@pytest.mark.parametrize(("first", "second", "name"), [("q8_0", "q4_0", "m.gguf"), ("int8", "int4", "m")])
def test_nothing_is_overwritten_unless_asked(first, second, name, tiny, settings, out):
    (large,) = quantize(tiny, first, out / name, settings=settings)
    with pytest.raises(WorkbenchError, match=r"already exists.*--overwrite"):
        quantize(tiny, second, out / name, settings=settings)
    (small,) = quantize(tiny, second, out / name, overwrite=True, settings=settings)
    weights = small.path / "model.safetensors" if small.path.is_dir() else small.path
    assert weights.stat().st_size == small.size_bytes < large.size_bytes
    assert list(out.iterdir()) == [out / name]


def test_overwriting_spares_the_source_and_other_folders(tiny, settings, out):
    (out / "thesis.txt").write_text("years of work")
    for target, words in ((tiny, "replace the source"), (tiny.parent, "replace the source"), (out, "other things")):
        with pytest.raises(WorkbenchError, match=words):
            quantize(tiny, "int8", target, overwrite=True, settings=settings)
    assert (out / "thesis.txt").exists() and (tiny / "config.json").exists()


@pytest.mark.parametrize("types", ["int8", "q4_0"])
def test_the_disk_is_checked_first(types, tiny, settings, out, monkeypatch):
    cached_gguf(tiny, settings.cache, name="tiny", lossless=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(WorkbenchError, match="has 1 kB free"):
        quantize(tiny, types, out / "new" / "m", settings=settings)
    assert not list(out.iterdir())


@pytest.mark.parametrize("types", ["int8", "q4_0"])
def test_a_write_that_fails_midway_leaves_nothing(types, tiny, settings, out):
    cached_gguf(tiny, settings.cache, name="tiny", lossless=True)
    small_files = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    done = run_workbench("quantize", tiny, "--to", types, "--output", out / "m", preexec_fn=small_files)
    assert done.returncode == 2 and "free space" in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr
    assert not list(out.iterdir())


@pytest.mark.parametrize("killed", [False, True])
def test_a_cancel_or_a_kill_leaves_nothing(killed, small_gguf, settings, out):
    job = Job(partial(quantize, small_gguf, "iq3_s", out / "m.gguf", settings=settings))
    drafts = []

    def stop_once_it_writes(progress):
        if not drafts:
            drafts.append(wait_until(lambda: next(out.glob("*/new"), None)))
            remove_leftovers(settings)
            assert drafts[0].exists()  # its writer is alive
            job._child.process.kill() if killed else cancel(progress)

    with pytest.raises(WorkbenchError if killed else CancelledError):
        job.result(stop_once_it_writes)
    (draft,) = drafts
    assert not (out / "m.gguf").exists() and draft.exists() == killed
    remove_leftovers(settings)
    assert not list(out.iterdir())


def test_the_command(tiny, settings, out, capsys):
    assert run(["quantize", str(tiny), "--to", "Q4_K", "--to", "q8_0", "--output", str(out), "--json"]) == 0
    variants = json.loads(capsys.readouterr().out)["variants"]
    assert [variant["path"] for variant in variants] == [str(out / "tiny-Q4_K_M.gguf"), str(out / "tiny-Q8_0.gguf")]
    assert run(["quantize", variants[1]["path"], "--to", "q4_0", "--output", str(out)]) == 0
    printed = capsys.readouterr()
    assert "Bits per weight" in printed.out and "tiny-Q4_0.gguf" in printed.out and "already quantized" in printed.err
