"""How the sources relate: which agree, with what loading, in what units, and how noisily.

Each task's sites are regressed on what the other members of its cluster predict for them. That
slope has a mixture prior, near 1 (it agrees), near -1 (it is reversed, or for several classes
permuted) and near 0 (it is unrelated), and its posterior mean is the loading. The tasks that are
unrelated to one cluster may form the next. All of it needs only each task's moments on a few
leading features.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln, softmax

from taskscope.core.arrays import Array, Mask
from taskscope.engine.laplace import Sites
from taskscope.engine.likelihoods import Likelihood

_CHANCES = np.array([0.85, 0.05, 0.1])  # that a task agrees, is recoded, is unrelated
_SPREAD = 0.2  # of a loading around 1, -1 or 0
_MISFIT = 0.3  # of a slope, however many rows: a recoding that matches a little better is no fault
_OTHER_UNITS, _SURELY_OTHER_UNITS = 2.5, 7.0  # ratios of the labels' spreads
ROWS_TO_EXPECT_SIGNAL = 150
_ROWS_TO_VARY = 10
_MOST_CLUSTERS = 3  # of several tasks


@dataclass(frozen=True, eq=False)
class Relations:
    """Arrays by task. Its function is `loading * f[cluster] @ recoding + h`."""

    cluster: Array  # 0 is the one that explains most; a task like no other has its own
    loading: Array
    recoding: Array  # (tasks, width, width): a sign, or a permutation of the classes
    unit: Array  # of its labels, over the usual one
    noise: Array  # its dispersion, over the usual one
    rows: Array  # where events are rare, the balanced rows that would tell as much
    evidence: Array  # the log Bayes factor that its cluster predicts its labels at all

    @property
    def signal(self) -> Mask:
        """Whether it may be followed. The first cluster may be, until many rows show nothing."""
        few = self.rows[self.cluster == 0].sum() < ROWS_TO_EXPECT_SIGNAL
        return np.asarray((self.evidence > 2) | ((self.cluster == 0) & few))

    @property
    def recoded(self) -> Mask:
        return np.asarray(np.trace(self.recoding, axis1=1, axis2=2) < self.recoding.shape[1])

    @property
    def following(self) -> Array:
        """The factor on the first cluster's function, where one number can say it."""
        sign = self.recoding[:, 0, 0] if self.recoding.shape[1] == 1 else ~self.recoded
        return np.asarray(self.loading * sign * (self.cluster == 0) * self.signal)


def relate(
    X: Array,
    sites: Sites,
    tasks: list[slice],
    likelihood: Likelihood,
    intercepts: Array,
    wanted: float = 0.0,
) -> Relations:
    """X has features whose weights have the prior N(0, I) in units of the noise. If the usual
    variance of the labels is far from the `wanted` one, that sets the units."""
    count, width, degrees = len(tasks), sites.values.shape[1], likelihood.degrees
    grams, crosses = np.empty((count, *2 * X.shape[1:])), np.empty((count, X.shape[1], width))
    squares, rows = np.empty(count), np.array([own.stop - own.start - 1.0 for own in tasks])
    for t, own in enumerate(tasks):
        W, both = sites.precision[own], np.hstack([X[own], sites.values[own]])
        both = (both - W @ both / W.sum()) * np.sqrt(W)[:, None]
        x, z = both[:, :-width], both[:, -width:]
        grams[t], crosses[t], squares[t] = x.T @ x, x.T @ z, (z * z).sum()
    variance = squares / np.maximum(rows * degrees, 1)
    varies = np.array([np.ptp(sites.values[own], axis=0).any() for own in tasks])
    usual = float(np.median(variance[varies])) if varies.any() else 1.0
    unit = np.ones(count)
    if likelihood.is_conjugate:
        if wanted and abs(np.log(usual / wanted)) > 2 * np.log(_SURELY_OTHER_UNITS):
            usual = wanted
        ratio = np.sqrt(np.where(varies, variance, usual) / usual)
        far = np.abs(np.log(ratio)) > np.log(_OTHER_UNITS) + 1 / np.sqrt(np.maximum(rows, 0.01))
        unit = np.where(far, ratio, 1.0)
    crosses, squares = crosses / unit[:, None, None], squares / unit**2
    variance = (squares + 2 * usual) / (rows * degrees + 2)

    # A class that a task hardly has shows no effect there, whatever its score does.
    hessians = np.ones((count, 1, 1))
    if width > 1:
        p = likelihood.mean(intercepts)[:, None]
        hessians = p * (np.eye(width) - p.swapaxes(1, 2))
        hessians *= degrees / np.trace(hessians, axis1=1, axis2=2)[:, None, None]

    # A measurement that never varies is a filler, and would pass for one without noise.
    stuck = ~varies & likelihood.is_conjugate & (rows >= _ROWS_TO_VARY)
    cluster, loading, left = np.full(count, -1), np.ones(count), np.flatnonzero(~stuck)
    recoding = np.tile(np.eye(width), (count, 1, 1))
    for k in range(_MOST_CLUSTERS):
        if len(left) < 2:
            break
        moments = grams[left], crosses[left], hessians[left], variance[left], rows[left]
        found = _agree(*moments, unit[left] != 1)
        inside, joined = found[0], left[found[0]]
        if len(joined) < 2:
            break
        cluster[joined], loading[joined], recoding[joined] = k, found[1][inside], found[2][inside]
        left = left[~inside]
    cluster[cluster < 0] = cluster.max() + 1 + np.arange((cluster < 0).sum())

    crosses = crosses @ recoding.swapaxes(1, 2)
    weighted = (np.arange(cluster.max() + 1)[:, None] == cluster) * loading / variance
    gram, cross = np.tensordot(weighted * loading, grams, 1), np.tensordot(weighted, crosses, 1)
    # All of the variance counts as noise here, so a rule with little noise needs a narrower prior.
    widths = usual * np.array([0.03, 1, 1 / (1 + X.var(axis=0).sum() * sites.precision.mean())])
    evidence = np.max([_evidence(a * gram, np.sqrt(a) * cross, degrees) for a in widths], axis=0)
    evidence[cluster[stuck]] = -np.inf
    order = np.argsort(np.argsort(-evidence, kind="stable"))

    noise = np.ones(count)
    if likelihood.has_dispersion and count > 1:
        eye = np.eye(X.shape[1])
        shared = (
            np.linalg.solve(usual * gram + eye, usual * cross)[cluster] * loading[:, None, None]
        )
        rest = crosses - grams @ shared
        misfit = squares - (shared * (crosses + rest)).sum(axis=(1, 2))
        misfit -= (rest * np.linalg.solve(grams + 5 * eye, rest)).sum(axis=(1, 2))
        misfit = np.maximum(misfit, 1e-9 * usual)
        leading = cluster == evidence.argmax()  # a few counts that are all 0 show no noise
        leading &= varies | ~varies[leading].any()
        typical = np.median((misfit / np.maximum(rows, 1))[leading])
        noise = (misfit / typical + 20) / (rows + 20)
    told = rows + 1
    if not likelihood.has_dispersion:
        told = np.minimum(told, [4 * degrees * sites.precision[own].sum() for own in tasks])
    return Relations(
        order[cluster], loading * unit, recoding, unit, noise * unit**2, told, evidence[cluster]
    )


def _evidence(gram: Array, cross: Array, degrees: int) -> Array:
    """The log Bayes factor of a linear function with weights N(0, I) over none."""
    matrix = gram + np.eye(gram.shape[-1])
    fit = (cross * np.linalg.solve(matrix, cross)).sum(axis=(1, 2))
    return np.asarray((fit - degrees * np.linalg.slogdet(matrix)[1]) / 2)


def _agree(
    grams: Array, crosses: Array, hessians: Array, variance: Array, rows: Array, rescaled: Mask
) -> tuple[Mask, Array, Array]:
    """Who belongs to the leading cluster, with their loadings and recodings."""
    count, width, eye = len(grams), crosses.shape[2], np.eye(grams.shape[1])
    # The leading eigenvector of the tasks' agreement gives the first signs.
    scaled = crosses / np.sqrt((rows + 1) * variance)[:, None, None]
    agreement = (
        scaled.reshape(count, -1) @ np.linalg.solve(grams.sum(0) + eye, scaled).reshape(count, -1).T
    )
    np.fill_diagonal(agreement, 0)
    leading = np.linalg.eigh(agreement)[1][:, -1]
    b = np.sign(leading * (np.sign(leading) @ (np.abs(leading) ** 0.5 * np.sqrt(rows + 1)) or 1))
    recoding = np.tile(np.eye(width), (count, 1, 1))
    b = b if width == 1 else np.maximum(b, 0)
    spread = np.where(rescaled, 2 * _SPREAD, _SPREAD)[:, None] ** 2 * np.array([1, 1, 0.56])
    for _ in range(3):
        own_grams = b[:, None, None] ** 2 * grams
        own_crosses = b[:, None, None] * crosses @ recoding.swapaxes(1, 2)
        w = np.linalg.solve(own_grams.sum(0) + eye - own_grams, own_crosses.sum(0) - own_crosses)
        if width > 1:  # w gives the sites of the usual mix of classes, and not yet their scores
            mix = np.average(recoding @ hessians @ recoding.swapaxes(1, 2), 0, b**2 * rows + 1e-9)
            w = w @ np.linalg.inv(0.9 * mix + 0.1 * np.eye(width))
        matches, moments = w.swapaxes(1, 2) @ crosses @ hessians, w.swapaxes(1, 2) @ grams @ w
        other = np.array([best_recoding(one) for one in matches])
        size, other_size = (
            (one * (moments @ one)).sum(axis=(1, 2)) + 1e-9 * variance
            for one in (hessians, other @ hessians)
        )
        given = np.trace(matches, axis1=1, axis2=2) / size
        turned = (matches * other).sum(axis=(1, 2)) / np.sqrt(size * other_size)
        slopes = np.c_[given, turned, given]
        # Predictions that are shrunk too little or too much scale all slopes alike.
        weights = np.abs(b) * size / (variance + _SPREAD**2 * size)
        usual = (weights @ slopes.max(axis=1) + 4) / (weights.sum() + 4)
        usual = float(np.clip(usual, 0.4, 3))
        centers, error = np.array([1.0, 1, 0]), (variance / size)[:, None] / usual**2
        slopes /= usual
        # Each story's evidence, against that of no slope at all.
        logs = (
            slopes**2 / (error + _MISFIT**2)
            - (slopes - centers) ** 2 / (spread + error)
            - np.log(spread + error)
        )
        logs = logs / 2 + np.log(_CHANCES) - [0, gammaln(width + 1), 0]
        logs[(other == np.eye(width)).all(axis=(1, 2)), 1] = -np.inf
        chances = softmax(logs, axis=1)
        means = centers + spread / (spread + error) * (slopes - centers)
        recoded = chances[:, 1] > chances[:, 0]
        recoding = np.where(recoded[:, None, None], other, np.eye(width))
        signs = np.where(recoded[:, None], [-(width == 1), 1, -(width == 1)], [1, -(width == 1), 1])
        b = (chances * means * signs).sum(axis=1)
    inside = chances[:, 2] < 0.5
    if width > 1 and recoded[inside].sum() >= (inside & ~recoded).sum():
        # A new task can turn a sign but not permute classes, so it must get both codings to follow.
        inside &= ~recoded
    return inside, b / (np.abs(b[inside]).mean() if inside.any() else 1), recoding


def best_recoding(matches: Array) -> Array:
    """-1, or the permutation R for which `predicted @ R` best follows the labels, where `matches`
    is predicted' labels."""
    if len(matches) == 1:
        return -np.eye(1)
    return np.asarray(np.eye(len(matches))[linear_sum_assignment(matches, maximize=True)[1]])
