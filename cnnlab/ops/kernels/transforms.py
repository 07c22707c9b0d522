"""Winograd's matrices, and the code that multiplies a tile of vectors by one of them from both sides."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnlab.ops.kernels.values import Vector

POINTS = 0, 1, -1, 2, -2, 0.5, -0.5  # Where the polynomials are evaluated, beside infinity.


class Scheme(NamedTuple):
    """Along one axis, `tile` outputs of a correlation are A @ ((G @ taps) * (B @ inputs))."""

    tile: int
    window: int

    @property
    def span(self) -> int:
        """The inputs of a tile, and also its products, along one axis."""
        return self.tile + self.window - 1

    @property
    def points(self) -> int:
        return self.span**2


COPY = Scheme(1, 1)


@functools.cache
def matrices(scheme: Scheme) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, G and B, by Toom and Cook's construction."""

    def powers(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: scheme.span - 1], terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(powers(scheme.span)).T
    # Each row of B is scaled to end in 1, which spares a multiplication.
    scale = np.array([[row[abs(row) > 1e-9][-1]] for row in inputs])
    return powers(scheme.tile).T, powers(scheme.window) * scale, (inputs / scale).round(9)


def transform(matrix: np.ndarray, rows: Iterator[list[Vector]]) -> Iterator[tuple[int, int, Vector]]:
    """The elements of matrix @ tile @ matrix.T, each with its row and column."""
    halfway = [_apply(matrix, row) for row in rows]
    for j, column in enumerate(zip(*halfway, strict=True)):
        for i, element in enumerate(_apply(matrix, column)):
            yield i, j, element


def _apply(matrix: np.ndarray, vectors: Sequence[Vector]) -> list[Vector]:
    """matrix @ vectors. The points come in pairs p and -p, whose rows or columns share their sums."""
    matrix, vectors = matrix.copy(), list(vectors)
    for j in range(1, matrix.shape[1] - 1, 2):
        first, second = matrix[:, j].copy(), matrix[:, j + 1].copy()
        if np.allclose(abs(first), abs(second)):
            vectors[j : j + 2] = vectors[j] + vectors[j + 1], vectors[j] - vectors[j + 1]
            matrix[:, j], matrix[:, j + 1] = (first + second) / 2, (first - second) / 2
    results: list[Vector] = []
    while len(results) < len(matrix):
        first, second = matrix[len(results)], matrix[min(len(results) + 1, len(matrix) - 1)]
        if np.allclose(abs(first), abs(second)) and not np.allclose(first, second):
            even, odd = _combine((first + second) / 2, vectors), _combine((first - second) / 2, vectors)
            results += even + odd, even - odd
        else:
            results.append(_combine(first, vectors))
    return results


def _combine(weights: np.ndarray, vectors: Sequence[Vector]) -> Vector:
    terms = [(weight, vector) for weight, vector in zip(weights, vectors, strict=True) if abs(weight) > 1e-9]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if weight != 1:
        total = total * weight
    for weight, vector in rest:
        total += vector if weight == 1 else vector * weight
    return total
