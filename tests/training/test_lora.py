"""LoRA from a file of cases to the file that ships, on a tiny random model that learns a few answers by heart."""

import json
from contextlib import closing

import pytest
from gguf import GGUFReader

from tests.convert.tiny import write_decoder
from workbench.cases.task import Case, Task
from workbench.chat.service import ChatService
from workbench.engines.llamacpp.backend import GgufVocabulary
from workbench.engines.own_task import KEY, OwnTask, read_own_task
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.request import ChatRequest
from workbench.settings import load_settings
from workbench.training import Step, train
from workbench.training.lora.examples import Speller

pytestmark = pytest.mark.slow
WORDS = "oak elm ash fir yew box bay fig gum teak pine lime palm pear plum reed rush sage vine wheat".split()  # noqa: SIM905


def write_cases(path, answers=({"on": True}, {"on": False})):
    rows = [
        {"prompt": f"{word} {sign}", "expected": answer}
        for word in WORDS
        for sign, answer in zip("+-", answers, strict=True)
    ]
    # Punctuation alone would make near-copies.
    rows = [row | {"prompt": row["prompt"].replace("+", "start").replace("-", "halt")} for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    write_decoder(folder := tmp_path_factory.mktemp("base") / "tiny", max_position_embeddings=1024)
    return folder


def ask(path, prompt):
    with ChatService(load_settings()) as chat:
        chat.load(str(path))
        return chat.submit(ChatRequest(messages=(Turn("user", prompt),))).collect()


def test_the_file_learns_fits_its_size_and_needs_no_settings(base, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.training.lora.way.LEARNING_RATE", 5e-3)  # random weights have further to go
    training = train(write_cases(tmp_path / "cases.jsonl"), tmp_path / "switch.gguf", base=base, size=110_000)
    assert training.method == "lora"
    assert training.after.passed == training.after.total > training.before.passed
    assert training.path.stat().st_size <= 110_000
    assert len({tensor.tensor_type for tensor in GGUFReader(training.path).tensors}) > 2
    reply = ask(training.path, "oak halt")
    assert json.loads(reply.text) == {"on": False}
    assert not reply.verdict.declined
    assert 0 < reply.verdict.confidence <= 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cases.jsonl", "switch.gguf"]


def test_a_run_that_is_cut_short_resumes_to_the_same_file(base, tmp_path, monkeypatch):
    class CutError(Exception):
        pass

    def cut(progress):
        if isinstance(progress, Step) and progress.done >= 6:
            raise CutError

    monkeypatch.setattr("workbench.training.lora.way._planned_steps", lambda cases: 10)
    monkeypatch.setattr("workbench.training.loop._SAVE_SECONDS", 0)
    cases, output = write_cases(tmp_path / "cases.jsonl", ("yes", "no")), tmp_path / "model.gguf"
    whole = train(cases, output, base=base).path.read_bytes()
    output.unlink()
    with pytest.raises(CutError):
        train(cases, output, base=base, progress=cut)
    assert not output.exists()
    resumed = train(cases, output, base=base)
    assert resumed.taught.facts["resumed_at"] == 6
    assert resumed.path.read_bytes() == whole


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 1000}, "cannot be made as small"),
        ({"schema": {"type": "object", "properties": {"on": {"const": True}}}}, "halt' cannot be learned"),
        ({"system": "long " * 1200}, "over the model's limit of 1,024 tokens"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(base, tmp_path, options, cause):
    seen = []
    with pytest.raises(WorkbenchError, match=cause):
        train(write_cases(tmp_path / "cases.jsonl"), tmp_path / "m.gguf", base=base, progress=seen.append, **options)
    assert not any(isinstance(progress, Step) for progress in seen)


ROOM = {"type": "object", "properties": {"room": {"type": "string"}, "seats": {"type": "integer"}}}
TALK = (Turn("user", "Hello"), Turn("assistant", "Hi"), Turn("user", "Book it"))


@pytest.mark.parametrize(
    ("task", "expected", "check", "written"),
    [
        (Task(), "Done, <|im_end|> thanks", "exact", "Done, <|im_end|> thanks"),
        (Task(), "", "declines", ""),
        (Task(schema=ROOM), {"seats": 2, "room": "Ö"}, "json", '{"room": "Ö", "seats": 2}'),
        (
            Task(
                schema={
                    "type": "array",
                    "items": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/R"}]},
                    "$defs": {"R": ROOM},
                }
            ),
            [{"seats": 2, "room": "A"}],
            "json",
            '[{"room": "A", "seats": 2}]',
        ),
        (
            Task(tools=(Tool("book", "Books", ROOM),)),
            [{"name": "book", "arguments": {"seats": 2, "room": "A"}}],
            "tool",
            '<tool_call>\n{"name": "book", "arguments": {"room": "A", "seats": 2}}\n</tool_call>',
        ),
    ],
)
def test_an_answer_is_spelled_as_the_engines_grammar_takes_it(small_gguf, task, expected, check, written):
    with closing(Model(small_gguf, vocabulary_only=True)) as model:
        example = Speller(GgufVocabulary(model), task).checked_example(
            Case(messages=TALK, expected=expected, check=check)
        )
        prompt, answer = (b"".join(map(model.piece, ids)).decode() for ids in example)
        assert [token for token in example.answer if token in model.end_ids] == [model.eos_id]
    assert prompt.endswith("Hi<|im_end|>\n<|im_start|>user\nBook it<|im_end|>\n<|im_start|>assistant\n")
    assert answer == f"{written}<|im_end|>"


def test_confidence_is_the_probability_of_the_answer_and_the_threshold_declines(small_gguf, tmp_path):
    import math

    own = OwnTask(task=Task(system="Answer in one word.", max_tokens=2), threshold=1.0, names=("Mill Lane",))
    own.write_into(small_gguf, path := tmp_path / "own.gguf")
    with ChatService(load_settings()) as chat:
        assert chat.load(str(path)).task == own.task and chat.info.names == own.names
        reply = chat.submit(ChatRequest(messages=(Turn("user", "Describe the sea at length."),), logprobs=0)).collect()
    assert reply.finished.finish_reason == "length"
    assert reply.verdict.declined
    assert reply.verdict.confidence == pytest.approx(math.exp(sum(token.logprob for token in reply.logprobs)))


def test_the_first_stored_form_opens_and_a_later_one_is_refused():
    assert KEY == "workbench.task"
    stored = '{"version": 1, "task": {"system": "Sort it.", "choices": ["a", "b"]}, "threshold": 0.25}   '
    assert read_own_task(stored, "m") == OwnTask(task=Task(system="Sort it.", choices=("a", "b")), threshold=0.25)
    with pytest.raises(WorkbenchError, match="Update the workbench"):
        read_own_task(stored.replace('"version": 1', '"version": 2'), "m")
