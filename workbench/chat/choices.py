"""The models that a visitor may pick, under names that give away no key and no path on a shared server."""

from contextlib import suppress
from urllib.parse import urlsplit

from workbench.chat.loading import display_name
from workbench.core.policy import Policy
from workbench.errors import WorkbenchError
from workbench.models.refs import RemoteRef, parse_ref


def model_choices(policy: Policy) -> dict[str, str]:
    """The name shown, to the reference: the operator's models and, in the local profile, those on this machine."""
    refs = list(policy.listed_models)
    if policy.is_local:
        from workbench.convert import cached_models

        refs += cached_models(policy.settings)
    choices: dict[str, str] = {}
    for ref in dict.fromkeys(refs):
        name = shown_name(ref, policy)
        choices[f"{name} ({len(choices) + 1})" if name in choices else name] = ref
    return choices


def find_listed(ref: str, policy: Policy) -> str | None:
    """The operator's own spelling of a reference, if it is one of theirs."""
    for listed in policy.listed_models:
        with suppress(WorkbenchError):
            if parse_ref(listed) == parse_ref(ref):
                return listed
    return None


def shown_name(ref: str, policy: Policy) -> str:
    try:
        parsed = parse_ref(ref)
    except WorkbenchError:
        return ref if policy.is_local else ref.rstrip("/").rpartition("/")[2]
    if isinstance(parsed, RemoteRef):
        address = urlsplit(parsed.url)
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    return ref if policy.is_local else display_name(parsed)
