"""From what follows `--data` to checked Samples."""

import logging
from dataclasses import replace
from pathlib import Path

from fedbeam.caching import code_fingerprint
from fedbeam.data import cache, store
from fedbeam.data.checks import check_disjoint
from fedbeam.data.readers.assembly import assemble, with_label_files
from fedbeam.data.readers.layout import Fileset, discover
from fedbeam.data.samples import Samples, Splits
from fedbeam.data.sightline import direct_ray_clear
from fedbeam.errors import InputError

READING_CODE = ("data/**/*.py", "beams.py", "seeding.py", "site.py")

log = logging.getLogger("fedbeam")


def load(
    source: str | Path, *, beam_order: str = "auto", gain_scale: str = "magnitude", labels: Path | None = None
) -> Splits:
    """The rows of "twin", "twin:SCENARIO", "raymobtime" or a path. A lone set of rows comes back as `train`.

    Args:
        beam_order: "auto", "tx-major" or "rx-major": how files number their beam pairs.
        gain_scale: "magnitude", "power" or "db": what their gains measure.
        labels: a CSV of best beams for the rows, or for the test rows where the source has both.
    """
    if filesets := find(source):
        splits = _converted(filesets, beam_order, gain_scale)
    elif _is_twin(source):
        splits = _twin(str(source))
    else:
        splits = store.read(source)
    sets = [_with_los(samples) for samples in splits.named().values()]
    if labels is not None:
        sets[-1] = with_label_files(sets[-1], [Path(labels).expanduser()], beam_order)
    if len(sets) == 2:
        check_disjoint(*sets)
    return Splits(*sets)


def find(source: str | Path) -> list[Fileset]:
    """The files to convert: none for the twin or for a file in our own format."""
    if _is_twin(source):
        return []
    if source == "raymobtime":
        from fedbeam.data.download import bundles

        return [replace(discover(path)[0], name=f"Raymobtime {path.name[:4]}") for path in bundles()]
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(f"{str(source)!r} is neither twin, raymobtime nor a path that exists")
    return [] if store.is_hdf5(path) else discover(path)


def _is_twin(source: str | Path) -> bool:
    return isinstance(source, str) and source.partition(":")[0] == "twin"


def _twin(spec: str) -> Splits:
    from fedbeam import twin

    def simulate() -> Splits:
        log.info("Simulating %s, once", spec)
        return twin.splits(spec)

    name = spec.removeprefix("twin:")
    request = Path(name).expanduser().resolve() if name.lower().endswith(".toml") else spec
    return cache.cached(request, twin.cache_key(spec), simulate)


def _converted(filesets: list[Fileset], beam_order: str, gain_scale: str) -> Splits:
    def convert(files: Fileset) -> Samples:
        log.info("Converting %s, once", files.name)
        return _with_los(assemble(files, beam_order, gain_scale))

    used = [file for files in filesets for found in files.used.values() for file in found]
    request = (used[0].path.resolve(), [files.name for files in filesets], beam_order, gain_scale)
    state = (
        code_fingerprint(*READING_CODE),
        [(file.scenario, file.episode, cache.file_state(file.path)) for file in used],
    )
    return cache.cached(request, state, lambda: Splits(*map(convert, filesets)))


def _with_los(samples: Samples) -> Samples:
    if samples.los is not None or samples.lidar is None:
        return samples
    return replace(samples, los=direct_ray_clear(samples), estimated=samples.estimated | {"los"})
