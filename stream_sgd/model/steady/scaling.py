"""The steady model's scaler and targets, from the sample as a whole.

A rare large value is learnt as it is if others lead up to it. One that stands far beyond all the
rest is *wild*, and is held to the largest that is not.
"""

import math

import numpy as np

from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import COUNT, DEVIANCE, LIMIT, MEAN, PER_SD, SCALER_FIELDS, SLOT
from stream_sgd.model.kernel.auto.targets import TOLERANCE_GROWTH
from stream_sgd.model.parameters import derive_spread
from stream_sgd.model.steady.pools import ARRIVAL
from stream_sgd.model.steady.rows import Rows, SampledRows

# In a column's usual deviations from its median: those up to TAME are never wild, and each one
# beyond may be TOLERANCE_GROWTH times the one below it.
USUAL_QUANTILE, TAME = 0.9, 6.0
CELLS_FOR_MEDIANS = 1 << 17


def centre_and_reach(values: Floats) -> tuple[Floats, Floats]:
    """By column: the median, and how far from it a value is surely tame. NaN is left out."""

    def quantile(values: Floats, share: float) -> Floats:
        counts = np.count_nonzero(values == values, axis=0)
        places = (np.maximum(counts - 1, 0) * share).astype(np.intp)
        found: Floats = np.sort(values, axis=0)[places, np.arange(len(places))]
        return found

    centre = np.nan_to_num(quantile(values, 0.5))
    usual = quantile(np.where(values != centre, np.abs(values - centre), np.nan), USUAL_QUANTILE)
    return centre, np.nan_to_num(TAME * usual, nan=np.inf)


def largest_tame(far: Floats, reach: float, nearer: float) -> float:
    """The largest deviation that is not wild: one of the `far`, or else `nearer`."""
    logs = np.log(far := np.sort(far)) / math.log(TOLERANCE_GROWTH)
    first = math.log(max(reach, TOLERANCE_GROWTH * nearer), TOLERANCE_GROWTH)
    steps = np.arange(len(far))
    tolerated = np.minimum.accumulate(np.append(first, logs[:-1] + 1) - steps) + steps
    return float(far[logs <= tolerated].max(initial=nearer))


def tamed(targets: Floats) -> Floats:
    (centre,), (reach,) = centre_and_reach(targets[:, np.newaxis])
    deviations = np.abs(targets - centre)
    if not (is_far := deviations > reach).any():
        return targets
    limit = largest_tame(deviations[is_far], reach, deviations[~is_far].max())
    return np.where(deviations > limit, centre + np.copysign(limit, targets - centre), targets)


def scaler_and_counts(sample: SampledRows, rows: Rows, tokens: int) -> tuple[Floats, Integers]:
    """A scaler for shuffled rows, whose LIMIT is the largest tame z; and each token's count."""
    slots = np.arange(1, tokens + 1)
    # Only these are worked on, as the others depend on how the rows were cut into blocks.
    seen = np.flatnonzero(sample.order[ARRIVAL])
    columns = len(seen)
    first = rows.take(np.s_[: max(CELLS_FOR_MEDIANS // (columns + 1), 64)])
    some = np.concatenate([encoded.numbers for _, encoded in sample.chunks(first, slots)])
    centre, reach = centre_and_reach(some[:, seen])
    sums, counts, far = np.zeros((4, columns)), np.zeros(tokens + 1, np.int64), []
    for _, (numbers, offsets, sparse) in sample.chunks(rows, slots):
        np.add.at(counts, sparse[SLOT, : offsets[-1]].astype(np.intp), 1)
        numbers = numbers.take(seen, axis=1) - centre
        sizes = np.abs(numbers)
        is_far = sizes > reach
        if is_far.any():
            far.append((is_far.nonzero()[1], numbers[is_far]))
        is_near = sizes <= reach
        near = np.where(is_near, numbers, 0.0)
        sums[:3] += is_near.sum(axis=0), near.sum(axis=0), np.einsum("ij,ij->j", near, near)
        np.maximum(sums[3], np.abs(near).max(axis=0), out=sums[3])
    if far:
        of_column, deviations = map(np.concatenate, zip(*far, strict=True))
        for j in np.unique(of_column):
            own = deviations[of_column == j]
            sums[3, j] = limit = largest_tame(np.abs(own), float(reach[j]), float(sums[3, j]))
            own = own.clip(-limit, limit)
            sums[:3, j] += len(own), own.sum(), np.square(own).sum()
    count, shift, squares, largest = sums
    shift /= np.maximum(count, 1)
    scaler = np.zeros((len(SCALER_FIELDS), columns))
    scaler[COUNT], scaler[MEAN] = count, centre + shift
    scaler[DEVIANCE] = np.maximum(squares - count * shift**2, 0)
    derive_spread(scaler)
    scaler[LIMIT] = (largest + np.abs(shift)) * scaler[PER_SD]
    whole = np.zeros((len(scaler), sample.order.shape[1]))
    whole[:, seen] = scaler
    return whole, counts[1:]
