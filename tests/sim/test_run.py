"""Whole runs on a small synthetic street."""

import json
import math
import re
import subprocess
import sys
import threading
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest
import torch

from fedbeam import twin
from fedbeam.data import store
from fedbeam.data.samples import Splits
from fedbeam.errors import InputError, RunError
from fedbeam.models.hybrid import HybridNet
from fedbeam.models.saved import read_model
from sim import evaluate, run
from strategies import FedAvg

DENSE_BYTES = 4 * 30_928
ROOT = Path(__file__).parents[2]


def model_bytes(folder):
    return (folder.path / "model.safetensors").read_bytes()


def test_the_command_writes_a_whole_run_folder(street_file, tmp_path, capsys):
    out = tmp_path / "run"
    assert run.main(["--data", str(street_file), "--clients", "4", "--rounds", "5", "--out", str(out)]) == 0
    printed, folder = capsys.readouterr().out, run.RunFolder(out)
    lines = [line for line in printed.splitlines() if line.startswith("round")]
    assert len(lines) == 5 and all("synthetic" in line for line in lines) and "\x1b" not in printed
    metrics = folder.metrics
    assert metrics["round"].tolist() == [1, 2, 3, 4, 5] and metrics["lambda"].tolist() == [0, 0.25, 0.5, 0.75, 1]
    assert metrics.samples_trained.is_monotonic_increasing and metrics.samples_trained.iloc[-1] == 240
    assert set(metrics.bytes_up) == set(metrics.bytes_down) == {4 * DENSE_BYTES}
    assert folder.summary["synthetic"] and (out / "report.html").exists()

    assert evaluate.main([str(out), "--data", str(street_file), "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored["samples"] == 80
    assert all(scored[name] == folder.final[name] for name in ("top1", "top10_nlos", "throughput5", "rate1_los"))
    again = run.run(out / "config.toml", out=tmp_path / "again", quiet=True, settings={"run.report": False})
    assert model_bytes(again) == model_bytes(folder)


@pytest.mark.parametrize(
    "flags",
    [{}, {"strategy": "central", "batch_size": 48}, {"model": "own_code:WithDropout", "curriculum": "off"}],
    ids=["fedavg", "one client on several cores", "dropout"],
)
def test_the_number_of_workers_changes_no_bit(small_run, flags):
    one, three, other_seed = small_run(workers=1, **flags), small_run(workers=3, **flags), small_run(seed=1, **flags)
    assert model_bytes(one) == model_bytes(three) != model_bytes(other_seed)


def test_one_worker_trains_in_the_calling_thread(small_run):
    import own_code

    own_code.threads_seen.clear()
    small_run(model="own_code:WithDropout", curriculum="off", workers=1)
    assert own_code.threads_seen == {threading.current_thread()}


def test_a_round_in_which_all_sit_out_changes_nothing(small_run, street):
    blocked = replace(street.train, los=np.zeros(240, bool))
    first = small_run(data=Splits(blocked, street.test)).metrics.iloc[0]
    assert (first.clients_trained, first.samples_trained, first.bytes_up) == (0, 0, 0)
    assert first.sparsity == pytest.approx(490 / 30_928)  # the untouched zero biases


def test_vehicles_without_admitted_rows_sit_out(small_run):
    trained = small_run(partition="los").metrics.clients_trained.tolist()
    assert trained[0] < 4 and trained[1:] == [4] * 4


def test_prune_aware_without_sparsity_is_fedavg(small_run):
    assert model_bytes(small_run(strategy="prune-aware", sparsity=0)) == model_bytes(small_run())


def test_pruning_sends_only_survivors_and_each_mask_once(small_run):
    folder = small_run(strategy="prune-aware", sparsity=0.9, rounds=10, curriculum="off", server_optimizer="adam")
    metrics, survivors = folder.metrics, 30_928 - math.ceil(0.9 * 30_928)
    assert metrics.bytes_up.tolist()[:2] == [4 * DENSE_BYTES] * 2 and metrics.bytes_up.iloc[-1] == 4 * 4 * survivors
    mask_changed = metrics.bytes_up.diff().fillna(0) < 0
    assert (metrics.bytes_down - metrics.bytes_up).tolist() == (mask_changed * 4 * 30_928 // 8).tolist()
    assert 0.9 <= folder.final["sparsity"] < 0.905
    assert folder.summary["model"]["nonzero_parameters"] <= survivors


def test_a_structured_model_is_saved_smaller_and_scores_the_same(small_run, street_file):
    folder = small_run(strategy="prune-aware", pruning="structured", sparsity=0.6)
    assert 0.38 * 30_928 < sum(tensor.numel() for tensor in read_model(folder.path).weights.values()) <= 0.4 * 30_928
    assert evaluate.evaluate(folder.path, street_file)["throughput5"] == pytest.approx(folder.final["throughput5"])


def test_budgets_set_each_vehicles_bytes(small_run):
    last = small_run(strategy="prune-aware", densities="1/0.5/0.25", clients=3).final
    assert last["bytes_up"] == 1.75 * DENSE_BYTES


def test_scaffolds_control_variates_count_as_traffic(small_run):
    folder = small_run(strategy="scaffold")
    assert folder.config.client.optimizer == "sgd"
    assert folder.final["bytes_up"] == folder.final["bytes_down"] == 2 * 4 * DENSE_BYTES


def test_local_vehicles_are_scored_alone_in_the_last_round(small_run, street_file):
    folder = small_run(strategy="local")
    assert folder.metrics.top10.isna().tolist() == [True] * 4 + [False] and folder.summary["totals"]["bytes_up"] == 0
    each = [evaluate.evaluate(path, street_file)["top10"] for path in sorted((folder.path / "vehicles").iterdir())]
    assert folder.summary["test"]["alone"]["top10"] == each and folder.final["top10"] == pytest.approx(np.mean(each))


def test_a_stock_flower_strategy_by_its_import_path(small_run):
    stock = small_run({"strategy.options.proximal_mu": 0.5}, strategy="flwr.serverapp.strategy:FedProx", fraction=0.5)
    assert model_bytes(stock) == model_bytes(small_run({"strategy.mu": 0.5}, strategy="fedprox", fraction=0.5))


def test_the_manuals_strategy(small_run, tmp_path, monkeypatch):
    example = re.search(r"```python\n(# clipped\.py.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "clipped.py").write_text(example[1], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    tight, loose = (small_run({"strategy.options.limit": limit}, strategy="clipped:Clipped") for limit in (1e-3, 1e9))
    start, plain = tight.config.model.architecture.build(twin.load_scenario("s008").site), small_run().model()
    assert 0 < (tight.model().embed.weight - start.embed.weight).norm() <= 5e-3
    torch.testing.assert_close(loose.model().embed.weight, plain.embed.weight, atol=1e-3, rtol=0)


def test_frozen_layers_stay_as_they_start_and_never_travel(small_run):
    first = small_run(attention="dot")
    second = small_run(init=first.path, freeze="convs/attention")
    before, after = first.model().state_dict(), second.model().state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        name for name in before if not name.startswith(("convs", "attention"))
    }
    assert second.config.model.attention == "dot" and second.final["bytes_up"] == 4 * (DENSE_BYTES - 4 * 2690)


@pytest.mark.parametrize("model", ["paper", "mashhadi", "hybrid"])
def test_another_grid_and_codebook(small_run, tmp_path, model):
    (tmp_path / "other.toml").write_text(
        'extends = "s008"\nrows = 120\ntest_rows = 40\n[site]\narrays = { tx = 64, rx = 4 }\n'
        "grid = { origin = [744, 429, 0], cell = [1.8, 1.9, 1.5], shape = [13, 131, 6] }"
    )
    source = f"twin:{tmp_path / 'other.toml'}"
    folder = small_run(data=source, model=model, strategy="prune-aware", pruning="structured", sparsity=0.3)
    assert evaluate.evaluate(folder.path, source)["top10"] == folder.final["top10"] > 0
    with pytest.raises(InputError, match="another LIDAR grid"):
        evaluate.evaluate(folder.path, Splits(twin.generate(twin.load_scenario("s008"), 30)))


def test_validation_rows_come_out_of_training_and_can_stop_the_run(small_run):
    folder = small_run({"run.stop_at": 0.3}, validation=0.25, rounds=30, curriculum="off")
    data, reached = folder.summary["data"], (folder.metrics.val_top10 >= 0.3).tolist()
    assert data["train"]["rows"] + data["validation"]["rows"] == 240
    assert reached == [False] * (len(reached) - 1) + [True]


def test_a_clients_exception_stops_the_run_with_its_traceback(small_run, tmp_path):
    with pytest.raises(RunError, match=r"(?s)client 0 failed in round 1.*own_code.py.*my own bug"):
        small_run(model="own_code:Fragile", out=tmp_path / "out")
    assert run.RunFolder(tmp_path / "out").failure and not run.RunFolder(tmp_path / "out").finished


def test_predictions_rank_every_beam_with_or_without_labels(street, tmp_path):
    unlabelled = replace(street.test, best_beam=None, gains=None)
    result = evaluate.evaluate("geometric", unlabelled, predictions=tmp_path / "beams.csv")
    ranked = np.loadtxt(tmp_path / "beams.csv", int, delimiter=",")
    assert result["top1"] is None and (np.sort(ranked) == np.arange(256)).all()
    assert np.mean(ranked[:, 0] == street.test.best_beam) == evaluate.evaluate("geometric", street.test)["top1"]
    with pytest.raises(InputError, match="already exists"):
        evaluate.evaluate("geometric", unlabelled, predictions=tmp_path / "beams.csv")


def test_tensorboard_gets_every_round(small_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = small_run({"run.tensorboard": True})
    events = EventAccumulator(str(folder.path / "tensorboard")).Reload().Scalars("top10")
    assert {event.step: event.value for event in events} == pytest.approx(dict(enumerate(folder.metrics.top10, 1)))


def test_a_script_needs_no_main_guard_and_opens_no_socket(street_file, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and print(event))\n"
        "from sim.run import run\n"
        f"result = run(data={str(street_file)!r}, rounds=2, clients=3, out={str(tmp_path / 'out')!r}, quiet=True)\n"
        "print(len(result.metrics))"
    )
    launch = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r}, run_name='__main__')"
    printed = subprocess.run([sys.executable, "-c", launch], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert printed == ["2"]


def test_a_model_that_keeps_state_is_never_shared_between_cores(small_run, street):
    data = Splits(street.train, twin.generate(twin.load_scenario("s008"), 1200, seed=3))
    flags = {"model": "own_code:Remembering", "data": data, "rounds": 2}
    one, three = (small_run(strategy="central", workers=workers, **flags) for workers in (1, 3))
    assert one.metrics.throughput1.equals(three.metrics.throughput1)
    assert small_run(strategy="prune-aware", pruning="structured", **flags).model().first.out_features < 16


def test_batch_norm_survives_single_rows_and_can_be_frozen(small_run):
    first = small_run(model="own_code:WithDropout", clients=200, rounds=1)
    second = small_run(init=first.path, freeze="layers.1", clients=1, batch_size=239, rounds=1, curriculum="off")
    assert torch.equal(first.model().layers[1].running_var, second.model().layers[1].running_var)


def test_a_target_never_stops_a_run_before_its_pruning_is_done(small_run):
    folder = small_run({"run.stop_at": 0.001}, strategy="prune-aware", validation=0.25, rounds=10)
    assert folder.final["round"] < 10 and folder.final["sparsity"] >= 0.6


def test_an_earlier_run_under_another_strategy_takes_that_strategys_defaults(small_run, tmp_path):
    again = run.run(small_run().path, strategy="scaffold", out=tmp_path / "again", quiet=True)
    assert again.config == small_run(strategy="scaffold").config


def test_held_out_rows_that_repeat_training_rows_are_refused(small_run, street):
    with pytest.raises(InputError, match="also"):
        small_run(data=replace(street.train[np.r_[:160, :40]], scene=None))


def test_a_result_serves_wherever_its_folder_does(small_run, street, tmp_path, caplog):
    store.write(rows := tmp_path / "rows.h5", street.train)
    first = small_run(data=rows, rounds=1, strategy=FedAvg)
    assert first.config.strategy.name == "strategies.fedavg:FedAvg"
    assert run.RunFolder(str(first.path)) == first
    assert run.run(first, out=tmp_path / "again", quiet=True).final["train_loss"] == first.final["train_loss"]
    assert small_run(init=first, rounds=1).config.model.init == str(first.path)
    assert evaluate.evaluate(first, street)["samples"] == len(street.test) and "If they overlap" not in caplog.text
    assert evaluate.evaluate(first, rows)["samples"] == len(street.train) and "If they overlap" in caplog.text


def test_a_plug_in_given_as_an_object_must_be_found_under_its_name(small_run):
    assert small_run(model=HybridNet, rounds=1).config.model.name == "hybrid"
    for nameless in (lambda site: HybridNet(site), wraps(json.dumps)(lambda site: HybridNet(site))):
        with pytest.raises(InputError, match="under a name of its own"):
            small_run(model=nameless)
