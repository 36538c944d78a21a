"""Calibrated variants and importance matrices, against llama.cpp's own programs and against what the files predict."""

import json
import re
import struct
import subprocess
import sys
from contextlib import closing
from functools import partial

import gguf
import numpy as np
import pytest

from tests.convert.tiny import PASSAGE, llama_logits, write_decoder
from tests.core.test_jobs import cancel
from tests.support import wait_until
from workbench.checkpoints.fit import estimate_memory
from workbench.cli.main import run
from workbench.convert import Calibration, quantize
from workbench.convert.cache import cached_gguf
from workbench.convert.calibration import inputs
from workbench.convert.calibration.reading import read_calibration
from workbench.convert.calibration.sample import BUNDLED_TEXT, MOST_TOKENS, take_sample
from workbench.core.jobs import Job
from workbench.core.staging import remove_leftovers
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.model import Model
from workbench.llama.tap import Tap
from workbench.models.formats.gguf_file import open_gguf
from workbench.settings import Settings

pytestmark = pytest.mark.slow

TEXT = BUNDLED_TEXT.read_text()[:6000]
SHORT = Calibration([TEXT])
WINDOW = 256  # the tiny models' whole context


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Two layers. As in SmolLM2, only ffn_down has rows that are wide enough for K-quants."""
    folder = tmp_path_factory.mktemp("dense")
    write_decoder(folder / "tiny", intermediate_size=256, tie_word_embeddings=True)
    return cached_gguf(folder / "tiny", folder / "cache", name="tiny", lossless=True)


@pytest.fixture(scope="module")
def experts(dense, tmp_path_factory):
    """The same with four experts in each layer, of which a token meets two."""
    tensors, random = tensors_of(dense), np.random.default_rng(0)
    for name in [name for name in tensors if re.search(r"ffn_(up|down|gate)", name)]:
        stacked = random.normal(0, 0.15, (4, *tensors.pop(name).shape))
        tensors[name.replace(".weight", "_exps.weight")] = stacked.astype(np.float32)
    tensors |= {f"blk.{n}.ffn_gate_inp.weight": random.normal(0, 0.15, (4, 64)).astype(np.float32) for n in (0, 1)}
    counts = {"llama.expert_count": 4, "llama.expert_used_count": 2}
    return rewritten(dense, tmp_path_factory.mktemp("experts") / "experts.gguf", tensors, counts)


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


@pytest.fixture
def peer(llama_tool):
    def call(program, *arguments):
        done = subprocess.run([llama_tool(program), *map(str, arguments)], capture_output=True, errors="replace")
        assert done.returncode == 0, done.stderr[-2000:]

    return call


@pytest.fixture
def text(dense, tmp_path):
    """A whole number of windows, since llama-imatrix drops the rest."""
    model, path = Model(dense, vocabulary_only=True), tmp_path / "text.txt"
    path.write_bytes(b"".join(map(model.piece, model.encode(TEXT)[: 8 * WINDOW])))
    return path


@pytest.fixture
def peer_imatrix(peer, text, tmp_path):
    def make(model, *options, name="peer.gguf"):
        common = ("-c", WINDOW, "-b", WINDOW, "-t", 1, "--no-ppl", "--no-escape")
        peer("llama-imatrix", "-m", model, "-f", text, "-o", tmp_path / name, *common, *options)
        return tmp_path / name

    return make


def tensors_of(path):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def rewritten(source, target, tensors, numbers=()):
    writer = gguf.GGUFWriter(target, "llama")
    for key, field in gguf.GGUFReader(source).fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for key in numbers:
        writer.add_uint32(key, numbers[key])
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def divergence(source, variant):
    """On a text that calibration has not seen."""
    ids = Model(source, vocabulary_only=True).encode(PASSAGE)[:WINDOW]
    logits = (llama_logits(path, ids).astype(np.float64) for path in (source, variant))
    expected, found = (one - np.logaddexp.reduce(one, axis=1, keepdims=True) for one in logits)
    return (np.exp(expected) * (expected - found)).sum(axis=1).mean()


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_the_importance_matrix_is_llama_imatrix_s(kind, request, peer_imatrix, text, settings, out):
    model = request.getfixturevalue(kind)
    calibration = read_calibration(text, settings)
    quantize(model, "q8_0", out, calibration=calibration, save_imatrix=out / "i.gguf", settings=settings)
    ours, theirs = tensors_of(out / "i.gguf"), tensors_of(peer_imatrix(model))
    compared = [name for name in theirs if name.endswith((".in_sum2", ".counts"))]
    assert len(compared) >= 28 and set(ours) == {*compared, "token_embd.weight.in_sum2", "token_embd.weight.counts"}
    for name in compared:
        np.testing.assert_allclose(ours[name].ravel(), theirs[name].ravel(), rtol=0.03, err_msg=name)


@pytest.mark.parametrize("name", ["blk.1.attn_v.weight", "blk.0.ffn_down.weight", "token_embd.weight"])
def test_a_replay_with_a_change_predicts_as_the_changed_file_does(name, dense, tmp_path):
    tensors, ids = tensors_of(dense), list(range(5, 45))
    tensors[name] *= 0.5
    expected = llama_logits(rewritten(dense, tmp_path / "halved.gguf", tensors), ids)
    with closing(Tap(Model(dense), window=len(ids), threads=1)) as tap:
        unchanged = tap.record(ids, tensors).copy()
        tap.replay("blk.1.ffn_down.weight", lambda use: use.outputs.fill(0))  # must leave no trace
        found = tap.replay(name, lambda use: np.multiply(use.outputs, 0.5, out=use.outputs))
        assert np.abs(found - expected).max() < 0.02 * np.abs(unchanged - expected).max()


def test_llama_quantize_reads_a_saved_matrix(dense, peer, settings, out):
    quantize(dense, "q8_0", out, calibration=SHORT, save_imatrix=out / "i.gguf", settings=settings)
    peer("llama-quantize", "--imatrix", out / "i.gguf", dense, out / "with.gguf", "q4_0", 1)
    peer("llama-quantize", dense, out / "without.gguf", "q4_0", 1)
    assert divergence(dense, out / "with.gguf") < divergence(dense, out / "without.gguf")


@pytest.mark.parametrize(("form", "name"), [("gguf", "peer.gguf"), ("dat", "peer.dat")])
def test_a_given_matrix_rounds_as_llama_quantize_does(form, name, dense, peer, peer_imatrix, settings, out):
    matrix = peer_imatrix(dense, "--output-format", form, name=name)
    peer("llama-quantize", "--imatrix", matrix, dense, out / "theirs.gguf", "q4_0", 1)
    quantize(dense, "q4_0", out / "ours.gguf", calibration=read_calibration(matrix, settings), settings=settings)
    quantize(dense, "q4_0", out / "plain.gguf", settings=settings)
    ours, theirs, plain = (
        tensors_of(out / f"{one}.gguf")["blk.1.ffn_down.weight"] for one in ("ours", "theirs", "plain")
    )
    assert (ours == theirs).mean() > 0.99 and (plain == theirs).mean() < 0.9  # another build breaks a few ties


@pytest.mark.parametrize(("segment", "share"), [(inputs.SEGMENT_COLUMNS, 0.95), (96, 1.0)])
def test_calibrating_loses_less_than_llama_quantize_with_a_matrix(
    segment, share, dense, peer, peer_imatrix, text, settings, out, monkeypatch
):
    monkeypatch.setattr(inputs, "SEGMENT_COLUMNS", segment)
    peer("llama-quantize", "--imatrix", peer_imatrix(dense), dense, out / "theirs.gguf", "iq4_nl", 1)
    (ours,) = quantize(dense, "iq4_nl", out, calibration=read_calibration(text, settings), settings=settings)
    assert ours.size_bytes <= (out / "theirs.gguf").stat().st_size
    assert divergence(dense, ours.path) < share * divergence(dense, out / "theirs.gguf")


@pytest.mark.parametrize("name", ["lfm2", "gemma4"])
def test_other_architectures_are_made_to_a_size(name, tiny_models, settings, out):
    model, calibration = tiny_models[name].gguf, Calibration([TEXT[:1500]])
    (plain,) = quantize(model, "q5_0", out, settings=settings)
    (variant,) = quantize(model, [], out, sizes=[plain.size_bytes], calibration=calibration, settings=settings)
    assert variant.size_bytes <= plain.size_bytes
    assert divergence(model, variant.path) < divergence(model, plain.path)


def test_a_type_that_needs_a_matrix_is_written_and_runs(dense, settings, out):
    (variant,) = quantize(dense, "iq3_xxs", out, calibration=SHORT, settings=settings)
    assert variant.path.name == "tiny-IQ3_XXS.gguf"
    assert "IQ3_XXS" in {tensor.dtype for tensor in open_gguf(variant.path).tensors.values()}
    assert divergence(dense, variant.path) < 0.5


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_sizes_are_kept_and_used_and_beat_a_named_type(kind, request, peer, text, settings, out):
    model = request.getfixturevalue(kind)
    (named,) = quantize(model, "q5_1", out, settings=settings)
    sizes = [named.size_bytes, named.size_bytes + 25_000, 10**9]
    variants = quantize(model, [], out, sizes=sizes, calibration=SHORT, settings=settings)
    for size, variant in zip(sizes, variants, strict=True):
        assert 0.97 * min(size, model.stat().st_size) < variant.path.stat().st_size <= size
        stored = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(variant.path).tensors}
        assert variant.tensor_types.items() <= stored.items() and "token_embd.weight" in variant.tensor_types
    plain, small, larger, whole = (divergence(model, one.path) for one in (named, *variants))
    assert small > larger > whole == 0
    assert small < plain or kind == "experts"  # there, a few tokens that change experts decide the figure
    peer("llama-perplexity", "-m", variants[0].path, "-f", text, "-c", 128, "-t", 1)  # stock llama.cpp runs it


def test_the_bits_go_to_the_tensors_that_matter(dense, settings, out):
    tensors = tensors_of(dense)
    tensors["blk.0.ffn_down.weight"] /= 100  # gate and up are as large as in the other layer, and now do little
    model = rewritten(dense, out / "lopsided.gguf", tensors)
    (variant,) = quantize(model, [], out, sizes=["128kB"], calibration=SHORT, settings=settings)
    size = {name: tensor.size for name, tensor in open_gguf(variant.path).tensors.items()}
    assert variant.path.name == "lopsided-128kB.gguf"
    for role in ("gate", "up", "down"):
        assert size[f"blk.0.ffn_{role}.weight"] < size[f"blk.1.ffn_{role}.weight"]


@pytest.mark.parametrize("budget", ["sizes", "memories"])
def test_too_small_a_budget_names_one_that_works(budget, dense, settings, out):
    stages = []
    with pytest.raises(WorkbenchError, match=r"cannot (be made as small as|run in) 1 kB") as refusal:
        quantize(dense, [], out, **{budget: ["1kB"]}, settings=settings, progress=stages.append)
    assert not stages and not list(out.iterdir())
    smallest = refusal.value.values["smallest"]
    (variant,) = quantize(dense, [], out, **{budget: [smallest]}, calibration=SHORT, settings=settings)
    taken = variant.size_bytes if budget == "sizes" else estimate_memory(variant.path, settings).total
    limit = float(smallest.split()[0]) * (1e3 if budget == "sizes" else 1e6)
    assert 0.99 * limit < taken <= limit


def test_a_memory_budget_leaves_room_for_the_copy_that_amx_takes(dense, out, monkeypatch):
    monkeypatch.setattr("workbench.models.repacking._cpu_flags", lambda: frozenset({"amx_int8"}))
    plain, amx = (Settings(cache_dir=str(out), threads=1, amx=used) for used in (False, True))
    (q8,) = quantize(dense, "q8_0", out, settings=plain)
    budget = estimate_memory(q8.path, plain).total
    assert estimate_memory(q8.path, amx).total > budget
    (variant,) = quantize(dense, [], out / "m.gguf", memories=[budget], calibration=SHORT, settings=amx)
    assert budget - 5000 < estimate_memory(variant.path, amx).total <= budget


def test_a_size_from_a_given_matrix_and_a_split_quantized_source(dense, peer, peer_imatrix, settings, out):
    (source,) = quantize(dense, "q8_0", out, settings=settings)
    peer("llama-gguf-split", "--split-max-tensors", 12, source.path, out / "part")
    calibration = read_calibration(peer_imatrix(dense), settings)
    size, first = source.size_bytes - 20_000, out / "part-00001-of-00002.gguf"
    (variant,) = quantize(first, [], out / "m.gguf", sizes=[size], calibration=calibration, settings=settings)
    assert variant.size_bytes <= size and "Q8_0" in variant.tensor_types.values()
    assert divergence(dense, variant.path) < 0.02


def legacy(name, values):
    return struct.pack(f"<ii{len(name)}sii{len(values)}f", 1, len(name), name.encode(), 1, len(values), *values)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "holds no text"),
        (b"Too short.", r"only \d tokens"),
        (TEXT.encode("utf-16-le"), "not UTF-8"),
        (legacy("blk.0.attn_q.weight", [1] * 64)[:-9], "damaged or cut short"),
        (legacy("blk.0.attn_q.weight", [np.nan] * 64), "damaged or cut short"),
        (legacy("blk.0.attn_q.weight", [1] * 576), "another model"),
        (legacy("blk.7.attn_q.weight", [1] * 64), "another model"),
        (None, "not an importance matrix"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_calibrate(content, words, dense, settings, out, tmp_path):
    (file := tmp_path / "given").write_bytes(content or dense.read_bytes())
    with pytest.raises(WorkbenchError, match=words):
        quantize(dense, "q4_0", out, calibration=read_calibration(file, settings), settings=settings)
    assert not list(out.iterdir())


def test_a_matrix_that_leaves_out_layers_gets_a_warning(dense, settings, out):
    (out / "i.dat").write_bytes(legacy("blk.0.attn_q.weight", [1] * 64))
    (variant,) = quantize(dense, "q4_0", out, calibration=read_calibration(out / "i.dat", settings), settings=settings)
    assert "nothing on 1 of the layers" in str(variant.warnings[0])


def test_a_damaged_model_is_named_so(dense, settings, out, tmp_path):
    tensors = tensors_of(dense)
    tensors["blk.0.ffn_down.weight"][3, 3] = np.nan
    with pytest.raises(WorkbenchError, match=r"NaN or infinite values before blk\.1"):
        quantize(rewritten(dense, tmp_path / "m.gguf", tensors), "q4_0", out, calibration=SHORT, settings=settings)
    assert not list(out.iterdir())


def test_cases_are_read_through_the_chat_template(dense, settings, tmp_path):
    cases = [{"prompt": f"Switch lamp {number} on", "expected": {"lamp": number}} for number in range(5)]
    (file := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    model = Model(dense, vocabulary_only=True)
    (window,) = take_sample(read_calibration(file, settings), model).windows
    assert window.count(model.eos_id) == 10
    assert b'Switch lamp 4 on<|end|>{"lamp": 4}<|end|>' in b"".join(map(model.piece, window))


def test_a_long_text_is_sampled_from_end_to_end(dense):
    model = Model(dense, vocabulary_only=True)
    sample = take_sample(Calibration(["first half " * 100_000 + "second part " * 100_000]), model)
    first, last = (b"".join(map(model.piece, sample.windows[index])) for index in (0, -1))
    assert sample.tokens == MOST_TOKENS and not sample.is_whole and b"first" in first and b"second" in last


def test_the_bundled_text_shares_no_sentence_with_the_one_that_is_scored():
    words, bundled = PASSAGE.split(), " ".join(BUNDLED_TEXT.read_text().split())
    assert not [run for start in range(len(words) - 7) if (run := " ".join(words[start : start + 8])) in bundled]


def test_a_cancel_leaves_nothing(small_gguf, settings, out):
    job = Job(partial(quantize, small_gguf, [], out / "m.gguf", sizes=["100MB"], settings=settings))
    with pytest.raises(CancelledError):
        job.result(lambda progress: wait_until(lambda: next(out.glob("*/*.npy"), None)) and cancel(progress))
    remove_leftovers(settings)
    assert not list(out.iterdir())


def test_neither_torch_nor_transformers_is_imported(dense, settings, out):
    script = (
        "import sys; from workbench.convert import quantize; import workbench.convert.calibration.reading;"
        "quantize(sys.argv[1], [], sys.argv[2], sizes=['170kB']); assert not {'torch', 'transformers'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, dense, out], check=True)
    assert [path.name for path in out.iterdir()] == ["tiny-170kB.gguf"]


def test_the_command(dense, text, settings, out, capsys):
    start = ["quantize", str(dense), "--output", str(out / "m.gguf"), "--calibration", str(text)]
    for wrong, words in (
        ([], "either a type or a size"),
        (["--size", "170kB", "--to", "q4_0"], "either a type or a size"),
        (["--to", "q4_0", "--save-imatrix", str(text), "--overwrite"], "one of the inputs"),
    ):
        assert run([*start, *wrong]) == 2 and words in capsys.readouterr().err
    assert run([*start, "--size", "170 kB", "--save-imatrix", str(out / "i.gguf")]) == 0
    printed = capsys.readouterr()
    assert re.search(r"^attn_v +\d × [A-Z]", printed.out, re.MULTILINE) and "how much each tensor" in printed.err
    assert "read as plain text" in printed.err
    assert sorted(path.name for path in out.iterdir()) == ["i.gguf", "m.gguf"]


@pytest.mark.parametrize(
    ("types", "options", "words"),
    [
        ("int8", {"calibration": SHORT}, "only GGUF types"),
        ([], {"sizes": ["100"]}, "no unit"),
        ([], {"sizes": ["1MB", "2MB"]}, "1MB, 2MB needs a folder"),
    ],
)
def test_requests_that_do_not_go_together(types, options, words, dense, settings, out):
    with pytest.raises(WorkbenchError, match=words):
        quantize(dense, types, out / ("m" if types else "m.gguf"), **options, settings=settings)
