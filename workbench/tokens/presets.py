"""The models offered by name, with what is assumed about each when its files cannot be had."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    repo: str
    family: str | None
    context: int
    relatives: str = ""
    """Matches the names of other models that are taken to have the same image settings."""


PRESETS = (
    Preset("HuggingFaceTB/SmolVLM-256M-Instruct", "smolvlm", 8_192, r"smolvlm-(256|500)m"),
    Preset("HuggingFaceTB/SmolLM2-360M-Instruct", None, 8_192),
    Preset("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "smolvlm2", 8_192, r"smolvlm2-(256|500)m"),
    Preset("Qwen/Qwen2-VL-7B-Instruct", "qwen2-vl", 32_768, r"qwen2-vl"),
    Preset("Qwen/Qwen2.5-VL-7B-Instruct", "qwen2.5-vl", 128_000, r"qwen2\.5-vl"),
    Preset("Qwen/Qwen3-VL-8B-Instruct", "qwen3-vl", 262_144, r"qwen3-vl"),
    Preset("llava-hf/llava-1.5-7b-hf", "llava-1.5", 4_096, r"llava-v?1\.5"),
    Preset("llava-hf/llava-v1.6-vicuna-7b-hf", "llava-next", 4_096, r"llava-v?1\.6"),
    Preset("llava-hf/llava-v1.6-mistral-7b-hf", "llava-next", 32_768),
    Preset("llava-hf/llava-onevision-qwen2-7b-ov-hf", "llava-onevision", 32_768, r"llava-onevision-qwen2"),
    Preset("HuggingFaceM4/Idefics3-8B-Llama3", "idefics3", 131_072, r"idefics3"),
    Preset("OpenGVLab/InternVL3-8B-hf", "internvl3", 32_768, r"internvl3"),
    Preset("OpenGVLab/InternVL3-1B", "internvl-chat", 32_768),
    Preset("google/gemma-3-4b-it", "gemma3", 131_072, r"gemma-3-(4|12|27)b"),
    Preset("google/gemma-3n-E2B-it", "gemma3n", 32_768, r"gemma-3n"),
    Preset("google/gemma-4-E2B-it", "gemma4", 131_072, r"gemma-4-(e2|e4|26|31)b"),
    Preset("LiquidAI/LFM2-VL-450M", "lfm2-vl", 32_768, r"lfm2(\.5)?-vl"),
    Preset("apple/FastVLM-0.5B", "fastvlm", 32_768, r"fastvlm"),
    Preset("openbmb/MiniCPM-V-4.6", "minicpm-v-4.6", 262_144, r"minicpm-v-4[._]6"),
    Preset("PaddlePaddle/PaddleOCR-VL", "paddleocr-vl", 131_072, r"paddleocr-vl"),
    Preset("mistral-community/pixtral-12b", "pixtral", 131_072, r"pixtral-12b"),
    Preset("mistralai/Mistral-Small-3.1-24B-Instruct-2503", "mistral3", 131_072, r"mistral-small-3\.[12]"),
)
DEFAULT_PRESET = PRESETS[0]


def preset_for(repo: str) -> Preset | None:
    return next((preset for preset in PRESETS if preset.repo.lower() == repo.lower()), None)


def family_by_name(repo: str) -> str | None:
    relatives = (preset for preset in PRESETS if preset.relatives and re.search(preset.relatives, repo.lower()))
    return next((preset.family for preset in relatives), None)
