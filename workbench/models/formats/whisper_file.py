"""Recognising whisper.cpp's file, which is not a GGUF."""

from contextlib import suppress
from pathlib import Path

from workbench.errors import WorkbenchError

MAGIC = b"lmgg"
# English alone, many languages, and large-v3's one more. Old language models have the same magic and other sizes.
VOCABULARY_SIZES = (51864, 51865, 51866)


HEAD_BYTES = 48
_TYPES = {0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1"}


def precision(head: bytes) -> str | None:
    return _TYPES.get(int.from_bytes(head[44:HEAD_BYTES], "little") % 1000)


def is_whisper(head: bytes) -> bool:
    return head.startswith(MAGIC) and int.from_bytes(head[4:8], "little") in VOCABULARY_SIZES


def memory_to_run(path: Path) -> int | None:
    """At its peak, as measured with whisper-tiny and whisper-base. None for any other kind of file."""
    with suppress(IsADirectoryError), path.open("rb") as file:
        if is_whisper(file.read(HEAD_BYTES)):
            return round(130e6 + 1.7 * path.stat().st_size)
    return None


def converted_already(name: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} is whisper.cpp's file, which can only be run. Name its checkpoint, such as openai/whisper-tiny.",
        name=name,
    )
