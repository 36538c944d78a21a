"""A server's address as people paste it, split into the part that may be shown and the parts that are secret."""

import base64
import re
from dataclasses import dataclass, field

import httpx

from workbench.errors import WorkbenchError

_ROUTE = re.compile(r"/(chat/completions|completions|models)$", re.IGNORECASE)
_VERSIONED = re.compile(r"/v\d\w*$", re.IGNORECASE)
# Shorter values, such as an api-version of 1, would garble a message if every occurrence were hidden.
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Address:
    name: str
    """Scheme, host and port: all that a message may show."""
    bases: tuple[httpx.URL, ...] = field(repr=False)
    """Where the routes may be, the likeliest first. A query is kept; a user and a password are not."""
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def hide(self, text: str) -> str:
        """Blank out the secrets in an error from the server or from httpx, either of which may quote them."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())[:400]


def parse_address(text: str, key: str | None) -> Address:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = None  # raised outside this block, because the library's error quotes the address
    if url is None or url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65536:
        raise WorkbenchError("That is not a valid address. Check the host and the port.")

    path = url.path.rstrip("/")
    if _ROUTE.search(path):
        paths = [_ROUTE.sub("", path)]
    elif _VERSIONED.search(path):
        paths = [_VERSIONED.sub(lambda match: match[0].lower(), path)]
    else:
        paths = [f"{path}/v1", path]
    bare = url.copy_with(userinfo=b"", fragment=None)

    if url.username and url.password:
        scheme, token = "Basic", base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    else:
        scheme, token = "Bearer", (url.username or url.password or key or "").strip().removeprefix("Bearer ")
    if not (token.isascii() and token.isprintable()):
        raise WorkbenchError("The remote key holds characters that no key has. Copy it again.")
    values = [value for _, value in url.params.multi_items() if len(value) >= _SHORTEST_SECRET]
    secrets = filter(None, (token, url.password, url.query.decode(), *values))
    return Address(
        name=f"{url.scheme}://{url.netloc.decode()}",
        bases=tuple(bare.copy_with(path=path or "/") for path in paths),
        headers={"Authorization": f"{scheme} {token}"} if token else {},
        secrets=tuple(sorted(secrets, key=len, reverse=True)),
    )
