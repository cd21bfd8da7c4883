"""Tasks in, advice out."""

import sys

from taskscope.advisor.advising import advise
from taskscope.advisor.decision.advice import Advice
from taskscope.advisor.storage import first_pickles
from taskscope.advisor.storage.model_file import load_model

__all__ = ["Advice", "advise", "load_model"]

# Where pickles of the first release look for their classes.
sys.modules.update({f"{__name__}.{name}": first_pickles for name in first_pickles.MODULES})
