"""SGD as scikit-learn does it: one rate for all weights, and one-vs-all for many classes.

A row costs only what its entries cost. The weights are w = scale·v, with v in lane 0, so that L2
decay changes one number. Lane 1 holds u, such that the sum of all iterates is (Σ scale)·v - u.
"""

import math

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.simd import WIDTH, Lanes, lane, lanes, load, store
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import DIVERGED, INTERCEPT, MARGINS, PAID, Learner, Z
from stream_sgd.model.kernel.linear import signed_target, slot_of, truncate
from stream_sgd.model.kernel.losses import loss_and_slope
from stream_sgd.model.settings import SCHEDULES

AUTO, CONSTANT, ADAPTIVE, OPTIMAL, INVSCALING = range(len(SCHEDULES))

SLOPE_LIMIT = 1e12
SMALLEST_SCALE = 1e-3  # Below it, v and u would start to cancel each other's digits.
WILD = 1e6  # A slope this many times the largest target means divergence.
PATIENCE = 200  # Rows that a falling rate gets to come back from wild slopes.


@inlined
def learning_rate(s: Learner) -> float:
    t = s.rows + 1.0
    rate: float = s.eta0 * s.rate_factor
    if s.schedule == OPTIMAL:
        rate = 1.0 / (s.alpha * (s.alpha**-0.75 + t - 1.0))
    elif s.schedule == INVSCALING:
        rate = s.eta0 / t**s.power_t
    return rate


@inlined
def classic_step(
    weights: Floats,
    s: Learner,
    row: Floats,
    entries: int,
    target: float,
    weight: float,
    class_weight: float,
) -> None:
    """w ← (1 - η·l2)·w - η·g·z, then the average, then the L1 penalty."""
    rate, scale_before, steepest = learning_rate(s), s.weight_scale, 0.0
    norms_count = s.sums_objective and (s.l1 > 0.0 or s.l2 > 0.0)
    if norms_count:
        penalty = 0.5 * s.l2 * s.squared_norm * scale_before + s.l1 * s.absolute_norm
        s.objective += penalty * scale_before / weights.shape[1]
    decay(weights, s, max(0.0, 1.0 - rate * s.l2))
    if norms_count:
        add_to_norms(weights, s, row, entries, -1.0)
    for vector in range(weights.shape[1]):
        y = signed_target(s, target, vector)
        margin = lanes(row[MARGINS, vector * WIDTH] * scale_before)
        losses, slopes, _ = loss_and_slope(s, margin, y)
        slope = lane(slopes, 0)
        s.objective += lane(losses, 0) / weights.shape[1]
        steepest = max(steepest, abs(slope)) if math.isfinite(slope) else math.inf
        step = -rate * min(max(slope, -SLOPE_LIMIT), SLOPE_LIMIT) * weight
        if y > 0 or s.classes <= 2:  # Against the rest, only a class's own rows get its weight.
            step *= class_weight
        push = one_unit(s) * (step / s.weight_scale)
        for entry in range(entries):
            at = (slot_of(row, entry), vector, 0)
            z = row[Z, entry] if entry < entries - 1 else s.intercept_rate
            store(weights, at, load(weights, at) + push * z)

    averaged_rows = s.rows + 2.0 - s.average_from
    if averaged_rows >= 1.0:
        s.scale_sum += s.weight_scale
        s.vote[0], s.vote[1] = s.scale_sum / averaged_rows, -1.0 / averaged_rows
    else:
        s.vote[0] = s.weight_scale
    if s.l1 > 0.0:
        s.l1_owed += rate * s.l1
        pay_l1(weights, s, row, entries)
    if norms_count:
        add_to_norms(weights, s, row, entries, 1.0)
    watch_for_divergence(s, target, steepest)


@inlined
def one_unit(s: Learner) -> Lanes:
    """The change to v and u that adds 1 to v and leaves the sum of past iterates as it is."""
    return lanes((1.0, s.scale_sum, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0))


@inlined
def decay(weights: Floats, s: Learner, factor: float) -> None:
    """Multiply every weight but the intercept by `factor`."""
    if factor == 1.0:
        return
    scale = s.weight_scale * factor
    if scale < SMALLEST_SCALE:
        for slot in range(s.slots):
            for vector in range(weights.shape[1]):
                weights[slot, vector, 1] -= s.scale_sum * weights[slot, vector, 0]
                weights[slot, vector, 0] *= s.weight_scale if slot == INTERCEPT else scale
        s.weight_scale, s.scale_sum = 1.0, 0.0
        s.squared_norm, s.absolute_norm = s.squared_norm * scale * scale, s.absolute_norm * scale
        return
    s.weight_scale = scale
    for vector in range(weights.shape[1]):
        at = (INTERCEPT, vector, 0)
        store(weights, at, load(weights, at) + one_unit(s) * (weights[at] / factor - weights[at]))


@inlined
def pay_l1(weights: Floats, s: Learner, row: Floats, entries: int) -> None:
    for entry in range(entries - 1):
        for vector in range(weights.shape[1]):
            slot = slot_of(row, entry)
            at, paid = (slot, vector, 0), weights[slot, vector, PAID]
            before = weights[at] * s.weight_scale
            after = lane(truncate(lanes(before), lanes(s.l1_owed), lanes(paid)), 0)
            weights[slot, vector, PAID] += after - before
            change = after / s.weight_scale - weights[at]
            store(weights, at, load(weights, at) + one_unit(s) * change)


@inlined
def add_to_norms(weights: Floats, s: Learner, row: Floats, entries: int, sign: float) -> None:
    squares, sizes = 0.0, 0.0
    for vector in range(weights.shape[1]):
        for entry in range(entries - 1):
            weight = weights[slot_of(row, entry), vector, 0]
            squares, sizes = squares + weight * weight, sizes + abs(weight)
    s.squared_norm += sign * squares
    s.absolute_norm += sign * sizes


@inlined
def watch_for_divergence(s: Learner, target: float, steepest: float) -> None:
    s.largest_target = max(s.largest_target, abs(target) if s.regression else 1.0)
    s.wild_rows = s.wild_rows + 1.0 if steepest > WILD * max(s.largest_target, 1.0) else 0.0
    if steepest == math.inf or s.wild_rows > (PATIENCE if s.schedule >= OPTIMAL else 0):
        s.status = DIVERGED
