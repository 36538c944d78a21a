"""What a package's `tokenizer_type` stands for: how its text is split, and its chat template.

ax-llm has both in its own code, so the package holds neither. The templates here write the turns as the models'
own do, with no default system turn. They list no tools, so `tokens.rendering` describes those in words.
"""

import re
from dataclasses import dataclass, replace

from workbench.errors import WorkbenchError
from workbench.models.config import Config, text


@dataclass(frozen=True, kw_only=True)
class TokenizerType:
    template: str
    splits: tuple[str, ...] = ()
    """Patterns that cut a byte-level tokenizer's text into words, one after the other. None of these: `▁` pieces."""
    composes_accents: bool = False
    """Whether text is first put in Unicode's form NFC."""
    takes_whole_words: bool = False
    """Whether a word that is in the vocabulary is one token, whatever the merges say."""
    leading_space: bool = False
    bos: str = ""
    """The token that starts every prompt, if there is one."""


def _words(letter: str = r"\p{L}", digits: str = r"\p{N}") -> str:
    """GPT-4's way of cutting text. Models vary in what a letter is, and in how many digits stay together."""
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letter}]+|{digits}"
        rf"| ?[^\s{letter}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def _template(start: str, turn: str, reply: str, image: str = "") -> str:
    """Each argument is a Jinja expression. `turn` may use `message`, and `content`, which has the pictures' marks."""
    picture = f"{{%- elif part.type == 'image' %}}{{{{ {image} }}}}" if image else ""
    return f"""{{{{ {start} }}}}
{{%- for message in messages %}}
    {{%- set content %}}
        {{%- if message.content is string %}}{{{{ message.content }}}}
        {{%- else %}}
            {{%- for part in message.content %}}
                {{%- if part.type == 'text' %}}{{{{ part.text }}}}{picture}{{% endif %}}
            {{%- endfor %}}
        {{%- endif %}}
    {{%- endset %}}
    {{{{- {turn} }}}}
{{%- endfor %}}
{{%- if add_generation_prompt %}}{{{{ {reply} }}}}{{% endif %}}"""


def _chatml(*, start: str = "", reasoning: str = "", image: str = "", trim: bool = False) -> str:
    """`reasoning` is what follows the opening of the reply. A model that reasons never sees its earlier reasoning."""
    content = "content | trim" if trim else "content"
    if reasoning:
        content = rf"({content}).split('</think>')[-1].lstrip('\n') if message.role == 'assistant' else {content}"
    turn = rf"'<|im_start|>' + message.role + '\n' + ({content}) + '<|im_end|>\n'"
    reply = r"'<|im_start|>assistant\n'" + (f" + ({reasoning})" if reasoning else "")
    return _template(repr(start), turn, reply, image and repr(image))


_NO_REASONING = r"'<think>\n\n</think>\n\n'"
_ON_UNLESS_OFF = f"{_NO_REASONING} if enable_thinking is false else ''"
_OFF_UNLESS_ON = rf"'<think>\n' if enable_thinking is true else {_NO_REASONING}"
_QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
_GEMMA_ROLE = "('model' if message.role == 'assistant' else message.role)"
# Gemma 3 has no system turn. Leaving it out here makes `tokens.rendering` put its text in the first user turn.
_GEMMA3 = _template(
    "'<bos>'",
    rf"'' if message.role == 'system' else '<start_of_turn>' + {_GEMMA_ROLE} + '\n' + content | trim"
    r" + '<end_of_turn>\n'",
    r"'<start_of_turn>model\n'",
)
# Gemma 4 is asked to reason by a marker at the start of the system turn, which is added if there is none.
_GEMMA4 = _template(
    r"'<bos>' + ('<|turn>system\n<|think|>\n<turn|>\n' if enable_thinking and messages[0].role != 'system' else '')",
    rf"'<|turn>' + {_GEMMA_ROLE} + '\n'"
    r" + ('<|think|>\n' if enable_thinking and loop.first and message.role == 'system' else '')"
    r" + (content.split('<channel|>')[-1] if message.role == 'assistant' else content) | trim + '<turn|>\n'",
    r"'<|turn>model\n'",
)
_SMOLVLM = _template(
    "'<|im_start|>'",
    r"message.role | capitalize + (':' if content.startswith('<image>') else ': ') + content + '<end_of_utterance>\n'",
    "'Assistant:'",
    "'<image>'",
)

_QWEN = TokenizerType(template=_chatml(), splits=(_words(),), composes_accents=True)
_INTERNVL = replace(_QWEN, template=_chatml(image="<IMG_CONTEXT>\n"))
_QWEN3_5 = replace(
    _QWEN, template=_chatml(reasoning=_OFF_UNLESS_ON, image=_QWEN_IMAGE, trim=True), splits=(_words(r"\p{L}\p{M}"),)
)
_SMOL_SPLITS = (r"\p{N}", r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")

TOKENIZER_TYPES = {
    "Qwen2_5": _QWEN,
    "Qwen3": replace(_QWEN, template=_chatml(reasoning=_ON_UNLESS_OFF)),
    "Qwen3VL": replace(_QWEN, template=_chatml(image=_QWEN_IMAGE)),
    "Qwen3_5": _QWEN3_5,
    "Qwen3_5VL": _QWEN3_5,
    "InternVL3": _INTERNVL,
    "InternVL3_5": _INTERNVL,
    "SmolLM2": TokenizerType(template=_chatml(), splits=_SMOL_SPLITS),
    "SmolLM3": TokenizerType(
        template=_chatml(reasoning=_ON_UNLESS_OFF), splits=(_words(digits=r"\p{N}{1,3}"),), takes_whole_words=True
    ),
    "SmolVLM2": TokenizerType(template=_SMOLVLM, splits=_SMOL_SPLITS),
    "MiniCPM4": TokenizerType(template=_chatml(start="<s>"), leading_space=True, bos="<s>"),
    "MiniCPM5": TokenizerType(
        template=_chatml(start="<s>", reasoning=rf"'<think>\n' if enable_thinking is true else ({_ON_UNLESS_OFF})"),
        splits=(r"\p{N}{1,3}", _words(digits=r"\p{N}+")),
        takes_whole_words=True,
        bos="<s>",
    ),
    "Gemma3": TokenizerType(template=_GEMMA3, bos="<bos>"),
    "Gemma3VL": TokenizerType(template=_GEMMA3, bos="<bos>"),
    "Gemma4": TokenizerType(template=_GEMMA4, bos="<bos>"),
    "Gemma4VL": TokenizerType(template=_GEMMA4, bos="<bos>"),
}


def tokenizer_type(package: Config) -> TokenizerType:
    """For an ax-llm config.json, whose own reasoning switch becomes the template's default."""
    name = text(package, "tokenizer_type")
    found = next((kind for known, kind in TOKENIZER_TYPES.items() if _plain(known) == _plain(name)), None)
    if found is None:
        raise WorkbenchError(
            "The package's tokenizer_type, '{name}', is not one of: {known}. "
            "Name the original model in the tokenizer setting (WORKBENCH_TOKENIZER).",
            flags="--tokenizer",
            name=name[:60],
            known=", ".join(TOKENIZER_TYPES),
        )
    reasons = package.get("enable_thinking", {"think": True, "no_think": False}.get(text(package, "thinking_mode")))
    if isinstance(reasons, bool) and "enable_thinking" in found.template:
        default = f"{{%- set enable_thinking = enable_thinking | default({reasons}) %}}\n"
        return replace(found, template=default + found.template)
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
