"""Training a tiny encoder and serving its file, against transformers."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from tests.training.tiny_encoder import NAMES, VOCABULARY, travel_rows, write_encoder, write_rows
from workbench.chat.service import ChatService
from workbench.cli.main import run
from workbench.convert import quantize
from workbench.engines.encoder.answerer import TrainedEncoder
from workbench.engines.encoder.words import WordReader
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.model import Model
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.request import ChatRequest
from workbench.quality import classify, compare, evaluate
from workbench.runs import RunStore
from workbench.settings import Settings
from workbench.training import Step, checks, loop, train
from workbench.training.encoder import fitting
from workbench.training.encoder.base import Base
from workbench.training.encoder.network import Network
from workbench.training.lesson import Lesson

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder / "base")
    others = [
        {"prompt": f"{verb} me a {what}", "expected": ""}
        for verb in ("sing", "sell")
        for what in ("song", "tale", "hat")
    ]
    write_rows(folder / "cases.jsonl", travel_rows() + others)
    return folder


@pytest.fixture(scope="module")
def settings(folder):
    return Settings(cache_dir=str(folder / "cache"), runs_dir=str(folder / "runs"), threads=1)


@pytest.fixture(scope="module")
def teach(folder, settings):
    def call(name, cases="cases.jsonl", **options):
        usual = {"base": folder / "base", "before": folder / "no-model.gguf", "settings": settings}
        return train(folder / cases, folder / name, **usual | options)

    return call


@pytest.fixture(scope="module")
def trained(teach):
    return teach("travel.gguf")


def ask(path, settings, *requests):
    with ChatService(settings) as chat:
        chat.load(str(path))
        return [chat.submit(request).collect() for request in requests]


def question(text, **options):
    return ChatRequest(messages=(Turn("user", text),), **options)


def test_the_file_answers_as_its_cases_do_and_declines_what_is_off_topic(trained, settings):
    known, other = ask(trained.path, settings, question("fly to Lima with 7 seats"), question("tell me a story"))
    assert json.loads(known.text) == {"intent": "fly", "city": "Lima", "seats": 7}
    assert not known.verdict.declined and known.verdict.confidence > 0.5
    assert other.verdict.declined and json.loads(other.text)["intent"] in ("fly", "rain")
    with pytest.raises(WorkbenchError, match="this model reads 64"):
        ask(trained.path, settings, question("oslo " * 70))


def test_the_report_is_saved_and_says_what_is_not_known(trained, settings):
    saved = RunStore.of(settings).open(trained.run.id)
    assert saved.result["method"] == "encoder" and saved.result["cases"]["test"] == saved.result["after"]["total"] == 8
    assert saved.result["after"]["passed"] == 8 - len(saved.result["mistakes"]) >= 5 and saved.result["before"]["error"]
    assert "no score before" in str(saved.outcome.verdicts[0]) and "too few" in str(saved.outcome.warnings[0])


def test_a_run_that_is_cut_short_resumes_to_the_same_file(trained, teach, folder, monkeypatch):
    def cancel(progress):
        if isinstance(progress, Step) and progress.done > 100:
            assert progress.losses[-1][1] < progress.losses[0][1] and progress.seconds_left > 0
            raise CancelledError("Stopped.")
        monkeypatch.setattr(loop, "_SAVE_SECONDS", 0 if progress.done > 98 else 1000)

    (folder / "again").mkdir()
    with pytest.raises(CancelledError):
        teach("again/travel.gguf", progress=cancel)
    assert list((folder / "again").iterdir()) == []
    monkeypatch.undo()
    again = teach("again/travel.gguf")
    assert again.taught.facts["resumed_at"] == 101
    assert again.path.read_bytes() == trained.path.read_bytes()


def test_tool_calls_from_the_command_line(folder, settings, capsys):
    rows = [
        {"prompt": row["prompt"], "expected": {"name": row["expected"].pop("intent"), "arguments": row["expected"]}}
        for row in travel_rows()
    ]
    tools = write_rows(folder / "tools.json", [[Tool(name).to_message() for name in ("fly", "rain")]])
    flags = {"cases": write_rows(folder / "calls.jsonl", rows), "output": folder / "calls", "tools": tools}
    flags |= {"base": folder / "base", "before": folder / "no-model.gguf"}
    assert run(["train", "--json", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {field["field"] for field in result["fields"]} == {"name", "arguments.city", "arguments.seats"}
    [reply] = ask(result["path"], settings, question("is perth wet today"))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("rain", '{"city": "perth"}')]


def test_a_job_of_labels(teach, folder, settings):
    write_rows(folder / "labels.jsonl", [row | {"expected": row["expected"]["intent"]} for row in travel_rows()])
    training = teach("labels.gguf", "labels.jsonl")
    replies = ask(training.path, settings, question("get 3 tickets for oslo"), question("will it rain today"))
    assert [reply.text for reply in replies] == ["fly", "rain"] and training.after.pass_rate == 1


def test_a_budget_of_minutes_cuts_the_steps(teach, monkeypatch):
    monkeypatch.setattr(fitting, "_FEWEST_STEPS", 2000)
    training = teach("short.gguf", minutes=1e-5)
    assert training.taught.facts["steps"] == 1 and "1 of 2,000 steps" in str(training.taught.notes[0])


def test_what_cannot_work_is_refused_before_training(trained, teach, folder, monkeypatch):
    write_rows(folder / "long.jsonl", [*travel_rows(), {"prompt": "wet " * 70, "expected": {"intent": "fly"}}])
    write_rows(folder / "free.jsonl", [{"prompt": name, "expected": f"{name[::-1]}!"} for name in NAMES])
    for options, words in [
        ({"name": "travel.gguf"}, "already exists"),
        ({"name": "new.gguf", "size": "1kB"}, "smallest file"),
        ({"name": "new.gguf", "minutes": 0}, "above 0"),
        ({"name": "new.gguf", "cases": "long.jsonl"}, "limit of 64 tokens: 1"),
        ({"name": "new.gguf", "cases": "free.jsonl"}, "An encoder cannot"),
    ]:
        with pytest.raises(WorkbenchError, match=words):
            teach(**options)
    monkeypatch.setattr(checks, "available_memory", lambda: 1000)
    with pytest.raises(WorkbenchError, match="1 kB is free"):
        teach("new.gguf")
    assert not (folder / "new.gguf").exists()


def test_torch_and_llama_cpp_both_compute_what_transformers_does(trained, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.training.encoder.network.has_fast_bfloat16", lambda: False)
    oracle = write_encoder(tmp_path, initializer_range=0.15)
    blank = Lesson(**dict.fromkeys(Lesson.__dataclass_fields__))
    base = Base(replace(blank, base=str(tmp_path), name="x", workspace=tmp_path, settings=settings), [], lambda _: None)
    tensors = {**base.tensors(), "token_types.weight": oracle.embeddings.token_type_embeddings.weight.detach().numpy()}
    reader = WordReader(base.vocabulary, splits_words=False)
    readings = [reader.read(text) for text in ("Fly to Xq, 去北京 now", "rain")]
    assert [VOCABULARY[readings[0].ids[place]] for place in readings[0].capitals] == ["fly", "x", "##q"]
    with closing(Model(trained.path)) as model:
        form = TrainedEncoder(model, trained.path, settings).form
    head = np.random.default_rng(0).normal(0, 0.2, (form.rows().centres.stop, 64)).astype(np.float32)
    tensors_with_heads = tensors | {"cls.output.weight": head, "cls.output.bias": head[:, 0].copy()}
    base.write(tmp_path / "x.gguf", tensors_with_heads, form, lambda _: None)
    served = TrainedEncoder(Model(tmp_path / "x.gguf"), tmp_path / "x.gguf", settings)
    for reading, packed in zip(readings, Network(tensors, base.metadata).vectors(readings), strict=True):
        segments = [[int(place in reading.capitals) for place in range(len(reading.ids))]]
        expected = oracle(torch.tensor([reading.ids]), token_type_ids=torch.tensor(segments))[0][0].detach().numpy()
        np.testing.assert_allclose(packed, expected, atol=1e-4)
        logits, wanted = served.vectors(reading) @ head.T, expected @ head.T
        assert np.linalg.norm(logits - wanted) < 0.03 * np.linalg.norm(wanted)  # the file is Q8_0


def test_chinese_is_read_a_character_at_a_time(trained):
    words = WordReader(Model(trained.path, vocabulary_only=True), splits_words=False).read("订3票 去北京xq").words
    assert [(word.start, word.end) for word in words] == [(0, 1), (1, 2), (2, 3), (4, 5), (5, 6), (6, 7), (7, 9)]


@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "DistilBertForSequenceClassification"])
def test_a_published_classifier_gives_transformers_probabilities(kind, settings, tmp_path, monkeypatch):
    oracle = write_encoder(tmp_path / "model", kind, initializer_range=0.15, id2label=dict(enumerate("abc")))
    texts = ["Will it rain in OSLO?", "去北京 [SEP] é", "oslo " * 100]
    tokenizer = transformers.BertTokenizer.from_pretrained(tmp_path / "model")
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
    expected = oracle(inputs.input_ids, inputs.attention_mask).logits.softmax(-1).detach().numpy()
    with monkeypatch.context() as patch:
        patch.delattr("workbench.quality.classifiers.classification.load_checkpoint")
        results = classify(tmp_path / "model", texts, settings=settings).to_dict()["results"]
    np.testing.assert_allclose([list(result["scores"].values()) for result in results], expected, atol=3e-3)
    assert [result["truncated"] for result in results] == [False, False, True]

    [variant] = quantize(tmp_path / "model", "q8_0", tmp_path / "q8.gguf", settings=settings)
    rows = [{"prompt": text, "expected": "abc"[row.argmax()]} for text, row in zip(texts, expected, strict=True)]
    assert evaluate([variant.path], write_rows(tmp_path / "cases.jsonl", rows), settings=settings).models[0].passed == 3
    assert compare([tmp_path / "model", variant.path], settings=settings).kind == "classifier"


def test_the_file_carries_the_names_in_its_cases_for_a_speech_model(teach, folder, settings):
    rows = [json.loads(json.dumps(row).replace("quito", "Quito")) for row in travel_rows()]
    write_rows(folder / "named.jsonl", rows)
    with ChatService(settings) as chat:
        assert chat.load(str(teach("named.gguf", "named.jsonl").path)).names == ("Quito",)
