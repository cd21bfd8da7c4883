"""Will this other data help my task, how much of it should I use, and why?"""

import importlib
import sys
from typing import Any

import lazy_loader

__version__ = "0.3.0"
# The names of __init__.pyi are imported on first use, so that the command line starts quickly.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("neural")  # so that `import *` and `help` work without torch
__dir__ = __all__.copy


class _Upgrades:
    """Python asks this last, so only for a module that is gone, as an old pickle may name."""

    @staticmethod
    def find_spec(name: str, *_: Any) -> Any:
        if not name.startswith("taskscope."):
            return None
        return importlib.import_module("taskscope.model.storage.upgrades.modules").find_spec(name)


sys.meta_path.append(_Upgrades)
