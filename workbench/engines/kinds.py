"""The engines that run on this machine, and which of them takes each format of model.

Such an engine is a module with two functions:

- `prepare(found, settings, progress)`: download and convert the located model as needed, and return a picklable
  value for `load` whose `os.fspath` is the model's file or folder;
- `load(prepared, settings, progress)`: it runs in the engine's own process, and returns a `Backend` (which generates
  tokens), an `Embedder`, or an `Answerer` (any other kind of model). The result is closed however that process ends; a
  `load` that fails frees what it had taken.
"""

from typing import NamedTuple


class EngineKind(NamedTuple):
    module: str
    holds_device: bool = False
    """It computes off the CPU, and what it allocates there outlives its process unless it is given time to free it."""


_LLAMA_CPP = EngineKind("workbench.engines.llamacpp")
ENGINE_KINDS = {
    "gguf": _LLAMA_CPP,
    "safetensors": _LLAMA_CPP,
    "index": EngineKind("workbench.engines.documents"),
    "whisper": EngineKind("workbench.engines.whisper"),
    "axera": EngineKind("workbench.engines.axera", holds_device=True),
}
