"""The memory layout and stencils of a chain of convolutions with "same" padding, planned once for each shape.

Between Winograd's transforms, a convolution is a one-row filter on each point's planes. A plane has one row for each
tile of each sample, end to end, with zeros between rows as their padding. The backward pass is the same terms with
source and target swapped.

Planes are made and used up a chunk at a time. So they may overlap in the buffer, each a chunk and its halos after the
last, and the part that is in use slides along and stays in the cache.
"""

import math
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numba.extending import typeof_impl
from numpy.typing import NDArray

from fedbeam.kernels.stencil import BLOCK, FAN, Stencil, Terms, arrange
from fedbeam.kernels.tiles import Side, Tilings
from fedbeam.kernels.vector import LANES, WIDTH
from fedbeam.kernels.winograd import TILE, transforms

Pair = tuple[int, int]
Layer = tuple[tuple[int, ...], Pair, bool]
"""The weight's shape (out, in, rows, columns), the stride, and whether ReLU follows."""

GROUP = 2
"""Large images that go through the whole chain together. More would not stay in the second-level cache."""
LONG_CHUNK = 832
"""The backward pass's, which is one sample of Rosslyn's grid. The weights' gradient sums across lanes after each chunk,
and only a long one hides that."""


class Plan(NamedTuple):
    """One layer, in one direction."""

    inputs: Side
    outputs: Side
    floor: float
    """The least output: 0 with ReLU, else NaN, which no value is below."""
    chunk: int
    halo: int
    """The cells on either side of a chunk that the filter reaches."""
    row_mixing: NDArray[np.float32]
    """Winograd's G. The stencils' coefficients are [0, G · weight], in the order (point, out, in, column)."""
    stencil: Stencil
    """From inputs to outputs, or backward from the outputs' gradients to the inputs'."""
    correlation: Stencil | None
    """For the weight's gradient."""


class _Chain(NamedTuple):
    plans: tuple[Plan, ...]
    group: int
    buffer_size: int
    """The layers take turns in one buffer."""
    output: tuple[int, ...]
    """(channels, rows, columns)"""
    hidden_sizes: tuple[int, ...]
    """Of the flat images between layers."""
    factors_shape: tuple[int, ...]
    """(layers, most taps of any stencil, FAN)"""


class Chain(_Chain):
    @cached_property
    def _numba_type_(self) -> Any:
        """Numba would otherwise walk the whole chain on every call, which takes longer than a small layer."""
        return typeof_impl.dispatch(tuple)(self, None)


def same_padding(size: int, kernel: int, stride: int) -> Pair:
    """Cells before and after an axis under TensorFlow's "same" rule: the odd cell goes after."""
    needed = max((math.ceil(size / stride) - 1) * stride + kernel - size, 0)
    return needed // 2, needed - needed // 2


@cache
def plan_chain(layers: tuple[Layer, ...], image: tuple[int, ...], backward: bool) -> Chain:
    """The chain of `layers` on images of (channels, rows, columns)."""
    plans = []
    for index in range(len(layers)):
        plans.append(_plan(layers, index, image, backward))
        image = plans[-1].outputs.channels, plans[-1].outputs.rows, plans[-1].outputs.columns
    outputs = [plan.outputs for plan in plans]
    cells = max(side.tiles * side.pitch for side in outputs)
    group = max(GROUP, LONG_CHUNK // cells)
    planes = max(side.start + (side.channels * side.planes + 1) * side.plane_size for side in outputs)
    taps = max(len(stencil.offsets) for plan in plans for stencil in (plan.stencil, plan.correlation) if stencil)
    return Chain(
        plans=tuple(plans),
        group=group,
        buffer_size=max(planes + group * cells, 1 + 2 * taps * FAN),  # `conv_weights` borrows it.
        output=image,
        hidden_sizes=tuple(side.channels * side.rows * side.row_size for side in outputs[:-1]),
        factors_shape=(len(plans), taps, FAN),
    )


def _plan(layers: tuple[Layer, ...], index: int, image: tuple[int, ...], backward: bool) -> Plan:
    (outs, ins, height, width), stride, relu = layers[index]
    if image[0] != ins:  # Kernels check no bounds.
        raise RuntimeError(f"a convolution of {ins} channels was given {image[0]}")
    top, left = (same_padding(*axis)[0] for axis in zip(image[1:], (height, width), stride, strict=True))
    rows, columns = math.ceil(image[1] / stride[0]), math.ceil(image[2] / stride[1])
    row_mixing = transforms(height, stride[0]).weights.astype(np.float32)
    points, tiles = len(row_mixing), math.ceil(rows / TILE)
    shifts, parities = np.divmod(np.arange(width) - left, stride[1])
    gap = int(np.abs(shifts).max())
    pitch, halo = _round_up(columns + gap, LANES), _round_up(gap, LANES)
    chunk = min(LONG_CHUNK, _round_up(GROUP * tiles * pitch, WIDTH)) if backward else WIDTH
    plane = chunk + 2 * halo

    input_planes = plane * (1 + np.arange(ins * points * stride[1])).reshape(ins, points, stride[1])
    output_planes = input_planes.max() + plane * (1 + np.arange(outs * points)).reshape(outs, points)
    point, out, channel, column = np.indices((points, outs, ins, width)).reshape(4, -1)
    targets, sources = output_planes[out, point], input_planes[channel, point, parities[column]]
    coefficients = 1 + np.arange(len(targets))
    terms = Terms(targets, sources + shifts[column], coefficients)
    transposed = Terms(sources, targets - shifts[column], coefficients)
    kinds = tuple(sorted({(shape[2], steps) for shape, steps, _ in layers}))

    def side(name: str, planes: NDArray, shape: tuple[int, ...], top: int, *, hidden: bool) -> Side:
        return Side(
            tilings=Tilings(name, kinds),
            kind=kinds.index((height, stride)),
            channels=shape[0],
            rows=shape[1],
            columns=shape[2],
            row_size=_round_up(shape[2], LANES) if hidden else shape[2],
            top=top,
            tiles=tiles,
            pitch=pitch,
            start=int(planes.min()),
            planes=planes[0].size,
            plane_size=plane,
        )

    return Plan(
        inputs=side("inputs", input_planes, image, -top, hidden=index > 0),
        outputs=side("outputs", output_planes, (outs, rows, columns), 0, hidden=index < len(layers) - 1),
        floor=0.0 if relu else math.nan,
        chunk=chunk,
        halo=halo,
        row_mixing=row_mixing,
        stencil=arrange(transposed if backward else terms),
        correlation=arrange(terms, BLOCK) if backward else None,
    )


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
