"""Making text safe to encode, once, where it enters."""

import re

_HALF_OF_A_PAIR = re.compile(r"[\ud800-\udfff]")


def clean_text(text: str) -> str:
    """JSON and browsers can spell half of a UTF-16 pair. It has no UTF-8 form, and no tokenizer takes it."""
    return text if text.isascii() else _HALF_OF_A_PAIR.sub("\ufffd", text)
