"""Learn the kernel by marginal likelihood and leave-one-out error.

Values z with precisions w, in tasks t with loadings b, are normal with the covariance

    K = [same cluster] b b' shared + [same task] own + [same group] group + diag(noise / w).

The evidence alone would also use the lengths to say where the noise is small, which predicts no
better. So the loss is a weighted mean of minus the log evidence and of (n d / 2) log sum(w e^2),
for the leave-one-out errors e of n rows and d free outputs (Sundararajan and Keerthi, 2001). With
P = K^-1, a = P z / sqrt(d), e = a / diag(P) and u = w e / diag(P), its gradient in any parameter is
(d / 2) sum(M * dK), where M is the same mean of

    P - a a'    and    n (2 P diag(u e) P - P u a' - a u' P) / sum(w e^2)

(Rasmussen and Williams, 2006, equations 5.9 and 5.13). That is cubic in the rows, so Adam follows
it on random blocks (Chen, Zheng, Al Kontar and Raskutti, 2020). The logarithms of all parameters
have Student's prior.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from taskscope.core.arrays import Array
from taskscope.core.seeds import generator
from taskscope.engine.kernel import WIDE, Columns, Kernel, distances
from taskscope.engine.rows import Matrix, dense, row_squares
from taskscope.engine.sample import spaced
from taskscope.engine.slopes import emphasis, linear_fit

# Shares of the values' variance: the shared and the own terms, the noise, and a group's effect.
_START = np.array([0.3, 0.2, 0.4, 0.05, 0.02, 0.03, 0.37, 0.2])
_NOISE = 6
_FEW_ROWS = 350
_ERRORS = 0.7  # their share of the loss with many rows; 0.5 to 0.8 did about as well
_BANDS = 0.035, 0.15  # shares of the rows that part rare, usual and common n-grams
_MANY_COLUMNS = 50  # among fewer, the gradient finds those that matter
_ROWS_FOR_EMPHASIS = 800  # whose cube is its cost
_COLLINEAR = 20  # times the values' variance: a linear amplitude that only small directions need


def default_kernel(columns: Columns, variance: float = 1.0, precision: float = 1.0) -> Kernel:
    """Equal lengths for all columns, for values of this variance and mean precision."""
    shared, own, (noise, _) = np.split(variance * _START, [3, 6])
    return Kernel(*_units(columns), shared, own, float(noise * precision))


def learn_kernel(
    columns: Columns,
    values: Array,
    rng: np.random.Generator,
    *,
    precision: Array | None = None,
    tasks: Array | None = None,
    loadings: Array | None = None,
    clusters: Array | None = None,
    groups: Array | None = None,
    indexed: bool = False,
    row_effects: bool = False,
    long_tails: bool = False,
    fine: bool = False,
    wary: bool = False,
) -> Kernel:
    """The kernel of (rows, outputs) `values`. Several outputs are taken to sum to 0.

    `loadings` and `clusters` are by task, and all else by row. With `row_effects`, each row is a
    group. Each step costs O(block^3 + block^2 columns). Only a `fine` kernel may start with short
    lengths, which take many centers to follow. A `wary` search fits less of the noise, which a
    link's exponential would magnify.

    The signal of a spectrum lies in directions too small for any length to show. If `indexed`, the
    best linear fit is then one more coordinate, so that the rule can bend along it.
    """
    n, degrees = len(values), max(values.shape[1] - 1, 1)
    precision = np.ones(n) if precision is None else precision
    tasks = np.zeros(n, dtype=int) if tasks is None else tasks
    loadings = np.ones(tasks.max() + 1) if loadings is None else loadings
    clusters = np.zeros(len(loadings), dtype=int) if clusters is None else clusters
    typical = precision.mean()
    precision = precision / typical
    Z = values - np.average(values, axis=0, weights=precision)
    levels = np.array([np.bincount(tasks, precision * z) for z in Z.T]).T
    levels = levels / np.maximum(np.bincount(tasks, precision), 1e-300)[:, None]
    variance = float(precision @ ((Z - levels[tasks]) ** 2).sum(axis=1) / n / degrees) or 1.0
    Z = Z / np.sqrt(variance)

    start = _START.copy()
    start[3] += (levels[tasks] ** 2).mean() / variance / 2
    slopes, scales = _units(columns)
    some, centered = spaced(n, 150), Z - levels[tasks] / np.sqrt(variance)
    signed = centered * (loadings * (clusters == 0))[tasks, None]
    wary = wary or len(scales) > _MANY_COLUMNS
    linear, left = linear_fit(columns.linear[some] * slopes, centered[some], wary=wary)
    if len(scales) > _MANY_COLUMNS and degrees == 1 and linear < _COLLINEAR:
        rows = np.arange(n) if groups is None else np.unique(groups, return_index=True)[1]
        rows = rows[spaced(len(rows), _ROWS_FOR_EMPHASIS)]
        factors = emphasis(columns.linear[rows] * slopes, signed[rows, 0])
        if np.ptp(factors):
            ties = np.unique(2 * columns.linear_ties + (factors > 1), return_inverse=True)[1]
            columns = replace(columns, linear_ties=ties)
            slopes = factors * _unit(columns.linear[some] * factors)
            linear, left = linear_fit(columns.linear[some] * slopes, centered[some], wary=True)
    # The search starts from the best linear fit, since its few steps would not reach that.
    start[[1, 2, 5, _NOISE]] = max(linear, 0.1), left / 4, left / 20, 3 * left / 4
    if len(np.unique(tasks)) == 1:
        start[3:6] = 0
    if row_effects:
        groups = np.arange(n)
    elif groups is None or len(np.unique(groups)) == n:
        start[7], groups = 0, None
    index = None
    if indexed and degrees == 1 and linear > _COLLINEAR and len(scales):
        index, held_out = _index(columns.points, signed, left / linear / scales[0] ** 2)
        points, ties = np.c_[columns.points, held_out], columns.point_ties
        columns = replace(columns, points=points, point_ties=np.r_[ties, ties.max() + 1])
        scales = np.r_[scales, 0.5]
    if fine and len(scales) <= WIDE:
        scaled = centered * (np.sign(loadings)[tasks] * np.sqrt(precision))[:, None]
        scales = _first_scales(scales, columns.points, scaled, groups)
    # Logarithms over the start: of the amplitudes, then of the slopes' and the scales' ties.
    ties, start = np.r_[:8, 8 + _by_frequency(columns)], np.r_[start, slopes, scales]
    cut, ties = len(ties), np.r_[ties, ties.max() + 1 + columns.point_ties]
    theta = np.zeros(ties.max() + 1)
    is_amplitude = np.arange(len(theta)) < 8
    # With more columns than rows, a slope and a length for each would fit the noise.
    spreads = np.where(is_amplitude, 2.0, 0.7 * np.sqrt(min(2 * n / len(theta), 1) if wary else 1))

    def pull() -> Array:
        """Of Student's prior with 3 degrees of freedom, which lets clear evidence go far."""
        return np.asarray(4 * theta / (3 * spreads**2 + theta**2))

    def unpack() -> tuple[Array, Array, Array]:
        found = start * np.exp(theta)[ties]
        return found[:8], found[8:cut], found[cut:]

    first, second = np.zeros_like(theta), np.zeros_like(theta)
    members = [np.flatnonzero(tasks == t) for t in np.unique(tasks)]
    # Few rows say little of the lengths. A strong rule, which leaves little noise, gets more steps.
    block, steps, more, strong = (150, 20, 45, 0.08) if n <= _FEW_ROWS else (220, 40, 90, 0.45)
    # The evidence gets more out of few rows, and is the better judge of a variance.
    share, step = _ERRORS * max(1 - _FEW_ROWS / n, 0) ** 2 * (not row_effects), 0
    while (step := step + 1) <= steps:
        if step == steps * 2 // 3 and n > 60 and unpack()[0][_NOISE] < strong:
            steps = more
        if step == 1 or n > block:
            parts = (
                _draw_block(members, groups, block, rng, by_size=long_tails)
                if n > block
                else members
            )
            rows, t = np.concatenate(parts), tasks[[part[0] for part in parts]]
            related = np.outer(loadings[t], loadings[t]) * (clusters[t][:, None] == clusters[t])
            given = columns[rows], Z[rows], precision[rows], np.array(list(map(len, parts)))
        people = None if groups is None else groups[rows]
        found = _gradient(*given, related, people, *unpack(), share)
        if found is None:  # rounding has spoiled the covariance, which more noise mends
            theta[_NOISE] += 1
            continue
        gradient = np.bincount(ties, found) * n / len(rows) + pull()
        first += 0.2 * (gradient - first)
        second += 0.05 * (gradient**2 - second)
        rate = (0.25 * (1 - step / steps) + 0.01) * np.where(is_amplitude, 1.5, 1)
        theta -= rate * first / (1 - 0.8**step) / (np.sqrt(second / (1 - 0.95**step)) + 1e-8)
    v, slopes, scales = unpack()
    v = v * variance
    if index is not None:
        index, scales = index * scales[-1], scales[:-1]
    noise, fitted = float(v[_NOISE] * typical), float(pull()[8:] @ theta[8:])
    return Kernel(slopes, scales, v[:3], v[3:6], noise, float(v[7]), fitted, index)


def _by_frequency(columns: Columns) -> Array:
    """The linear ties, with sparse columns split by how many rows have them. One label rests on
    common words, and another on rare ones."""
    X, ties = columns.linear, columns.linear_ties
    if isinstance(X, np.ndarray):
        return ties
    shares = np.bincount(X.indices, minlength=X.shape[1]) / X.shape[0]
    bands = np.digitize(shares, _BANDS) * (np.bincount(ties)[ties] > WIDE)
    return np.unique(3 * ties + bands, return_inverse=True)[1]


def _units(columns: Columns) -> tuple[Array, Array]:
    """Slopes and scales under which a typical row has length 1."""
    slopes, scales = (np.full(X.shape[1], _unit(X)) for X in (columns.linear, columns.points))
    return slopes, scales


def _unit(X: Matrix) -> float:
    squares = row_squares(X[:: X.shape[0] // 500 + 1])
    return float(max(np.median(squares), 1.0) ** -0.5) if len(squares) else 1.0


def _first_scales(scales: Array, X: Array, Z: Array, groups: Array | None) -> Array:
    """A rule may turn many times along a column, as on a season or on the numbers of stores, and no
    gradient leads to so short a length. So where the residuals of neighbors in a column correlate,
    its length starts nearer to the distance at which that correlation halves."""
    rows = generator(0).permutation(len(X))  # which breaks ties
    if groups is not None:  # a person's rows are alike for another reason
        rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
    X, Z, found = X[rows[:4000]], Z[rows[:4000]], scales.copy()
    x = np.c_[np.ones(len(X)), X]
    Z = Z - x @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ Z)
    Z /= Z.std() + 1e-300
    lags = 2 ** np.arange(len(X).bit_length() - 2)
    for j, order in enumerate(np.argsort(X, axis=0, kind="stable").T if len(lags) else ()):
        z, x = Z[order], X[order, j]
        if (z[1:] * z[:-1]).mean() > max(0.1, 4 / np.sqrt(len(X))):
            correlations = np.array([(z[lag:] * z[:-lag]).mean() for lag in lags])
            lag = lags[np.argmax(np.r_[correlations[:-1], 0] < correlations[0] / 2)]
            distance = np.mean(x[lag:] - x[:-lag]) + 1e-3
            found[j] /= min(distance * scales[j], 1) ** np.sqrt(correlations[0])
    return found


def _index(X: Array, z: Array, penalty: float) -> tuple[Array, Array]:
    """The slopes of a ridge fit whose values have the variance 1, and its leave-one-out values."""
    x = X - X.mean(axis=0)
    pulled = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T).T
    slopes, leverage = pulled.T @ z, (pulled * x).sum(axis=1, keepdims=True)
    values = x @ slopes
    size = values.std() + 1e-9
    return slopes / size, (values - leverage * z) / (1 - leverage) / size


def _draw_block(
    members: list[Array],
    groups: Array | None,
    block: int,
    rng: np.random.Generator,
    *,
    by_size: bool,
) -> list[Array]:
    """Several rows each of several tasks, since both tell how tasks differ. Groups stay whole.

    Tasks give equally many, since a small one is as good an example of a task as a large one. But
    the few rows of a small one then come again and again, and a few huge labels would pass for a
    rule of its own. So where labels have long tails, tasks give rows `by_size`.
    """
    sizes, parts, left = np.array([len(rows) for rows in members]), [], block
    claims = sizes if by_size else np.ones(len(sizes))
    each = np.ceil(block * claims / np.sort(claims)[-4:].sum()).astype(int)
    for t in np.argsort(rng.exponential(size=len(sizes)) * claims / sizes):
        rows = members[t]
        if groups is None:
            parts.append(rng.choice(rows, min(each[t], len(rows), left), replace=False))
        else:
            order = np.sin(groups[rows] * rng.uniform(1e3, 1e4))
            parts.append(rows[np.argsort(order)[: min(each[t], left)]])
        if not (left := left - len(parts[-1])):
            break
    return parts


def _gradient(
    columns: Columns,
    Z: Array,
    precision: Array,
    sizes: Array,
    related: Array,
    groups: Array | None,
    v: Array,
    slopes: Array,
    scales: Array,
    share: float,
) -> Array | None:
    """Of the loss, in the logarithms of the amplitudes v, the slopes and the scales.

    The rows are in runs of these `sizes`, one for each task, and `related` is [same cluster] b b'.
    The errors have this `share`. Single precision serves unless the noise lies in the last digits.
    """
    X, points = columns.linear, (columns.points * scales).astype(np.float32)
    used, on_slopes = np.arange(len(slopes)), np.zeros(len(slopes))
    if not isinstance(X, np.ndarray):  # a block has few of all n-grams
        used = np.flatnonzero(np.bincount(X.indices))
        X = X[:, used]
    X = X * slopes[used]
    size = v[1] * row_squares(X).mean() + v[[0, 2, 3]].sum()
    dtype = np.dtype(np.float32 if size * precision.max() < 1e3 * v[_NOISE] else float)
    X, masks = X.astype(dtype), np.array([related, np.eye(len(sizes))])
    amplitudes = np.tensordot(v[:6].reshape(2, 3).T, masks, 1).astype(dtype)
    K, on_linear, on_smooth = amplitudes.repeat(sizes, axis=2).repeat(sizes, axis=1)
    linear, r = X @ dense(X.T), distances(points, points)
    decay = np.exp(-r)
    smooth = decay + r * decay
    K += on_linear * linear
    K += on_smooth * smooth
    if groups is not None:
        K += v[7] * (groups[:, None] == groups)
    K.flat[:: len(K) + 1] += v[_NOISE] / precision + 1e-5 * v[2]
    factorize, invert = lapack.get_lapack_funcs(("potrf", "potri"), dtype=dtype)
    root, failed = factorize(K.T, lower=True, overwrite_a=True)
    if failed:
        return None
    half = invert(root, lower=True, overwrite_c=True)[0]
    M = half + half.T
    M.flat[:: len(M) + 1] /= 2
    degrees = max(Z.shape[1] - 1, 1)
    solved = M @ (Z / np.sqrt(degrees)).astype(dtype)
    cross = np.dot(solved, solved.T)
    if share:
        errors = solved / M.diagonal()[:, None]
        u = precision[:, None] * errors
        u *= share / (1 - share) * len(M) / (np.vdot(u, errors) + 1e-30) / M.diagonal()[:, None]
        half = M * np.sqrt(2 * (u * errors).sum(axis=1)).astype(dtype)
        pulled = np.dot(M @ u.astype(dtype), solved.T)
        cross += pulled + pulled.T - half @ half.T
    M -= cross  # and the factor (1 - share) d / 2 comes last

    runs = np.eye(len(sizes), dtype=dtype).repeat(sizes, axis=1)
    sums = np.array([runs @ term @ runs.T for term in (M, M * linear, M * smooth)])
    person = 0 if groups is None else M[groups[:, None] == groups].sum()
    on_amplitudes = [*np.einsum("mst,kst->mk", masks, sums).flat, M.diagonal() @ (1 / precision)]
    pulls = M * on_smooth * decay  # minus twice the gradient in r^2
    on_slopes[used] = (X * ((M * on_linear) @ X)).sum(axis=0)
    parts = (
        v * np.array([*on_amplitudes, person]) / 2,
        on_slopes,
        (points * (pulls @ points)).sum(axis=0) - pulls.sum(axis=0) @ points**2,
    )
    return np.asarray((1 - share) * degrees * np.concatenate(parts))
