"""How each family of vision models turns a size into tokens, and which family a model's files describe."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import WorkbenchError
from workbench.models.config import ConfigFiles, section
from workbench.prompts.media import Media
from workbench.tokens.vision.family import Configs, Family, dig
from workbench.tokens.vision.gemma import Gemma
from workbench.tokens.vision.gemma3n import Gemma3n
from workbench.tokens.vision.gemma4 import Gemma4
from workbench.tokens.vision.idefics import Idefics
from workbench.tokens.vision.internvl import InternVL
from workbench.tokens.vision.internvl_chat import InternVLChat
from workbench.tokens.vision.lfm2 import Lfm2
from workbench.tokens.vision.llava import Llava, LlavaNext, OneVision
from workbench.tokens.vision.minicpm import MiniCpm
from workbench.tokens.vision.paddleocr import PaddleOcr
from workbench.tokens.vision.pixtral import Pixtral
from workbench.tokens.vision.qwen import Qwen2, Qwen3
from workbench.tokens.vision.smolvlm2 import SmolVlm2

# Each family with its built-in settings, and the `model_type` and `processor_class` values that choose it.
_KNOWN: tuple[tuple[Family, tuple[str, ...]], ...] = (
    (Qwen2(name="qwen2-vl"), ("qwen2_vl", "Qwen2VLProcessor", "Qwen2VLImageProcessor")),
    (Qwen2(name="qwen2.5-vl"), ("qwen2_5_vl", "Qwen2_5_VLProcessor")),
    (Qwen3(name="qwen3-vl"), ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "Qwen3VLProcessor")),
    (Llava(name="llava-1.5"), ("llava", "LlavaProcessor")),
    (LlavaNext(name="llava-next"), ("llava_next", "LlavaNextProcessor", "LlavaNextImageProcessor")),
    (OneVision(name="llava-onevision"), ("llava_onevision", "LlavaOnevisionProcessor")),
    (Idefics(name="smolvlm", longest_edge=2048, tile_size=512, tile_tokens=64), ()),
    (SmolVlm2(name="smolvlm2"), ("smolvlm", "SmolVLMProcessor")),
    (Idefics(name="idefics3"), ("idefics3", "Idefics3Processor", "Idefics3ImageProcessor")),
    (InternVL(name="internvl3"), ("internvl", "InternVLProcessor")),
    (InternVLChat(name="internvl-chat"), ("internvl_chat",)),
    (Gemma(name="gemma3"), ("gemma3", "Gemma3Processor", "Gemma3ImageProcessor")),
    (Gemma(name="gemma3-pan-and-scan", pan_and_scan=True), ()),
    (Gemma3n(name="gemma3n"), ("gemma3n", "Gemma3nProcessor")),
    (Gemma4(name="gemma4"), ("gemma4", "Gemma4Processor", "Gemma4ImageProcessor")),
    (Pixtral(name="pixtral"), ("pixtral", "PixtralProcessor", "PixtralImageProcessor")),
    (Pixtral(name="mistral3", patch_size=14, merge_size=2, longest_edge=1540), ("mistral3",)),
    (Lfm2(name="lfm2-vl"), ("lfm2_vl", "Lfm2VlProcessor", "Lfm2VlImageProcessor")),
    (Llava(name="fastvlm", tile_size=1024, patch_size=64, additional_tokens=0, strategy="full"), ("fast_vlm",)),
    (MiniCpm(name="minicpm-v-4.6"), ("minicpmv4_6", "MiniCPMV4_6Processor", "MiniCPMV4_6ImageProcessor")),
    (PaddleOcr(name="paddleocr-vl"), ("paddleocr_vl", "PaddleOCRVLProcessor", "PaddleOCRVLImageProcessor")),
)
FAMILIES = {family.name: family for family, _ in _KNOWN}
_BY_TYPE = {kind: family for family, kinds in _KNOWN for kind in kinds}
_BY_PROJECTOR = {
    "qwen2vl_merger": "qwen2-vl",
    "qwen2.5vl_merger": "qwen2.5-vl",
    "qwen3vl_merger": "qwen3-vl",
    "gemma3": "gemma3",
    "gemma3nv": "gemma3n",
    "gemma4v": "gemma4",
    "pixtral": "pixtral",
    "internvl": "internvl3",
    "lfm2": "lfm2-vl",
    "minicpmv4_6": "minicpm-v-4.6",
    "paddleocr": "paddleocr-vl",
}


def family_named(name: str) -> Family:
    """By its name or, failing that, by a `model_type` that chooses it."""
    typed = str(name).strip().lower()
    if family := FAMILIES.get(typed) or _BY_TYPE.get(typed):
        return family
    raise WorkbenchError(
        "There is no vision family called '{name}'. Pick one of: {names}.",
        name=str(name)[:60],
        names=", ".join(FAMILIES),
    )


def placeholder_tokens(family: str, width: int, height: int, frames: int | None = None) -> int:
    """What one image costs with a family's built-in settings; with `frames`, one video of that many frames."""
    return family_named(family).cost(Media(width, height, frames)).placeholders


def vision_configs(files: ConfigFiles) -> Configs:
    processor = files.json("processor_config.json")
    image = section(processor, "image_processor") or files.json("preprocessor_config.json")
    video = section(processor, "video_processor") or files.json("video_preprocessor_config.json")
    return Configs(files.json("config.json"), processor, image, video)


def family_of_projector(metadata: Mapping[str, Any]) -> Family | None:
    """From the header of a GGUF's projector."""
    kind = metadata.get("clip.vision.projector_type") or metadata.get("clip.projector_type")
    family = Idefics.of_projector(metadata) or FAMILIES.get(_BY_PROJECTOR.get(str(kind), ""))
    return (
        family.changed({"patch_size": metadata.get("clip.vision.patch_size")}) if isinstance(family, Qwen2) else family
    )


def family_of(configs: Configs) -> Family | None:
    """The family that a model's files name, still with its built-in settings."""
    model_type = configs.model.get("model_type")
    if model_type == "llava_qwen2" and configs.model.get("mm_vision_tower") == "mobileclip_l_1024":
        return FAMILIES["fastvlm"]  # in its makers' own format, whose `model_type` other models share
    processor = configs.processor.get("processor_class") or configs.image.get("processor_class")
    # Other models borrow these image processors and count differently, so that name alone is the last resort.
    borrowed = None if model_type or processor else configs.image.get("image_processor_type")
    kinds = (str(kind).removesuffix("Fast") for kind in (model_type, processor, borrowed))
    family = next((_BY_TYPE[kind] for kind in kinds if kind in _BY_TYPE), None)
    if family is FAMILIES["llava-1.5"]:
        pixtral = processor == "PixtralProcessor" or dig(configs.model, "vision_config", "model_type") == "pixtral"
        return FAMILIES["pixtral"] if pixtral else family
    if family is FAMILIES["idefics3"] and dig(configs.image, "max_image_size", "longest_edge") in (384, 512):
        return FAMILIES["smolvlm"]
    return family
