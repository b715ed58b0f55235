"""What every schedule shares: the margin of a row, the sign of its class, the L1 penalty."""

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.intrinsics import unsigned
from stream_sgd.jit.simd import Lanes, lanes, load, maximum, where
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import SLOT, Learner, Z


@inlined
def slot_of(row: Floats, entry: int) -> int:
    slot: int = unsigned(int(row[SLOT, unsigned(entry)]))
    return slot


@inlined
def lane_margins(weights: Floats, row: Floats, entries: int, vector: int) -> Lanes:
    """m = Σ wⱼzⱼ, summed in the entries' order."""
    if weights.shape[2] == 1:
        margin = 0.0
        for entry in range(entries):
            margin += weights[slot_of(row, entry), vector, 0] * row[Z, entry]
        return lanes(margin)
    margins = lanes(0.0)
    for entry in range(entries):
        margins += load(weights, (slot_of(row, entry), vector, 0)) * row[Z, entry]
    return margins


@inlined
def truncate(weight: Lanes, owed: Lanes, paid: Lanes) -> Lanes:
    """A weight after the L1 penalty that it has yet to pay, which never takes it past zero.

    Tsuruoka, Tsujii and Ananiadou (2009), the cumulative penalty. `paid` is signed.
    """
    lowered = maximum(weight - maximum(owed + paid, 0.0), 0.0)
    raised = 0.0 - maximum(0.0 - weight - maximum(owed - paid, 0.0), 0.0)
    return where(weight > 0.0, lowered, raised)


@inlined
def signed_target(s: Learner, target: float, vector: int) -> float:
    """A regression's target, or ±1 for whether the row is of the class that `vector` points to."""
    if s.regression:
        return target
    return 1.0 if target == (vector if s.classes > 2 else 1) else -1.0
