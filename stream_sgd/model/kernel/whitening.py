"""A direction that allows for correlated columns: u = (C + ridge)⁻¹z, as in a Newton step.

C is the mean of zzᵀ over the first MOST_WHITENED numeric columns to have a value, each known by its
rank in that order. It is sampled, and inverted ever more seldom, so a row pays one product.
"""

from stream_sgd.compiled import inlined
from stream_sgd.model.kernel.lanes import WIDTH, lanes, load, multiply_add, store
from stream_sgd.model.kernel.state import BY_RANK, MOST_WHITENED, RANK, RAW, SHAPED, Learner, Z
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
    for k in range(0, ranked, WIDTH):
        product = lanes(0.0)
        for j in range(s.numbers):
            if scaler[RANK, j]:
                product = multiply_add(
                    load(s.inverse, (int(scaler[RANK, j]) - 1, k)), row[Z, j], product
                )
        store(row, (BY_RANK, k), product)
    for j in range(s.numbers):
        if scaler[RANK, j]:
            row[SHAPED, j] = row[BY_RANK, int(scaler[RANK, j]) - 1]
    if rows <= SAMPLE_ALL_UNTIL or int(rows) % SAMPLE_EVERY == 0:
        sample(scaler, s, row, ranked)


@inlined
def rank_new_columns(scaler: Floats, s: Learner, row: Floats) -> None:
    for j in range(s.numbers):
        if row[RAW, j] == row[RAW, j] and not scaler[RANK, j] and s.ranked < MOST_WHITENED:
            s.ranked += 1.0
            scaler[RANK, j], s.invert_at = s.ranked, 0.0


@inlined
def sample(scaler: Floats, s: Learner, row: Floats, ranked: int) -> None:
    for j in range(s.numbers):
        if scaler[RANK, j]:
            row[BY_RANK, int(scaler[RANK, j]) - 1] = row[Z, j]
    s.samples = min(s.samples + 1.0, MEMORY)
    share = 1.0 / s.samples
    for i in range(ranked):
        for k in range(0, ranked, WIDTH):
            old = load(s.correlations, (i, k))
            store(
                s.correlations,
                (i, k),
                old + (load(row, (BY_RANK, k)) * row[BY_RANK, i] - old) * share,
            )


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
