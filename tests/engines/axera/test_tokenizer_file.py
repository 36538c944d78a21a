"""A package's tokenizer.txt gives the ids, and its tokenizer_type the prompts, that the original model's files give."""

import json
import unicodedata

import pytest
import tokenizers

from tests.engines.axera.builds import CHATML, double_installed, edit_json, write_build, write_tokenizer
from tests.engines.axera.comparing import Conversation
from tests.engines.axera.test_chatting import SWITCH
from tests.engines.axera.test_opening import load, refusal
from tests.engines.axera.tokenizer_files import Vocabulary, write_package
from tests.mock_hub import running_hub
from workbench.cli.main import run
from workbench.engines import axera
from workbench.errors import WorkbenchError
from workbench.models.formats.axera_tokenizer_types import tokenizer_type
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef, LocalRef
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.rendering import Renderer
from workbench.prompts.templates import ChatTemplate
from workbench.prompts.tokenizers.axera import PackageTokenizer
from workbench.settings import Settings, load_settings

MIXED = (
    "It's 2,048 tokens—I'LL check.  Naïve cafe\u0301 😀👍🏽\n\n\tdef f(x):  return x**12345\r\n"
    "上下文已超过上限，请重试。日本語のテキスト 한국어 Привет, мир! مرحبا हिन्दी में ภาษาไทย ²³ ١٢٣ "
    "<|im_start|>user\n # # #version<|im_end|> \u00a0 end  "
)


def rebuilt(tmp_path, content, kind):
    (tmp_path / "tokenizer.txt").write_bytes(content)
    return PackageTokenizer(tmp_path / "tokenizer.txt", {"tokenizer_type": kind})


@pytest.mark.parametrize("form", ["BPE", "tiktoken"])
def test_smollm2_gives_its_own_ids_on_mixed_text(form, small_checkpoint, tmp_path):
    ours = rebuilt(tmp_path, Vocabulary.of_folder(small_checkpoint).export(form), "SmolLM2")
    original = tokenizers.Tokenizer.from_file(str(small_checkpoint / "tokenizer.json"))
    ids = ours.encode(MIXED, add_special=True)
    assert ids == original.encode(MIXED).ids
    assert b"".join(ours.piece(token, special=False) for token in ids).decode() == original.decode(ids)
    assert (ours.vocabulary_size, ours.end_ids) == (49152, {2})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form", "kind"),
    [
        ("qwen2", "tiktoken", "Qwen3"),
        ("qwen35", "BPE", "Qwen3_5VL"),
        ("gemma-4", "BPE in base64", "Gemma4VL"),
        ("llama-spm", "SentencePiece", "MiniCPM4"),
    ],
)
def test_real_vocabularies_give_the_ids_recorded_from_their_own_tokenizers(name, form, kind, llama_source, tmp_path):
    path = llama_source / "models" / f"ggml-vocab-{name}.gguf"
    ours = rebuilt(tmp_path, Vocabulary.of_gguf(path).export(form), kind)
    separator = "\n__ggml_vocab_test__\n"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    recorded = [[int(word) for word in line.split()] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    # llama.cpp does not compose accents, as Qwen's tokenizers do, and recorded a few such texts by itself.
    cases = {text: ids for text, ids in zip(texts, recorded, strict=True) if unicodedata.is_normalized("NFC", text)}
    assert len(cases) > 40 and {text: ours.encode(text) for text in cases} == cases
    longest = max(cases, key=len)
    assert b"".join(map(ours.piece, cases[longest])).decode().strip() == longest.strip()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "original"), [("Qwen2_5", "Qwen2Tokenizer"), ("Qwen3_5", "Qwen3_5Tokenizer")])
def test_qwen_types_normalize_and_split_as_transformers_does(kind, original, small_checkpoint, tmp_path):
    import transformers

    words = Vocabulary.of_folder(small_checkpoint)
    ids = {token: number for number, token in enumerate(words.tokens)}
    theirs = getattr(transformers, original)(vocab=ids, merges=list(map(tuple, words.merges)))
    text = MIXED.replace("<|", "")
    assert rebuilt(tmp_path, words.export("BPE"), kind).encode(text) == theirs.encode(text, add_special_tokens=False)


CHAT = [Turn("system", "Be brief."), Turn("user", "你好"), Turn("assistant", "Hello!"), Turn("user", "More")]


@pytest.mark.parametrize(
    ("kind", "original", "switch"),
    [
        ("Qwen2_5", "Qwen-Qwen2.5-7B-Instruct", [None]),
        ("Qwen3", "Qwen-Qwen3-0.6B", [None, True, False]),
        ("Qwen3_5VL", "Qwen3.5-4B", [True, False]),
        ("MiniCPM5", "openbmb-MiniCPM5-1B", [None, True, False]),
        ("Gemma3", "google-gemma-2-2b-it", [None]),
        ("Gemma4VL", "google-gemma-4-31B-it", [True]),
    ],
)
def test_the_templates_write_what_the_makers_templates_write(kind, original, switch, llama_source):
    source = (llama_source / "models" / "templates" / f"{original}.jinja").read_text()
    theirs = Renderer(ChatTemplate(source, {"bos_token": "<s>" if "CPM" in kind else "<bos>"}))
    ours = Renderer(ChatTemplate(tokenizer_type({"tokenizer_type": kind}).template))
    conversations = [CHAT] if kind == "Qwen2_5" else [CHAT, CHAT[1:]]  # Qwen2.5's adds a system turn, and ax-llm none
    for turns in conversations:
        for thinking in switch:
            assert ours.render(turns, thinking=thinking) == theirs.render(turns, thinking=thinking)
    if kind == "Qwen3_5VL":
        options = {"thinking": False, "media": {1: ["image", "image"]}}
        assert ours.render(CHAT, **options) == theirs.render(CHAT, **options)


def test_smolvlms_template_places_pictures_as_its_own_does():
    name = "chat_template.json"
    folder = Hub().fetch(HubRef("HuggingFaceTB/SmolVLM-256M-Instruct"), [name])
    theirs = Renderer(ChatTemplate(json.loads((folder / name).read_bytes())["chat_template"]))
    ours = Renderer(ChatTemplate(tokenizer_type({"tokenizer_type": "SmolVLM2"}).template))
    assert ours.render(CHAT, media={1: ["image"]}) == theirs.render(CHAT, media={1: ["image"]})


@pytest.mark.parametrize("stated", [{"enable_thinking": False}, {"thinking_mode": "no_think"}])
def test_the_packages_reasoning_switch_is_the_default(stated):
    renderer = Renderer(ChatTemplate(tokenizer_type({"tokenizer_type": "qwen3", **stated}).template))
    assert renderer.render(CHAT).endswith("assistant\n<think>\n\n</think>\n\n")
    assert renderer.render(CHAT, thinking=True).endswith("assistant\n")


@pytest.fixture
def package(tmp_path, random_llama):
    return write_package(tmp_path / "package", random_llama)


@pytest.mark.slow
def test_a_published_package_chats_counts_inspects_and_bundles_with_no_flag(package, random_llama, tmp_path, capsys):
    def result(*arguments):
        capsys.readouterr()
        assert run([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    source = write_build(tmp_path / "original", random_llama, layout="flat")
    edit_json(source / "tokenizer_config.json", chat_template=f"{CHATML}\n")  # Jinja drops a last newline
    chat = ["chat", "Hello,你好", "--temperature=0", "--max-tokens=6"]
    with running_hub(tmp_path / "home") as hub, double_installed():
        hub.repos["maker/package"] = {path.name: path.read_bytes() for path in package.iterdir()}
        counted = result("tokens", "Hello,你好", "--chat", "--model=maker/package")
        assert not any(name.endswith(".axmodel") for name in hub.downloads())
        report = result("inspect", "maker/package")
        reply = result(*chat, "--model=maker/package")
        original = Conversation(load(source)).ask(Turn("user", "Hello,你好"), max_tokens=6)
        result("bundle", str(tmp_path / "bundle"), "--model=maker/package")
        assert result(*chat, f"--config={tmp_path / 'bundle' / 'workbench.yaml'}")["text"] == reply["text"]
    assert (reply["text"], reply["prompt_tokens"]) == (original.text, original.finished.prompt_tokens)
    assert (counted["total"], counted["exact"]) == (reply["prompt_tokens"], True)
    assert report["tokenizer"] == "SmolLM2 (BPE, 512 tokens)" and "<|im_start|>" in report["chat_template"]
    for name in ("model_tokenizer.txt", "config.json"):
        assert result("tokens", "Hello,你好", "--chat", f"--model={package / name}")["total"] == counted["total"]


@pytest.mark.parametrize(
    "saved", [lambda text: text.replace(b"\n", b" \r\n"), lambda text: b"\xef\xbb\xbf" + text + b"\n\n", bytes.rstrip]
)
def test_the_file_as_other_systems_save_it(saved, random_llama, tmp_path):
    content = Vocabulary.of_folder(random_llama).export("BPE")
    assert rebuilt(tmp_path, saved(content), "SmolLM2").encode(MIXED) == rebuilt(tmp_path, content, "SmolLM2").encode(
        MIXED
    )


@pytest.mark.parametrize(
    ("damage", "kind", "said"),
    [
        (lambda text: text[:-200], "SmolLM2", "cut short"),
        (lambda text: text[:9], "SmolLM2", "cut short"),
        (lambda text: b"version https://git-lfs.github.com/spec/v1\n", "SmolLM2", "git lfs pull"),
        (lambda text: text.replace(b"430 3", b"430 2"), "SmolLM2", "of type 2"),
        (lambda text: text, "HunYuan", "'HunYuan', is not one of"),
        (lambda text: text, "Gemma3", "does not hold a Gemma3 tokenizer"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(damage, kind, said, random_llama, tmp_path):
    with pytest.raises(WorkbenchError, match=said):
        rebuilt(tmp_path, damage(Vocabulary.of_folder(random_llama).export("BPE")), kind)


def test_a_call_holds_with_a_template_that_lists_no_tools(random_llama, tmp_path, double):
    package = write_package(tmp_path, random_llama, "Qwen3", groups=[(1, 1023), (128, 0), (128, 896)])
    tool = Tool("lamp", "Switches the lamp", SWITCH)
    options = {"tools": (tool,), "required_tool": "lamp", "thinking": False, "max_tokens": 200}
    (call,) = Conversation(load(package)).ask(Turn("user", "Go"), **options).tool_calls
    assert call.name == "lamp" and json.loads(call.arguments) in ({"on": True}, {"on": False})


def test_a_config_that_names_a_tokenizer_server_still_finds_the_file(package, double):
    edit_json(package / "config.json", url_tokenizer_model="http://127.0.0.1:12345")
    assert load(package).vocabulary.end_ids == {511}


def test_the_tokenizer_setting_is_for_its_own_model_only(package, random_llama, tmp_path):
    bare, other_bare = (write_build(tmp_path / name, random_llama, layout="axllm") for name in ("bare", "other"))

    def chosen(build, model=None):
        settings = Settings(tokenizer=str(random_llama), **({"model": str(model)} if model else {}))
        return axera.prepare(locate(LocalRef(build), Hub()), settings).tokenizer.parent

    assert chosen(package, model=package) == chosen(bare, model=bare) == chosen(bare) == random_llama
    assert chosen(package, model=bare) == chosen(package) == package
    with pytest.raises(WorkbenchError, match="not an ax-llm tokenizer"):
        chosen(other_bare, model=bare)


def test_a_config_files_tokenizer_does_not_follow_another_model(tmp_path):
    config = tmp_path / "workbench.yaml"
    config.write_text("model: maker/first\ntokenizer: maker/original\n")
    flags = ({}, {"model": "maker/first"}, {"model": "maker/second"}, {"model": "maker/second", "tokenizer": "a/b"})
    chosen = [load_settings(given, config, {}).tokenizer for given in flags]
    assert chosen == ["maker/original", "maker/original", None, "a/b"]


def test_a_borrowed_tokenizer_of_the_same_size_is_compared_token_by_token(package, tmp_path, double):
    path = write_tokenizer(tmp_path / "other") / "tokenizer.json"
    path.write_text(path.read_text().replace('"Ġw7"', '"Ġother"'))
    assert "token 263 is 'Ġother', and the package's is 'Ġw7'" in refusal(
        package, model=str(package), tokenizer=str(path)
    )
