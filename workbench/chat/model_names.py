"""What a served model is called in /v1/models, and which names in a request mean it."""

import os
from collections.abc import Collection
from pathlib import PurePath
from urllib.parse import unquote, urlsplit

from workbench.engines.launching import display_name
from workbench.errors import WorkbenchError
from workbench.models.locate import read_ref
from workbench.models.refs import RemoteRef, names_server
from workbench.settings import Settings


class UnknownModelError(WorkbenchError):
    """The request names a model that the operator did not list."""


def public_name(ref: str, settings: Settings, taken: Collection[str] = ()) -> str:
    """A name that gives away no folder of this machine and no key. A name that is `taken` gets a number."""
    try:
        parsed = read_ref(ref, settings)
        name = server_of(ref) if isinstance(parsed, RemoteRef) else display_name(parsed)
    except WorkbenchError:  # loading it will say what is wrong
        name = server_of(ref) if names_server(ref) else PurePath(ref).name
    numbered, number = name, 1
    while numbered in taken:
        number += 1
        numbered = f"{name}-{number}"
    return numbered


def server_of(address: str) -> str:
    """The scheme, host and port, without the user, path and query, any of which may hold a key."""
    try:
        parts = urlsplit(address.strip().strip("\"'"))
    except ValueError:  # connecting will say what is wrong
        return "remote"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def split_served_name(ref: str) -> tuple[str, str | None]:
    """`URL#NAME` picks one of a server's models. In any other reference, # is a character like the rest."""
    address, _, name = ref.partition("#")
    return (address, unquote(name) or None) if names_server(ref) else (ref, None)


def same_model(first: str, second: str, settings: Settings) -> bool:
    """Whether two references differ only in spelling."""
    try:
        return first == second or read_ref(first, settings) == read_ref(second, settings)
    except WorkbenchError:
        return False


def is_path_as_written(asked: str, ref: str) -> bool:
    """Reading a config file makes its paths absolute, while clients send them as the file spells them."""
    written = PurePath(os.path.expanduser(asked))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    path = PurePath(ref)
    return path.is_absolute() and bool(written.parts) and path.parts[-len(written.parts) :] == written.parts
