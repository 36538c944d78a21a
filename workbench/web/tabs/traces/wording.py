"""The page spells no command-line flags. Advice about another server names its option in quotes instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.core.tables import Translate
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.web.i18n import Translator

_FLAG = re.compile(r"(?<![A-Za-z0-9_.-])--([a-z][a-z-]+)")
_ALREADY_TRANSLATED = "{text}"


def for_the_page(t: Translator) -> Translate:
    return lambda message: _FLAG.sub(r"“\1”", t(message))


@contextmanager
def errors_for_the_page(t: Translator) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        if not _FLAG.search(error.template):
            raise
        raise error.of(Message(_ALREADY_TRANSLATED, text=for_the_page(t)(error.message))) from error
