import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from taskscope.theory.design.fields import FieldPosterior, FieldPrior, fit_prior
from taskscope.theory.design.greedy import Design
from taskscope.theory.design.routes import Agent, plan_routes, two_opt


def dense(C, A, noise=0.25):
    C = np.array(C, float)
    return Design(lambda j: C[j], C.diagonal(), np.atleast_2d(A) @ C, noise)


def left(C, A, sites, noise):
    """The answers' summed variance after measuring `sites`, by a direct solve."""
    sites, noise = list(sites), np.broadcast_to(noise, len(C))
    block = C[np.ix_(sites, sites)] + np.diag(noise[sites])
    return np.trace(A @ (C - C[:, sites] @ np.linalg.solve(block, C[sites])) @ A.T)


def field(n, seed, maps=2):
    rng = np.random.default_rng(seed)
    return FieldPrior(rng.random((n, 2)), rng.normal(size=(n, maps)), length=0.3), rng


def test_the_total_prefers_a_correlated_site_to_the_most_uncertain_one():
    design = dense([[2, 0, 0], [0, 1, 0.9], [0, 0.9, 1]], np.ones(3))
    for site, remaining in ((1, 2.912), (0, 1.134222)):
        assert design.choose(1) == [site]
        assert 5.8 - design.reduction == pytest.approx(remaining, abs=1e-6)


def test_a_gain_can_grow():
    design = dense([[1, 0, 1], [0, 1, 1], [1, 1, 2]], [1, 0, 0])
    assert design.gains()[1] == 0
    design.measure(2)
    assert 1 - design.reduction - design.gains()[1] == pytest.approx(0.310345, abs=1e-6)


def linear_design(X, covariance, noise, weights=None):
    """For f = X theta: with X'WX = R'R, the weighted variance of f is that of R theta."""
    weights = np.full(len(X), 1 / len(X)) if weights is None else weights
    values, vectors = np.linalg.eigh(X.T @ (weights[:, None] * X))
    loadings = covariance @ X.T
    cross = (vectors * np.sqrt(values.clip(min=0))).T @ loadings
    return Design(lambda j: X[j] @ loadings, np.einsum("nd,dn->n", X, loadings), cross, noise)


def test_a_linear_design_equals_direct_solves_and_a_copy_leaves_it_alone():
    rng = np.random.default_rng(0)
    X, root = rng.normal(size=(30, 4)), rng.normal(size=(4, 4))
    noise, weights = rng.uniform(0.1, 2, (2, 30))
    C, A = X @ root @ root.T @ X.T, np.diag(np.sqrt(weights))
    design = linear_design(X, root @ root.T, noise, weights)
    chosen = design.choose(20)
    design.copy().choose(3)
    assert len(set(chosen)) == 20
    now = left(C, A, chosen, noise)
    assert np.trace(A @ C @ A.T) - design.reduction == pytest.approx(now)
    assert_allclose(design.gains(), [now - left(C, A, [*chosen, j], noise) for j in range(30)])


def test_exact_readings_of_a_low_rank_belief_run_out_of_gain():
    X = np.random.default_rng(0).normal(size=(8, 2))
    design = linear_design(X, np.eye(2), 0.0)
    first, gained = design.choose(2), design.reduction
    assert sorted(first + design.choose(6)) == list(range(8))
    assert design.reduction == gained == pytest.approx(np.sum(X**2) / 8)


def test_two_opt_puts_points_of_a_circle_in_order():
    angles = np.random.default_rng(0).uniform(0.1, 6.2, 25)
    path = np.c_[np.cos([0, *angles, 0]), np.sin([0, *angles, 0])]
    assert len(set(np.sign(np.diff(angles[two_opt(path)])))) == 1


def test_routes_keep_their_budgets_and_leave_no_room_for_another_site():
    for seed in range(10):
        prior, rng = field(80, seed)
        agents = [Agent(*rng.random((2, 2)), rng.uniform(1.5, 3), 0.05 * k) for k in range(3)]
        design, _ = prior.total_design(np.arange(80))
        routes, _ = plan_routes([design], prior.points, agents)
        visited = np.concatenate(routes)
        assert len(set(visited)) == len(visited)
        for agent, route in zip(agents, routes, strict=True):
            assert agent.cost(prior.points[route]) <= agent.budget
            for site, at in itertools.product(set(range(80)) - set(visited), range(len(route) + 1)):
                assert agent.cost(prior.points[np.insert(route, at, site)]) > agent.budget


def test_on_few_sites_the_plan_gains_nine_tenths_of_the_best_one():
    shares = []
    for seed in range(12):
        prior, rng = field(10, seed)
        depot, A = rng.random(2), np.ones((1, 10))
        agent, C = Agent(depot, depot, 2.0, 0.2), prior.covariance(np.arange(10))
        C -= 100  # or any first reading would gain nearly everything
        steps, home = cdist(prior.points, prior.points), cdist([depot], prior.points)[0]
        paths, feasible = {(frozenset([j]), j): home[j] for j in range(10)}, set()
        while paths:  # Held and Karp's recursion
            longer = {}
            for (sites, last), length in paths.items():
                if length + home[last] + 0.2 * len(sites) <= 2:
                    feasible.add(sites)
                    for j in set(range(10)) - sites:
                        key = sites | {j}, j
                        longer[key] = min(longer.get(key, np.inf), length + steps[last, j])
            paths = longer
        best = C.sum() - min(left(C, A, sites, 0.0) for sites in feasible)
        (route,), _ = plan_routes([dense(C, A, 0.0)], prior.points, [agent])
        shares.append((C.sum() - left(C, A, route, 0.0)) / best)
    assert max(shares) <= 1 + 1e-9
    assert np.mean(shares) >= 0.9


def test_the_fields_designs_equal_direct_solves():
    prior, rng = field(40, 0)
    C = 100 + 0.15 * prior.maps @ prior.maps.T + 0.5 * np.eye(40)
    apart, diagonal = cdist(prior.points, prior.points), np.hypot(*np.ptp(prior.points, axis=0))
    C += 0.5 * np.exp(-apart / 0.3) + 0.15 * np.exp(-3 * apart / diagonal)
    area, picks = np.arange(5, 25), np.eye(40)[5:25]
    for (design, variance), A in (
        (prior.total_design(area, 2), 2 * picks.sum(axis=0, keepdims=True)),
        (prior.map_design(area, rng), picks),
    ):
        chosen = design.choose(6)
        assert variance - design.reduction == pytest.approx(left(C, A, chosen, 0.0))


def test_intervals_cover_fields_drawn_from_the_prior():
    prior, rng = field(60, 0)
    root, area = np.linalg.cholesky(prior.covariance(np.arange(60))), np.arange(5, 45)
    covered = []
    for _ in range(200):
        truth = 7 * root @ rng.normal(size=60)
        posterior = FieldPosterior(prior, np.arange(12), truth[:12])
        low, high = posterior.total(area).interval(0.9)
        lows, highs = posterior.values().interval(0.9)
        inside = (lows <= truth) & (truth <= highs)
        covered.append([low[0] <= truth[area].sum() <= high[0], inside[12:].mean()])
    assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.045)


def test_the_fit_tells_a_smooth_map_from_a_rough_one():
    prior, rng = field(200, 0)
    smooth = np.linalg.cholesky(np.exp(-cdist(prior.points, prior.points) / 0.3)) @ rng.normal(
        size=200
    )
    maps = np.c_[smooth / smooth.std(), rng.normal(size=200)]
    first, second = (fit_prior(prior.points, maps, latest, rng) for latest in (0, 1))
    assert first.smooth > 10 * first.nugget
    assert 0.1 < first.length < 0.9
    assert second.nugget > 5 * second.smooth
