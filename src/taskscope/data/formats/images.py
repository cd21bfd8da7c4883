"""Find images in cells and folders, and open them as upright 8-bit RGB.

An image is turned by its EXIF tag, and gets white behind transparency. Deeper images are scaled by
the smallest of 1, 255, 4,095 and 65,535 that holds their values.
"""

import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from taskscope.core.errors import InputError, counted
from taskscope.core.extras import require
from taskscope.data import limits
from taskscope.data.remarks import Remarks, quoted

SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
# Pillow reads many more, some by running other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM")


class DamagedImageError(InputError):
    """An image is missing or cannot be decoded."""


def locate(word: str, folder: Path | None) -> Path:
    """Where a cell's path points: from the table's folder, or else from the working one."""
    for spelling in dict.fromkeys((word, word.replace("\\", "/"))):
        for base in (folder or Path(), Path()):
            if exists(base / spelling):
                return (base / spelling).absolute()
    return ((folder or Path()) / word).absolute()


def exists(path: Path) -> bool:
    """Whether this is a file. `Path.is_file` raises on overlong names, which cells may hold."""
    return os.path.isfile(path)  # noqa: PTH113


def is_image_folder(root: Path) -> bool:
    """Whether a folder holds images, whatever tables accompany them."""
    for _, names in _walk(root):
        found = sum(Path(name).suffix.lower() in SUFFIXES for name in names)
        if found > 1 or (found and len(names) == 1):  # one may be a plot beside Parquet files
            return True
    return False


def list_images(root: Path, label: str | None, remarks: Remarks) -> pd.DataFrame:
    """A row for each file in task/class/file, class/file or a flat folder, sorted by path."""
    found = (Path(at, name) for at, names in _walk(root) for name in names)
    files = sorted(path.relative_to(root) for path in found)
    images = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not images:
        raise InputError(
            f"{root} is a folder without images or Parquet files. Give a table's file, or a "
            "folder that holds images as task/class/file or class/file."
        )
    depth = Counter(len(path.parts) for path in images).most_common(1)[0][0]
    if depth > 3:
        raise InputError(f"{root} is nested too deeply. Give the folder of task/class/file.")
    if label is not None:  # only labels depend on where a file lies
        images = [path for path in images if len(path.parts) == depth]
    if others := sorted(map(str, set(files).difference(images))):
        text = f"left out {counted(len(others), 'file')}, being no image or not in a class's folder"
        remarks.add("files_skipped", f"{text}: {quoted(others)}.")
    columns = {"image": [str((root / path).absolute()) for path in images]}
    if label is not None:
        for name, level in zip((label, "task"), range(-2, -depth - 1, -1), strict=False):
            columns[name] = [path.parts[level] for path in images]
    return pd.DataFrame(columns)


def open_image(path: Path) -> Any:
    """The image as encoders expect it: upright, 8-bit RGB, and white where it is transparent."""
    pillow = require("PIL.Image", extra="embeddings")
    if not exists(path):
        raise DamagedImageError(f"There is no image {path}. Correct the path, or empty the cell.")
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(path, formats=_FORMATS) as file:
            limits.enforce("pixels", file.width * file.height, str(path))
            image = require("PIL.ImageOps", extra="embeddings").exif_transpose(file)
            if image.mode.startswith(("I", "F")):
                image = pillow.fromarray(_eight_bit(np.asarray(image)))
            if image.has_transparency_data:
                white = pillow.new("RGBA", image.size, "white")
                image = pillow.alpha_composite(white, image.convert("RGBA"))
            return image.convert("RGB")
    except InputError:
        raise
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise DamagedImageError(
            f"The image {path} is damaged ({error}). Replace or remove it."
        ) from error


def blank_image() -> Any:
    """An image with which to try an encoder."""
    return require("PIL.Image", extra="embeddings").new("RGB", (64, 64))


def _walk(root: Path) -> Any:
    """Follow linked folders, but not in circles, and pass over what is hidden."""
    for folder, inner, names in os.walk(root, followlinks=True):
        deep = len(Path(folder).relative_to(root).parts) >= 4
        inner[:] = [] if deep else [name for name in inner if not name.startswith((".", "__MAC"))]
        yield folder, [name for name in names if not name.startswith(".")]


def _eight_bit(pixels: Any) -> Any:
    """Scale by the smallest usual range that holds the values, since 16-bit files often use 12."""
    pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    pixels -= min(0.0, pixels.min())
    top = next((top for top in (1, 255, 4095, 65535) if pixels.max() <= top), pixels.max())
    return np.round(pixels * (255 / top)).astype(np.uint8)
