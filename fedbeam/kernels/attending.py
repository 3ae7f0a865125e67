"""The two ways in which one sample's queries attend to its keys, neither of which stores the attention matrix.

Queries q and keys k are (depth, positions), values v and attended values a (VALUES, positions), all as padded rows.
`depth` is a tuple of that length, which makes it known at compile time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedbeam.kernels.compiling import inlined, inner
from fedbeam.kernels.rows import add_outer, multiply
from fedbeam.kernels.vector import WIDTH, exp, full, load, maximum, store, total

VALUES = 2
"""The channels of v, whose sums stay in registers."""
PEAK, SHARE, SAVED_ROWS = range(VALUES, VALUES + 3)
"""The rows in which `softmax` leaves each query's highest score and 1/Σexp, after its attended values."""


@inner
def softmax(q: NDArray, k: NDArray, v: NDArray, keys: int, depth: tuple, saved: NDArray) -> None:
    """a = v · softmax(qᵀ · k)ᵀ. Queries lie along the Vector's lanes, and keys are visited one at a time."""
    for query in range(0, q.shape[1], WIDTH):
        peak, mass, first, second = full(-np.inf), full(0), full(0), full(0)
        for key in range(keys):
            peak = maximum(_score(q, query, k, key, depth), peak)
        for key in range(keys):
            weight = exp(_score(q, query, k, key, depth) - peak)
            mass += weight
            first += weight * v[0, key]
            second += weight * v[1, key]
        store(saved, (0, query), first / mass)
        store(saved, (1, query), second / mass)
        store(saved, (PEAK, query), peak)
        store(saved, (SHARE, query), full(1) / mass)


@inner
def softmax_backward(qkv: tuple, keys: int, depth: tuple, saved: NDArray, da: NDArray, gradients: tuple) -> None:
    """With weights p, computed again, a score's gradient is p · (da·v − da·a). `da` has two spare rows for these."""
    (q, k, v), (dq, dk, dv), baseline, dscores = qkv, gradients, da[VALUES], da[VALUES + 1]
    for query in range(0, q.shape[1], WIDTH):
        share = load(saved, (SHARE, query))  # Dividing by Σexp here saves doing so for every key.
        first, second = load(da, (0, query)) * share, load(da, (1, query)) * share
        store(da, (0, query), first)
        store(da, (1, query), second)
        store(baseline, query, first * load(saved, (0, query)) + second * load(saved, (1, query)))
    dq.fill(0)
    for key in range(keys):
        dfirst, dsecond, first_value, second_value = full(0), full(0), v[0, key], v[1, key]
        for query in range(0, q.shape[1], WIDTH):
            weight = exp(_score(q, query, k, key, depth) - load(saved, (PEAK, query)))
            first, second = load(da, (0, query)), load(da, (1, query))
            store(dscores, query, weight * (first * first_value - load(baseline, query) + second * second_value))
            dfirst += weight * first
            dsecond += weight * second
        dv[0, key], dv[1, key] = total(dfirst), total(dsecond)
        for d in range(len(depth)):
            dkey, key_value = full(0), k[d, key]
            for query in range(0, q.shape[1], WIDTH):
                dscore = load(dscores, query)
                dkey += dscore * load(q, (d, query))
                store(dq, (d, query), load(dq, (d, query)) + dscore * key_value)
            dk[d, key] = total(dkey)


@inner
def dot(q: NDArray, k: NDArray, v: NDArray, keys: int, mixing: NDArray, a: NDArray) -> None:
    """a = (v · kᵀ / keys) · q: with no softmax, the product can be regrouped around a small matrix."""
    mixing.fill(0)
    add_outer(v, k, 1 / keys, mixing)
    multiply(mixing, q, False, a)


@inner
def dot_backward(qkv: tuple, keys: int, mixing: NDArray, da: NDArray, gradients: tuple) -> None:
    """Each gradient has the form of `dot` itself. `mixing` is square, so the depth must be `VALUES`."""
    (q, k, v), (dq, dk, dv) = qkv, gradients
    dot(da, v, k, keys, mixing, dq)
    dot(v, da, q, keys, mixing, dk)
    dot(k, q, da, keys, mixing, dv)


@inlined
def _score(q: NDArray, query: int, k: NDArray, key: int, depth: tuple) -> Any:
    score = load(q, (0, query)) * k[0, key]
    for d in range(1, len(depth)):
        score += load(q, (d, query)) * k[d, key]
    return score
