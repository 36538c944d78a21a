"""The engines, and choosing one for a model reference.

A local engine is a module with three functions:

- `recognises(ref, files)`: whether the reference, whose folder or repository holds `files`, is its kind of model;
- `prepare(ref, settings, progress)`: download and convert as needed, and return a picklable value for `load`
  whose `os.fspath` is the model's file or folder;
- `load(prepared, settings, progress)`: return a `Backend`. It runs in the engine's own process.
"""

# Asked in this order. llama.cpp comes last and takes everything, so that it can explain what it cannot run.
LOCAL_ENGINES = {
    "axera": "workbench.chat.engines.axera",
    "llama.cpp": "workbench.chat.engines.llamacpp",
}
