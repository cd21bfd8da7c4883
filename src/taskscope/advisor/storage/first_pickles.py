"""Stand-ins for the classes in the first release's pickles of a model or a scikit-learn estimator.

Their fields were those of format 1, so the migration of that format reads them.
"""

from __future__ import annotations

from typing import Any

from taskscope.advisor.storage.migration import from_format_1
from taskscope.advisor.storage.schema import read_model

MODULES = ("predictor", "scaling", "sources.experts", "target.kernels", "trees.ensemble")


class _Part:
    def migrated(self, state: dict[str, Any]) -> dict[str, Any]:
        """Today's fields of the model that has this predictor and these fields."""
        encoder, arrays = state["_encoder"].state()
        old = {
            "classes": state["_classes"],
            "encoder": encoder,
            "encoder_arrays": arrays,
            "scaler": _node(state["_scaler"]),
            "predictor": _node(self),
        }
        return vars(read_model(from_format_1(old)))


Correction = Expert = Kernel = Predictor = Scaler = Trees = _Part


def _node(value: Any) -> Any:
    if isinstance(value, _Part):
        return {"fields": {name: _node(one) for name, one in vars(value).items()}}
    return [_node(one) for one in value] if isinstance(value, tuple) else value
