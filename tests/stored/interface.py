"""The public names, arguments, flags, settings and routes, as facts that every later release must keep.

Run this file in a checkout of a release to write that release's list.
"""

import importlib
import inspect
import json

import typer
from fastapi import FastAPI

from workbench.chat.service import ChatService
from workbench.cli.main import COMMANDS
from workbench.settings import Settings
from workbench.web.api import add_routes

NAMES = {
    "errors": "WorkbenchError",
    "settings": "Settings",
    "chat.service": "ChatService ChatService.load ChatService.submit ChatService.step_log ChatService.close",
    "chat.contract": "ChatRequest Turn Sampling Accepted Text Reasoning Finished",
    "engines.reply": "Reply.collect Reply.cancel",
    "tokens": "placeholder_tokens open_model count compare Media",
    "checkpoints": "inspect_checkpoint",
    "checkpoints.statistics": "distribution",
    "convert": "quantize",
    "quality": "compare classify load_classifier",
    "quality.load_test": "run_load_test LoadPlan",
    "traces": "read_trace open_example summarize steps_frame steps_csv html_report Trace.select",
}


def arguments():
    """Each one's name, its place if it may be given by place, and whether it may be left out."""
    for module, names in NAMES.items():
        for name in names.split():
            found = importlib.import_module(f"workbench.{module}")
            for step in name.split("."):
                found = getattr(found, step)
            for place, one in enumerate(inspect.signature(found).parameters.values()):
                yield f"{module}.{name} takes {one.name}"
                if one.kind == one.POSITIONAL_OR_KEYWORD:
                    yield f"{module}.{name} takes {one.name} at {place}"
                if one.default is not one.empty:
                    yield f"{module}.{name} does without {one.name}"


def flags():
    for name in COMMANDS:
        app = typer.Typer(add_completion=False)
        app.command(name)(importlib.import_module(f"workbench.cli.{name}").command)
        for one in typer.main.get_command(app).params:
            yield from (f"workbench {name} {flag}" for flag in (*one.opts, *one.secondary_opts) if flag[0] == "-")


def routes():
    app = FastAPI()
    add_routes(app, ChatService(Settings()))
    described = app.openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            if body := route.get("requestBody"):
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                yield from (f"{path} takes {key}" for key in described["components"]["schemas"][name]["properties"])


def interface():
    return [*arguments(), *flags(), *routes()]


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))
