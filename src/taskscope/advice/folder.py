"""Write a piece of advice into a folder, touching no file that is not ours."""

from __future__ import annotations

import json
import os
import zipfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from taskscope.advice.disclosure.declared import declared, declared_survey
from taskscope.core.atomic import is_ours, write_together
from taskscope.core.display import display
from taskscope.core.errors import InputError
from taskscope.model.storage.model_file import MODEL_FILE, is_archive, model_bytes

if TYPE_CHECKING:
    from taskscope.advice.decision.advice import Advice
    from taskscope.advice.survey.result import Survey

_ADVICE_FILE = "advice.json"
_SURVEY_FILE = "survey.json"
_MOST_IN_MATRICES = 200
_REPORT_FILE = "report.html"
NETWORK_FILE = "network.safetensors"


def save_advice(
    advice: Advice,
    folder: str | os.PathLike[str],
    *,
    network: bytes = b"",
    shareable: bool = False,
    min_rows: int = 10,
) -> Path:
    """`network` is the file of a neural model, which then stands beside the model's own."""
    check_folder(folder, network=bool(network))
    if shareable and (network or (Path(folder) / NETWORK_FILE).exists()):
        raise InputError(
            "A network's weights can give away its rows, and have no disclosure check, so a "
            "shareable folder cannot hold one. Save it without shareable=, and guard it as you "
            "guard the rows."
        )
    advice, content = declared(advice, min_rows) if shareable else (advice, advice.to_dict())
    return _write(Path(folder), advice, _ADVICE_FILE, content, network)


def save_survey(
    survey: Survey, folder: str | os.PathLike[str], *, shareable: bool, min_rows: int
) -> Path:
    check_folder(folder, survey=True)
    survey = declared_survey(survey, min_rows) if shareable else survey
    content = survey.to_dict(matrices=len(survey.tasks) <= _MOST_IN_MATRICES)
    return _write(Path(folder), survey, _SURVEY_FILE, content)


def _write(
    folder: Path, result: Advice | Survey, name: str, content: object, network: bytes = b""
) -> Path:
    files: dict[str, bytes | str] = {
        _REPORT_FILE: display(result, "html"),
        name: json.dumps(content, indent=2, allow_nan=False) + "\n",
        MODEL_FILE: model_bytes(result.model, network=bool(network)),
    }
    write_together(folder, files | ({NETWORK_FILE: network} if network else {}))
    return folder


def check_folder(
    folder: str | os.PathLike[str], *, network: bool = False, survey: bool = False
) -> None:
    """Refuse a place where saving would fail, or would replace a file that we did not write."""
    folder = Path(folder)
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    if not nearest.is_dir():
        raise InputError(
            f"{nearest} is a file, and the advice needs a folder. Choose another name."
        )
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"You may not write in {nearest}. Choose another folder.")
    other = folder / (_ADVICE_FILE if survey else _SURVEY_FILE)
    if _is_advice(other) or _is_survey(other):
        raise InputError(
            f"{other} belongs to the model beside it, which saving would replace. Choose another "
            "folder."
        )
    owners: dict[str, Any] = {_ADVICE_FILE: _is_advice, _REPORT_FILE: is_ours}
    owners[MODEL_FILE] = _is_model
    owners |= {_SURVEY_FILE: _is_survey} if survey else {}
    owners |= {NETWORK_FILE: _is_network} if network else {}
    for name, replaceable in owners.items():
        path = folder / name
        if os.path.lexists(path) and not (path.is_file() and replaceable(path)):
            raise InputError(
                f"{path} was not written by taskscope, or is damaged, and saving would replace "
                "it. Move it away, or choose another folder."
            )


def _has_keys(path: Path, keys: set[str]) -> bool:
    try:
        return bool(keys <= json.loads(path.read_bytes()).keys())
    except (OSError, ValueError, AttributeError):
        return False


_is_advice = partial(_has_keys, keys={"format", "target", "scores", "sources"})
_is_survey = partial(_has_keys, keys={"format", "groups", "tasks", "tree"})


def _is_network(path: Path) -> bool:
    return is_ours(path) and _is_advice(path.with_name(_ADVICE_FILE))


def _is_model(path: Path) -> bool:
    damaged = not zipfile.is_zipfile(path) and _is_advice(path.with_name(_ADVICE_FILE))
    return is_archive(path) or damaged
