"""The loss, the curriculum and the training loop, against the paper's equations and `torch.optim`."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedbeam import curriculum, loss
from fedbeam.models.architecture import Architecture
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.layers import pytorch_operators
from fedbeam.optimizers import Adam, Sgd
from fedbeam.recipe import Recipe
from fedbeam.seeding import stream, torch_stream
from fedbeam.training import Trainer
from fedbeam.workers import Workers


def test_the_loss_is_equation_6(street):
    samples, logits = street.train[:9], torch.randn(9, 256, generator=torch.Generator().manual_seed(0))
    log_prediction, power = logits.log_softmax(1).double().numpy(), samples.gains.astype(float) ** 2
    hard = -log_prediction[np.arange(9), power.argmax(1)]
    soft = -(power / np.sqrt((power**2).sum(1, keepdims=True)) * log_prediction).sum(1)
    ours = functional.cross_entropy(logits, torch.from_numpy(loss.targets(samples, 0.8)), reduction="none")
    np.testing.assert_allclose(ours, 0.2 * hard + 0.8 * soft, rtol=1e-5)


def test_the_released_codes_soft_labels():
    magnitudes = np.array([[2e-6, 1.1e-6, 0.9e-6, 0]], np.float32)
    np.testing.assert_allclose(loss.soft_labels(magnitudes, "thresholded"), [[2 / 3.1, 1.1 / 3.1, 0, 0]], rtol=1e-6)


def test_without_gains_the_loss_is_the_hard_term(street):
    samples = replace(street.train, gains=None)
    np.testing.assert_array_equal(loss.targets(samples, 0.8), np.eye(256)[samples.best_beam])


def test_the_curriculum_has_five_equal_stages():
    shares = [curriculum.admitted_share("on", number, 45) for number in range(1, 46)]
    assert shares == list(np.repeat([0, 0.25, 0.5, 0.75, 1], 9))
    assert curriculum.admitted_share("on", 1, 4) == curriculum.admitted_share("off", 1, 45) == 1


@pytest.mark.parametrize(("order", "los_kept", "nlos_kept"), [("on", 40, 15), ("anti", 10, 60)])
def test_the_curriculum_holds_back_one_kind_of_row(order, los_kept, nlos_kept):
    los = np.arange(100) < 40
    admitted = curriculum.admit(los, order, 0.25, np.random.default_rng(0))
    assert (admitted[los].sum(), admitted[~los].sum()) == (los_kept, nlos_kept)


def test_a_lone_nlos_row_is_admitted_with_probability_lambda():
    rng = np.random.default_rng(0)
    admitted = [curriculum.admit(np.array([False]), "on", 0.25, rng)[0] for _ in range(2000)]
    assert np.mean(admitted) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("lone_client", [False, True])
@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_training_equals_a_plain_pytorch_loop(kind, lone_client, street):
    samples, rows, lr = street.train, np.arange(10, 50), 1e-3 if kind == "adam" else 0.05
    recipe = Recipe(optimizer=kind, batch_size=32, local_epochs=2, weight_decay=0.1, clip_norm=1.0)
    model = Architecture().build(samples.site)
    with Workers(2) as workers:
        trainer = Trainer(model, samples, recipe, workers, lone_client=lone_client)
        start = trainer.replicas.initial
        optimizer = Adam.fresh(0.9, 1e-3, torch.tensor(start)) if kind == "adam" else Sgd()
        trained = trainer.train(start, rows, optimizer, lr, np.random.default_rng(0))

    plain, rng = copy.deepcopy(model), np.random.default_rng(0)
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in plain.parameters()]
    stock = torch.optim.AdamW(groups, lr, eps=1e-3) if kind == "adam" else torch.optim.SGD(groups, lr)
    inputs, targets = inputs_for(model, samples), torch.from_numpy(loss.targets(samples, 0.8))
    for _ in range(2):
        for part in torch.from_numpy(rng.permutation(rows)).split(32):
            stock.zero_grad()
            with pytorch_operators(plain):
                functional.cross_entropy(plain(*batch(inputs, part)), targets[part]).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
            stock.step()
    expected = torch.nn.utils.parameters_to_vector(plain.parameters()).detach().numpy()
    assert trained.steps == 4
    assert np.linalg.norm(trained.vector - expected) < 1e-3 * np.linalg.norm(expected - start)


def test_a_gpus_generator_follows_the_clients_stream_too(monkeypatch):
    monkeypatch.setattr(torch.cuda, "default_generators", (stand_in := torch.Generator(),))
    before, draws = stand_in.get_state(), []
    for client in (0, 0, 1):
        with torch_stream(stream(0, "training", client)):
            draws.append(torch.rand(1, generator=stand_in).item())
    assert draws[0] == draws[1] != draws[2]
    assert torch.equal(stand_in.get_state(), before)
