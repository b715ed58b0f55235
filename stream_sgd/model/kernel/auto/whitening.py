"""A direction that allows for correlated columns: u = (C + ridge)⁻¹z, as in a Newton step.

C is the mean of zzᵀ over the first MOST_WHITENED numeric columns to have a value, each known by its
rank in that order. It is sampled, and inverted ever more seldom, so a row pays one product.
"""

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.intrinsics import unsigned
from stream_sgd.jit.simd import WIDTH, lanes, load, store
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import (
    BY_RANK,
    MOST_WHITENED,
    NUMBERS,
    RANK,
    SHAPED,
    STANDARD,
    WHITENED,
    Learner,
)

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
    for rank in range(ranked):
        row[BY_RANK, rank] = row[STANDARD, s.ranked_columns[rank]]
    multiply(s.inverse, row, ranked)
    for rank in range(ranked):
        row[SHAPED, s.ranked_columns[rank]] = row[WHITENED, rank]
    if rows <= SAMPLE_ALL_UNTIL or int(rows) % SAMPLE_EVERY == 0:
        sample(s, row, ranked)


@inlined
def multiply(matrix: Floats, row: Floats, size: int) -> None:
    """WHITENED = matrix·BY_RANK, by four of its rows at a time. Those past `size` are 0."""
    for four in range((size + 3) >> 2):
        i = 4 * four
        a, b = row[BY_RANK, unsigned(i)], row[BY_RANK, unsigned(i + 1)]
        c, d = row[BY_RANK, unsigned(i + 2)], row[BY_RANK, unsigned(i + 3)]
        for k in range(0, size, WIDTH):
            ab = load(matrix, (i, k)) * a + load(matrix, (i + 1, k)) * b
            cd = load(matrix, (i + 2, k)) * c + load(matrix, (i + 3, k)) * d
            store(row, (WHITENED, k), (ab + cd) + (load(row, (WHITENED, k)) if i else lanes(0.0)))


@inlined
def rank_new_columns(scaler: Floats, s: Learner, row: Floats) -> None:
    for j in range(s.numbers):
        if row[NUMBERS, j] == row[NUMBERS, j] and not scaler[RANK, j] and s.ranked < MOST_WHITENED:
            s.ranked_columns[int(s.ranked)] = j
            s.ranked += 1.0
            scaler[RANK, j], s.invert_at = s.ranked, 0.0


@inlined
def sample(s: Learner, row: Floats, ranked: int) -> None:
    s.samples = min(s.samples + 1.0, MEMORY)
    share = 1.0 / s.samples
    for k in range(0, ranked, WIDTH):
        z = load(row, (BY_RANK, k))
        for i in range(ranked):
            old = load(s.correlations, (i, k))
            store(s.correlations, (i, k), old + (z * row[BY_RANK, i] - old) * share)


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
