"""A regression's targets under `auto`: where to start, and what to make of a wild one."""

import math

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.simd import WIDTH, lanes, load, store
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import INTERCEPT, MARGINS, OUTPUT, Learner

DISCOUNT = 0.9985
HOLD_FROM, HOLD_RMSES = 8.0, 30.0
SAME_JUMP = 0.25  # Two wild errors that differ by less than this share are one jump in the level.
# An error may be this many times the largest before it, which is slowly forgotten, and still count.
TOLERANCE_GROWTH, TOLERANCE_DISCOUNT = 4.0, 0.9999
TAIL_MEMORY = 100_000.0
START_REVIEW, FALSE_START = 24.0, 100.0


@inlined
def recent_mse(s: Learner) -> float:
    mse: float = s.error_sum / s.error_rows if s.error_sum > 0.0 else 0.0
    return mse


@inlined
def tame_target(weights: Floats, s: Learner, row: Floats, target: float, weight: float) -> float:
    """The target to learn. One wild one is held near the prediction; a second moves the level.

    Rare large targets can be the whole point, as with insurance claims. So what is cut off them
    goes into a long-run mean, `tail_mean`, which is added to every target instead.
    """
    has_level = s.intercept_rate > 0.0
    if has_level and not s.warm and (s.rows == 0 or is_false_start(s, target)):
        start_again(weights, s, row)
        move_level(weights, row, target)
    target += s.tail_mean
    error, limit = target - row[OUTPUT, 0], HOLD_RMSES * math.sqrt(recent_mse(s))
    is_wild = s.varied_rows >= HOLD_FROM and 0.0 < limit < abs(error)
    is_jump = is_wild and has_level and abs(error - s.last_excess) < SAME_JUMP * abs(error)
    s.last_excess, tolerated = error if is_wild else 0.0, error
    if is_jump:
        move_level(weights, row, error)
        error = tolerated = s.largest_error = 0.0
    elif is_wild:
        size = min(max(limit, TOLERANCE_GROWTH * s.largest_error), abs(error))
        error, tolerated = math.copysign(limit, error), math.copysign(size, error)
        target = row[OUTPUT, 0] + error
    s.largest_error = max(TOLERANCE_DISCOUNT * s.largest_error, abs(tolerated))
    if has_level and (is_wild or s.tail_mean):
        change = (tolerated - error - s.tail_mean) * min(weight / min(s.rows + 1, TAIL_MEMORY), 1.0)
        move_level(weights, row, change)
        s.tail_mean, target = s.tail_mean + change, target + change
    s.error_sum = DISCOUNT * s.error_sum + weight * error * error
    s.error_rows = DISCOUNT * s.error_rows + weight
    s.varied_rows += s.error_sum > 0.0
    return float(target)


@inlined
def is_false_start(s: Learner, target: float) -> bool:
    """Whether the first targets, which nothing held, dwarf the spread of those that followed."""
    if s.varied_rows <= HOLD_FROM:
        s.low_target = s.high_target = target
    elif s.varied_rows <= START_REVIEW:
        s.low_target, s.high_target = min(s.low_target, target), max(s.high_target, target)
    spread = FALSE_START * (s.high_target - s.low_target)
    return bool(s.varied_rows == START_REVIEW and 0.0 < spread < math.sqrt(recent_mse(s)))


@inlined
def start_again(weights: Floats, s: Learner, row: Floats) -> None:
    """Become the model that predicts 0, with no lane ahead of another."""
    for slot in range(s.slots):
        for part in range(0, weights.shape[2], WIDTH):
            store(weights, (slot, 0, part), lanes(0.0))
    store(row, (MARGINS, 0), lanes(0.0))
    for k in range(WIDTH):
        s.lane_loss[k] = s.quick_loss[k] = s.correction[k] = 0.0
        s.vote[k] = 1.0 / WIDTH
    row[OUTPUT, 0] = s.error_sum = s.error_rows = s.varied_rows = s.disagreement = 0.0
    s.largest_error = s.tail_mean = 0.0


@inlined
def move_level(weights: Floats, row: Floats, change: float) -> None:
    store(weights, (INTERCEPT, 0, 0), load(weights, (INTERCEPT, 0, 0)) + change)
    store(row, (MARGINS, 0), load(row, (MARGINS, 0)) + change)
    row[OUTPUT, 0] += change
