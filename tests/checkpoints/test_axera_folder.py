import json
from dataclasses import dataclass

import pytest

from workbench.errors import WorkbenchError
from workbench.models.formats.axera_folder import embedding_mismatch, find_parts
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import LocalRef

EMBEDDINGS = "model.embed_tokens.weight.bfloat16.bin"
MODEL = json.dumps({"model_type": "qwen3", "num_hidden_layers": 12, "vocab_size": 512, "hidden_size": 64})
PACKAGE = json.dumps(
    {
        "template_filename_axmodel": "qwen3_p128_l%d_together.axmodel",
        "axmodel_num": 12,
        "tokens_embed_num": 500,
        "tokens_embed_size": 32,
    }
)


def build(folder="", layer="qwen3_p128_l{}_together.axmodel"):
    names = [*(layer.format(index) for index in range(12)), "qwen3_post.axmodel", EMBEDDINGS]
    return {folder + name: "" for name in names}


@dataclass
class TextFile:
    name: str
    text: str

    def read(self, start, length):
        return self.text.encode()[start : start + length], len(self.text.encode())


def find(files, within=""):
    return find_parts({name: TextFile(name, text) for name, text in files.items()}, within)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_sibling_layout_with_its_layers_in_numeric_order():
    parts = find({**build("Q_axmodel/"), "Q/config.json": MODEL, "Q/tokenizer.json": "", "Other/tokenizer.json": ""})
    assert (parts.layout, parts.tokenizer_directory, parts.slice_tokens, parts.missing) == ("sibling", "Q", 128, ())
    assert parts.layers == tuple(f"Q_axmodel/qwen3_p128_l{index}_together.axmodel" for index in range(12))


def test_an_axllm_config_is_not_taken_for_a_hugging_face_one():
    parts = find({**build(), "config.json": PACKAGE, "post_config.json": '{"top_k": 10}', "qwen3_tokenizer.txt": ""})
    assert (parts.layout, parts.model, parts.tokenizer_directory) == ("axllm", {}, None)
    assert (parts.vocabulary_size, parts.hidden_size, parts.sampling) == (500, 32, {"top_k": 10})


def test_a_flat_build_without_prefill_ignores_other_files():
    others = {"vit.axmodel": "", "._qwen3_l0.axmodel": "", f"._{EMBEDDINGS}": ""}
    parts = find({**build(layer="qwen3_l{}.axmodel"), **others, "config.json": "\ufeff" + MODEL, "tokenizer.json": ""})
    assert (parts.layout, parts.slice_tokens, parts.embeddings, len(parts.layers)) == ("flat", None, EMBEDDINGS, 12)


def test_one_of_several_builds_must_be_chosen():
    files = {**build("ax650/"), **build("ax630c/"), "config.json": "", "qwen3_tokenizer/tokenizer.json": ""}
    with pytest.raises(WorkbenchError, match="ax630c, ax650"):
        find(files)
    assert find(files, "ax650").post == "ax650/qwen3_post.axmodel"
    assert find(files, "ax630c").tokenizer_directory == "qwen3_tokenizer"


@pytest.mark.parametrize(
    ("removed", "said"),
    [
        ("qwen3_p128_l5_together.axmodel", "missing: 5."),
        ("qwen3_p128_l11_together.axmodel", "missing: 11."),
        ("qwen3_post.axmodel", "qwen3_post.axmodel is missing"),
        (EMBEDDINGS, "embeddings are missing"),
    ],
)
def test_a_missing_part_is_named(removed, said):
    files = {**build(), "config.json": MODEL}
    del files[removed]
    (problem,) = find(files).missing
    assert said in str(problem)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"yolo.axmodel": ""}, "no layer files"),
        ({**build(), **build(layer="qwen3_l{}.axmodel")}, "mixes the layers"),
        ({**build(), "config.json": '{\n"a": 1\n"b": 2}'}, "config.json does not hold a JSON object: see line 3"),
        ({**build(), "post_config.json": "[]"}, "post_config.json does not hold a JSON object"),
    ],
)
def test_what_is_not_one_model_is_refused(files, said):
    with pytest.raises(WorkbenchError, match=said):
        find(files)


@pytest.mark.parametrize("typed", ["13", "13.0", '"13"'])
def test_the_number_of_layers_as_people_type_it(typed):
    (problem,) = find({**build(), "config.json": PACKAGE.replace(": 12,", f": {typed},")}).missing
    assert "missing: 12." in str(problem)


def test_the_layers_folder_finds_its_own_sibling_and_no_strangers(tmp_path):
    write(tmp_path, {**build("Q_axmodel/"), "llama_tokenizer/tokenizer.json": "", "Other/tokenizer.json": ""})
    assert locate(LocalRef(tmp_path / "Q_axmodel"), Hub()).axera.tokenizer_directory is None
    write(tmp_path, {"Q/tokenizer.json": "", "Q/config.json": MODEL})
    found = locate(LocalRef(tmp_path / "Q_axmodel" / "qwen3_post.axmodel"), Hub())
    assert (found.files["tokenizer.json"].path.parent, found.axera.layout) == (tmp_path / "Q", "sibling")


def test_embeddings_must_have_the_size_of_their_shape():
    assert embedding_mismatch(EMBEDDINGS, 65_536, 512, 64) is None
    assert embedding_mismatch("model.embed_tokens.weight.npy", 131_200, 512, 64) is None
    assert "65,536" in str(embedding_mismatch(EMBEDDINGS, 65_538, 512, 64))
