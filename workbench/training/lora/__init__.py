"""The LoRA way: a chat model learns the cases through a small adapter, which is then merged in and quantized."""
