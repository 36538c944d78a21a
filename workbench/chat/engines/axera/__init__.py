from collections.abc import Sequence

from workbench.refs import HubRef, LocalRef


def recognises(ref: LocalRef | HubRef, files: Sequence[str]) -> bool:
    return any(name.endswith(".axmodel") for name in files)
