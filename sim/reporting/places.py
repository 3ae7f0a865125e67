"""The figures of where a model does well: by line of sight, by vehicle, and along the street."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps

from fedbeam.site import Site
from sim import naming
from sim.reporting.charts import COLOURS, GREY, INK, Chart, Picture
from sim.reporting.statistics import mean_and_margin
from sim.reporting.study import Study

MOST_DOTS = 5000
ROW_HEIGHT = 0.27


def line_of_sight(study: Study) -> Iterator[Picture]:
    cells = [cell for cell in study.shown if all(cell.scores(study.split, f"top1{side}") for side in ("_los", "_nlos"))]
    for k in (1, 10) if len(cells) > 1 else ():
        words, height = f"{study.split} top-{k} accuracy, %", 1.2 + ROW_HEIGHT * len(cells)
        chart = Chart(f"Top-{k} by line of sight", study.mark, words, "", height)
        for suffix, label, colour, shift in zip(
            ("_los", "_nlos"), study.los_words, COLOURS, (-0.12, 0.12), strict=False
        ):
            means, margins = zip(
                *(mean_and_margin(c.scores(study.split, f"top{k}{suffix}")) for c in cells), strict=True
            )
            errors = [np.nan if margin is None else margin for margin in margins]
            rows = np.arange(len(cells)) + shift
            chart.name(chart.axes.errorbar(means, rows, xerr=errors, fmt="o", color=colour, lw=0.9).lines[0], label)
        chart.axes.set_xlim(*np.clip(chart.axes.get_xlim(), 0, 100.5))
        chart.rows([study.name(cell) for cell in cells])
        bars = " Bars are 95% intervals over seeds." * any(len(cell.runs) > 1 for cell in cells)
        yield chart.picture(f"line-of-sight-top{k}", f"After the last round.{bars}{study.omitted}")


def vehicles(study: Study) -> Iterator[Picture]:
    shares = {
        study.name(cell): 100 * np.array(known)
        for cell in study.shown
        if cell.config.federation.clients > 1
        and (known := [x for seed in cell.values(study.split, "vehicles", "top10") for x in seed if x is not None])
    }
    if not shares:
        return
    words, height = f"{study.split} top-10 accuracy on a vehicle's own beams, %", 1.2 + ROW_HEIGHT * len(shares)
    chart, rng = Chart("The spread over vehicles", study.mark, "", "", height), np.random.default_rng(0)
    chart.axes.set_xlabel(words, loc="right")
    for row, each in enumerate(shares.values()):
        drawn = rng.permutation(each)[: MOST_DOTS // len(shares)]
        dots = chart.axes.scatter(drawn, row + rng.uniform(-0.2, 0.2, len(drawn)), 9, COLOURS[0], alpha=0.5, lw=0)
        (median,) = chart.axes.plot(np.median(each), row, "|", color=INK, ms=13, mew=1.4)
    chart.name(dots, "a vehicle in one seed")
    chart.name(median, "median")
    chart.rows(list(shares))
    caption = "Held-out accuracy on each beam, weighted by how often that beam is best in the vehicle's shard."
    yield chart.picture("vehicles", caption + study.omitted)


def street_maps(study: Study) -> Iterator[Picture]:
    for cell in {cell.partition: cell for cell in study.deals}.values():
        seed, run = next(iter(cell.by_seed.items()))
        if "train/position" not in run.details:  # A deployed server never sees the vehicles' rows.
            continue
        site, position, holder = (
            Site(**run.summary["site"]),
            run.details["train/position"],
            run.details["train/vehicle"],
        )
        rows = np.random.default_rng(0).permutation(len(holder))[:MOST_DOTS]
        chart = Chart(f"Who holds which rows: {cell.partition}", study.mark, "along the street, m", "across, m", 2.1)
        colours = colormaps["tab20"](holder[rows] * 7 % 20)  # Neighbouring vehicles get unlike colours.
        chart.axes.scatter(*site.street.coordinates(position[rows]), 7, colours, lw=0, rasterized=True)
        (station,) = chart.axes.plot(*site.street.coordinates(np.array(site.base_station)), "^", color=INK, ms=6)
        chart.name(station, "base station")
        chart.axes.set(xlim=chart.axes.get_xlim())
        for number, wall in enumerate(site.walls):
            (line,) = chart.axes.plot(*site.street.coordinates(np.array([wall.start, wall.end])), color=GREY, lw=1)
            if not number:
                chart.name(line, "wall")
        across = site.street.coordinates(np.vstack([position, site.base_station]))[1]
        chart.axes.set_ylim(across.max() + 12, across.min() - 8)  # Downwards, so the map is turned and not mirrored.
        chart.axes.grid(visible=False)
        caption = f"Training rows, coloured by vehicle, for seed {seed}. The street's width is stretched."
        yield chart.picture(f"street-{naming.slug(str(cell.partition))}", caption)
