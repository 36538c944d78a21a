"""The settings that `python app.py` starts with, on a Hugging Face Space or anywhere else."""

import os
from collections.abc import Mapping
from pathlib import Path

from workbench.settings import Settings, read_config, read_environment, settings_from


def app_settings(config: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    """`config` is spaces.yaml. Its profile counts only on a Space, where the app must also listen on every address."""
    values = read_config(config)
    if environ.get("SPACE_ID") or environ.get("SYSTEM") == "spaces":
        values = {"profile": "public", **values, "host": "0.0.0.0"}
    else:
        values.pop("profile", None)
    # A Space says where it expects the app through Gradio's variables.
    address = {"host": environ.get("GRADIO_SERVER_NAME"), "port": environ.get("GRADIO_SERVER_PORT")}
    values |= {name: value for name, value in address.items() if value}
    return settings_from(values | read_environment(environ))
