"""Showing the types that were chosen for a size."""

import re
from collections import Counter

from workbench.convert.variants import Variant
from workbench.core.tables import Table
from workbench.messages import Message

_LAYER = re.compile(r"^blk\.\d+\.")


def mix_table(variant: Variant) -> Table:
    """A row for each role, such as attn_v, with the number of layers in which it has each type."""
    roles: dict[str, Counter[str]] = {}
    for name, kind in variant.tensor_types.items():
        roles.setdefault(_LAYER.sub("", name).removesuffix(".weight"), Counter())[kind] += 1
    rows = [
        (role, ", ".join(f"{count} × {kind}" if counts.total() > 1 else kind for kind, count in counts.most_common()))
        for role, counts in roles.items()
    ]
    return Table((Message("Tensor"), Message("Chosen types")), rows)
