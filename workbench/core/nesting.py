"""Reading the JSON that users bring, within a limit on nesting.

Much that handles such a value is recursive, such as sending it to another process or comparing it with a reply.
"""

import json
from typing import Any

from workbench.core.text import clean_text
from workbench.errors import WorkbenchError

MAX_DEPTH = 64


def too_deep() -> WorkbenchError:
    return WorkbenchError("This JSON is nested more than {limit} levels deep. Simplify it.", limit=MAX_DEPTH)


def check_nesting(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, so that a value which holds one list many times does not multiply the work.
        holders = {id(one): one for one in level if isinstance(one, dict | list | tuple)}
        if not holders:
            return
        level = [part for one in holders.values() for part in (one.values() if isinstance(one, dict) else one)]
    raise too_deep()


def parse_json(text: str | bytes, *, allow_nan: bool = True) -> Any:
    """Raises ValueError if it is not JSON. Half of a surrogate pair, which nothing could print or save, is mended."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep() from None
    check_nesting(value)
    return json.loads(clean_text(json.dumps(value, ensure_ascii=False, allow_nan=allow_nan)))
