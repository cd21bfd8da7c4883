"""Results as plain data that any JSON reader accepts."""

import dataclasses
import math
from collections.abc import KeysView, Mapping, ValuesView
from typing import Any, ClassVar

from taskscope.core.display import display


def plain(value: Any) -> Any:
    """Turn dataclasses, arrays and NumPy scalars into dicts, lists and Python scalars.

    Non-finite numbers become None, and fields whose names start with `_` are left out. A result
    with a report of its own keeps its own format.
    """
    if isinstance(value, Result) and hasattr(value, "_page"):
        return value.to_dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: plain(getattr(value, name)) for name in names if not name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | KeysView | ValuesView | set | frozenset):
        items = [plain(item) for item in value]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


class Result:
    """Gives a dataclass `to_dict`, in version 1 of its format."""

    __slots__ = ()
    _page: ClassVar[str]  # its module in `report.pages`, if it has a report
    _derived: ClassVar[tuple[str, ...]] = ()  # properties that count as fields
    _left_out: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, which any JSON writer accepts."""
        return self._plain()

    def _plain(self, **shown: Any) -> dict[str, Any]:
        """With some entries as `shown`."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        names = [f.name for f in fields if f.name[0] != "_" and f.name not in self._left_out]
        own = {name: getattr(self, name) for name in (*names, *self._derived)}
        return {"format": 1, **plain(own | shown)}

    def __repr__(self) -> str:
        return display(self, "text")
