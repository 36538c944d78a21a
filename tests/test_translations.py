"""Every sentence that can reach the page has a translation with the same fields."""

import ast
import importlib
import json
import re
from pathlib import Path
from string import Formatter

import pytest
import typer

import workbench
from workbench.cli.main import COMMANDS
from workbench.web.i18n import LANGUAGES, LOCALES, Translator

SOURCE = Path(workbench.__file__).parent
# The command line and what only it runs speak English.
ENGLISH_ONLY = ("cli/", "deploy/doctor", "deploy/space", "deploy/target", "deploy/wheels")
# A saved run holds its sentences' English templates, errors included. So when one that a release could save is
# reworded or removed, its translation moves to a catalog of its own. Each release adds its templates to the list.
RELEASED = Path(__file__).parent / "stored" / "released-sentences.json"
RETIRED = "retired.json"
BUILT_IN_ERRORS = {name for name in dir(__import__("builtins")) if name.endswith("Error")}
OTHER_ERRORS = {"Error", "SecurityError", "TemplateError", "ValidationError", "YAMLError"}


def templates(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if not (isinstance(node, ast.Call) and node.args):
            continue
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        if name in ("t", "_t", "Message") or (name.endswith("Error") and name not in BUILT_IN_ERRORS | OTHER_ERRORS):
            first = node.args[0]
            for choice in (first.body, first.orelse) if isinstance(first, ast.IfExp) else (first,):
                assert not isinstance(choice, ast.JoinedStr), f"{path}:{node.lineno}: an f-string cannot be translated"
                if isinstance(choice, ast.Constant):
                    yield choice.value


def fields(template):
    return {(name, spec) for _, name, spec, _ in Formatter().parse(template) if name is not None}


@pytest.fixture(scope="module")
def used():
    paths = [path for path in SOURCE.rglob("*.py") if not str(path.relative_to(SOURCE)).startswith(ENGLISH_ONLY)]
    return {template: path.relative_to(SOURCE) for path in paths for template in templates(path)}


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_no_translation_is_missing(language, used):
    catalog = Translator(language).catalog
    missing = [f"{path}: {json.dumps(template)}" for template, path in used.items() if template not in catalog]
    assert not missing, "\n".join(sorted(missing))


@pytest.mark.parametrize("path", sorted(LOCALES.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_catalog_keeps_the_fields_and_holds_nothing_stale(path, used):
    catalog = json.loads(path.read_bytes())
    assert [english for english, translated in catalog.items() if fields(english) != fields(translated)] == []
    if path.name != RETIRED:
        assert [english for english in catalog if english not in used] == [], f"Delete them, or move them to {RETIRED}"


@pytest.mark.parametrize("language", LANGUAGES[1:])
def test_what_a_released_run_can_say_is_still_translated(language):
    catalog = Translator(language).catalog
    lost = [template for template in json.loads(RELEASED.read_bytes()) if template not in catalog]
    assert lost == [], f"Saved runs may hold these sentences. Keep their translations in {RETIRED}"


def test_no_message_names_a_flag_of_the_command_line(used):
    """The page has no command line. Another program's flag, such as vLLM's, is advice that its reader can take."""
    app = typer.Typer()
    for name in COMMANDS:
        app.command(name)(importlib.import_module(f"workbench.cli.{name}").command)
    options = [option for command in typer.main.get_command(app).commands.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert "--overwrite" in flags
    catalog = Translator("zh").catalog
    shown = [template for template, path in used.items() if path != Path("web/server.py")]  # it fails before any page
    texts = [*shown, *(catalog.get(template, "") for template in shown)]
    assert [text for text in texts if flags.intersection(re.findall(r"--[a-z][a-z_-]*", text))] == []
