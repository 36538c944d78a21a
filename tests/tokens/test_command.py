import csv
import json
import subprocess
import sys

import pytest

from tests.tokens.support import SMOLVLM, write_model, write_photo, write_video
from workbench.cli.main import run


@pytest.fixture
def tokens(capsys):
    def call(*arguments):
        status = run(["tokens", *map(str, arguments)])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def qwen(tmp_path):
    return write_model(tmp_path / "=qwen", config={"model_type": "qwen2_5_vl"})


def test_json_and_export(tokens, qwen, tmp_path):
    photo, clip = write_photo(tmp_path / "a.jpg", (560, 280), 6), write_video(tmp_path / "b.mp4", (112, 56))
    (tmp_path / "text.txt").write_bytes("\ufeffé!".encode())
    status, out, _ = tokens(
        *("--file", tmp_path / "text.txt", "--model", qwen, "--image", photo, "--image", "1024 × 1024"),
        *("--video", clip, "--fps", 2, "--json", "--export", tmp_path / "out.json"),
    )
    result, exported = json.loads(out), json.loads((tmp_path / "out.json").read_text())
    assert (status, result["exact"], result["text_tokens"], result["characters"]) == (0, True, 3, 2)
    media = [(m["width"], m["height"], m["placeholder_tokens"], m["wrapper_tokens"]) for m in result["media"]]
    assert media == [(280, 560, 200, 2), (1024, 1024, 1369, 2), (112, 56, 24, 2)]
    assert "6 of 30 frames" in result["media"][2]["sampling"]
    assert result["total"] == 1 + 3 + 202 + 1371 + 26 == len(exported["tokens"])
    assert (exported["version"], exported["text"], exported["settings"]["vision"]["fps"]) == (1, "é!", 2)
    assert exported["prompt"][slice(*exported["tokens"][-1]["offsets"])] == exported["tokens"][-1]["token"] == "!"


def test_the_table_lists_tokens_without_driving_the_terminal(tokens, qwen):
    status, out, _ = tokens("\x1b[2J", "--model", qwen, "--show", "--image", "1024x1024", "--context", 1000)
    assert (status, "\x1b" in out) == (0, False)
    assert "'<|image_pad|>' x 1,369" in out
    assert "It fits with images of at most 881 px" in out  # 31 x 31 cells; 882 rounds to 32


def test_a_comparison_keeps_the_models_that_can_count(tokens, qwen, tmp_path):
    status, out, _ = tokens("--model", qwen, "--model", SMOLVLM, "--video", "512x512x16", "--csv", tmp_path / "a.csv")
    first, second = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert (status, first["model"], first["placeholder_tokens"]) == (1, "'=qwen", "2592")
    assert "takes no video" in second["error"]
    assert "2,592" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give a text"),
        (("--image", ""), "blank"),
        (("--image", "0x0"), "1 or more"),
        (("--image", "missing.png"), "no file called missing.png"),
        (("--image", __file__), "not a readable image"),
        (("--video", __file__), "not a readable video"),
        (("--image", "6000x2"), "over 200 times"),
        (("--image", "9x9", "--set", "colour=red"), "unknown field 'colour'"),
        (("--video", "9x9x9", "--fps", "nan"), "frame rate"),
        (("--file", sys.executable), "not UTF-8|over the limit"),
    ],
)
def test_bad_input_is_one_line(tokens, qwen, arguments, message):
    status, out, error = tokens("--model", qwen, *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert any(part in error for part in message.split("|"))


@pytest.mark.slow
def test_nothing_heavy_is_imported(qwen):
    script = f"""
import sys, workbench.prompts.templates
assert not {{"tokenizers", "PIL", "av"}} & set(sys.modules)
from workbench.cli.main import run
assert run(["tokens", "hi", "--model", {str(qwen)!r}, "--image", "64x64"]) == 0
assert not {{"torch", "transformers", "gradio", "numpy"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
