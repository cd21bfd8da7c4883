"""Stand-ins for the modules that pickles of earlier releases name, and that are gone."""

import importlib
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

# Where the classes of each, and of every module below it, are found today.
_HOMES = {
    "advisor": "model.storage.upgrades.pickles",
    "data.encoding.plain_rows": "model.storage.upgrades.pickles",
    "data.ngrams": "data.encoding.ngrams",
    "data.pretrained": "data.encoding.pretrained",
    "neural.priors.particles": "neural.priors.objective",
    "neural.sharing.alignment": "neural.sharing.network",
    "subgroups.distributions": "subgroups.auditing.distributions",
    "subgroups.location_scale": "subgroups.harmonizing.location_scale",
    "subgroups.result": "subgroups.auditing.result",
}


def find_spec(name: str) -> ModuleSpec | None:
    for old, home in _HOMES.items():
        if f"{name}.".startswith(f"taskscope.{old}."):
            return ModuleSpec(name, _StandIn(), loader_state=f"taskscope.{home}", is_package=True)
    return None


class _StandIn(Loader):
    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        home = importlib.import_module(module.__spec__.loader_state)
        vars(module)["__getattr__"] = lambda name: getattr(home, name)
