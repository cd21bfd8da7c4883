"""Everything that needs PyTorch."""

import lazy_loader

from taskscope.core.extras import require

require("torch", extra="neural")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
