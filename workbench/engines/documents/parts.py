"""The models that an index uses, made ready to open."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from workbench.core.progress import OnProgress
from workbench.engines.launching import prepare_launch
from workbench.engines.worker.commands import Launch
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.formats.index_file import Role
from workbench.models.locate import find_model, read_ref
from workbench.models.refs import RemoteRef, names_server
from workbench.settings import Settings

_ROLE_NAMES: dict[Role, Message] = {
    "embedder": Message("an embedding model"),
    "reranker": Message("a reranker on this machine"),
    "writer": Message("a chat model"),
}


class Server(NamedTuple):
    url: str
    settings: Settings


Part = Launch | Server


def prepare_parts(
    models: Mapping[Role, str], settings: Settings, progress: OnProgress, remote_models: Mapping[Role, str]
) -> dict[Role, Part]:
    """They count as listed after the settings' own, so that one server at most gets `remote_key`."""
    servers = tuple(filter(names_server, models.values()))
    settings = msgspec.structs.replace(settings, models=(*settings.models, *servers))
    return {role: prepare_part(role, ref, settings, progress, remote_models.get(role)) for role, ref in models.items()}


def prepare_part(
    role: Role, ref: str, settings: Settings, progress: OnProgress, remote_model: str | None = None
) -> Part:
    """Download and convert it, as needed."""
    parsed = read_ref(ref, settings)
    if isinstance(parsed, RemoteRef):
        # `remote_key` is for the first server that the settings list, if they list any.
        listed = next((one for one in (settings.model, *settings.models) if one and names_server(one)), ref)
        url, _, served = parsed.url.partition("#")  # URL#NAME picks one of its models
        if urlsplit(listed)[:2] != urlsplit(url)[:2]:
            settings = msgspec.structs.replace(settings, remote_key=None, remote_model=None)
        remote_model = remote_model or unquote(served) or settings.remote_model
        return Server(url, msgspec.structs.replace(settings, remote_model=remote_model))
    if find_model(parsed, settings).format == "index":
        raise wrong_kind(role, ref)
    return prepare_launch(parsed, settings, progress)


def wrong_kind(role: Role, name: str) -> WorkbenchError:
    return WorkbenchError("{name} is not {kind}. Choose another.", name=name, kind=_ROLE_NAMES[role])
