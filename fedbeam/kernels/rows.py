"""Small matrices times long rows. The rows are padded with zeros to whole Vectors."""

from numpy.typing import NDArray

from fedbeam.kernels.compiling import aligned_empty, inner
from fedbeam.kernels.vector import WIDTH, full, load, store, total


def padded_rows(length: int, *counts: int) -> tuple[NDArray, ...]:
    """For each count, that many rows of zeros."""
    rows, end = aligned_empty(sum(counts), -(-length // WIDTH) * WIDTH), 0
    rows.fill(0)
    return tuple([rows[end : (end := end + count)] for count in counts])


@inner
def copy(source: NDArray, length: int, target: NDArray) -> None:
    for row in range(len(target)):
        for position in range(length):
            target[row, position] = source[row, position]


@inner
def multiply(matrix: NDArray, x: NDArray, add: bool, result: NDArray) -> None:
    """result = matrix · x, or += if `add`."""
    for row in range(matrix.shape[0]):
        for start in range(0, x.shape[1], WIDTH):
            sums = load(result, (row, start)) if add else full(0)
            for column in range(matrix.shape[1]):
                sums += load(x, (column, start)) * matrix[row, column]
            store(result, (row, start), sums)


@inner
def add_outer(left: NDArray, right: NDArray, scale: float, result: NDArray) -> None:
    """result += scale · left · rightᵀ"""
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            sums = full(0)
            for start in range(0, left.shape[1], WIDTH):
                sums += load(left, (row, start)) * load(right, (column, start))
            result[row, column] += scale * total(sums)
