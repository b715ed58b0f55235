"""A direction that allows for correlated columns: u = (C + ridge)⁻¹z, as in a Newton step.

C is the mean of zzᵀ over the first MOST_WHITENED numeric columns to have a value, each known by its
rank in that order. It is sampled, and inverted ever more seldom, so a row pays one product.
"""

import numpy as np

from stream_sgd.compiled import inlined
from stream_sgd.model.kernel.lanes import WIDTH, lanes, load, multiply_add, store
from stream_sgd.model.kernel.state import (
    BY_RANK,
    MOST_WHITENED,
    RANK,
    RAW,
    SHAPED,
    WHITENED,
    Learner,
    Z,
)
from stream_sgd.values import Floats

RIDGE = 0.003  # Beside it stands columns/rows, which is what a sample's correlations are worth.
SAMPLE_ALL_UNTIL, SAMPLE_EVERY, MEMORY = 2_048, 7, 4_000
LONGEST_WAIT = 4_096


@inlined
def whiten(scaler: Floats, s: Learner, row: Floats, rows: float) -> None:
    """Set SHAPED for each ranked column, and take the row into C. `rows` counts this one too."""
    if s.unranked and s.ranked < MOST_WHITENED:
        rank_new_columns(scaler, s, row)
    ranked = int(s.ranked)
    if rows >= s.invert_at:
        invert(s, ranked, RIDGE + ranked / rows)
        s.invert_at = rows + min(1.0 + rows // 8.0, LONGEST_WAIT)
    for j in range(s.numbers):
        row[BY_RANK, np.uint32(WIDTH - 1 + scaler[RANK, j])] = row[Z, j]  # The unranked fall short.
    for k in range(0, ranked, WIDTH):
        even, odd = lanes(0.0), lanes(0.0)  # Two sums halve the wait. Rows past `ranked` are 0.
        for i in range(0, ranked, 2):
            even = multiply_add(load(s.inverse, (i, k)), row[BY_RANK, WIDTH + i], even)
            odd = multiply_add(load(s.inverse, (i + 1, k)), row[BY_RANK, WIDTH + i + 1], odd)
        store(row, (WHITENED, k), even + odd)
    for j in range(s.numbers):
        if scaler[RANK, j]:
            row[SHAPED, j] = row[WHITENED, np.uint32(scaler[RANK, j] - 1)]
    if rows <= SAMPLE_ALL_UNTIL or int(rows) % SAMPLE_EVERY == 0:
        sample(s, row, ranked)


@inlined
def rank_new_columns(scaler: Floats, s: Learner, row: Floats) -> None:
    for j in range(s.numbers):
        if row[RAW, j] == row[RAW, j] and not scaler[RANK, j] and s.ranked < MOST_WHITENED:
            s.ranked += 1.0
            scaler[RANK, j], s.invert_at = s.ranked, 0.0


@inlined
def sample(s: Learner, row: Floats, ranked: int) -> None:
    s.samples = min(s.samples + 1.0, MEMORY)
    share = 1.0 / s.samples
    for k in range(0, ranked, WIDTH):
        z = load(row, (BY_RANK, WIDTH + k))
        for i in range(ranked):
            old = load(s.correlations, (i, k))
            store(s.correlations, (i, k), old + (z * row[BY_RANK, WIDTH + i] - old) * share)


@inlined
def invert(s: Learner, size: int, ridge: float) -> None:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting."""
    matrix = s.inverse
    for i in range(size):
        for k in range(0, size, WIDTH):
            store(matrix, (i, k), load(s.correlations, (i, k)))
        matrix[i, i] += ridge
    for pivot in range(size):
        per_pivot, matrix[pivot, pivot] = 1.0 / matrix[pivot, pivot], 1.0
        for k in range(0, size, WIDTH):
            store(matrix, (pivot, k), load(matrix, (pivot, k)) * per_pivot)
        for i in range(size):
            if i != pivot:
                factor, matrix[i, pivot] = matrix[i, pivot], 0.0
                for k in range(0, size, WIDTH):
                    store(matrix, (i, k), load(matrix, (i, k)) - load(matrix, (pivot, k)) * factor)
