"""Each rule and server optimiser against a case worked by hand from its paper, or against Flower's own."""

import numpy as np
import pytest
from flwr.app import MetricRecord, RecordDict
from flwr.serverapp import strategy as stock
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from strategies import FedAvg, FedProx, Local, averaging, optimizers
from strategies.cohort import Cohort
from strategies.foreign import Foreign
from strategies.screening import defect

f32 = np.float32
START = {"w": np.zeros((3, 4), f32), "variance": np.ones(2, f32), "batches": np.array(0)}


def noisy(node, sent):
    rng = np.random.default_rng(node)
    arrays = {"w": sent["w"] + rng.normal(size=(3, 4)).astype(f32), "variance": sent["variance"] * f32(0.01)}
    return arrays | {"batches": sent["batches"] + 3}, int(rng.integers(1, 500))


def test_fedavg_equals_flowers_on_the_same_replies(table):
    replies = [noisy(node, START) for node in range(20)]
    records = [RecordDict({"a": table.record(arrays), "m": MetricRecord({"num-examples": n})}) for arrays, n in replies]
    ours, theirs = table(FedAvg(), START, 20).play(noisy), aggregate_arrayrecords(records, "num-examples")
    np.testing.assert_array_equal(ours["w"], theirs["w"].numpy())
    assert (ours["batches"], ours["batches"].dtype) == (3, np.int64)


@pytest.mark.parametrize(
    ("rule", "flowers"),
    [(averaging.median, stock.FedMedian()), (averaging.TrimmedMean(0.2), stock.FedTrimmedAvg(beta=0.2))],
)
@pytest.mark.parametrize("nodes", [7, 10])
def test_robust_rules_equal_flowers(table, rule, flowers, nodes):
    ours, theirs = (
        table(strategy, START, nodes).play(noisy)["w"] for strategy in (FedAvg(rule=rule), Foreign(flowers))
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    ("points", "chosen"),
    [
        ([0, 1, 3, 4.5, 1e30], 1),  # f = 1, so two neighbours count: the scores are 10, 5, 6.25, 14.5 and huge
        ([0, 10, 11, 13], 11),  # too few for f = 1, so f = 0 and two neighbours count: 221, 10, 5 and 13
        ([2, 4], 3),
    ],
)
def test_krum(points, chosen):
    assert averaging.Krum(0.25)([np.array([point], f32) for point in points], [1] * len(points)) == [chosen]


@pytest.mark.parametrize(
    ("optimizer", "steps"),
    [
        # Δ is 2 and then 1.
        (optimizers.Momentum(0.5, 0.9), [0.5 * 2, 0.5 * (0.9 * 2 + 1)]),
        (optimizers.Adam(0.1, 0.5, beta2=0.75, tau=1), [0.1 / (1.75**0.5 + 1), 0.1 / (1.5625**0.5 + 1)]),
        (optimizers.Yogi(0.1, 0.5, beta2=0.75, tau=1), [0.1 / (2**0.5 + 1), 0.1 / (1.75**0.5 + 1)]),
    ],
)
def test_server_optimisers_skip_empty_rounds_and_buffers(table, optimizer, steps):
    game = table(
        FedAvg(optimizer=optimizer, buffers={"variance"}), {"w": np.zeros(1, f32), "variance": np.ones(1, f32)}, 2
    )

    def moved_by(delta):
        return lambda node, sent: ({"w": sent["w"] + delta, "variance": np.full(1, 0.01, f32)}, 5)

    assert game.play(moved_by(2))["w"] == pytest.approx(steps[0])
    assert game.play(lambda node, sent: ({}, 0))["w"] == pytest.approx(steps[0])
    last = game.play(moved_by(1))
    assert (last["w"], last["variance"]) == pytest.approx((sum(steps), 0.01))
    assert last["w"].dtype == f32


def test_cohorts_have_the_stated_size_and_follow_the_seed():
    assert len(Cohort(0.29).choose(range(100), 1)) == 29
    assert Cohort(1.0).choose(range(20), 1) == list(range(20))
    assert len(Cohort(0.001).choose(range(20), 1)) == 1
    first = Cohort(0.5, seed=3).choose(range(20), 1)
    assert first == Cohort(0.5, seed=3).choose(reversed(range(20)), 1)
    assert first not in (Cohort(0.5, seed=3).choose(range(20), 2), Cohort(0.5, seed=4).choose(range(20), 1))


def test_fedprox_sends_mu_under_flowers_key(table):
    game = table(FedProx(0.25), START, 2)
    game.play(noisy)
    assert game.sent[1]["config"]["proximal-mu"] == 0.25


def test_local_vehicles_never_see_each_others_models(table):
    game = table(Local(), {"w": np.zeros(1, f32)}, 3)
    for _ in range(2):
        game.play(lambda node, sent: ({"w": sent["w"] + node}, 1))
    assert [game.strategy.models[node].item() for node in range(3)] == [0, 2, 4]


def test_a_stock_strategy_keeps_types_and_leaves_variances_positive(table):
    game = table(Foreign(stock.FedAdam(eta=2.0), buffers={"variance", "batches"}), START, 4)
    for _ in range(4):
        arrays = game.play(noisy)
    assert (arrays["variance"] > 0).all() and arrays["batches"] == 12
    assert [array.dtype for array in arrays.values()] == [f32, f32, np.int64]


def test_a_stock_strategy_samples_reproducibly(table):
    games = [table(Foreign(stock.FedAvg(fraction_train=0.3)), START, 20) for _ in range(2)]
    np.testing.assert_array_equal(games[0].play(noisy)["w"], games[1].play(noisy)["w"])
    assert len(games[0].sent) == 6


@pytest.mark.parametrize(
    "answer", [lambda node, sent: None, lambda node, sent: ({}, 0)], ids=["no replies", "no samples"]
)
def test_a_stock_strategy_neither_waits_for_nodes_nor_divides_by_zero(table, answer):
    np.testing.assert_array_equal(table(Foreign(stock.FedAvg()), START, 1).play(answer)["w"], START["w"])


def test_a_stock_strategy_never_sees_a_model_that_no_sample_trained(table):
    def answer(node, sent):
        return (sent, 5) if node else (sent | {"w": sent["w"] + np.nan}, 0)

    np.testing.assert_array_equal(table(Foreign(stock.FedAvg()), START, 2).play(answer)["w"], START["w"])


@pytest.mark.parametrize(
    ("arrays", "count", "reason"),
    [
        (START, 10, None),
        ({}, 0, None),
        (START | {"w": np.full((3, 4), np.inf, f32)}, 10, "non-finite values"),
        (START | {"w": np.zeros((4, 3), f32)}, 10, "wrong shape"),
        ({"w": START["w"]}, 10, "wrong shape"),
        *((START, count, "impossible sample count") for count in (11, -1, 2.5, float("nan"))),
    ],
)
def test_screening(table, arrays, count, reason):
    reply = RecordDict({"arrays": table.record(arrays), "metrics": MetricRecord({"num-examples": count})})
    assert defect(RecordDict({"arrays": table.record(START)}), reply, 10) == reason
