"""From what follows `--data` to checked Samples."""

import logging
from dataclasses import replace
from pathlib import Path

from fedbeam.data import cache, checks, labels as label_rules, lidar, store
from fedbeam.data.readers import npz
from fedbeam.data.samples import Samples, Splits
from fedbeam.errors import InputError
from fedbeam.site import ROSSLYN

log = logging.getLogger("fedbeam")


def load(
    source: str | Path, *, beam_order: str = "auto", gain_scale: str = "magnitude", labels: Path | None = None
) -> Splits:
    """The rows of "twin", "twin:SCENARIO" or a path."""
    if isinstance(source, str) and source.partition(":")[0] == "twin":
        from fedbeam import twin

        return cache.cached(source, twin.cache_key(source), lambda: twin.splits(source))
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.suffix != ".npz":
        return store.read(path)

    def build() -> Splits:
        log.info("Converting %s", path.name)
        columns, marked = lidar.compact(ROSSLYN.grid, npz.blocks(path, "LIDAR"), path.name)
        los = npz.read(path, "LOS").ravel() == 1 if "LOS" in npz.keys(path) else None
        samples = Samples(position=npz.read(path, "POS"), lidar=columns, los=los, origin=path.name)
        checks.check(samples)
        checks.markers(samples, marked)
        samples = label_rules.with_values(samples, npz.read(path, "Y", label_rules.real), beam_order, gain_scale, "Y")
        return Splits(_with_los(samples))

    return cache.cached((str(path.resolve()), beam_order, gain_scale), cache.file_state([path]), build)


def _with_los(samples: Samples) -> Samples:
    if samples.los is not None or samples.lidar is None:
        return samples
    from fedbeam.data.sightline import direct_ray_clear

    return replace(samples, los=direct_ray_clear(samples), estimated=samples.estimated | {"los"})
