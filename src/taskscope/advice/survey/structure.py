"""From what tasks predict and gain from each other to a tree, and to groups to train together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from scipy.special import stdtrit

from taskscope.advice.survey.result import Survey
from taskscope.core.arrays import Array, Mask
from taskscope.geometry.embedding import inpca

# Two halves keep to themselves if they gain less than this share across of what they gain within.
_ACROSS_SHARE = 0.5
_SIZABLE_SHARE = 0.1  # of a branch's tasks; among fewer, a low gain across may be chance
_MOST_ORDERED = 500  # the optimal order of leaves costs their cube


def with_structure(result: Survey) -> Survey:
    """`result` with its tree and groups, and each task's best source and place on the map. A gain
    that comes from reversing a source counts as a loss here."""
    tree, embedding = grow_tree(result.distances.to_numpy()), inpca(result.distances.to_numpy(), 2)
    gains, helps, names = result.gains.to_numpy(), result.helps.to_numpy(), result.tasks.index
    as_given = np.where(result.reversed.to_numpy(), -abs(gains), gains)
    likely = helps | (result.chance.to_numpy() > result.confidence) & (as_given > 0)
    groups = cut_tree(tree, as_given, likely, result.margin)
    numbers = {member: number for number, group in enumerate(groups, 1) for member in group}
    best = np.nan_to_num(as_given).argmax(axis=1)
    best_gain = as_given[np.arange(len(names)), best]
    tasks = result.tasks.assign(
        group=[numbers[k] for k in range(len(names))],
        best_source=names[best].where(best_gain > result.margin),
        best_gain=np.where(best_gain > result.margin, best_gain, np.nan),
        helped_by=helps.sum(axis=1),
        helps=helps.sum(axis=0),
        x=embedding.coordinates[:, 0],
        y=embedding.coordinates[:, 1],
    )
    named, stress = tuple(tuple(names[one]) for one in groups), embedding.explained_stress[-1]
    return replace(result, tasks=tasks, groups=named, tree=tree, explained_stress=float(stress))


def likeness(predictions: Sequence[Array | None], comparable: Sequence[bool]) -> Array:
    """The correlation between each two tasks' (rows, outputs) predictions on the same rows.

    Where labels are of different sorts, outputs cannot be matched. There it is the root of the
    linear kernel alignment, which for single outputs is the correlation without its sign.
    A task that has learned nothing is None, and is like no other.
    """
    centered = {k: p - p.mean(axis=0) for k, p in enumerate(predictions) if p is not None}
    units = {k: p / np.linalg.norm(p) for k, p in centered.items() if np.ptp(p, axis=0).any()}
    result = np.eye(len(predictions))
    if matched := [k for k in units if comparable[k]]:
        flat = np.array([units[k].ravel() for k in matched])
        result[np.ix_(matched, matched)] = flat @ flat.T
    sizes = {k: np.linalg.norm(p.T @ p) for k, p in units.items()}
    for i in units.keys() - matched:
        for j, other in units.items():
            alignment = np.linalg.norm(units[i].T @ other) / np.sqrt(sizes[i] * sizes[j])
            result[i, j] = result[j, i] = alignment
    return result


def grow_tree(distances: Array) -> Array:
    """Average linkage, as SciPy's linkage matrix."""
    ordered = len(distances) <= _MOST_ORDERED
    pairs = squareform(distances, checks=False)
    return np.asarray(hierarchy.linkage(pairs, "average", optimal_ordering=ordered))


def cut_tree(tree: Array, gains: Array, helps: Mask, margin: float) -> list[list[int]]:
    """The largest branches that are worth training together, largest first.

    The two halves of such a branch gain more than `margin` from each other on average, and not
    by chance. Neither they, nor sizable halves further down, keep to themselves.
    A task that is left over joins the group that it gains most from. NaN gains are unknown.
    """
    members = [[k] for k in range(len(gains))]
    within = [np.zeros(2)] * len(gains)  # the sum and the number of known gains
    separate = [0] * len(gains)  # the size of the largest half, at or below, that keeps to itself
    groups = [[own] for own in members]
    for left, right in tree[:, :2].astype(int):
        blocks = np.ix_(members[left], members[right]), np.ix_(members[right], members[left])
        values = np.concatenate([gains[block].ravel() for block in blocks])
        across = np.array([np.nansum(values), np.sum(~np.isnan(values))])
        inside = within[left] + within[right]
        usual = inside[0] / max(inside[1], 1)
        divided = usual > margin and _mean(values) < _ACROSS_SHARE * usual
        smaller = min(len(members[left]), len(members[right]))
        members.append(sorted(members[left] + members[right]))
        within.append(inside + across)
        separate.append(max(separate[left], separate[right], smaller * divided))
        whole = not divided and separate[-1] < max(2, _SIZABLE_SHARE * len(members[-1]))
        sure = any(helps[block].any() for block in blocks)
        branch = np.ix_(members[-1], members[-1])
        pays = _mean(values) > margin and (sure or _consistent(gains[branch]))
        groups.append([members[-1]] if whole and pays else groups[left] + groups[right])
    joined = _join_leftovers(groups[-1], gains, helps, margin)
    return sorted(map(sorted, joined), key=lambda group: (-len(group), group))


def _consistent(gains: Array) -> bool:
    """Whether the targets' mean gains are above zero by a t-test, though no one gain is sure."""
    known = gains[~np.isnan(gains).all(axis=1)]
    if len(known) < 3:
        return False
    means = np.nanmean(known, axis=1)
    error = means.std(ddof=1) / len(means) ** 0.5
    return bool(means.mean() > stdtrit(len(means) - 1, 0.975) * error)


def _join_leftovers(
    groups: list[list[int]], gains: Array, helps: Mask, margin: float
) -> list[list[int]]:
    """A task too small to be placed well in the tree can still gain from a group."""
    cores = [group for group in groups if len(group) > 1]
    joined, apart = [list(core) for core in cores], []
    for (task,) in (group for group in groups if len(group) == 1):
        means = [_mean(gains[task, core]) * helps[task, core].any() for core in cores]
        if max(means, default=0) > margin:
            joined[int(np.argmax(means))].append(task)
        else:
            apart.append([task])
    return joined + apart


def _mean(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0
