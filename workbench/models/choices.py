"""The models that a visitor may pick, under names that give away no key, and on a shared server no path."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from workbench.core.formatting import format_bytes
from workbench.core.policy import Policy
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub
from workbench.models.inventory import ListedModel, describe_downloaded, describe_named, list_models
from workbench.models.locate import read_ref
from workbench.models.refs import HubRef, LocalRef, RemoteRef, names_server, parse_ref
from workbench.models.store import NamedPath, named_paths


def offered_models(policy: Policy) -> list[ListedModel]:
    """The operator's models and, in the local profile, the others on this machine."""
    hub = replace(Hub.from_settings(policy.settings), offline=True)
    offered = {name: _describe(name, ref, hub, policy) for name, ref in operator_models(policy).items()}
    if policy.is_local:
        for model in list_models(policy.settings):
            offered.setdefault(model.name, model)
    return list(offered.values())


def operator_models(policy: Policy) -> dict[str, str]:
    """Each of the operator's references, by the name that visitors see. No file is opened."""
    names_of_paths = {str(named.path): named.name for named in named_paths(policy.settings)}
    models: dict[str, str] = {}
    for ref in policy.listed_models:
        name = names_of_paths.get(os.path.abspath(os.path.expanduser(ref))) or _shown_ref(ref, policy)  # noqa: PTH100, PTH111
        models[f"{name} ({len(models) + 1})" if name in models else name] = ref
    return models


def operator_files(policy: Policy) -> list[str]:
    """The names of the operator's models that have files to read, which a remote server has not."""
    return [name for name, ref in operator_models(policy).items() if not names_server(ref)]


def label_of(model: ListedModel) -> str:
    label = model.name if model.size is None else f"{model.name} · {format_bytes(model.size)}"
    return f"{label} ⚠" if model.kind == "damaged" else label


def ref_of(choice: str, policy: Policy) -> str:
    """The operator's reference behind one of their names. Any other text is a reference already."""
    choice = re.sub(r" · [\d.,]+ \w?B( ⚠)?$", "", choice.strip())  # people edit a label's name, and leave its size
    return operator_models(policy).get(choice, choice)


def name_of(ref: str, offered: list[ListedModel], policy: Policy) -> str:
    """The reverse of `ref_of`: what a box shows for a reference."""
    for model in reversed(offered):  # the operator's come first, and may name a repository and not its file
        if ref in (model.ref, model.name) or Path(ref) == model.path:
            return model.name
    return _shown_ref(ref, policy)


def _describe(name: str, ref: str, hub: Hub, policy: Policy) -> ListedModel:
    found = None
    with suppress(WorkbenchError):
        parsed = read_ref(ref, policy.settings)
        if isinstance(parsed, LocalRef):
            found = describe_named(NamedPath(name, name, "settings", parsed.path), hub)
        elif isinstance(parsed, HubRef):
            found = describe_downloaded(parsed, hub)
    if found is None:
        return ListedModel(name, ref, "remote" if names_server(ref) else "not fetched", "settings")
    return replace(found, name=name, ref=ref, origin="settings")


def _shown_ref(ref: str, policy: Policy) -> str:
    try:
        parsed = parse_ref(ref)
    except WorkbenchError:
        parsed = None
    if isinstance(parsed, RemoteRef):
        address = urlsplit(parsed.url)
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    if policy.is_local or isinstance(parsed, HubRef):
        return ref
    return posixpath.basename(ref.rstrip("/"))
