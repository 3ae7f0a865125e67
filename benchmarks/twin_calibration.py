"""Set the twin beside real Raymobtime data: python -m benchmarks.twin_calibration FOLDER [--pictures docs/images].

FOLDER holds s010_{train,val}.npz, CoordVehiclesRxPerScene_{s008,s009}.csv and paper_weights/embedded.h5.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fedbeam import beams, metrics, twin
from fedbeam.data import lidar, sources
from fedbeam.data.readers.tables import read_coordinates
from fedbeam.data.samples import Samples
from fedbeam.data.sightline import direct_ray_clear
from fedbeam.evaluation import Evaluator
from fedbeam.models.references import nearest_neighbours
from fedbeam.models.saved import read_model
from fedbeam.replicas import Replicas
from fedbeam.workers import Workers

HEIGHTS = {"car": 1.59, "bus": 3.2, "truck": 4.3}


def percent(*shares):
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def by_type(samples, flags):
    return percent(*(flags[samples.position[:, 2] == height].mean() for height in HEIGHTS.values()))


def table(titles, columns):
    print(f"\n| Percent | {' | '.join(titles)} |\n|{'---|' * (len(titles) + 1)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


def traffic_figures(samples):
    along, right = samples.site.street.coordinates(samples.position)
    return {
        "Car / bus / truck": percent(*(np.mean(samples.position[:, 2] == height) for height in HEIGHTS.values())),
        "Lanes, west to east": percent(*np.bincount(np.digitize(right, (-3.3, 0, 3.4))) / len(samples)),
        "Over 80 m from mid-street": percent(np.mean(abs(along) > 80)),
        "Off the straight lanes (y > 663)": percent(np.mean(samples.position[:, 1] > 663)),
        "LOS": percent(samples.los.mean()),
        "LOS of car / bus / truck": by_type(samples, samples.los),
    }


def beam_spread(samples):
    return np.bincount(samples.best_beam, minlength=samples.site.arrays.beams) / len(samples)


def scan_and_beam_figures(samples, calibration, held_out, model):
    direct, clear = samples.best_beam == beams.direct_beam(samples.site, samples.position), direct_ray_clear(samples)
    occupancy, real_occupancy = ((rows.lidar != 0).mean(axis=0).ravel() for rows in (samples, calibration))
    replicas = Replicas(model)
    with Workers() as workers:
        hits = Evaluator(replicas, samples, workers).outcomes(replicas.initial).hits
    neighbours_hits, _ = metrics.select(nearest_neighbours(samples, held_out), held_out)
    return {
        "Cells occupied": percent(occupancy.mean()),
        "Occupied at 0 / 2 / 4 / 6 m": percent(*((samples.lidar >> level & 1).mean() for level in (0, 2, 4, 6))),
        "Correlation of occupancy by cell with the real one": percent(np.corrcoef(occupancy, real_occupancy)[0, 1]),
        "Overlap of the best beams' spread with the real one": percent(
            np.minimum(beam_spread(samples), beam_spread(calibration)).sum()
        ),
        "Direct ray clear for car / bus / truck": by_type(samples, clear),
        "Direct beam is best": percent(direct.mean()),
        "… for car / bus / truck": by_type(samples, direct),
        "… if the direct ray is clear / is not": percent(direct[clear].mean(), direct[~clear].mean()),
        "Authors' embedded weights, top-1 / 5 / 10": percent(*hits.mean(axis=0)),
        "Nearest neighbours from these rows, on `s010_val`": percent(*neighbours_hits.mean(axis=0)),
    }


def draw_scans(sets, path):
    examples = {"car": 520, "bus": 600, "truck": 560}
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    axes = figure.subplots(len(examples) + 1, 2, sharex=True, sharey=True)
    for column, (title, samples) in zip(axes.T, sets.items(), strict=True):
        grid = samples.site.grid
        low = np.subtract(grid.origin, np.divide(grid.cell, 2))
        high = low + np.multiply(grid.cell, grid.shape)
        style = {"extent": (low[1], high[1], high[0], low[0]), "aspect": "auto", "interpolation": "nearest", "vmin": 0}
        mean = column[0].imshow(100 * (samples.lidar != 0).mean(axis=0), cmap="Greys", vmax=30, **style)
        column[0].set(title=title, ylabel="all rows")
        for axis, (kind, y) in zip(column[1:], examples.items(), strict=True):
            row = np.argmin(np.where(samples.position[:, 2] == HEIGHTS[kind], abs(samples.position[:, 1] - y), np.inf))
            scan = np.ma.masked_where(samples.lidar[row] == 0, lidar.heights(grid, samples.lidar[row]))
            heights = axis.imshow(scan, vmax=9, **style)
            axis.plot(*samples.position[row, 1::-1], "r+")
            axis.set_ylabel(f"a {kind}")
        column[-1].set_xlabel("y (m)")
    figure.supylabel("x (m)", fontsize="medium")
    figure.colorbar(mean, ax=axes[0], label="occupied (%)", aspect=5)
    figure.colorbar(heights, ax=axes[1:], label="highest return (m)", aspect=17)
    figure.savefig(path, dpi=90)


def draw_beams(sets, path):
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    rows = min(map(len, sets.values()))
    for column, (title, samples) in zip(figure.subplots(2, 2, sharex=True, sharey=True).T, sets.items(), strict=True):
        samples, arrays = samples[:rows], samples.site.arrays
        tx = (samples.best_beam // arrays.rx + arrays.tx // 2) % arrays.tx - arrays.tx // 2
        northbound = samples.site.street.coordinates(samples.position)[1] > 0
        for axis, side, name in zip(column, (~northbound, northbound), ("southbound", "northbound"), strict=True):
            axis.plot(samples.position[side, 1], tx[side], ".", markersize=3, alpha=0.35)
            axis.set(title=f"{title}, {name}", ylabel="best Tx beam")
        column[-1].set_xlabel("y (m)")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="where to draw twin-scans.png and twin-beams.png")
    parser.add_argument("--seeds", type=int, nargs="+", default=[None], help="of the twin of s010, a column each")
    arguments = parser.parse_args()

    default, columns = twin.splits("twin"), {}
    for name, synthetic in (("s008", default.train), ("s009", default.test)):
        csv = read_coordinates(arguments.folder / f"CoordVehiclesRxPerScene_{name}.csv")
        real = Samples(position=np.stack([csv[axis] for axis in "xyz"], axis=1), los=csv["LOS"])
        columns |= {f"Real {name}": traffic_figures(real), f"Twin of {name}": traffic_figures(synthetic)}
    table(list(columns), list(columns.values()))

    real, held_out = (sources.load(arguments.folder / f"s010_{part}.npz").train for part in ("train", "val"))
    model = read_model(arguments.folder / "paper_weights" / "embedded.h5").build()
    twins = [twin.generate(twin.load_scenario("s010"), seed=seed) for seed in arguments.seeds]
    table(
        ["Real `s010_train`", *["Twin of s010"] * len(twins)],
        [scan_and_beam_figures(samples, real, held_out, model) for samples in (real, *twins)],
    )

    agrees = direct_ray_clear(twins[0]) == twins[0].los
    print(f"\nDirect ray clear equals the twin's true blockage in {percent(agrees.mean())}% of rows", end=" ")
    print(f"(car / bus / truck: {by_type(twins[0], agrees)})")
    direct = default.test.best_beam == beams.direct_beam(default.test.site, default.test.position)
    print(f"The direct beam is best in {percent(direct.mean())}% of the twin of s009")

    if arguments.pictures:
        sets = {"Real s010": real, "Twin of s010 (synthetic)": twins[0]}
        draw_scans(sets, arguments.pictures / "twin-scans.png")
        draw_beams(sets, arguments.pictures / "twin-beams.png")


if __name__ == "__main__":
    main()
