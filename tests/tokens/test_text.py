"""Tokenizers of each kind, their bytes and offsets, and conversations."""

import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from tests.tokens.support import SMOLVLM, tokenizer_folder, write_model
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub
from workbench.models.refs import HubRef
from workbench.prompts.tokenizers import folder
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.tokens import count, open_model
from workbench.tokens.conversation import Turn, read_conversation, write_conversation
from workbench.tokens.groups import token_groups
from workbench.web.i18n import Translator
from workbench.web.tabs.tokens.token_view import token_view

T5, BERT, GPT2 = "google-t5/t5-small", "google-bert/bert-base-uncased", "openai-community/gpt2"
SAMPLE = "Hello  wörld,\t歪 🫠\r\n12345"


def fetched(repo):
    return tokenizer_folder(repo)


@pytest.fixture(scope="module")
def llama3(llama_source):
    return open_model(llama_source / "models" / "ggml-vocab-llama-bpe.gguf")


@pytest.mark.slow
@pytest.mark.parametrize(("repo", "empty"), [(SMOLVLM, 0), (T5, 1), (BERT, 2), (GPT2, 0)])
def test_ids_and_offsets_are_the_librarys_even_in_chunks(repo, empty, monkeypatch):
    monkeypatch.setattr(folder, "_CHUNK", 150)
    dice = random.Random(1)
    words = [
        "the",
        "It's",
        " ",
        " ",
        " ",
        "\n",
        "  ",
        "2024",
        "你好",
        "，",
        "é",
        "🫠",
        "</s>",
        "<|endoftext|>",
        "[SEP]",
    ]
    text = "".join(dice.choices(words, k=8000))
    model, oracle = open_model(repo), Tokenizer.from_file(str(fetched(repo) / "tokenizer.json"))
    expected = oracle.encode(text)
    assert len(list(model.tokenizer._chunks(text))) > 20
    counted = count(model, text)
    tokens = json.loads(counted.to_json())["tokens"]
    assert [token["id"] for token in tokens] == expected.ids
    assert [token["token"] for token in tokens] == list(map(oracle.id_to_token, expected.ids))
    assert [tuple(token["offsets"] or (0, 0)) for token in tokens] == expected.offsets
    assert (counted.total, counted.template_tokens, count(model, "").total) == (len(expected.ids), empty, empty)


def test_a_tokenizer_with_no_word_boundaries_is_never_cut_and_keeps_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_CHUNK", 150)
    vocabulary = ["▁", "a", "▁a", "▁a▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    merges = [("▁", "a"), ("▁a", "▁a")]
    spm = Tokenizer(models.BPE({token: at for at, token in enumerate(vocabulary)}, merges, byte_fallback=True))
    spm.normalizer = normalizers.Replace(" ", "▁")
    spm.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Strip(" ", 1)])
    spm.save(str(tmp_path / "mine.json"))
    text, tokenizer = " a" * 2001 + "歪", FolderTokenizer(tmp_path / "mine.json")
    assert tokenizer.encode(text) == spm.encode(text).ids
    assert b"".join(map(tokenizer.piece, tokenizer.encode(text))) == text.encode()


def test_pieces_are_the_bytes_of_the_text(smolvlm):
    tokenizer, t5 = smolvlm.tokenizer, FolderTokenizer(fetched(T5))
    assert b"".join(map(tokenizer.piece, tokenizer.encode(SAMPLE))) == SAMPLE.encode()
    assert (tokenizer.piece(tokenizer.eos_id, special=False), tokenizer.piece(10**6)) == (b"", b"")
    assert [t5.piece(token) for token in t5.encode("Hello world")] == [b" Hello", b" world"]


def test_tokenizer_json_is_the_authority(smolvlm):
    assert count(smolvlm, "a\n\n1").total == 3


def test_stored_truncation_and_padding_are_ignored(tmp_path):
    tokenizer = Tokenizer.from_file(path := str(write_model(tmp_path) / "tokenizer.json"))
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    tokenizer.save(path)
    assert [count(path, text).text_tokens for text in ("a", "a" * 50)] == [1, 50]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-spm", "qwen2"])
def test_a_gguf_gives_llama_cpps_recorded_ids(llama_source, name):
    path = llama_source / "models" / f"ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_text().split("\n__ggml_vocab_test__\n")
    model = open_model(path)
    for text, line in zip(texts, path.with_suffix(".gguf.out").read_text().splitlines(), strict=False):
        counted = count(model, text)
        assert list(counted.encoded.ids[counted.template_tokens :]) == list(map(int, line.split()))
    spans = [token["offsets"] for token in json.loads(count(model, SAMPLE).to_json())["tokens"]]
    assert {at for span in spans if span for at in range(*span)} == set(range(len(SAMPLE)))


@pytest.mark.slow
def test_a_split_character_is_one_group(llama3):
    """ggml-org/llama.cpp#8691."""
    counted = count(llama3, "歪" * 100)
    groups = token_groups(counted.encoded, 100, 4)
    assert [(group.text, len(group.ids)) for group in groups] == [("歪", 2)] * 3
    assert "\ufffd" not in token_view(Translator("en"), counted)


def test_a_damaged_gguf_is_an_error_and_no_crash(llama_source, tmp_path):
    (tmp_path / "cut.gguf").write_bytes((llama_source / "models" / "ggml-vocab-gpt-2.gguf").read_bytes()[:5000])
    with pytest.raises(WorkbenchError, match=r"cannot load cut\.gguf"):
        open_model(tmp_path / "cut.gguf")


@pytest.mark.slow
def test_transformers_opens_a_folder_with_no_tokenizer_json(tmp_path):
    source = Hub().fetch(HubRef(BERT), ["vocab.txt", "config.json"])
    for name in ("vocab.txt", "config.json"):
        shutil.copy(source / name, tmp_path)
    assert count(tmp_path, SAMPLE).encoded.ids == count(BERT, SAMPLE).encoded.ids


@pytest.mark.slow
def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "vocab.txt").write_text("a")
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert "own code, which is never run" in str(count(tmp_path, "a").why_estimated)
    assert not (tmp_path / "ran").exists()


def test_typed_markers_and_lone_surrogates_are_counted_and_noted(smolvlm):
    """open-webui/open-webui#27094."""
    marked = count(smolvlm, "a<|endoftext|><end_of_utterance>")
    assert (marked.total, "markers" in str(marked.notes[0])) == (3, True)
    broken = count(smolvlm, "a\ud83d", chat=True)
    assert broken.total == count(smolvlm, "a\ufffd", chat=True).total
    assert "surrogates" in json.loads(broken.to_json())["notes"][0]


def test_a_chat_has_one_bos_and_its_overhead_apart(tmp_path):
    """huggingface/transformers#37686."""
    for opening in ("{{ bos_token }}", ""):
        template = opening + "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
        counted = count(write_model(tmp_path, template), "abc\n[Assistant]\nde", chat=True)
        assert (counted.encoded.ids.count(256), counted.text_tokens, counted.template_tokens) == (1, 5, 3)
    with pytest.raises(WorkbenchError, match="no chat template"):
        count(write_model(tmp_path), "a", chat=True)


def test_a_chat_is_what_transformers_makes_of_it(small_checkpoint):
    from transformers import AutoTokenizer

    messages = [{"role": role, "content": f"As {role}: é"} for role in ("system", "user", "assistant", "user")]
    oracle, model = AutoTokenizer.from_pretrained(small_checkpoint), open_model(small_checkpoint)
    for prompt in (True, False):
        expected = oracle.apply_chat_template(messages, add_generation_prompt=prompt)["input_ids"]
        assert count(model, messages, generation_prompt=prompt).encoded.ids == expected


FRAGMENTS = st.lists(st.sampled_from(["a", "\n", "\r\n", " ", "[user]", "[", '"', "é"]), max_size=6).map("".join)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.builds(Turn, st.sampled_from(["system", "user", "assistant", "tool"]), FRAGMENTS), min_size=1))
def test_a_written_conversation_reads_back_whole(turns):
    assert read_conversation(write_conversation(turns)) == turns


def test_conversations_as_people_save_them():
    expected = [Turn("system", "Be brief."), Turn("user", "Hi")]
    assert read_conversation("\r\n[SYSTEM] \r\nBe brief.\r\n[User]\r\nHi") == expected
    assert read_conversation(json.dumps({"messages": [turn.to_message() for turn in expected]})) == expected
    assert read_conversation("[1, 2]") == [Turn("user", "[1, 2]")]
    with pytest.raises(WorkbenchError, match="Message 1 needs"):
        read_conversation('[{"role": "user"}]')


def test_json_with_a_slip_is_not_silently_one_turn(smolvlm):
    assert "not valid JSON" in str(count(smolvlm, '[{"role": "user", "content": "Hi"},]', chat=True).notes)
    saved = json.dumps({"system": "Be brief. " * 200, "messages": [{"content": "Hi", "role": " User "}]})
    assert count(smolvlm, saved, chat=True).prompt.turns[-1].role == "user"
    for broken in (saved[:-1], f"```json\n{saved}\n```"):
        assert "not valid JSON" in str(count(smolvlm, broken, chat=True).notes)
    assert count(smolvlm, '[{"role": "user", "content": "Hi"}]', chat=True).notes == []


@pytest.mark.parametrize(
    "text",
    [
        '{"input": [{"role": "user", "content": "Hi"}]}',
        '[{"messages": [{"role": "user", "content": "Hi"}]}]',
        '{"conversations": [{"from": "human", "value": "Hi"}]}',
    ],
)
def test_messages_in_another_layout_are_not_counted_in_silence(smolvlm, text):
    assert "not read as messages" in str(count(smolvlm, text, chat=True).notes)
