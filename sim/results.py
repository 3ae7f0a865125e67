"""What a finished run leaves in its folder: the model, each row's outcome, and the summary."""

import io
import json
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fedbeam
from fedbeam.data import partitions
from fedbeam.files import write_whole
from fedbeam.metrics import CURVE_K, REPORTED_K, Outcomes, mean_metrics
from fedbeam.models import size
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.references import reference_metrics
from fedbeam.models.saved import MODEL_FILE, VEHICLES_FOLDER, SavedModel
from fedbeam.payload import Vector
from sim.folder import DETAILS_FILE, FORMAT_VERSION, SUMMARY_FILE
from sim.job import Job
from sim.scoring import Scorer
from sim.server import Row

TOTALS = (
    "bytes_up",
    "bytes_down",
    "seconds",
    "simulated_seconds",
    "clients_dropped",
    "clients_late",
    "clients_rejected",
)
WORST_LOSS_DB = 60
"""What a first pick with no gain at all counts as, so that the mean loss stays finite."""


def write_results(path: Path, job: Job, scorer: Scorer, models: Sequence[Vector], history: Sequence[Row]) -> None:
    """`models` is the server's, or each vehicle's where they trained alone. The summary, last, marks the run done."""
    config, train, alone = job.config, job.dataset.train, job.trains_alone
    saved = [job.saved_model(weights) for weights in models]
    for vehicle, model in enumerate(saved):
        model.write(path / VEHICLES_FOLDER / f"vehicle-{vehicle:03d}.safetensors" if alone else path / MODEL_FILE)

    counts, details, splits = job.beam_counts(), _street_map(job), {}
    for split in scorer.evaluators:
        splits[split], by_row = _score_split(job, scorer, split, models, counts)
        details |= {f"{split}/{name}": array for name, array in by_row.items()}
    np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **details)
    write_whole(path / DETAILS_FILE, packed.getvalue())

    summary = {
        "format_version": FORMAT_VERSION,
        "synthetic": any(rows["synthetic"] for rows in job.dataset.description.values()),
        "final": history[-1],
        "totals": {name: sum(row[name] for row in history) for name in TOTALS},
        "model": _model_size(job, saved[0]),
        "partition": {
            "scheme": config.federation.partition,
            **partitions.skew(counts),
            "samples": counts.sum(axis=1).tolist(),
            "faulty": job.fleet.faulty()[1],
        },
        "data": job.dataset.description,
        "site": train.site.model_dump(),
        "inputs": job.inputs,
        "versions": {"fedbeam": fedbeam.__version__, "python": platform.python_version()}
        | {name: version(name) for name in ("flwr", "torch", "numpy", "numba")},
        **splits,
    }
    write_whole(path / SUMMARY_FILE, json.dumps(summary, indent=1) + "\n")


def _street_map(job: Job) -> dict[str, NDArray]:
    """Where each training row is and who holds it, unless the rows never left the vehicles."""
    train = job.dataset.train
    if not len(train):
        return {}
    owner = np.empty(len(train), np.int32)
    for vehicle, rows in enumerate(job.shards):
        owner[rows] = vehicle
    return {"train/position": train.position.astype(np.float32), "train/vehicle": owner}


def _model_size(job: Job, saved: SavedModel) -> dict[str, int]:
    model = saved.build()
    parameters, nonzero = size.parameter_counts(model)
    return {
        "parameters": parameters,
        "nonzero_parameters": nonzero,
        "multiply_adds": size.multiply_adds(model, batch(inputs_for(model, job.dataset.test[:1]), slice(None))),
        "bytes": sum(tensor.nbytes for tensor in saved.weights.values()),
    }


def _score_split(
    job: Job, scorer: Scorer, split: str, models: Sequence[Vector], counts: NDArray
) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """A split's entry in the summary and its arrays in the details, both averaged over `models`."""
    train, samples, snr_db = job.dataset.train, scorer.evaluators[split].samples, job.config.run.snr_db
    reported = [CURVE_K.index(k) for k in REPORTED_K]
    rows = {name: array for name, array in samples.arrays().items() if name in ("los", "scene")}
    curves, by_vehicle, losses_db = [], [], []
    for index, weights in enumerate(models):
        outcomes = scorer.outcomes(weights, split, CURVE_K)
        curves.append(outcomes.metrics(snr_db))
        for name, (achieved, possible) in outcomes.ratios(snr_db).items():
            rows[name] = rows.get(name, 0) + achieved[:, reported] / len(models)
            rows[f"{name}_possible"] = possible
        if outcomes.reached is not None and outcomes.best_gain is not None:
            with np.errstate(divide="ignore"):
                losses_db.append(np.fmin(20 * np.log10(outcomes.best_gain / outcomes.reached[:, 0]), WORST_LOSS_DB))
        own_counts = counts if len(models) == 1 else counts[[index]]
        by_vehicle.append(_accuracy_by_vehicle(outcomes, samples.require("best_beam", "scoring"), own_counts))
    curve, on_own_beams = mean_metrics(curves, CURVE_K), np.concatenate(by_vehicle)[:, reported]
    entry = {
        "curves": {"k": CURVE_K} | {name: [curve[f"{name}{k}"] for k in CURVE_K] for name in ("top", "throughput")},
        "vehicles": {
            f"top{k}": [None if np.isnan(share) else share for share in column.tolist()]
            for k, column in zip(REPORTED_K, on_own_beams.T, strict=True)
        },
        "references": reference_metrics(job.fleet.sensed(train, "train"), samples, snr_db) if len(train) else {},
    }
    if losses_db:
        entry["radio"] = {"within_1_db": float(np.mean(np.array(losses_db) <= 1)), "loss_db": float(np.mean(losses_db))}
    if job.trains_alone:
        entry["alone"] = {f"top{k}": [each[f"top{k}"] for each in curves] for k in REPORTED_K}
    return entry, rows


def _accuracy_by_vehicle(outcomes: Outcomes, best_beam: NDArray, counts: NDArray) -> NDArray:
    """(vehicles, ks): held-out accuracy on each beam, weighted by how often that beam is best in each shard."""
    rows_of_beam = np.bincount(best_beam, minlength=counts.shape[1])
    accuracy = np.zeros((counts.shape[1], len(outcomes.ks)))
    np.add.at(accuracy, best_beam, outcomes.hits / rows_of_beam[best_beam, None])
    with np.errstate(invalid="ignore"):  # Unknown for a vehicle none of whose beams occurs in the held-out rows.
        return counts @ accuracy / (counts @ (rows_of_beam > 0))[:, None]
