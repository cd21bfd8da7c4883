"""Hard parameter sharing: one trunk with a head per task, and which sources are worth a head."""

from taskscope.neural.sharing.fitting import train_shared
from taskscope.neural.sharing.network import SharedNetwork

__all__ = ["SharedNetwork", "train_shared"]
