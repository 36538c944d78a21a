"""Making an index of documents, which then answers like any other model."""

from workbench.indexing.building import Indexed, index

__all__ = ["Indexed", "index"]
