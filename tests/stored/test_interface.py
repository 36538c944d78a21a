"""The Python names, flags and routes that the manual shows exist. A program that follows the manual relies on them."""

import importlib
import pkgutil
import re

import pytest
import typer
from fastapi import FastAPI

from tests.support import ROOT
from workbench.chat.service import ChatService
from workbench.cli.main import COMMANDS
from workbench.settings import Settings
from workbench.web.api import add_routes

pytestmark = pytest.mark.slow

MANUAL = "\n".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))


def test_the_python_names_exist():
    imports = re.findall(r"^from (workbench\S*) import (.*)", MANUAL, re.MULTILINE)
    named = {(module, name) for module, names in imports for name in names.split(", ")}
    for module, row in re.findall(r"^\| `(workbench(?:\.\w+)+)` \| (.*)", MANUAL, re.MULTILINE):
        if not module.endswith((".yaml", ".service")) or module == "workbench.chat.service":  # the others are files
            names = re.split(r": |\. ", row)[0]  # what follows a colon or a full stop describes them
            named |= {(module, name) for name in re.findall(r"`(\w+)`", names)}
    assert ("workbench.traces", "html_report") in named
    for module, name in named:
        assert pkgutil.resolve_name(f"{module}:{name}")


def test_the_flags_in_tables_of_options_exist():
    app = typer.Typer()
    for name in COMMANDS:
        app.command(name)(importlib.import_module(f"workbench.cli.{name}").command)
    options = [option for command in typer.main.get_command(app).commands.values() for option in command.params]
    flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    first_cells = " ".join(re.findall(r"^\| (`--[^|]*)", MANUAL, re.MULTILINE))
    named = set(re.findall(r"`(--[a-z-]+)", first_cells))
    assert named and named - flags == set()


def test_the_routes_exist():
    app = FastAPI()
    add_routes(app, ChatService(Settings()))
    routes = {(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods}
    named = set(re.findall(r"^\| `(GET|POST) (/[\w/]+)`", MANUAL, re.MULTILINE))
    assert ("POST", "/v1/chat/completions") in named
    assert named - routes == set()
