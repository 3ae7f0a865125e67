"""FedProx and SCAFFOLD, with real clients, on a problem whose optimum is known.

The model is two logits and nothing else, so the best one predicts the share of each label over all clients.
"""

import numpy as np
import pytest
import torch
from flwr.app import ConfigRecord
from torch import nn

from fedbeam.client import Vehicle, client_app
from fedbeam.data.samples import Samples
from fedbeam.recipe import Recipe
from fedbeam.site import ROSSLYN, Arrays
from fedbeam.training import Trainer
from fedbeam.workers import Workers
from sim.grid import LocalGrid
from strategies import FedAvg, FedProx, Scaffold

LABELS = np.array([0] * 39 + [1] * 1 + [0] * 8 + [1] * 12)
SHARDS = [np.arange(40), np.arange(40, 60)]
SHARES = {0: 2 / 3, 1: 1 / 3}
OPTIMUM = np.log(47 / 13)


class Logits(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(2))

    def inputs(self, samples):
        return (np.ones((len(samples), 1), np.float32),)

    def forward(self, ones):
        return ones * self.logits


def log_odds_after(strategy, rounds, steps, lr=0.5, lost=()):
    site = ROSSLYN.model_copy(update={"arrays": Arrays(tx=2, rx=1)})
    samples = Samples(position=np.zeros((60, 3)), best_beam=LABELS, site=site)
    plain = {"warmup": 0, "anneal": 0, "curriculum": "off", "weight_decay": 0, "clip_norm": 0}
    recipe = Recipe(optimizer="sgd", lr=lr, batch_size=60, local_epochs=steps, **plain)
    with Workers(1) as workers:
        trainer = Trainer(Logits(), samples, recipe, workers)
        app = client_app(lambda context: Vehicle(context.node_id, SHARDS[context.node_id], trainer, 0, rounds))
        grid, arrays = LocalGrid(app, [40, 20], workers), trainer.replicas.layout.pack(trainer.replicas.initial)
        for number in range(1, rounds + 1):
            replies = grid.send_and_receive(strategy.configure_train(number, arrays, ConfigRecord(), grid))
            arrays, _ = strategy.aggregate_train(number, replies[:1] if number in lost else replies)
    return -np.diff(arrays["logits"].numpy()).item()


def worked(rounds, steps, lr=0.5, mu=0.0, scaffold=False):
    """The papers' updates in terms of the log odds z, whose gradient on client i is 2·(σ(z) − pᵢ)."""
    wanted, shares = np.array([39 / 40, 8 / 20]), np.array(list(SHARES.values()))
    model, controls = 0.0, np.zeros(2)
    for _ in range(rounds):
        local, control = np.full(2, model), shares @ controls
        for _ in range(steps):
            local -= lr * (2 * (1 / (1 + np.exp(-local)) - wanted) + mu * (local - model) + control - controls)
        controls += scaffold * ((model - local) / (steps * lr) - control)
        model = shares @ local
    return model


@pytest.mark.parametrize(
    ("strategy", "options"), [(FedAvg(), {}), (FedProx(0.7), {"mu": 0.7}), (Scaffold(SHARES), {"scaffold": True})]
)
def test_three_rounds_follow_the_papers_formulas(strategy, options):
    assert log_odds_after(strategy, 3, 4) == pytest.approx(worked(3, 4, **options), abs=1e-5)


@pytest.mark.parametrize("lost", [(), (2, 5)], ids=["all replies arrive", "two are lost"])
def test_scaffold_removes_the_drift_that_fedavg_has(lost):
    assert abs(log_odds_after(FedAvg(), 40, 20, lost=lost) - OPTIMUM) > 0.3
    assert abs(log_odds_after(Scaffold(SHARES), 40, 20, lost=lost) - OPTIMUM) < 0.001
