"""The engines, and which of them runs each format of model.

A local engine is a module with two functions:

- `prepare(found, settings, progress)`: download and convert the located model as needed, and return a picklable
  value for `load` whose `os.fspath` is the model's file or folder;
- `load(prepared, settings, progress)`: return a `Backend`, or an `Embedder`. It runs in the engine's own process.
  The result is closed however that process ends; a `load` that fails frees what it had taken.
"""

LOCAL_ENGINES = {
    "gguf": "workbench.chat.engines.llamacpp",
    "safetensors": "workbench.chat.engines.llamacpp",
    "axera": "workbench.chat.engines.axera",
}
# These compute elsewhere, so they need not take turns with the other loaded models.
OFF_THE_CPU = {LOCAL_ENGINES["axera"]}
# What these allocate outlives their process unless they free it, so they are given time to do that.
HOLD_A_DEVICE = {LOCAL_ENGINES["axera"]}
