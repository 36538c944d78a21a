"""Settings from WORKBENCH_* variables."""

import logging
from collections.abc import Collection, Mapping
from functools import cache

from workbench.configuration.values import plain_name, similar_name
from workbench.errors import WorkbenchError

_PREFIX = "workbench_"
_NOT_SETTINGS = ("url",)  # the kiosk's browser script reads WORKBENCH_URL


def read_variables(environ: Mapping[str, str], known: Collection[str]) -> dict[str, str]:
    """An empty variable is unset. A slip in a name is refused, as WORKBENCH_APIKEY would leave a server open."""
    values: dict[str, str] = {}
    for variable in environ:
        if not variable.lower().startswith(_PREFIX) or not (text := environ[variable]):
            continue
        name = plain_name(variable).removeprefix(_PREFIX)
        if name in known:
            if values.setdefault(name, text) != text:
                raise WorkbenchError("{variable} is set twice, in two spellings. Unset one.", variable=variable.upper())
        elif meant := similar_name(name, known):
            raise WorkbenchError(
                "There is no setting called '{name}'. Did you mean '{meant}'?",
                name=variable,
                meant=f"{_PREFIX}{meant}".upper(),
            )
        elif name not in _NOT_SETTINGS:
            _warn_once(variable)
    return values


@cache
def _warn_once(variable: str) -> None:
    """Only a warning, because other programs' variables begin the same way."""
    logging.getLogger(__name__).warning("%s is no setting, and is ignored. docs/settings.md lists them.", variable)
