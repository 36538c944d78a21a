"""Staging a folder that a Hugging Face Space can run."""

import shlex
import shutil
from pathlib import Path

from workbench.configuration.file import FILE_SETTINGS
from workbench.deploy.bundle_settings import check_named_files
from workbench.deploy.folders import new_folder
from workbench.deploy.space_card import front_matter, read_card
from workbench.errors import WorkbenchError
from workbench.models.refs import parse_ref
from workbench.settings import Settings, read_config, settings_from

_PACKAGE = Path(__file__).parents[1]
_CHECKOUT = _PACKAGE.parent
_PREBUILT_LLAMA = """\
# A Space's build can time out compiling llama.cpp, so take its maker's wheel, or fail at once.
--extra-index-url https://abetlen.github.io/llama-cpp-python/whl/cpu
--only-binary llama-cpp-python
"""
_ABOUT = """
Chat with a small language model, count a prompt's tokens, inspect a checkpoint and chart a server's batches.
The chat also answers at `/generate` and at OpenAI's routes under `/v1`.

`workbench space` wrote this folder. `spaces.yaml` holds the settings.
"""


def stage_space(folder: Path, settings: Settings, config: Path | None = None) -> None:
    """Write the app, its card and its requirements to a new folder. `config` stands in for spaces.yaml."""
    if not (_CHECKOUT / "spaces.yaml").is_file():
        raise WorkbenchError("Staging a Space needs the project's checkout. Clone it, and run this from its .venv.")
    if folder.resolve().is_relative_to(_PACKAGE.resolve()):
        raise WorkbenchError("The Space's folder cannot be inside the package that it copies. Choose another.")
    config = config or _CHECKOUT / "spaces.yaml"
    _check_hosted(settings_from(read_config(config)))
    card, requirements = read_card(config), (_CHECKOUT / "requirements.txt").read_text(encoding="utf-8")
    pin = next(line for line in requirements.splitlines() if line.startswith("gradio=="))
    if pin != f"gradio=={card['sdk_version']}":
        raise WorkbenchError(
            "The card's 'sdk_version' must agree with {pin}, or the Space's build fails. Change the card.", pin=pin
        )
    with new_folder(folder, settings) as draft:
        shutil.copytree(_PACKAGE, draft / _PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        for name in ("app.py", "LICENSE"):
            shutil.copyfile(_CHECKOUT / name, draft / name)
        shutil.copyfile(config, draft / "spaces.yaml")
        _copy_named_files(config, draft)
        (draft / "requirements.txt").write_text(_PREBUILT_LLAMA + requirements, encoding="utf-8")
        (draft / "README.md").write_text(f"{front_matter(card)}\n# {card['title']}\n{_ABOUT}", encoding="utf-8")


def upload_command(folder: Path) -> str:
    return shlex.join(["hf", "upload", "OWNER/NAME", str(folder.resolve()), ".", "--repo-type", "space"])


def _copy_named_files(config: Path, draft: Path) -> None:
    """To where the copy of the settings will look for them."""
    for source, target in zip(_named_files(config), _named_files(draft / "spaces.yaml"), strict=True):
        if not target.resolve().is_relative_to(draft.resolve()):
            raise WorkbenchError(
                "A Space cannot open {path}. Put it beside the settings, and name it by a relative path.",
                path=str(source),
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _named_files(config: Path) -> list[Path]:
    values = [value for name, value in read_config(config).items() if name in FILE_SETTINGS and value]
    return [Path(name) for value in values for name in ([value] if isinstance(value, str) else value)]


def _check_hosted(hosted: Settings) -> None:
    check_named_files(hosted)
    if hosted.api_key or hosted.remote_key:
        raise WorkbenchError(
            "A Space's files are published, and these settings hold a key. "
            "Remove it, and set WORKBENCH_API_KEY or WORKBENCH_REMOTE_KEY as a secret of the Space."
        )
    for ref in filter(None, (hosted.model, *hosted.models)):
        try:
            parse_ref(ref, allow_local=False)
        except WorkbenchError as error:
            raise WorkbenchError(
                "A Space cannot open {ref}. List models by hub id (owner/name) or by a server's address.", ref=ref
            ) from error
