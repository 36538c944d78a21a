"""Importing Gradio without pandas, which takes 30 to 65 MB and serves only parts of it that the page does not use."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands in for a module, which is imported only if something of it is used."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_gradio() -> None:
    pandas = _Deferred("pandas")
    sys.modules.setdefault("pandas", pandas)
    try:
        importlib.import_module("gradio")
    finally:
        pandas.withdraw()
