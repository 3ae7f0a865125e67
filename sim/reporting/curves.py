"""The figures of accuracy against something: rounds, bytes, k, a setting or the model's size."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fedbeam.metrics import CURVE_K, REPORTED_K
from sim import naming
from sim.folder import PREFIXES
from sim.reporting.charts import COLOURS, GREY, INK, MARKERS, Chart, Picture
from sim.reporting.study import Cell, Study
from sim.reporting.tables import MAIN_METRICS, metric_words

ROWS, SPARSITY, WIDTH = "data.train_rows", "strategy.sparsity", "model.width"
DASHES = ("--", ":", "-.")


class Curves:
    def __init__(self, study: Study) -> None:
        self.study, self.split = study, study.split

    @cached_property
    def panels(self) -> dict[str, dict[str, Cell]]:
        """For each partition, its cells by name. The partitions of a single arm share one panel."""
        study = self.study
        if len(study.arms) == 1 or len(study.partitions) == 1:
            return {"": {study.name(cell): cell for cell in study.shown}}
        panels = {name: {c.arm: c for c in study.under(name) if c in study.shown} for name in study.partitions}
        return {name: cells for name, cells in panels.items() if cells}

    def learning(self) -> Iterator[Picture]:
        trained = [cell for cell in self.study.finished if cell.config.strategy.name != "local"]
        if not any(rounds > 1 for cell in trained for rounds in cell.values("final", "round")):
            return
        if len(self.study.finished) == 1:
            chart = self._chart("Learning", "", "round", f"{self.split} accuracy, %")
            for k, colour in zip(REPORTED_K, COLOURS, strict=False):
                shares = self._history(trained[0], PREFIXES[self.split] + f"top{k}")
                chart.curve(f"top-{k}", np.arange(shares.shape[1]) + 1, 100 * shares, color=colour)
            yield self._picture(chart, "learning", "", "Accuracy after each round.", whole_x=True)
            return
        for panel in self.panels:
            for metric in MAIN_METRICS:
                chart = self._chart(f"Learning, {metric_words(metric)}", panel, "round", self._words(metric))
                self._progress(chart, panel, metric, lambda cell: np.arange(self._history(cell, "round").shape[1]) + 1)
                yield self._picture(chart, f"learning-{metric}", panel, "Accuracy after each round.", whole_x=True)

    def against_bytes(self) -> Iterator[Picture]:
        def megabytes(cell: Cell) -> NDArray:
            return (self._history(cell, "bytes_up") + self._history(cell, "bytes_down")).mean(axis=0).cumsum() / 1e6

        for panel, cells in self.panels.items():
            if sum(not cell.is_reference for cell in cells.values()) > 1:
                chart = self._chart("Accuracy against traffic", panel, "MB, both ways", self._words("top10"))
                self._progress(chart, panel, "top10", megabytes, levels=("central", "local"))
                yield self._picture(chart, "bytes", panel, "Top-10 accuracy against all bytes sent so far.")

    def against_k(self) -> Iterator[Picture]:
        kinds = {"top": ("Accuracy A(k)", "accuracy"), "throughput": ("Throughput ratio T(k)", "throughput ratio")}
        known = [kind for kind in kinds if self.study.knows(self.split, f"{kind}1")]
        for panel, cells in self.panels.items():
            for kind in known:
                title, words = kinds[kind]
                lacking = "" if "throughput" in known else "no gains, so no throughput"
                chart = self._chart(title, panel, "beams tried, k", f"{self.split} {words}, %", lacking)
                for name, cell in cells.items():
                    if cell.scores(self.split, f"{kind}1"):
                        shares = np.array(cell.values(self.split, "curves", kind))
                        chart.curve(name, CURVE_K, 100 * shares, **self._look(name, cell))
                for (name, scores), marker in zip(self.study.baselines(self.split).items(), "x+1", strict=False):
                    if scores[f"{kind}1"] is not None:
                        values = [[100 * (scores[f"{kind}{k}"] or 0)] for k in REPORTED_K]
                        chart.points(name, REPORTED_K, values, color=GREY, marker=marker, ms=6, ls="")
                yield self._picture(chart, f"{kind}-k", panel, f"The final model's {words} with its k likeliest beams.")

    def against_settings(self) -> Iterator[Picture]:
        """A figure for each numeric setting that varies, and one for the model's size if the model does."""
        cells = self.study.finished
        for key in dict.fromkeys(key for cell in cells for key in cell.traits if key != WIDTH):
            values = {cell: x for cell in cells if (x := _number(cell, key)) is not None}
            series = self._series(values, [key])
            if any(len(members) > 1 for members in series.values()):
                words = "training rows" if key == ROWS else naming.word(key)
                yield from self._against(words, values, series, logarithmic=key == ROWS)
        sizes = {cell: fmean(cell.values("model", "nonzero_parameters")) for cell in cells}
        if len({(cell.config.model.name, cell.config.model.width) for cell in cells}) > 1:
            yield from self._against("non-zero parameters", sizes, self._series(sizes, [SPARSITY, WIDTH]))

    def _series(self, cells: dict[Cell, float], along: Sequence[str]) -> dict[str, list[Cell]]:
        """The cells that differ in nothing but the keys `along`, in the order of their values."""
        names = naming.names([{key: cell.traits[key] for key in cell.traits if key not in along} for cell in cells])
        series: dict[str, list[Cell]] = {}
        for cell, name in zip(cells, names, strict=True):
            series.setdefault(name + self.study.name(cell).removeprefix(cell.arm), []).append(cell)
        lines_first = sorted(series, key=lambda name: len(series[name]) == 1)  # So their colours agree across figures.
        return {name: sorted(series[name], key=cells.__getitem__) for name in lines_first}

    def _against(
        self, words: str, x: dict[Cell, float], series: dict[str, list[Cell]], *, logarithmic: bool = False
    ) -> Iterator[Picture]:
        others = [c for c in self.study.finished if c not in x and all(_number(c, key) is None for key in c.traits)]
        low, high = min(x.values()), max(x.values())
        for metric in [*MAIN_METRICS, *["throughput10"] * all(cell.scores(self.split, "throughput10") for cell in x)]:
            chart = self._chart(f"{metric_words(metric)} against {words}", "", words, self._words(metric))
            looks = zip(cycle(COLOURS), cycle(MARKERS[:-1]))  # Of unequal lengths, so pairs repeat late.
            for (name, cells), (colour, marker) in zip(series.items(), looks, strict=False):
                scores = [cell.scores(self.split, metric) for cell in cells]
                chart.points(name, [x[cell] for cell in cells], scores, color=colour, marker=marker)
            for cell, dashes in zip(others, DASHES, strict=False):
                if level := cell.scores(self.split, metric):
                    chart.level(self.study.name(cell), fmean(level), color=INK, ls=dashes)
            if low > 0 and high / low >= (4 if logarithmic else 8):
                chart.logarithmic()
            bars = " Bars are 95% intervals over seeds." * any(len(cell.runs) > 1 for cell in x)
            yield chart.picture(f"{metric}-against-{naming.slug(words)}", f"After the last round.{bars}")

    def _progress(
        self, chart: Chart, panel: str, metric: str, x: Callable[[Cell], NDArray], levels: Sequence[str] = ("local",)
    ) -> None:
        """A curve for each cell, but only a level for the strategies in `levels`, which have no such history."""
        for name, cell in self.panels[panel].items():
            if cell.config.strategy.name in levels:
                chart.level(f"{name} (final)", fmean(cell.scores(self.split, metric)), **self._look(name, cell))
            else:
                shares = self._history(cell, PREFIXES[self.split] + metric)
                chart.curve(name, x(cell), 100 * shares, **self._look(name, cell))

    def _history(self, cell: Cell, column: str) -> NDArray:
        """(seeds, rounds), as far as every seed went."""
        rounds = min(cell.values("final", "round"))
        return np.array([run.metrics[column][:rounds] for run in cell.runs], np.float64)

    def _look(self, name: str, cell: Cell) -> dict[str, Any]:
        """The same in every panel. References are dashed, and black if they are the only one of their strategy."""
        everyone = {name: cell.config.strategy.name for cells in self.panels.values() for name, cell in cells.items()}
        strategy = cell.config.strategy.name
        colour = COLOURS[list(everyone).index(name) % len(COLOURS)]
        if not cell.is_reference or all(cell.is_reference for cell in self.study.finished):
            return {"color": colour}
        alone = list(everyone.values()).count(strategy) == 1
        return {"color": INK if alone else colour, "ls": "--" if strategy == "central" else ":", "lw": 1.1}

    def _words(self, metric: str) -> str:
        return f"{self.split} {metric_words(metric)}{' accuracy' * metric.startswith('top')}, %"

    def _chart(self, title: str, panel: str, x_label: str, y_label: str, note: str = "") -> Chart:
        mark = "; ".join(filter(None, (self.study.mark, note)))
        return Chart(f"{title[0].upper()}{title[1:]}" + (f": {panel}" if panel else ""), mark, x_label, y_label)

    def _picture(self, chart: Chart, name: str, panel: str, caption: str, *, whole_x: bool = False) -> Picture:
        if whole_x:
            chart.axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        bands = " Bands are 95% intervals over seeds." * any(len(cell.runs) > 1 for cell in self.study.shown)
        return chart.picture(f"{name}-{naming.slug(panel)}" if panel else name, caption + bands + self.study.omitted)


def _number(cell: Cell, key: str) -> float | None:
    """The cell's place on a numeric axis, if it has one."""
    if key == ROWS and key in cell.traits:
        return cell.values("data", "train", "rows")[0]
    value = cell.traits.get(key)
    return value if type(value) in (int, float) else None
