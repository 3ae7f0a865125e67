"""Score a saved model, the authors' Keras weights or the geometric reference on some data."""

import json
import logging
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedbeam.errors import InputError
from fedbeam.files import require_new, write_whole
from sim import cli
from sim.config import FIELDS
from sim.settings import choices, typed

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fedbeam.data.samples import Samples

GEOMETRIC = "geometric"


def evaluate(
    model: str | os.PathLike[str],
    data: "str | Path | Samples",
    *,
    labels: str | Path | None = None,
    predictions: str | Path | None = None,
    beam_order: str = "auto",
    gain_scale: str = "magnitude",
    snr_db: float = FIELDS["run.snr_db"].default,
) -> dict[str, Any]:
    """The metrics of metrics.csv (None where unknown), `samples`, and what the rows are.

    Args:
        model: a run folder, a .safetensors file, the authors' .h5 file, or "geometric".
        data: a source as for `--data`, or Samples. Where it has a test split, that is what is scored.
        labels: a CSV of best beams, for data that has none.
        predictions: a new CSV file for each row's beams, best first, numbered as the organisers do.
    """
    from fedbeam import metrics
    from fedbeam.data import sources
    from sim.dataset import as_source, describe, rows_to_score

    snr_db, target = typed("run.snr_db", snr_db), None if predictions is None else require_new(predictions)
    labels = None if labels is None else Path(labels)
    splits = sources.load(as_source(data), beam_order=beam_order, gain_scale=gain_scale, labels=labels)
    samples = rows_to_score(splits)
    if samples.best_beam is None and target is None:
        raise InputError(f"{samples.origin} has no labels to score against: give --labels, or ask for --predictions")

    scores, trained_on, on_synthetic_rows = _scores(model, samples)
    if splits.test is None and samples.origin in trained_on.split(", then "):
        logging.getLogger("fedbeam").warning(
            "These rows and the model's training rows are both from %s. If they overlap, the scores are too high.",
            samples.origin,
        )
    if target:
        _write_ranking(target, scores)
    result = metrics.mean_metrics([])
    if samples.best_beam is not None:
        result = metrics.gather(samples, [metrics.select(scores, samples)]).metrics(snr_db)
    about = {"samples": len(samples), "synthetic": samples.synthetic, "data": describe(samples)}
    return result | about | {"trained_on": trained_on + (" (synthetic)" if on_synthetic_rows else "")}


def _scores(model: str | os.PathLike[str], samples: "Samples") -> "tuple[NDArray, str, bool]":
    """(N, beams) scores, what the model was trained on, and whether that was synthetic."""
    if model == GEOMETRIC:
        from fedbeam.models.references import geometric

        return geometric(samples), "nothing", False
    from fedbeam.evaluation import Evaluator
    from fedbeam.models.saved import read_model
    from fedbeam.replicas import Replicas
    from fedbeam.workers import Workers

    saved = read_model(model)
    replicas = Replicas(saved.build(samples.site))
    with Workers() as workers:
        scores = Evaluator(replicas, samples, workers).scores(replicas.initial)
    return scores, saved.card.trained_on, saved.card.synthetic


def _write_ranking(path: Path, scores: "NDArray") -> None:
    import numpy as np

    if (broken := np.isnan(scores).any(axis=1)).any():
        raise InputError(f"the model gives NaN scores for {broken.sum():,} rows, so it ranks no beams there")
    names = np.arange(scores.shape[1]).astype(str).astype(object)
    write_whole(path, "".join(",".join(row) + "\n" for row in names[np.argsort(-scores, axis=1, kind="stable")]))


def _command(arguments: Namespace) -> None:
    from sim import display

    as_json = vars(arguments).pop("json")
    result = evaluate(**vars(arguments))
    if as_json:
        print(json.dumps(result))
        return
    rows = result["data"]
    print(f"{display.rows_words(rows)}; the model was trained on {result['trained_on']}")
    print(*display.data_notes({"test": rows}), *display.scores_table(result, "all rows", rows), sep="\n")
    if arguments.predictions:
        print(f"Ranked beams are in {arguments.predictions}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m sim.evaluate", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a run folder, a .safetensors file, the authors' .h5 file, or geometric")
    parser.add_argument("--data", required=True, help=FIELDS["data.source"].description)
    parser.add_argument("--labels", metavar="CSV", help="the rows' best beams, one a line")
    parser.add_argument("--predictions", metavar="CSV", help="write each row's beams, best first, to this new file")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    for key in ("data.beam_order", "data.gain_scale", "run.snr_db"):
        flag, field = "--" + key.partition(".")[2].replace("_", "-"), FIELDS[key]
        parser.add_argument(flag, default=field.default, choices=choices(key) or None, help=field.description)
    return cli.execute(parser, _command, argv)


if __name__ == "__main__":
    raise SystemExit(main())
