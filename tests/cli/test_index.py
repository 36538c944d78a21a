import json

from workbench.cli.main import run
from workbench.documents.reading import EXAMPLE_DOCUMENTS


def test_passages_are_shown_without_a_model_and_a_bad_file_is_named(tmp_path, capsys):
    (tmp_path / "a.pdf").write_text("nothing")
    assert run(["index", str(EXAMPLE_DOCUMENTS), str(tmp_path), "--passages", "--json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (result["documents"], [one["file"] for one in result["skipped"]]) == (4, ["a.pdf"])
    assert "Ticket: Adult; Price: £9.50" in [passage["text"] for passage in result["content"]]
    assert "warning: a.pdf is damaged" in printed.err
    assert run(["index", str(tmp_path), "--passages"]) == 1


def test_an_output_is_needed(capsys):
    assert run(["index", str(EXAMPLE_DOCUMENTS)]) == 2
    assert "--output FILE" in capsys.readouterr().err
