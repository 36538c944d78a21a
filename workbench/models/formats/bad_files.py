"""Names the files that people mistake for a model, from their first bytes."""

from workbench.errors import WorkbenchError

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle")
HEAD_BYTES = 512


def pickle_refusal(name: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} is a pickle, and opening one can run any code, so it stays unopened. "
        "Use the model's safetensors or GGUF file.",
        name=name,
    )


def is_gguf(head: bytes) -> bool:
    return head.startswith(b"GGUF")


def is_safetensors(head: bytes) -> bool:
    """The header's length, small enough to hold zero bytes, and then the start of a JSON object."""
    return head[6:8] == b"\0\0" and head[8:9] == b"{"


def is_archive(head: bytes) -> bool:
    compressed = head.startswith((b"PK\3\4", b"PK\5\6", b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ"))
    return (compressed or head[257:262] == b"ustar") and not is_safetensors(head)


def refuse_impostor(name: str, head: bytes) -> None:
    """Raise for an empty file, an LFS pointer, a web page, a pickle or a format from before GGUF."""
    if is_gguf(head) or is_safetensors(head):
        return
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise WorkbenchError("{name} is empty (0 bytes). Download or copy it again.", name=name)
    if text.startswith(b"version https://git-lfs"):
        raise WorkbenchError(
            "{name} is a Git LFS pointer, not the model. Run 'git lfs pull', or download the file itself.", name=name
        )
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        raise WorkbenchError(
            "{name} is a saved HTML page, not the model. Use the page's download link (/resolve/, not /blob/).",
            name=name,
        )
    if head.startswith((b"lmgg", b"fmgg", b"tjgg")):
        raise WorkbenchError("{name} is in the GGML format that came before GGUF. Get a GGUF file.", name=name)
    pickled = head[0] == 0x80 and head[1:2] in (b"\2", b"\3", b"\4", b"\5")
    torch_zip = head.startswith(b"PK") and b"data.pkl" in head[:200]
    if pickled or torch_zip or name.lower().endswith(PICKLE_SUFFIXES):
        raise pickle_refusal(name)


def cut_header(name: str, size: int) -> WorkbenchError:
    return WorkbenchError(
        "{name} is cut short (truncated): it ends inside its header, after {size:,} bytes. Download it again.",
        name=name,
        size=size,
    )
