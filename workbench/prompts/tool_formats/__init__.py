"""How each family of models writes a tool call: one module each, and one line here."""

from workbench.prompts.tool_formats import gemma, lfm2, llama3, mistral, plain_list, qwen, qwen3_5, smollm3
from workbench.prompts.tool_formats.format import ToolFormat

FORMATS: dict[str, ToolFormat] = {
    "SmolLM3": smollm3.FORMAT,  # before Qwen, whose tags it shares
    "Qwen": qwen.FORMAT,
    "Qwen3.5": qwen3_5.FORMAT,
    "Llama 3": llama3.FORMAT,
    "Mistral Nemo": mistral.NEMO,
    "Mistral Small 3.2": mistral.SMALL,
    "Ministral 3": mistral.MINISTRAL,
    "Gemma 4": gemma.GEMMA_4,
    "FunctionGemma": gemma.FUNCTION_GEMMA,
    "LFM2": lfm2.FORMAT,
    "OpenAI's list": plain_list.FORMAT,
}
# What a model is taught in its system turn when its template has none of these.
FALLBACK = qwen.FORMAT
CALL_MARKERS = frozenset(marker for form in FORMATS.values() for marker in form.markers)
