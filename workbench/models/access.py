"""Which references a visitor may have read, under the server's profile."""

from dataclasses import replace

from workbench.core.policy import Policy
from workbench.errors import NotAllowedError
from workbench.models.locate import read_ref
from workbench.models.refs import HubRef, Ref, parse_ref


def look_up(ref: str, policy: Policy) -> Ref:
    """Parse a visitor's reference for reading its tokenizer or headers."""
    if policy.trusts(ref):
        return read_ref(ref, policy.settings)
    # The disk is not consulted, so that the answer does not tell which paths exist.
    if "/" in ref and not ref.lstrip(" \"'").startswith(("/", ".", "~")):
        parsed = parse_ref(ref, allow_local=False)
        if isinstance(parsed, HubRef) and not _escapes_the_cache(parsed):
            return replace(parsed, anonymous=True)
    raise NotAllowedError("This server opens no paths or addresses. Give a hub id such as owner/name.")


def _escapes_the_cache(ref: HubRef) -> bool:
    """Joined to a cache's folder, a part that starts with a slash would replace it."""
    return ref.path.startswith("/") or (ref.revision or "").startswith("/")
