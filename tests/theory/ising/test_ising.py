import gzip
import json

import dimod
import numpy as np
import pandas as pd
import pytest
from dwave.samplers import SteepestDescentSolver
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import taskscope as ts
from taskscope.theory import solve_ising
from taskscope.theory.ising import compiled

RING = np.array([[0, 1, 0, -1], [1, 0, 1, 0], [0, 1, 0, 1], [-1, 0, 1, 0]], float)
FIELDS = np.array([0.5, 0, 0, -0.25])
PENTAGON = "5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 2\n5 1 0.5\n"  # the best cut leaves out the lightest


def glass(size, seed=0):
    rng = np.random.default_rng(seed)
    half = np.triu(rng.normal(size=(size, size)) * (rng.random((size, size)) < 4 / size), 1)
    return half + half.T, rng.normal(size=size) / 2


class Spy:
    """An exact sampler that keeps the models it gets, and passes its answers through `spoil`."""

    def __init__(self, spoil=lambda samples: samples):
        self.models, self.spoil = [], spoil

    def sample(self, model):
        self.models.append(model)
        return self.spoil(dimod.ExactSolver().sample(model))


def test_fixing_two_spins_of_the_ring_leaves_the_reference_fields():
    matrix, place = sparse.csr_array(RING), np.array([0, 1, -1, -1])
    parts = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
    state = np.array([1, 1, 1, -1], np.int8)
    inner, fields = compiled.condition(parts, FIELDS, state, np.array([0, 1]), place)
    assert_allclose(fields, [1.5, 1])
    assert_allclose(sparse.csr_array(inner[::-1]).toarray(), [[0, 1], [1, 0]])
    assert solve_ising(RING, FIELDS, spins=2, calls=200).energy == -2.75


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_one_call_of_an_exact_sampler_gives_a_models_ground_state(vartype):
    model = dimod.generators.gnp_random_bqm(list("jihgfedcba"), 0.5, vartype, random_state=0)
    model.add_linear_from(dict.fromkeys("abcdef", -1.5))
    found = solve_ising(model, sampler=dimod.ExactSolver(), calls=1)
    best = dimod.ExactSolver().sample(model).first
    assert dict(zip(found.variables, found.state, strict=True)) == best.sample
    assert found.energy == pytest.approx(best.energy)


@pytest.mark.parametrize("replicas", [1, 3])
def test_small_blocks_reach_the_ground_state_within_the_samplers_limits(replicas):
    (couplings, fields), spy = glass(14), Spy()
    found = solve_ising(couplings, fields, spy, spins=5, calls=150, replicas=replicas)
    model = dimod.BQM(-fields, -np.triu(couplings), 0, "SPIN")
    assert [len(one) for one in spy.models] == [5] * 150
    assert found.energy == pytest.approx(dimod.ExactSolver().sample(model).first.energy)
    assert found.energy == pytest.approx(model.energy(dict(enumerate(found.state))))
    assert found.history[-1] == pytest.approx(found.energy)


def test_storage_and_scale_change_nothing_and_the_seed_does():
    couplings, fields = glass(200)
    first = solve_ising(couplings, fields, calls=20)
    again = solve_ising(sparse.coo_matrix(couplings * 1024), fields * 1024, calls=20)
    assert_array_equal(first.state, again.state)
    assert (first.state != solve_ising(couplings, fields, calls=20, seed=1).state).any()


def test_a_sampler_gets_a_seed_the_present_state_and_its_options():
    sampler = dimod.TrackingComposite(SteepestDescentSolver())
    options = {"sampler": sampler, "calls": 10, "sampler_options": {"num_reads": 2}}
    first, again = (solve_ising(*glass(100), **options) for _ in range(2))
    assert_array_equal(first.history, again.history)
    assert set(sampler.input) == {"bqm", "seed", "initial_states", "num_reads"}


def test_blocks_cover_uncoupled_spins_and_too_few_calls_are_reported():
    fields, none = np.resize([1.0, -2], 100), sparse.csr_array((100, 100))
    found = solve_ising(none, fields, spins=10, calls=10)
    assert_array_equal(found.state, np.sign(fields))
    assert not found.warnings
    assert "30 of 100 spins" in solve_ising(none, fields, spins=10, calls=7).warnings[0].message


def test_the_samples_may_come_in_any_order_of_variables():
    def shuffled(found):
        order = [2, 0, 3, 1]
        samples = found.record.sample[:, order], [found.variables[k] for k in order]
        return dimod.SampleSet.from_samples(samples, "SPIN", energy=0, sort_labels=False)

    couplings, fields = glass(4, seed=1)
    fields = np.array([5, -5, 5, -5]) + fields
    assert solve_ising(couplings, fields, Spy(shuffled), calls=1).state.tolist() == [1, -1, 1, -1]


@pytest.mark.parametrize(("name", "best", "shortfall"), [("G11", 564, 5), ("G14", 3064, 23)])
def test_gset_cuts_come_close_to_the_best_known(real_data, name, best, shortfall):
    path = real_data / "gset" / f"{name}.txt.gz"
    found = [solve_ising(path, seed=seed) for seed in range(5)]
    i, j, weight = np.loadtxt(path, int, skiprows=1).T
    assert found[0].cut == weight[found[0].state[i - 1] != found[0].state[j - 1]].sum()
    assert best - shortfall <= np.mean([one.cut for one in found]) <= best


def test_the_command_reads_a_file_as_people_save_it(run_cli, tmp_path):
    path, out = tmp_path / "graph.txt.gz", tmp_path / "spins.csv"
    text = "# a ring\n" + PENTAGON.replace(" ", "\t").replace("\n", " \r\n\r\n")
    path.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    common = ["theory", "ising", path, "--spins", 3, "--calls", 100]
    assert "a cut of 5." in run_cli(*common, "--out", out)[1]
    spins = pd.read_csv(out, index_col="node")["spin"]
    assert spins[1] == spins[5] != spins[4]
    assert json.loads(run_cli(*common, "--sampler", "descent", "--json")[1])["energy"] == -4.5
    report = ts.write_report(solve_ising(path, calls=1), tmp_path / "ising.html")
    assert "Lowest energy" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Line 1 of"),
        (PENTAGON[4:], "Line 1 of"),
        (PENTAGON.replace("3 4 1", "3 4 nan"), "Line 4 of"),
        (PENTAGON.replace("3 4 1", "3.5 4 1"), "Line 4 of"),
        (PENTAGON.replace("1 2 1", "0 2 1"), "Line 2 .* outside 1 to 5"),
        (PENTAGON[:-8], "5 edges, and lists 4"),
        (None, "Cannot read"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, text, message):
    if text is not None:
        (tmp_path / "graph").write_text(text)
    with pytest.raises(ts.InputError, match=message):
        solve_ising(tmp_path / "graph")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"couplings": np.triu(RING)}, r"not symmetric: \[0, 1\] is 1 and \[1, 0\] is 0"),
        ({"couplings": sparse.csr_array(RING) * np.inf}, "infinite"),
        ({"couplings": RING * np.nan}, "missing or infinite"),
        ({"couplings": RING + np.eye(4)}, "diagonal"),
        ({"couplings": RING[:3]}, "square matrix"),
        ({"couplings": dimod.BQM(3, "SPIN")}, "its own fields"),
        ({"fields": [1, 2]}, "each of 4 spins"),
        ({"spins": 0}, "spins must be at least 1"),
        ({"sampler": dimod.ExactSolver}, "Pass a dimod sampler"),
        ({"sampler_options": {"num_reads": 2}}, "for a dimod sampler"),
        ({"sampler": Spy(lambda s: s.change_vartype("BINARY"))}, "the value 0 for a spin"),
        ({"sampler": Spy(lambda s: dimod.drop_variables(s, [2]))}, "lack or add '2'"),
        ({"sampler": Spy(lambda s: s.truncate(0))}, "no sample"),
        ({"sampler": Spy(lambda s: [1, -1])}, "returned a list"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ts.InputError, match=message):
        solve_ising(**{"couplings": RING, "fields": FIELDS} | options)
