"""The containers that models come in: GGUF, safetensors and Axera's folders."""
