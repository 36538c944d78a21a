"""The manual's examples print what it shows, its links lead somewhere, and its tables are whole.

Every `sh` or `python` block is run, and the `output` block after it is what it must print on standard output.
There, `...` stands for any text within a line, and a line of only `...` for any lines. Spacing does not count.
"""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import ROOT, SMALL_MODEL
from workbench.cli.main import COMMANDS, run
from workbench.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
USUAL_ADDRESS = "http://127.0.0.1:7860"


def examples(page):
    """Leaves out those that install, and those that need the reader's own files."""
    found = EXAMPLE.findall(page.read_text())
    return [
        (kind, code, shown) for kind, code, shown in found if not code.startswith("make ") and "path/to/" not in code
    ]


def tidy_lines(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def matches(shown, printed):
    pattern = ""
    for line in tidy_lines(shown):
        if line == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + r"\n"
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in tidy_lines(printed))))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("Total   874\n\nSpeed 12.5/s\nEnd\n", True),
        ("Total 874\nSpeed 3/s\nmore\nand more\nEnd", True),
        ("Total 875\nSpeed 3/s\nEnd", False),
        ("Total 8740\nSpeed 3/s\nEnd", False),
        ("Total 874\nSpeed\n3/s\nEnd", False),
        ("Total 874\nSpeed 3/s\nEnd\nerror", False),
        ("", False),
    ],
)
def test_only_the_dots_are_free_to_differ(printed, expected):
    assert matches("Total 874\nSpeed .../s\n...\nEnd\n", printed) == expected


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_print_what_the_page_shows(page, tmp_path, serve):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "WORKBENCH_RUNS_DIR": str(tmp_path / "runs"),
    }
    with ExitStack() as stack:
        address = USUAL_ADDRESS
        if any(USUAL_ADDRESS in code for _, code, _ in examples(page)):
            server = stack.enter_context(serve(tabs=["tokens"]))
            server.chat.load(SMALL_MODEL)
            address = server.url
        for kind, code, shown in examples(page):
            assert shown.strip(". \n"), f"The page does not show what this prints:\n{code}"
            command = [*INTERPRETERS[kind], code.replace(USUAL_ADDRESS, address)]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stderr}"
            assert matches(shown, result.stdout), f"{code}\nprinted:\n{result.stdout}\nThe page shows:\n{shown}"


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_the_flags_exist_in_commands_that_are_not_run(name, capsys):
    manual = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    used = set(re.findall(r" (--[a-z-]+)", " ".join(re.findall(rf"workbench {name}( [^`|\n]*)", manual))))
    assert run([name, "--help"]) == 0
    assert used - set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_page_is_in_the_readme_and_every_picture_is_used():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []
    assert [path.name for path in (ROOT / "docs" / "images").iterdir() if f"images/{path.name})" not in manual] == []


def test_every_setting_and_command_is_listed():
    settings, commands = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "interfaces.md"))
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in settings] == []
    assert [name for name in COMMANDS if not re.search(rf"`workbench \[?{name}\b", commands)] == []
