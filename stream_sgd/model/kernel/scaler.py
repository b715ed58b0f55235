"""Running standardisation: z = (x - mean)/sd, from the rows before this one."""

import math

from stream_sgd.data.values import LARGEST_NUMBER
from stream_sgd.jit.compile import between, inlined
from stream_sgd.jit.simd import (
    WIDTH,
    Lanes,
    Mask,
    absolute,
    any_of,
    clip,
    lanes,
    load,
    maximum,
    sqrt,
    store,
    where,
)
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import (
    COUNT,
    DEVIANCE,
    FACTOR_BASE,
    FACTORS,
    INTERCEPT,
    LATE_COUNT,
    LEARNING,
    LIMIT,
    MEAN,
    NUMBERS,
    PER_SD,
    RANK,
    SD,
    SEEN,
    SIZE,
    SLOT,
    SQUARES,
    STANDARD,
    TOO_LARGE,
    VALUE,
    Z_LIMIT,
    Learner,
    Z,
)
from stream_sgd.model.kernel.linear import slot_of

HOLD_FROM, HOLD_SDS = 32.0, 30.0  # From this value on, one outlier cannot flatten a column.
FIRST_REVIEW, FLATTENED = 8.0, 50.0
LANE_NUMBERS = (0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0)


@inlined
def standardise(stats: Floats, scaler: Floats, s: Learner, row: Floats, sparse: int) -> int:
    """Fill in each entry's z, add the missing-value flags and the intercept, and count entries."""
    has_missing = False
    for j in range(0, s.numbers, WIDTH):
        x = load(row, (NUMBERS, j))
        if any_of(absolute(x) > LARGEST_NUMBER):
            s.status = TOO_LARGE
        z, limit = (
            (x - load(scaler, (MEAN, j))) * load(scaler, (PER_SD, j)),
            load(scaler, (LIMIT, j)),
        )
        z = clip(z, where(limit > 0.0, limit, Z_LIMIT))
        z = where(x <= x, z if s.scale else x, 0.0)
        store(row, (STANDARD, j), z)
        store(row, (Z, j), z)
        has_missing |= any_of(where(x <= x, s.numbers, lanes(LANE_NUMBERS) + j) < s.numbers)

    end: int = s.numbers + sparse
    if s.sparse or s.interactions:
        for entry in between(s.numbers, end):
            row[Z, entry] = z_of_sparse(stats, s, row, entry)
    else:
        for entry in range(s.numbers, end, WIDTH):
            store(row, (Z, entry), lanes(1.0))

    for j in range(s.numbers if has_missing else 0):
        # Until its first value a column has no flag: an absent key then equals an empty cell.
        if math.isnan(row[NUMBERS, j]) and scaler[COUNT, j] > 0:
            row[SLOT, end], row[VALUE, end], row[Z, end] = s.first_flag + j, 1.0, 1.0
            end += 1
    row[SLOT, end], row[VALUE, end], row[Z, end] = INTERCEPT, 1.0, 1.0
    return end + 1


@inlined
def z_of_sparse(stats: Floats, s: Learner, row: Floats, entry: int) -> float:
    z: float = row[VALUE, entry] if s.sparse else 1.0
    if s.sparse and s.scale:
        # Centring would fill in a sparse number's zeros, so it is only divided by its size.
        size = stats[slot_of(row, entry), SIZE]
        z = min(max(z / (size if size > 0.0 else abs(z)), -Z_LIMIT), Z_LIMIT)
    factors = int(row[FACTORS, entry]) if s.interactions else 0
    while factors > 0:
        z *= row[Z, factors % FACTOR_BASE - 1]
        factors //= FACTOR_BASE
    return z


@inlined
def observe(stats: Floats, scaler: Floats, s: Learner, row: Floats, entries: int) -> None:
    """Take the row into the statistics."""
    unranked = False
    for j in range(0, s.numbers, WIDTH):
        x, z = load(row, (NUMBERS, j)), load(row, (STANDARD, j))
        store(scaler, (SQUARES, j), load(scaler, (SQUARES, j)) + z * z)
        unranked |= any_of((x <= x) & (load(scaler, (RANK, j)) < 1.0))
        if s.mode == LEARNING:
            update_moments(scaler, j, x)
    s.unranked = unranked
    for entry in between(s.numbers, entries):
        stats[slot_of(row, entry), SEEN] += row[Z, entry] * row[Z, entry]
    if (
        s.sparse and s.mode == LEARNING
    ):  # The largest value so far, but one outlier can only double it.
        for entry in between(s.numbers, entries):
            at = slot_of(row, entry), SIZE
            size, value = stats[at], abs(row[VALUE, entry])
            stats[at] = min(max(size, value), 2.0 * size) if size > 0.0 else value


@inlined
def update_moments(scaler: Floats, j: int, x: Lanes) -> None:
    present, mean, sd = x <= x, load(scaler, (MEAN, j)), load(scaler, (SD, j))
    settled = (load(scaler, (COUNT, j)) >= HOLD_FROM - 1) & (sd > 0.0)
    wild = settled & (absolute(x - mean) > HOLD_SDS * sd)
    x = where(wild, mean + clip(x - mean, HOLD_SDS * sd), x)
    welford(scaler, COUNT, j, x, present)
    welford(scaler, LATE_COUNT, j, x, present)
    review(scaler, j)
    sd = sqrt(load(scaler, (DEVIANCE, j)) / maximum(load(scaler, (COUNT, j)), 1.0))
    store(scaler, (SD, j), sd)
    store(scaler, (PER_SD, j), where(sd > 0.0, 1.0 / sd, 0.0))


@inlined
def welford(scaler: Floats, field: int, j: int, x: Lanes, present: Mask) -> None:
    """Welford's update of the count, mean and deviance that start at `field`."""
    count = load(scaler, (field, j)) + where(present, 1.0, 0.0)
    mean = load(scaler, (field + 1, j))
    deviation = where(present, x - mean, 0.0)
    shift = deviation / maximum(count, 1.0)
    store(scaler, (field, j), count)
    store(scaler, (field + 1, j), mean + shift)
    store(scaler, (field + 2, j), load(scaler, (field + 2, j)) + deviation * (deviation - shift))


@inlined
def review(scaler: Floats, j: int) -> None:
    """Each time a column's count doubles, drop its first half if that dwarfs the second.

    This is what undoes a wild value that came before there was a spread to hold it to.
    """
    count, late_count = load(scaler, (COUNT, j)), load(scaler, (LATE_COUNT, j))
    due = late_count >= maximum(count * 0.5, FIRST_REVIEW)
    if not any_of(due):
        return
    variance = load(scaler, (DEVIANCE, j)) / count
    late_variance = load(scaler, (LATE_COUNT + 2, j)) / late_count
    flattened = due & (late_variance > 0.0) & (variance > FLATTENED**2 * late_variance)
    for moment in range(3):
        late = load(scaler, (LATE_COUNT + moment, j))
        store(scaler, (moment, j), where(flattened, late, load(scaler, (moment, j))))
        store(scaler, (LATE_COUNT + moment, j), where(due, 0.0, late))
