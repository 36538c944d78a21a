"""Language models built by Pulsar2, on an Axera NPU through `axengine`."""

from workbench.chat.engines.axera.backend import open_backend as load
from workbench.chat.engines.axera.source import prepare

__all__ = ["load", "prepare"]
