"""The rows of a certificate: which are counted, which shape the prior, and what is refused."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from taskscope.core.arrays import Array
from taskscope.core.checks import choice
from taskscope.core.errors import InputError, Notice, notices
from taskscope.neural.curvature.bounds.arithmetic import FEWEST_ROWS
from taskscope.neural.curvature.problem import count_fixed_rows
from taskscope.neural.training.batches import Data, as_batches, input_digests, to_device
from taskscope.neural.training.reading import labeled_tensors
from taskscope.neural.training.rows import Inputs, chained

Repeats = Literal["refuse", "merge", "keep"]
Rows = tuple[Inputs, Tensor]

# For each data set, the settings that this process has certified it with.
_tried: defaultdict[bytes, set[bytes]] = defaultdict(set)


@dataclass(frozen=True)
class Sample:
    """The rows that a bound counts, and those that its prior may see."""

    counted: Rows
    prior: Rows | None  # set aside: never among the counted rows
    notices: tuple[Notice, ...]
    fingerprint: bytes  # of the rows, in any order and however we split them


def gather(data: Data, dtype: torch.dtype) -> Rows:
    """All rows, once they are known to be the same on every pass. Plain ones are held in memory."""
    count_fixed_rows(as_batches(data, 2**62))
    inputs, labels = labeled_tensors(data, "the data")
    if inputs.ndim > 1 or isinstance(inputs, Tensor):
        inputs = to_device(inputs, torch.device("cpu"), dtype)
    if labels.is_floating_point() or labels.numel() != len(inputs):
        raise InputError(
            "A certificate bounds the share of wrong classes. Give each row one integer label."
        )
    return inputs, labels.reshape(-1).long()


def draw_sample(
    rows: Rows, prior: Rows | None, share: float | None, groups: Any, repeats: Repeats, seed: int
) -> Sample:
    """Count one row of each group, and set a `share` of them aside if there is no `prior`."""
    refuse_fitted_scaling(rows[0])
    keys, prior_keys = _input_keys(rows[0]), [] if prior is None else _input_keys(prior[0])
    if prior is not None:
        if prior[0].shape[1:] != rows[0].shape[1:]:
            raise InputError("The rows of prior_data and of the data must have the same shape.")
        refuse_fitted_scaling(chained([rows[0], prior[0]]))
        shared = len(set(keys).intersection(prior_keys))
        if shared and (repeats != "keep" or set(keys) <= set(prior_keys)):
            raise InputError(
                f"{shared:,} rows are in both prior_data and the data, and the prior must not see "
                "the counted rows. Remove them from one, or let prior_share make the split."
            )
    labeled = np.array(keys) ^ rows[1].numpy()
    share = share if prior is None else None
    aside, counted, remarks = split_rows(labeled, share, groups, repeats, seed)
    if len(aside):
        prior = rows[0][aside], rows[1][aside]
    digest = hashlib.sha256(np.sort(np.append(labeled, sum(prior_keys) % 2**63)).tobytes()).digest()
    return Sample((rows[0][counted], rows[1][counted]), prior, remarks, digest)


def split_rows(
    keys: Array, prior_share: float | None, groups: Any, repeats: Repeats, seed: int
) -> tuple[Array, Array, tuple[Notice, ...]]:
    """The places of the prior's rows and of the counted ones. Equal `keys` mark equal rows."""
    if prior_share is not None and not 0 < prior_share < 1:
        raise InputError(f"prior_share must lie between 0 and 1, not {prior_share}.")
    choice("repeats", repeats, get_args(Repeats))
    order = np.random.default_rng(seed).permutation(len(keys))
    texts = {}
    if groups is not None:
        names = np.asarray(groups).astype(str)
        if names.shape != (len(keys),):
            raise InputError(f"There are {len(keys):,} rows, but groups has shape {names.shape}.")
        order = order[np.sort(np.unique(names[order], return_index=True)[1])]
        texts["one_row_per_group"] = (
            f"One row at random stands for each of the {len(order):,} groups, so the bound is for "
            "a row of a new group."
        )
    firsts = np.sort(np.unique(keys[order], return_index=True)[1])
    if copies := len(order) - len(firsts):
        if repeats == "refuse":
            raise InputError(
                f"{copies:,} of {len(order):,} rows repeat another, and copies are not independent "
                "samples. Set repeats to 'merge' to count each once, or to 'keep' if they are "
                "separate cases that happen to be equal."
            )
        if repeats == "merge":
            order = order[firsts]
            texts["repeats"] = f"{copies:,} rows were taken to be copies of others, and left out."
        else:
            texts["repeats"] = (
                f"{copies:,} rows equal others, and count as separate cases on your word."
            )
    aside = max(round(prior_share * len(order)), 4) if prior_share else 0
    if len(order) - aside < FEWEST_ROWS:
        raise InputError(
            f"A certificate needs at least {FEWEST_ROWS} independent rows beside the prior's, and "
            f"there are {max(len(order) - aside, 0)}. A useful one needs hundreds."
        )
    return order[:aside], order[aside:], notices(texts)


def note_attempt(sample: Sample, settings: list[bytes], attempts: int, *, record: bool) -> None:
    """Refuse to certify one data set in more ways than the bound pays for."""
    tried = _tried[sample.fingerprint]
    if (count := len(tried.union(settings))) > attempts:
        raise InputError(
            f"This makes {count} different attempts on these rows, and the bound pays for choosing "
            f"among {attempts}. Raise attempts to the number that you may try in all; doubling it "
            "costs only log 2 nats."
        )
    if record:
        tried.update(settings)


def _input_keys(inputs: Inputs) -> list[int]:
    """A 63-bit hash of each row. Two of a million distinct rows collide once in 1e7."""
    if not isinstance(inputs, Tensor):
        return [int.from_bytes(key[:8]) >> 1 for key in input_digests(inputs)]
    rows = inputs.reshape(len(inputs), -1).contiguous().numpy()
    return [int.from_bytes(hashlib.sha256(row.data).digest()[:8]) >> 1 for row in rows]


def refuse_fitted_scaling(inputs: Inputs) -> None:
    """Scaling fitted to the rows shows as means and extremes that are too exact to be chance."""
    if not (isinstance(inputs, Tensor) and inputs.is_floating_point()) or len(inputs) < FEWEST_ROWS:
        return
    flat = inputs.reshape(len(inputs), -1)
    blocks = torch.split(flat, 4096)
    mean = torch.stack([block.double().sum(0) for block in blocks]).sum(0) / len(flat)
    variance = torch.stack([(block - mean).square().sum(0) for block in blocks]).sum(0) / len(flat)
    at_ends = [torch.stack([(b == end).sum(0) for b in blocks]).sum(0) for end in (0, 1)]
    low, high = flat.aminmax(dim=0)
    varying = high > low
    # A chance mean is about one standard error from zero. That of few distinct values can be zero.
    centered = mean.abs() < 1e-3 * (variance / len(flat)).sqrt()
    centered &= (flat[:4096] != flat[:4096].round()).any(0)
    stretched = (low == 0) & (high == 1) & (at_ends[0] == 1) & (at_ends[1] == 1)
    spread = (variance + mean.square()).mean().sqrt()
    as_a_whole = abs(mean.mean()) < 1e-5 and abs(spread - 1) < 1e-5 and flat.abs().max() != 1
    if as_a_whole or 2 * (centered | stretched)[varying].sum() > varying.sum():
        raise InputError(
            "The inputs were scaled by their own mean or range, which shows the prior the rows "
            "that it must not see. Give them unscaled and turn on standardize, which uses only "
            "rows that are set aside."
        )
