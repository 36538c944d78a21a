"""Any OpenAI-compatible server as an engine: vLLM, SGLang, Ray Serve, llama-server, Ollama, `axllm serve`."""

from workbench.engines.remote.engine import RemoteEngine, connect

__all__ = ["RemoteEngine", "connect"]
