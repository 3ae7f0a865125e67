"""When to prune, and what. Sparsity is always the share of zeros among all parameters, biases included."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fedbeam.payload import Layout, Mask, Vector

Selector = Callable[[Layout, Vector, Mask, int], Mask]
"""(layout, weights, mask, zeros) → a mask inside `mask` that removes at least that many values, if it can."""


@dataclass(frozen=True)
class Schedule:
    """Dense until the share `start` of the rounds, then `steps` cuts until `end`, then fine-tuning.

    Cuts follow the cubic of Zhu and Gupta (2017): deep at first, while there is most to spare. One step is one-shot
    pruning, at `end`.
    """

    sparsity: float
    rounds: int
    start: float = 0.25
    end: float = 0.65
    steps: int = 25

    def sparsity_in(self, server_round: int) -> float:
        first = min(max(2, round(self.start * self.rounds) + 1), self.rounds)
        last = max(first, min(round(self.end * self.rounds) + 1, self.rounds - 1))
        cuts = np.linspace(last, first, min(self.steps, last - first + 1)).round()
        return self.sparsity * (1 - float(np.mean(cuts > server_round)) ** 3)


@dataclass(frozen=True)
class SmallestWeights:
    """Unstructured pruning: the weights of least magnitude go. Biases and `buffers` stay.

    A weight scores w² / ∛Σv², over the weights v of its layer that are at least as large. Plain magnitudes would empty
    the convolutions, whose weights are small; dividing by the whole sum (LAMP; Lee et al., 2021) would starve the wide
    output layer. A layer's largest weight always stays.
    """

    buffers: Collection[str] = ()

    def __call__(self, layout: Layout, weights: Vector, mask: Mask, zeros: int) -> Mask:
        scores = np.full(layout.size, np.inf)
        for name, span in layout.spans.items():
            if len(layout.shapes[name]) > 1 and name not in self.buffers:
                squares = np.square(weights[span] * mask[span], dtype=np.float64)
                order = np.argsort(-squares, kind="stable")
                scores[span][order] = squares[order] / np.cbrt(squares[order].cumsum() + np.finfo(float).tiny)
                scores[span][order[0]] = np.inf
        scores[~mask] = -1
        weakest = np.argsort(scores, kind="stable")[:zeros]
        pruned = mask.copy()
        pruned[weakest[np.isfinite(scores[weakest])]] = False
        return pruned


@dataclass(frozen=True)
class WeakestUnits:
    """Structured pruning: whole hidden units go, those with the lowest mean weight magnitude, from all layers alike.

    Args:
        hidden_layers: pairs of linear layers, of which the second reads the first one's units as its first inputs.
    """

    hidden_layers: Sequence[tuple[str, str]]

    def __call__(self, layout: Layout, weights: Vector, mask: Mask, zeros: int) -> Mask:
        pruned, magnitudes = mask.copy(), np.abs(weights * mask)
        queue = []
        for layer, reader in self.hidden_layers:
            incoming, outgoing = (layout.view(magnitudes, f"{name}.weight") for name in (layer, reader))
            units = len(incoming)
            # All of a layer's units have equally many weights, so sums rank them as means do.
            strength = incoming.sum(axis=1) + outgoing.sum(axis=0)[:units]
            weakest_first = np.argsort(strength, kind="stable")[:-1]
            queue += [((rank + 1) / units, layer, reader, unit) for rank, unit in enumerate(weakest_first)]
        for _, layer, reader, unit in sorted(queue):
            if layout.size - np.count_nonzero(pruned) >= zeros:
                break
            layout.view(pruned, f"{layer}.weight")[unit] = False
            if f"{layer}.bias" in layout.spans:
                layout.view(pruned, f"{layer}.bias")[unit] = False
            layout.view(pruned, f"{reader}.weight")[:, unit] = False
        return pruned


def zeros_for(sparsity: float, parameters: int) -> int:
    return math.ceil(round(sparsity * parameters, 6))
