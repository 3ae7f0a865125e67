"""What `sim.data inspect` prints and draws."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedbeam.data import beam_order, lidar
from fedbeam.data.readers.layout import Fileset
from fedbeam.data.samples import Samples
from fedbeam.errors import InputError
from fedbeam.files import replacing

SCENES = 4
PICTURE_FORMATS = ("png", "pdf", "svg")


def describe_files(files: Fileset) -> str:
    lines = {}
    for kind, found in (files.used | files.unused).items():
        names = ", ".join(file.path.name for file in found[:3]) + (f", ... ({len(found):,})" if len(found) > 3 else "")
        lines[kind] = names if kind in files.used else f"not needed: {names}"
    return _section(f"Files of {files.name}", lines)


def describe(samples: Samples, part: str) -> str:
    site, best = samples.site, samples.best_beam
    low, high = samples.position.min(axis=0), samples.position.max(axis=0)
    lines = {
        "positions": ", ".join(f"{axis} {low[i]:.1f} to {high[i]:.1f}" for i, axis in enumerate("xyz")) + " m",
        "scenes": "missing: held-out rows may share a scene with training rows",
        "LIDAR": "missing: only models of position can run",
        "LOS": "missing: no curriculum, and no results by LOS",
        "labels": "missing: beams can be predicted, but not scored",
        "gains": "missing: no throughput" + ("" if samples.soft_labels is None else "; soft labels serve as targets"),
    }
    if "height" in samples.estimated:
        lines["positions"] += " (z estimated)"
    if samples.scene is not None:
        lines["scenes"] = f"{len(np.unique(samples.scene)):,}"
    if samples.lidar is not None:
        occupied = np.count_nonzero(samples.lidar) / samples.lidar.size
        lines["LIDAR"] = f"{'×'.join(map(str, site.grid.shape))} voxels, {occupied:.1%} of the top view occupied"
    if samples.los is not None:
        estimate = ' (estimated: "direct ray clear")' if "los" in samples.estimated else ""
        lines["LOS"] = f"{samples.los.sum():,} rows, {samples.los.mean():.1%}{estimate}"
    if samples.gains is not None:
        estimate = " (estimated from rays, with seeded phases)" if "gains" in samples.estimated else ""
        lines["gains"] = f"median best magnitude {np.median(samples.gains.max(axis=1)):.3g}{estimate}"
    if best is not None:
        shares = np.sort(np.bincount(best))[::-1] / len(best)
        lines["labels"] = (
            f"{np.count_nonzero(shares)} of {site.arrays.tx}×{site.arrays.rx} beam pairs occur; "
            f"the commonest holds {shares[0]:.1%} of rows, the ten commonest {shares[:10].sum():.1%}"
        )
        evidence = beam_order.describe(beam_order.weigh(site, samples.position, best))
        lines["beam order"] = " / ".join(samples.notes) or f"tx-major; {evidence}"
    return _section(f"{_name(samples)}: {len(samples):,} rows{'' if part == 'all' else f' ({part})'}", lines)


def draw(samples: Samples, path: Path) -> None:
    """Every position, coloured by its best Tx beam, above a few scans seen from overhead."""
    if (kind := path.suffix.lower().removeprefix(".")) not in PICTURE_FORMATS:
        raise InputError(f"{path} must end in one of {', '.join(PICTURE_FORMATS)}")
    site, grid = samples.site, samples.site.grid
    rows = [] if samples.lidar is None else np.unique(np.linspace(0, len(samples) - 1, SCENES).astype(int)).tolist()
    edges = [grid.origin[axis] + (np.arange(grid.shape[axis] + 1) - 0.5) * grid.cell[axis] for axis in (0, 1)]
    across, along = np.argsort([np.ptp(edge) for edge in edges])
    figure = Figure(figsize=(12, 0.6 + 1.6 * (1 + len(rows))), layout="constrained")
    overview, *panels = figure.subplots(1 + len(rows), sharex=True, sharey=True, squeeze=False)[:, 0]

    def finish(axes: Axes, title: str) -> None:
        axes.plot(site.base_station[along], site.base_station[across], "r^", mec="white", ms=10, label="base station")
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.set_ylabel(f"{'xy'[across]} (m)")

    tx = None if samples.best_beam is None else samples.best_beam // site.arrays.rx
    colours = {} if tx is None else {"c": tx, "cmap": "turbo", "vmin": 0, "vmax": site.arrays.tx - 1}
    dots = overview.scatter(samples.position[:, along], samples.position[:, across], s=3, rasterized=True, **colours)
    if colours:
        figure.colorbar(dots, ax=overview, label="best Tx beam", pad=0.01, aspect=8)
    finish(overview, f"{_name(samples)}: all positions")
    for axes, row in zip(panels, rows, strict=True):
        columns = samples.require("lidar", "drawing")[row].transpose(across, along)
        top = grid.origin[2] + (grid.shape[2] - 1) * grid.cell[2]
        scan = np.ma.masked_where(columns == 0, lidar.heights(grid, columns))
        mesh = axes.pcolormesh(edges[along], edges[across], scan, cmap="cividis_r", vmin=0, vmax=top, rasterized=True)
        axes.plot(*samples.position[row, [along, across]], "o", color="deepskyblue", mec="black", label="vehicle")
        finish(axes, f"row {row:,}" + ("" if samples.best_beam is None else f", best pair {samples.best_beam[row]}"))
    if panels:
        figure.colorbar(mesh, ax=panels, label="obstacle height (m)", pad=0.01, aspect=37)
    last = [overview, *panels][-1]
    last.set_xlabel(f"{'xy'[along]} (m)")
    last.yaxis.set_inverted(along == 1)  # so that the map is turned, not mirrored
    figure.legend(*last.get_legend_handles_labels(), loc="outside lower right", ncols=2, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=110)


def _name(samples: Samples) -> str:
    return samples.origin + (" (synthetic)" if samples.synthetic and "synthetic" not in samples.origin else "")


def _section(title: str, lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in lines.items()), ""])
