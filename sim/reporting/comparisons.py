"""Which cells are set against which, and what their paired differences allow one to say."""

from dataclasses import dataclass

import numpy as np

from fedbeam.metrics import REPORTED_K
from sim import naming
from sim.reporting.statistics import ALPHA, Difference, block_starts, holm, paired_difference
from sim.reporting.study import Cell, Study

COMPARED_K = (1, 10)


@dataclass(frozen=True)
class Comparison:
    cell: Cell
    control: Cell
    k: int
    seeds: int
    difference: Difference
    """In points of top-k accuracy: the cell's less the control's."""
    adjusted_p: float | None

    @property
    def verdict(self) -> str:
        if self.adjusted_p is None or self.adjusted_p >= ALPHA:
            return "inconclusive"
        return "better" if self.difference.mean > 0 else "worse"


def compare(study: Study) -> list[Comparison]:
    """Each pair that shares seeds and held-out rows, at each of COMPARED_K, with one Holm correction over them all."""
    tests = [
        (cell, control, k, seeds)
        for cell, control in _pairs(study)
        if (seeds := _shared(cell, control, study.split))
        for k in COMPARED_K
    ]
    differences = [_difference(*test, study.split) for test in tests]
    adjusted = holm([1.0 if each.p is None else each.p for each in differences])
    return [
        Comparison(cell, control, k, len(seeds), difference, None if difference.p is None else p)
        for (cell, control, k, seeds), difference, p in zip(tests, differences, adjusted, strict=True)
    ]


def _pairs(study: Study) -> list[tuple[Cell, Cell]]:
    """Within a partition, the controls are the arms named like the first FedAvg arm, or else like the first arm.

    Each other arm meets the control most like it, and the controls meet the first of them. A study of one arm sets
    its partitions against the first.
    """
    if len(study.arms) == 1:
        return [(cell, study.finished[0]) for cell in study.finished[1:]]
    settings = {cell: naming.decisive(cell.config) for cell in study.cells}

    def distance(one: Cell, other: Cell) -> int:
        return sum(settings[one].get(key) != settings[other].get(key) for key in settings[one] | settings[other])

    def family(cell: Cell) -> str:
        return cell.config.run.label or cell.config.strategy.name

    pairs = []
    for cells in filter(None, map(study.under, study.partitions)):
        first = next((cell for cell in cells if cell.config.strategy.name == "fedavg"), cells[0])
        controls = [cell for cell in cells if family(cell) == family(first)]
        pairs += [
            (cell, first if cell in controls else min(controls, key=lambda control: distance(cell, control)))
            for cell in cells
            if cell is not first
        ]
    return list(dict.fromkeys(pairs))


def _shared(cell: Cell, control: Cell, split: str) -> list[int]:
    """The seeds that both finished, if they were scored on the same rows."""
    if len({*cell.values("data", split, "fingerprint"), *control.values("data", split, "fingerprint")}) > 1:
        return []
    return sorted(cell.by_seed.keys() & control.by_seed.keys())


def _difference(cell: Cell, control: Cell, k: int, seeds: list[int], split: str) -> Difference:
    ours, theirs = (
        np.array([side.by_seed[seed].details[f"{split}/top"][:, REPORTED_K.index(k)] for seed in seeds])
        for side in (cell, control)
    )
    scene = cell.by_seed[seeds[0]].details.get(f"{split}/scene")
    difference = paired_difference(100 * (ours - theirs), block_starts(ours.shape[1], scene))
    # The seeds that survive a failure are no fair sample.
    failed = any(member.problem for member in (*cell.members, *control.members))
    return Difference(difference.mean) if failed else difference
