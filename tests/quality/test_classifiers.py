"""Loading, running and comparing classifier variants, against transformers run on the source."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.convert.tiny import edit_json, write_classifier
from workbench.cli.main import run
from workbench.convert import quantize
from workbench.errors import WorkbenchError
from workbench.quality import classify, compare, load_classifier
from workbench.quality.classifiers.agreement import macro_f1
from workbench.quality.samples import SAMPLE_SENTENCES

pytestmark = pytest.mark.slow

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["The ferry left the harbour at twenty past six.", "Buy now!"]
WIDTH = 36  # so that int4's groups straddle rows, and need padding


@pytest.fixture(scope="module")
def modernbert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modernbert")
    model, tokenizer = write_classifier(folder, WIDTH)
    return folder, model, tokenizer(TEXTS, padding=True, return_tensors="pt")


@pytest.fixture
def folder(modernbert, tmp_path):
    return shutil.copytree(modernbert[0], tmp_path / "model")


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def relative_error(found, expected):
    return ((found.float() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(
    ("variant", "error"), [("fp32", 0), ("fp16", 1e-3), ("bf16", 4e-3), ("fp8", 0.06), ("int8", 0.01), ("int4", 0.15)]
)
def test_each_variant_loads(variant, error, modernbert, settings, tmp_path):
    path, source, inputs = modernbert
    if variant != "fp32":
        path = quantize(path, variant, tmp_path / variant, settings=settings)[0].path
    model, tokenizer = load_classifier(path, "cpu", torch.float32)
    assert type(model) is type(source) and not model.training
    for name, weight in source.state_dict().items():
        assert relative_error(model.state_dict()[name], weight) <= error, name
    assert relative_error(model(**inputs).logits, source(**inputs).logits) <= 10 * error
    assert tokenizer(TEXTS, padding=True).input_ids == inputs.input_ids.tolist()


def test_the_dtype_and_the_device_are_the_chosen_ones(folder):
    assert {weight.dtype for weight in load_classifier(folder, "cpu", "bf16")[0].parameters()} == {torch.bfloat16}
    for device, dtype, words in (("toaster", "float32", "device 'toaster'"), ("cpu", torch.int8, "'int8'")):
        with pytest.raises(WorkbenchError, match=words):
            load_classifier(folder, device, dtype)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda found: {k: v for k, v in found.items() if k != "classifier.bias"}, r"Missing: classifier\.bias"),
        (lambda found: found | {"spare.weight": torch.ones(2)}, r"Unexpected: spare\.weight"),
        (lambda found: found | {"classifier.bias": torch.ones(3)}, r"Wrong shape: classifier\.bias"),
    ],
)
def test_loading_is_strict(edit, words, folder):
    edit_tensors(folder, edit)
    with pytest.raises(WorkbenchError, match=words):
        load_classifier(folder)


def test_a_models_own_code_is_never_run(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(WorkbenchError, match="transformers cannot load"):
        load_classifier(folder)
    assert not (tmp_path / "ran").exists()


def test_a_missing_tokenizer_and_a_language_model_are_refused(folder, tiny):
    (folder / "tokenizer.json").unlink()
    for path, words in ((folder, r"no tokenizer\.json"), (tiny, "writes text")):
        with pytest.raises(WorkbenchError, match=words):
            load_classifier(path)


def test_scores_come_in_the_order_given_and_long_texts_are_cut(modernbert, settings):
    path, source, inputs = modernbert
    result = classify(path, [*TEXTS, "word " * 1000], settings=settings).to_dict()
    found = [list(entry["scores"].values()) for entry in result["results"][:2]]
    np.testing.assert_allclose(found, source(**inputs).logits.softmax(-1).detach(), atol=1e-5)
    assert [entry["truncated"] for entry in result["results"]] == [False, False, True]
    assert result["notes"] == ["Texts cut at 512 tokens: 1."]


@pytest.fixture
def multi_head(folder):
    """Returns a function that adds heads to the folder, and gives back their weights."""

    def build(heads, rename=lambda name: name, **labels):
        torch.manual_seed(1)
        added = {f"{name}.weight": torch.randn(rows, WIDTH) for name, rows in heads.items()}
        added |= {f"{name}.bias": torch.randn(rows) for name, rows in heads.items()}
        edit_tensors(folder, lambda found: {rename(k): v for k, v in found.items() if rename(k)} | added)
        (folder / "dual_config.json").write_text(json.dumps({"kind_labels": ["a", "b", "c"], **labels}))
        return added

    return build


def test_heads_that_share_modernberts_dense_layer(modernbert, folder, multi_head, settings):
    _, source, inputs = modernbert
    added = multi_head({"kind_head": 3, "scope_head": 4}, scope_labels=None, severity_labels=["low", "high"])
    model, _ = load_classifier(folder)
    output, seen = model(**inputs), []
    with source.classifier.register_forward_pre_hook(lambda _, features: seen.extend(features)):
        torch.testing.assert_close(output.logits, source(**inputs).logits)
    torch.testing.assert_close(output.kind_logits, seen[0] @ added["kind_head.weight"].T + added["kind_head.bias"])
    assert output.scope_logits is None and output.severity_logits is None
    assert (model.kind_labels, model.scope_labels, model.severity_labels) == (["a", "b", "c"], [], ["low", "high"])
    notes = " ".join(map(str, classify(folder, TEXTS, settings=settings).notes))
    for words in ("head.dense → head.norm → kind_head", "pooling: the mean", "scope head is off", "severity head is"):
        assert words in notes


def test_plain_heads_under_other_names_in_int4(modernbert, folder, multi_head, settings, tmp_path):
    _, source, inputs = modernbert
    added = multi_head(
        {"binary_head": 2, "out3": 3, "scope_head": 2, "severity_head": 4},
        lambda name: f"encoder.{name.removeprefix('model.')}" if name.startswith("model.") else None,
        scope_labels=["in", "out"],
        severity_labels=[0, 1, 2, 3],
    )
    edit_json(folder / "config.json", classifier_pooling="cls")
    first_token = source.model(**inputs).last_hidden_state[:, 0]
    expected = first_token @ added["severity_head.weight"].T + added["severity_head.bias"]
    torch.testing.assert_close(load_classifier(folder)[0](**inputs).severity_logits, expected)
    (int4,) = quantize(folder, "int4", tmp_path / "int4", settings=settings)
    assert relative_error(load_classifier(int4.path)[0](**inputs).severity_logits, expected) < 0.5
    entry = classify(int4.path, TEXTS, settings=settings).to_dict()["results"][0]
    assert [list(entry[head]["scores"]) for head in ("kind", "scope")] == [["a", "b", "c"], ["in", "out"]]
    assert entry["severity"]["label"] in "0123"


@pytest.mark.parametrize(
    ("heads", "words"),
    [
        ({"first": 3, "second": 3}, "neither name nor shape"),
        ({"kind_head.0": WIDTH, "kind_head.2": 3}, "kind_head.0 has 36 outputs for 3 labels"),
        ({"scope_head": 3}, "no kind head"),
        ({"kind_head": 3, "model.pooler.dense": WIDTH}, "neither name nor shape"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_tensors(heads, words, folder, multi_head):
    added = multi_head(heads, scope_labels=["x", "y", "z"])
    with pytest.raises(WorkbenchError, match=words) as caught:
        load_classifier(folder)
    assert all(name in str(caught.value) for name in added)


def test_macro_f1_by_hand():
    # F1 is 4/5 for label 0, 1/2 for label 1, and 0 for label 2, which is never predicted.
    assert macro_f1(np.array([0, 0, 0, 1, 1]), np.array([0, 0, 1, 1, 2])) == pytest.approx((0.8 + 0.5 + 0) / 3)


def test_comparing_lists_changed_labels_and_scores_accuracy(folder, settings, tmp_path):
    texts = SAMPLE_SENTENCES.read_text().splitlines()[:8]
    answers = [entry["label"] for entry in classify(folder, texts, settings=settings).to_dict()["results"]]
    truth = [{"ad": "normal", "normal": "AD"}[answers[0]], *answers[1:]]
    lines = (json.dumps({"text": text, "label": label}) for text, label in zip(texts, truth, strict=True))
    (tmp_path / "set.jsonl").write_text("\n".join(lines))
    flipped = shutil.copytree(folder, tmp_path / "flipped")
    edit_tensors(flipped, lambda found: found | {k: v.flip(0) for k, v in found.items() if "classifier" in k})
    comparison = compare([folder, flipped, folder], tmp_path / "set.jsonl", settings=settings)
    base, opposite, same = comparison.to_dict()["models"]
    assert (base["accuracy"], opposite["accuracy"]) == (7 / 8, 1 / 8)
    assert (opposite["top1_agreement"], same["top1_agreement"], same["kl_divergence"]) == (0, 1, 0)
    assert [change["text"] for change in opposite["changed"]] == texts and same["changed"] == []
    assert same["best"] and base["macro_f1"] > opposite["macro_f1"]
    edit_json(flipped / "config.json", id2label={"0": "spam", "1": "ham"})
    with pytest.raises(WorkbenchError, match="labels or the vocabulary of flipped differ"):
        compare([folder, flipped], settings=settings)


def test_a_real_classifier_and_its_int4_variant(settings, tmp_path, capsys):
    texts = ["A warm and funny film.", "It stopped working after two days."]
    expected = transformers.pipeline("text-classification", SST2)(texts)
    (int4,) = quantize(SST2, "int4", tmp_path / "int4", settings=settings)
    for ref, tolerance in ((SST2, 1e-5), (str(int4.path), 0.02)):
        assert run(["classify", ref, *texts, "--json"]) == 0
        results = json.loads(capsys.readouterr().out)["results"]
        assert [entry["label"] for entry in results] == ["POSITIVE", "NEGATIVE"]
        for entry, oracle in zip(results, expected, strict=True):
            assert entry["scores"][oracle["label"]] == pytest.approx(oracle["score"], abs=tolerance)
