from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam.curriculum import admitted_share
from fedbeam.payload import Layout
from strategies import PruneAware, optimizers
from strategies.cohort import Cohort
from strategies.pruning import Schedule, SmallestWeights, WeakestUnits

f32 = np.float32
START = {"w": np.array([[4, -3, 2, 1]], f32)}


def pruner(sparsity=0.0, **parts):
    return PruneAware(Schedule(sparsity, rounds=1), SmallestWeights(), **parts)


def adding(amounts):
    return lambda node, sent: ({name: array + f32(amounts[node]) for name, array in sent.items()}, node + 1)


@given(st.integers(1, 300), st.integers(1, 20))
def test_the_schedule_warms_up_reaches_its_target_and_leaves_time(rounds, steps):
    levels = [Schedule(0.9, rounds, steps=steps).sparsity_in(number) for number in range(1, rounds + 1)]
    assert levels == sorted(levels) and levels[-1] == 0.9
    assert len(set(levels) - {0}) <= steps
    if rounds >= 5:
        assert levels[0] == 0 and levels[-2] == 0.9
        assert admitted_share("on", levels.index(0.9), rounds) > 0  # The round before the last cut saw NLOS rows.


def test_cuts_get_shallower():
    levels = sorted({Schedule(0.8, 100, steps=4).sparsity_in(number) for number in range(1, 101)})
    assert levels == pytest.approx([0.8 * (1 - (1 - step / 4) ** 3) for step in range(5)])
    assert all(first > second for first, second in pairwise(np.diff(levels)))


def test_magnitudes_are_compared_within_their_layer():
    arrays = {"a": np.array([[100, 1, 90]], f32), "bias": np.zeros(1, f32), "b": np.array([[0.2, 0.3, 0.1]], f32)}
    layout, weights = Layout(arrays), np.concatenate(list(arrays.values()), axis=None)
    # The 0.1 scores 0.01/∛0.14 = 0.019, the 1 scores 1/∛18,101 = 0.038, and the 0.2 scores 0.04/∛0.13 = 0.079.
    assert SmallestWeights()(layout, weights, np.ones(7, bool), 2).tolist() == [1, 0, 1, 1, 1, 1, 0]
    assert SmallestWeights()(layout, weights, np.ones(7, bool), 7).tolist() == [1, 0, 0, 1, 0, 1, 0]


def test_a_unit_goes_with_its_bias_and_its_readers():
    arrays = {"a.weight": np.array([[5, 5], [1, 1]], f32), "a.bias": np.ones(2, f32), "b.weight": np.ones((1, 3), f32)}
    mask = WeakestUnits([("a", "b")])(
        Layout(arrays), np.concatenate(list(arrays.values()), axis=None), np.ones(9, bool), 1
    )
    assert mask.tolist() == [1, 1, 0, 0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("averaging", "expected"),
    [("holders", [4 + 5, -3 + 5, 2 + 3, 1]), ("zero-fill", [4 + 5, -3 + 5, (2 + 3) / 3, 0])],
)
def test_budgets(table, averaging, expected):
    """Node 0 holds three weights and adds 3; node 1 holds two, adds 6 and weighs double. Nobody holds the last."""
    game = table(pruner(densities=(0.75, 0.5), averaging=averaging), START, 2)
    np.testing.assert_allclose(game.play(adding([3, 6]))["w"], [expected], rtol=1e-6)


def test_momentum_moves_no_weight_that_nobody_held(table):
    game = table(pruner(densities=(1, 0.5), optimizer=optimizers.Momentum(1, 0.9)), START, 2)
    before = game.play(adding([0.25, 0.25]))["w"]
    after = game.play(lambda node, sent: adding([0, 0])(node, sent) if node else None)["w"]
    assert (after != before).tolist() == [[True, True, False, False]]


def test_pruned_weights_stay_zero_under_momentum(table):
    schedule = Schedule(0.5, rounds=4, start=0.25, end=0.25)
    game = table(PruneAware(schedule, SmallestWeights(), optimizer=optimizers.Momentum(1, 0.9)), START, 2)
    zeros = [(game.play(adding([0.1, 0.1]))["w"] == 0).tolist() for _ in range(4)]
    assert zeros == [[[False] * 4], *[[[False, False, True, True]]] * 3]


def test_the_mask_goes_only_to_nodes_that_lack_it(table):
    game, told = table(pruner(0.5, cohort=Cohort(1.0)), START, 3), []
    for lost in ({2}, set(), set()):
        game.play(lambda node, sent, lost=lost: None if node in lost else (sent, int(node > 0)))
        told.append([node for node, content in game.sent.items() if "mask" in content])
    assert told == [[0, 1, 2], [2], []]
