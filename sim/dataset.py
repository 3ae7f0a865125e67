"""The training, validation and test rows of a run."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedbeam.data import sources, store
from fedbeam.data.checks import check, check_disjoint
from fedbeam.data.samples import Samples, Splits
from fedbeam.errors import InputError
from fedbeam.files import cache_folder
from sim.config import Data

TEST_SHARE = 0.2


@dataclass(frozen=True)
class Dataset:
    train: Samples
    validation: Samples | None
    test: Samples

    @cached_property
    def description(self) -> dict[str, dict[str, Any]]:
        """What reports say of each set of rows, and the fingerprint by which a resumed run knows it."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: describe(samples) for name, samples in named.items() if samples is not None}


def describe(samples: Samples) -> dict[str, Any]:
    return {
        "origin": samples.origin,
        "rows": len(samples),
        "synthetic": samples.synthetic,
        "fields": list(samples.arrays()),
        "estimated": sorted(samples.estimated),
        "fingerprint": samples.fingerprint(),
    }


def read_source(source: str, data: Data) -> Splits:
    """`source`, under the run's beam order and gain scale."""
    return sources.load(source, beam_order=data.beam_order, gain_scale=data.gain_scale)


def load_dataset(data: Data) -> Dataset:
    splits = read_source(data.source, data)
    train, test = splits.train, splits.test
    if data.test is not None:
        test = rows_to_score(read_source(data.test, data))
        test.site.check_compatible(train.site, test.origin, train.origin)
        check_disjoint(train, test)
    if train.best_beam is None:
        raise InputError(f"{train.origin} has no labels to train on; name a folder that also holds a *label*.csv")
    if test is None:
        train, test = _hold_out(train, TEST_SHARE)
    test.require("best_beam", "scoring")
    train, validation = _hold_out(train, data.validation) if data.validation else (train, None)
    if data.train_rows is not None and data.train_rows > len(train):
        raise InputError(f"data.train_rows is {data.train_rows:,}, but there are only {len(train):,} training rows")
    return Dataset(train[: data.train_rows], validation, test)


def _hold_out(samples: Samples, share: float) -> tuple[Samples, Samples]:
    kept, held_out = samples.split_tail(share)
    check_disjoint(kept, held_out)
    return kept, held_out


def rows_to_score(splits: Splits) -> Samples:
    return splits.train if splits.test is None else splits.test


def as_source(data: Any) -> Any:
    """A source's name. Rows from Python go to the cache, so that config.toml can name them and rerun the run."""
    if not isinstance(data, Samples | Splits):
        return os.fspath(data) if isinstance(data, os.PathLike) else data
    splits = data if isinstance(data, Splits) else Splits(data)
    for samples in splits.named().values():
        check(samples)
    identity = repr([describe(samples) for samples in splits.named().values()])
    path = cache_folder() / "arrays" / f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.h5"
    if not path.exists():
        store.write(path, splits)
    return str(path)
