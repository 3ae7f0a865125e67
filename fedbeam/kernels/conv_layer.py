"""One convolution's forward and backward passes over a few samples. Images are (samples, flat), as a `Side` says."""

import numpy as np
from numpy.typing import NDArray

from fedbeam.kernels import stencil
from fedbeam.kernels.compiling import inlined, inner
from fedbeam.kernels.conv_plan import Plan
from fedbeam.kernels.tiles import Side, from_planes, to_planes
from fedbeam.kernels.vector import LANES, WIDTH, clear


@inlined
def forward(plan: Plan, factors: NDArray, bias: NDArray, buffer: NDArray, x: NDArray, y: NDArray) -> None:
    cells, halo, fetched = len(x) * plan.inputs.tiles * plan.inputs.pitch, plan.halo, 0
    for start in range(0, cells, plan.chunk):
        stop = _end(start, plan.chunk, cells)
        _spread(plan.inputs, x, x, plan.floor, buffer, start + halo if start else -halo, stop + halo)
        fetched = stencil.apply(plan.stencil, factors, buffer, start, stop, y, fetched)
        _collect(plan.outputs, y, bias, plan.floor, buffer, start, min(stop, cells))


@inlined
def backward(
    plan: Plan, factors: NDArray, buffer: NDArray, values: tuple, gradients: tuple, sums: tuple, needed_next: NDArray
) -> None:
    """Add to the factors' and the biases' gradients in `sums`, and fill in dx unless that has no samples."""
    (x, y), (dx, dy), (dfactors, dbias), outputs = values, gradients, sums, plan.outputs
    cells, halo, fetched = len(x) * outputs.tiles * outputs.pitch, plan.halo, 0
    for start in range(0, cells, plan.chunk):
        stop = _end(start, plan.chunk, cells)
        _spread(plan.inputs, x, x, plan.floor, buffer, start - halo, stop + halo)
        _spread(outputs, dy, y, plan.floor, buffer, start - halo, stop + halo)
        stencil.correlate(plan.correlation, buffer, start, stop, dfactors)
        for channel in range(outputs.channels):  # The first point's plane holds the sums of each tile's rows.
            plane, total = outputs.start + channel * outputs.planes * outputs.plane_size, np.float32(0)
            for cell in range(np.uintp(plane + start), np.uintp(plane + stop)):
                total += buffer[cell]
            dbias[channel] += total
        if len(dx):
            fetched = stencil.apply(plan.stencil, factors, buffer, start, stop, needed_next, fetched)
            _collect(plan.inputs, dx, dbias, plan.floor, buffer, start, min(stop, cells))


@inner
def _end(start: int, chunk: int, cells: int) -> int:
    """The last chunk is shorter, but still whole Vectors."""
    return min(start + chunk, -(-cells // WIDTH) * WIDTH)


@inner
def _spread(
    side: Side, images: NDArray, outputs: NDArray, floor: float, buffer: NDArray, start: int, stop: int
) -> None:
    """Transform `images` into some cells of their planes. Cells before the first sample and after the last are zero.

    Only gradients, on the outputs' side, look at `outputs` and `floor`.
    """
    for cell in range(start, stop, LANES):
        sample, place = _locate(side, cell)
        if cell >= 0 and sample < len(images):
            to_planes(side, place, images[sample], buffer, floor, outputs[sample])
        else:
            for plane in range(side.channels * side.planes):
                clear(buffer, side.start + plane * side.plane_size + cell)


@inner
def _collect(side: Side, images: NDArray, bias: NDArray, floor: float, buffer: NDArray, start: int, stop: int) -> None:
    """The transpose of `_spread`. Only the outputs' side looks at `bias` and `floor`."""
    for cell in range(start, stop, LANES):
        sample, place = _locate(side, cell)
        from_planes(side, place, images[sample], buffer, floor, bias)


@inner
def _locate(side: Side, cell: int) -> tuple:
    row, along = divmod(np.uint32(cell), np.uint32(side.pitch))  # Narrow, unsigned division is the quick kind.
    sample, tile = divmod(row, np.uint32(side.tiles))
    return np.intp(sample), (np.intp(tile), np.intp(along), cell)
