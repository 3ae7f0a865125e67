import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.data.partitions import beam_counts, partition, skew
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError

SCHEMES = ["iid", "road", "vehicle-type", "los", "dirichlet:0.01", "dirichlet:5", "quantity:0.01", "quantity:1"]


def rows(count):
    rng = np.random.default_rng(0)
    position = np.column_stack(
        [np.full(count, 755), rng.uniform(431, 677, count), np.resize([1.59, 1.59, 3.2, 4.3], count)]
    )
    return Samples(position=position, best_beam=rng.integers(0, 12, count), los=np.arange(count) % 3 > 0)


@pytest.mark.parametrize("scheme", SCHEMES)
@given(st.integers(3, 1000), st.integers(1, 3000), st.integers(0, 99))
def test_shards_are_disjoint_complete_and_never_empty(scheme, clients, spare, seed):
    shards = partition(rows(clients + spare), scheme, clients, seed)
    assert len(shards) == clients and min(map(len, shards)) > 0
    np.testing.assert_array_equal(np.sort(np.concatenate(shards)), np.arange(clients + spare))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_as_many_clients_as_rows(scheme):
    assert [len(shard) for shard in partition(rows(40), scheme, 40, 0)] == [1] * 40


def test_each_scheme_skews_what_it_names():
    samples = rows(6000)
    shards = {scheme: partition(samples, scheme, 20, 0) for scheme in SCHEMES}
    found = {scheme: skew(beam_counts(samples, shards[scheme])) for scheme in SCHEMES}
    assert found["iid"]["label_skew"] < found["dirichlet:5"]["label_skew"] < 0.3 < found["dirichlet:0.01"]["label_skew"]
    assert found["iid"]["size_skew"] == 0 < found["quantity:1"]["size_skew"] < found["quantity:0.01"]["size_skew"]
    assert all(np.ptp(samples.position[shard, 2]) == 0 for shard in shards["vehicle-type"])
    assert all(len(set(samples.los[shard])) == 1 for shard in shards["los"])
    edges = [bound(samples.position[shard, 1]) for shard in shards["road"] for bound in (min, max)]
    assert edges == sorted(edges)


def test_skew_of_a_worked_case():
    assert skew(np.array([[3, 0], [0, 1]])) == {"label_skew": (3 * 0.25 + 1 * 0.75) / 4, "size_skew": 0.5}


@pytest.mark.parametrize(
    ("scheme", "clients", "cause"),
    [
        ("iid", 41, "cannot share"),
        ("dirichlet", 2, "ALPHA"),
        ("quantity:nan", 2, "ALPHA"),
        ("vehicle-type", 2, "has 3"),
    ],
)
def test_impossible_partitions_are_refused(scheme, clients, cause):
    with pytest.raises(InputError, match=cause):
        partition(rows(40), scheme, clients, 0)
