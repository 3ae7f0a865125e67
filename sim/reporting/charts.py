"""A figure of one panel, as wide as a paper's column or a phone, and the marks that go on it."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from sim.reporting.formats import plain
from sim.reporting.statistics import mean_and_margin

INK, GREY, RULE = "#22262b", "#6a717a", "#e3e5e8"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4bb2", "#8a6d3b")
"""Okabe and Ito's, which colour-blind readers can tell apart, and two more."""
MARKERS = "osD^vPX*"
WIDTH, DPI = 4.2, 200
LEGEND_CHARACTERS = 68
STYLE = {
    "font.size": 8.5,
    "text.parse_math": False,  # Users' labels may hold dollar signs.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 4,
    "legend.fontsize": 8,
    "legend.columnspacing": 1.2,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


@contextmanager
def house_style() -> Iterator[None]:
    with style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The tables still show such a label in full.
        yield


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(plain(text), width, max_lines=3, placeholder="…")


class Chart:
    def __init__(self, title: str, mark: str, x_label: str, y_label: str, height: float = 2.7) -> None:
        """`mark` is what readers must know of the data, and stands in the figure itself."""
        self.figure = Figure(figsize=(WIDTH, height), dpi=DPI, layout="constrained")
        self.axes = self.figure.subplots()
        self.axes.set(xlabel=x_label, ylabel=y_label)
        self.axes.set_title(mark, loc="right", fontsize=7.5, color=GREY, pad=3)
        self.figure.suptitle(wrapped(title, 52), x=0.01, ha="left", fontsize=9, fontweight="bold")
        self._legend: list[tuple[Artist, str]] = []

    def name(self, artist: Artist, label: str) -> None:
        self._legend.append((artist, wrapped(label, LEGEND_CHARACTERS - 12)))

    def curve(self, label: str, x: ArrayLike, by_seed: ArrayLike, **look: Any) -> None:
        """The mean of `by_seed` (seeds, points), in its 95% band."""
        mean, margin = mean_and_margin(by_seed)
        (line,) = self.axes.plot(x, mean, marker="o" if len(mean) == 1 else "", **look)
        if margin is not None:
            with self._not_widening():
                self.axes.fill_between(x, mean - margin, mean + margin, color=line.get_color(), alpha=0.13, lw=0)
            if len(np.asarray(by_seed)) > 2:  # The end of the band, which tables quote, must show.
                self.axes.update_datalim([(0, mean[-1] - margin[-1]), (0, mean[-1] + margin[-1])], updatex=False)
                self.axes.autoscale_view()
        self.name(line, label)

    def points(self, label: str, x: Sequence[float], by_point: Sequence[Sequence[float]], **look: Any) -> None:
        """The mean of each point's seeds, with its 95% interval."""
        means, margins = zip(*map(mean_and_margin, by_point), strict=True)
        (line,) = self.axes.plot(x, means, **look)
        for at, mean, margin in zip(x, means, margins, strict=True):
            if margin is not None:
                self.axes.plot([at, at], [mean - margin, mean + margin], color=line.get_color(), lw=0.9, alpha=0.55)
        self.name(line, label)

    def level(self, label: str, y: float, **look: Any) -> None:
        self.axes.update_datalim([(0, y)], updatex=False)
        self.name(self.axes.axhline(y, **{"lw": 1.1, "zorder": 1.5} | look), label)
        self.axes.autoscale_view()

    def logarithmic(self) -> None:
        low, high = self.axes.dataLim.intervalx
        self.axes.set_xscale("log")
        self.axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
        self.axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        self.axes.xaxis.set_minor_formatter(NullFormatter())

    def rows(self, labels: Sequence[str]) -> None:
        self.axes.set_yticks(range(len(labels)), [wrapped(label, 28) for label in labels], fontsize=8)
        self.axes.set_ylim(len(labels) - 0.5, -0.5)
        self.axes.tick_params(axis="y", length=0)

    def picture(self, name: str, caption: str) -> Picture:
        if self.axes.get_ylabel().endswith("%"):
            self.axes.set_ylim(*np.clip(self.axes.get_ylim(), 0, 100.5))
        if self._legend:
            artists, labels = zip(*self._legend, strict=True)
            columns = max(1, min(len(labels), LEGEND_CHARACTERS // (max(map(len, labels)) + 7)))
            lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
            self.figure.set_figheight(self.figure.get_figheight() + 0.17 * lines)
            self.figure.legend(artists, labels, loc="outside lower center", ncols=columns)
        self.figure.savefig(png := io.BytesIO(), format="png")
        self.figure.set_layout_engine("none")  # Laying out takes as long as drawing.
        self.figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return Picture(name, caption, png.getvalue(), pdf.getvalue())

    @contextmanager
    def _not_widening(self) -> Iterator[None]:
        """The band of two seeds can be wide enough to flatten every curve."""
        limits = self.axes.dataLim.frozen()
        yield
        self.axes.dataLim.set(limits)
