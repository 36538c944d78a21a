"""The tensor types of the pinned llama.cpp. The gguf package knows most of them, and trails it by a few."""

_NEWER_TYPES = {42: "Q2_0", 43: "F8_E4M3"}
_NEWER_FILE_TYPES = {41: "Q2_0", 42: "F8_E4M3"}
# The package still gives Q8_1 the float32 scales that it once had.
_BLOCKS = {"Q2_0": (64, 18), "F8_E4M3": (1, 1), "Q8_1": (32, 36)}


def type_name(number: int) -> str:
    from gguf import GGMLQuantizationType

    try:
        return str(GGMLQuantizationType(number).name)
    except ValueError:
        return _NEWER_TYPES.get(number, f"unknown({number})")


def file_type_name(number: int) -> str | None:
    """What a value of general.file_type stands for, such as Q4_K_M."""
    from gguf import LlamaFileType

    names = _NEWER_FILE_TYPES | {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    return names.get(number) or None


def block_of(dtype: str) -> tuple[int, int] | None:
    """Elements and bytes in one block of a type, if it is known."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

    known = GGMLQuantizationType.__members__.get(dtype)
    return _BLOCKS.get(dtype) or (None if known is None else GGML_QUANT_SIZES.get(known))
