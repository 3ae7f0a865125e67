import numpy as np
import pytest
import torch

from fedbeam.errors import RunError
from sim import config
from sim.fleet import Fleet

DENSE_BITS = 32 * 30_928
EVEN = {"fleet.spread": 0, "fleet.samples_per_second": 30, "fleet.megabits_per_second": 2, "curriculum": "off"}


def test_the_virtual_clock_adds_training_and_transfer(small_run):
    assert small_run(EVEN).final["simulated_seconds"] == pytest.approx(60 / 30 + 2 * DENSE_BITS / 2e6)
    pruned = small_run(EVEN, strategy="prune-aware", sparsity=0.75)
    assert pruned.final["simulated_seconds"] == pytest.approx(60 / 30 + 2 * DENSE_BITS / 4 / 2e6)


def test_a_deadline_closes_the_round_without_the_slow(small_run):
    slowest = small_run(curriculum="off", rounds=1).final["simulated_seconds"]
    last = small_run(curriculum="off", rounds=1, deadline=0.999 * slowest).final
    assert (last["clients_late"], last["clients_trained"], last["simulated_seconds"]) == (1, 3, 0.999 * slowest)


def test_dropped_vehicles_move_no_bytes(small_run):
    metrics = small_run(clients=40, dropout=0.3, curriculum="off").metrics
    assert metrics.clients_dropped.mean() == pytest.approx(12, abs=4)
    assert (metrics.bytes_down * 8 == (40 - metrics.clients_dropped) * DENSE_BITS).all()


@pytest.mark.parametrize("strategy", ["fedavg", "prune-aware", "scaffold", "krum", "flwr.serverapp.strategy:FedAvg"])
def test_nan_replies_are_left_out_and_counted(small_run, strategy):
    folder = small_run(strategy=strategy, faulty="nan:0.25")
    assert set(folder.metrics.clients_rejected) == {1} and set(folder.metrics.rejected_for) == {"non-finite values"}
    assert all(parameter.isfinite().all() for parameter in folder.model().parameters())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"faulty": "nan:1", "rounds": 50}, "diverged: since round 1"),
        ({"faulty": "nan:1", "rounds": 2}, "diverged"),
        ({"lr": 1e30, "rounds": 50}, "diverged"),
        ({"model": "own_code:Overflowing"}, "scores are NaN"),
        ({"strategy": "flwr.serverapp.strategy:Bulyan", "strategy.options.num_malicious_nodes": 1}, "never returned"),
        ({"deadline": 1e-6}, "no usable update"),
    ],
)
def test_no_failure_ends_in_a_normal_result(small_run, tmp_path, flags, cause):
    with pytest.raises(RunError, match=cause):
        small_run(out=tmp_path / "out", **flags)
    assert not (tmp_path / "out" / "summary.json").exists() and not (tmp_path / "out" / "model.safetensors").exists()


def test_forged_updates(small_run):
    honest, idle, flipped = (
        small_run(clients=1, rounds=1, faulty=fault).model().embed.weight
        for fault in (None, "free-rider:1", "sign-flip:1")
    )
    assert not torch.equal(honest, idle)
    torch.testing.assert_close(flipped, idle - 5 * (honest - idle))


def test_only_faulty_vehicles_have_wrong_labels(street):
    fleet, true = Fleet(config.Fleet(faulty="labels:0.5"), 2, 0), street.train
    shards = {0: np.arange(100), 1: np.arange(100, 240)}
    seen = fleet.mislabelled(true, shards)
    np.testing.assert_array_equal(np.flatnonzero(seen.best_beam != true.best_beam), shards[fleet.faulty()[1][0]])
    np.testing.assert_array_equal(seen.gains.argmax(1), seen.best_beam)


def test_sensor_faults(street):
    seen, true = Fleet(config.Fleet(gps_error=2, lidar_loss=0.25), 2, 0).sensed(street.train, "train"), street.train
    assert (seen.position - true.position).std(axis=0) == pytest.approx([2, 2, 0], abs=0.25)
    assert np.count_nonzero(seen.lidar) / np.count_nonzero(true.lidar) == pytest.approx(0.75, abs=0.01)
