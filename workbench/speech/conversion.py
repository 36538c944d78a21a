"""Writes a Whisper checkpoint as whisper.cpp's file, with its matrices in Q8_0. It needs no torch.

The file holds the sizes, the mel filters, the vocabulary, and then each tensor under OpenAI's name for it.
"""

import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from gguf import GGMLQuantizationType, quantize
from gguf.vocab import bytes_to_unicode

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import section, whole
from workbench.models.formats.whisper_file import MAGIC, VOCABULARY_SIZES
from workbench.models.tensor import Floats
from workbench.speech.sound import RATE

_SIZES = (
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
)
_Q8_0_FILE = 2007  # 1000 times ggml's version of quantization, plus its number for this type of file
_FREQUENCIES = 201
_RENAMED = {
    r"^model\.": "",
    r"\.layers\.": ".blocks.",
    r"self_attn_layer_norm": "attn_ln",
    r"encoder_attn_layer_norm": "cross_attn_ln",
    r"final_layer_norm": "mlp_ln",
    r"self_attn": "attn",
    r"encoder_attn": "cross_attn",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "out",
    r"fc1": "mlp.0",
    r"fc2": "mlp.2",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    r"embed_tokens": "token_embedding",
    r"embed_positions\.weight": "positional_embedding",
}


class WhisperConversion:
    type = "Q8_0"

    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.read("config.json")
        self._sizes = {key: whole(config, key) or 0 for key in _SIZES}
        if not all(self._sizes.values()) or self._sizes["vocab_size"] not in VOCABULARY_SIZES:
            raise WorkbenchError(
                "{model} does not have the sizes and the vocabulary of a Whisper model. Check its config.json.",
                model=checkpoint.name,
            )
        self._name, self._tokens = checkpoint.name, _text_tokens(checkpoint)
        # The output layer is the token embedding again.
        self._tensors = [tensor for name, tensor in checkpoint.tensors().items() if name != "proj_out.weight"]
        self.size = 2 * sum(tensor.count for tensor in self._tensors)

    def write(self, path: Path, progress: OnProgress) -> None:
        mels = self._sizes["num_mel_bins"]
        with path.open("wb") as file:
            file.write(MAGIC + _integers(*(self._sizes[key] for key in _SIZES), _Q8_0_FILE))
            file.write(_integers(mels, _FREQUENCIES) + mel_filters(mels).tobytes())
            file.write(_integers(len(self._tokens)))
            file.writelines(_integers(len(token)) + token for token in self._tokens)
            for done, tensor in enumerate(self._tensors):
                progress(Progress(Message("Converting {name}", name=self._name), done, len(self._tensors)))
                name = tensor.name
                for old, new in _RENAMED.items():
                    name = re.sub(old, new, name)
                _write_tensor(file, name, tensor.array())


def mel_filters(count: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear below 1 kHz. Newer checkpoints do not list them."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, count + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))[:, None]
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    frequencies = np.linspace(0, RATE / 2, _FREQUENCIES)
    triangles = np.minimum((frequencies - low) / (peak - low), (high - frequencies) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low)).astype(np.float32)


def _text_tokens(checkpoint: Checkpoint) -> list[bytes]:
    """In the order of their ids. whisper.cpp adds the special tokens itself."""
    if checkpoint.configs.has("tokenizer.json"):
        ids = section(section(checkpoint.read("tokenizer.json"), "model"), "vocab")
    else:
        ids = checkpoint.read("vocab.json")
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    try:
        tokens = sorted(ids, key=ids.__getitem__)
        return [bytes(map(byte_of.__getitem__, token)) for token in tokens if token != "<|endoftext|>"]
    except (KeyError, TypeError) as error:
        raise WorkbenchError(
            "The tokenizer of {model} is not Whisper's. Download it again.", model=checkpoint.name
        ) from error


def _write_tensor(file: BinaryIO, name: str, values: Floats) -> None:
    if values.ndim == 3:
        kind = GGMLQuantizationType.F16
    elif values.ndim == 2 and "positional" not in name:
        kind = GGMLQuantizationType.Q8_0
    else:
        kind = GGMLQuantizationType.F32
    if ".conv" in name and values.ndim == 1:
        values = values[:, None]
    file.write(_integers(values.ndim, len(name.encode()), kind, *reversed(values.shape)) + name.encode())
    file.write(quantize(values, kind).tobytes())


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
