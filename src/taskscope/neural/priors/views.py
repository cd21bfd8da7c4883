"""Default weak and strong views: random changes to a batch that should keep its labels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from taskscope.neural.training.collation import MASK
from taskscope.neural.training.rows import Inputs

View = Callable[[Any], Any]

_SHIFT, _CUT_OUT = 1 / 8, 0.35  # of an image's side
_WARP, _CONTRAST, _NOISE = 0.15, 0.4, 0.2
_SWAPPED = 0.15  # of a row's features


def default_views(inputs: Inputs) -> tuple[View, View]:
    """The weak and the strong view: for tokens, for images, or for plain features."""
    if inputs.ndim == 1:
        return unchanged, masked
    return (shifted, distorted) if inputs.ndim in (3, 4) else (unchanged, swapped)


def unchanged(inputs: Tensor) -> Tensor:
    """The identity, which is the weak view of tokens and of plain features."""
    return inputs


def masked(inputs: Any) -> Any:
    """Hide some tokens from attention, though never the first."""
    if isinstance(inputs, Tensor) or MASK not in inputs:
        return inputs
    mask = inputs[MASK]
    kept = (torch.rand(mask.shape, device=mask.device) >= _SWAPPED) | (mask.cumsum(dim=1) == 1)
    return {**inputs, MASK: mask * kept}


def swapped(inputs: Tensor) -> Tensor:
    """Take some features from another row of the batch, which suits any scale and type."""
    others = inputs[torch.randperm(len(inputs), device=inputs.device)]
    return torch.where(torch.rand(inputs.shape, device=inputs.device) < _SWAPPED, others, inputs)


def shifted(images: Tensor) -> Tensor:
    """Flip half of the images from left to right, and shift each by whole pixels."""
    return _moved(images, warp=0).reshape(images.shape).to(images.dtype)


def distorted(images: Tensor) -> Tensor:
    """Also rotate, shear and stretch; change the contrast, add noise and blank a square."""
    moved = _moved(images, warp=_WARP)
    rows, _, height, width = moved.shape
    spread = moved.std(dim=(1, 2, 3), keepdim=True, correction=0)
    moved = moved * (1 + _CONTRAST * _uniform(moved, rows, 1, 1, 1))
    moved = moved + _NOISE * spread * _uniform(moved, *moved.shape)
    down, across = (
        (torch.linspace(-1, 1, side).to(moved) - _uniform(moved, rows, 1)).abs() < _CUT_OUT
        for side in (height, width)
    )
    blank = down[:, None, :, None] & across[:, None, None, :]
    moved = torch.where(blank, moved.mean(dim=(2, 3), keepdim=True), moved)
    if not images.is_floating_point():
        moved = moved.round().clamp(int(images.min()), int(images.max()))
    return moved.reshape(images.shape).to(images.dtype)


def _moved(images: Tensor, warp: float) -> Tensor:
    """As (rows, channels, height, width) in floating point."""
    planes = images.reshape(len(images), -1, *images.shape[-2:])
    planes = planes if planes.is_floating_point() else planes.float()
    rows, _, height, width = planes.shape
    sides = planes.new_tensor([width, height])
    matrix = torch.eye(2).to(planes) + warp * _uniform(planes, rows, 2, 2)
    matrix[:, 0] *= torch.where(_uniform(planes, rows, 1) < 0, -1, 1)
    pixels = (_uniform(planes, rows, 2) * _SHIFT * sides).round()
    maps = torch.cat([matrix, (2 * pixels / sides)[..., None]], dim=2)
    grid = functional.affine_grid(maps, list(planes.shape), align_corners=False)
    mode = "bilinear" if warp else "nearest"
    return functional.grid_sample(planes, grid, mode, "border", align_corners=False)


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)
