"""`learning_rate: auto`: SGD with eight step sizes side by side, and a vote by recent loss.

Feature j's step in a lane is cⱼ = fading/sqrt(1 + Σzⱼ²) + fixed. The step is implicit,

    wⱼ -= g/(1 + h·q)·cⱼ·zⱼ,  with q = Σ cⱼzⱼ²,

for a loss of slope g and stiffness h, so no lane can overshoot. docs/learner.md has the reasons.
"""

import math

from stream_sgd.compiled import inlined
from stream_sgd.model.kernel.lanes import (
    WIDTH,
    Lanes,
    exp,
    lane,
    lanes,
    least,
    load,
    log,
    maximum,
    store,
    total,
)
from stream_sgd.model.kernel.linear import move, signed_target, truncate
from stream_sgd.model.kernel.losses import (
    BRIER,
    LOG_LOSS,
    SQUARED_ERROR,
    logistic_stiffness,
    loss_and_slope,
    residual_loss,
)
from stream_sgd.model.kernel.state import INTERCEPT, MARGINS, PAID, RATE, SLOT, Learner, Z
from stream_sgd.values import Floats

# Lanes 1 to 3 converge. Lanes 4 to 6 keep moving, and so follow drift. Lane 7 follows each
# category's level, and lane 8 the overall level.
NUMBER_FADING = (0.02, 0.06, 0.2, 0.1, 0.3, 2.0, 0.1, 0.05)
NUMBER_FIXED = (0.0, 0.0, 0.0, 0.001, 0.01, 0.1, 0.0, 0.0)
MARK_FADING = (0.06, 0.2, 0.6, 0.3, 1.0, 6.0, 0.3, 0.1)
MARK_FIXED = (0.0, 0.0, 0.0, 0.003, 0.03, 0.3, 10.0, 0.0)
INTERCEPT_FIXED = (0.0, 0.0, 0.0, 0.05, 1.0, 0.3, 0.0, 30.0)

DISCOUNT = 0.99
LOGISTIC_GAIN = 4.0  # The sigmoid's slope is 1/4; this gives its steps the size of a regression's.

HOLD_FROM, HOLD_RMSES = 8.0, 30.0
START_REVIEW, FALSE_START = 24.0, 100.0


@inlined
def auto_step(
    weights: Floats, s: Learner, row: Floats, entries: int, target: float, weight: float
) -> None:
    temperature = 1.0
    if s.regression:
        target = tame_target(weights, s, row, target, weight)
        temperature = s.error_sum / s.error_rows
    intercept_fading = lanes(NUMBER_FADING) * s.intercept_rate
    intercept_fixed = lanes(INTERCEPT_FIXED) * s.intercept_rate
    last = entries - 1
    q = (
        reach(row, 0, s.numbers, lanes(NUMBER_FADING), lanes(NUMBER_FIXED))
        + reach(row, s.numbers, last, lanes(MARK_FADING), lanes(MARK_FIXED))
        + reach(row, last, entries, intercept_fading, intercept_fixed)
    )
    gain = gain_of_loss(s)
    softmax = uses_softmax(s)
    loss, stiffness = softmax_slopes(s, row, int(target)) if softmax else (lanes(0.0), lanes(0.0))
    for vector in range(weights.shape[1]):
        slope = load(row, (MARGINS, vector * WIDTH))
        if not softmax:
            own_loss, slope, stiffness = loss_and_slope(s, slope, signed_target(s, target, vector))
            loss += own_loss
        damping = gain / (1.0 + (gain * weight) * stiffness * q)
        push = slope * damping * -weight
        move(
            weights,
            row,
            0,
            s.numbers,
            vector,
            push * lanes(NUMBER_FADING),
            push * lanes(NUMBER_FIXED),
        )
        move(
            weights,
            row,
            s.numbers,
            last,
            vector,
            push * lanes(MARK_FADING),
            push * lanes(MARK_FIXED),
        )
        move(weights, row, last, entries, vector, push * intercept_fading, push * intercept_fixed)
        if s.l1 > 0.0 or s.l2 > 0.0:
            penalise(weights, s, row, last, vector, damping)
    if s.sums_objective:
        s.objective += total(load(s.vote, (0,)) * loss)
    vote(s, loss * (weight if s.loss == LOG_LOSS else weight * gain), temperature)


@inlined
def uses_softmax(s: Learner) -> bool:
    return bool(s.loss == LOG_LOSS and s.classes > 2)


@inlined
def reach(row: Floats, start: int, stop: int, fading: Lanes, fixed: Lanes) -> Lanes:
    """Σ cⱼzⱼ² over some entries: how far a unit step moves this row's own margin."""
    rated, plain = 0.0, 0.0
    for entry in range(start, stop):
        square = row[Z, entry] * row[Z, entry]
        rated += square * row[RATE, entry]
        plain += square
    return fading * rated + fixed * plain


@inlined
def gain_of_loss(s: Learner) -> float:
    """A factor that gives this loss's slopes the size of the errors in the margin."""
    if s.loss == LOG_LOSS:
        return LOGISTIC_GAIN
    if s.loss == BRIER:
        return LOGISTIC_GAIN**2
    if s.loss <= SQUARED_ERROR:
        return 1.0
    error = max(recent_rmse(s) if s.regression else 1.0, 2.0 * s.epsilon)
    stiffness: float = lane(residual_loss(s.loss, lanes(error), s.epsilon)[2], 0)
    return 1.0 / stiffness if stiffness > 0.0 else 1.0


@inlined
def softmax_slopes(s: Learner, row: Floats, target: int) -> tuple[Lanes, Lanes]:
    """Replace each class's margins by its slopes; return the loss and the stiffness."""
    own = top = load(row, (MARGINS, target * WIDTH))
    for c in range(s.classes):
        top = maximum(top, load(row, (MARGINS, c * WIDTH)))
    mass = lanes(0.0)
    for c in range(s.classes):
        share = exp(load(row, (MARGINS, c * WIDTH)) - top)
        store(row, (MARGINS, c * WIDTH), share)
        mass += share
    per_mass = 1.0 / mass
    for c in range(s.classes):
        at = (MARGINS, c * WIDTH)
        store(row, at, load(row, at) * per_mass - (1.0 if c == target else 0.0))
    miss = 0.0 - load(row, (MARGINS, target * WIDTH))
    return log(mass) + (top - own), logistic_stiffness(miss)


@inlined
def vote(s: Learner, loss: Lanes, temperature: float) -> None:
    """Give each lane a share in proportion to exp(-recent loss/temperature)."""
    recent = DISCOUNT * load(s.lane_loss, (0,)) + loss
    store(s.lane_loss, (0,), recent)
    if temperature > 0.0:
        shares = exp((least(recent) - recent) / temperature)
        store(s.vote, (0,), shares / total(shares))


@inlined
def penalise(
    weights: Floats, s: Learner, row: Floats, entries: int, vector: int, damping: Lanes
) -> None:
    """Charge the row's features for all the rows that have passed, whether they were in them."""
    steps = load(s.lane_steps, (0,)) + damping / weights.shape[1]
    store(s.lane_steps, (0,), steps)
    for entry in range(entries):
        if row[Z, entry] == 0.0:
            continue
        number, rate, slot = entry < s.numbers, row[RATE, entry], int(row[SLOT, entry])
        fading = lanes(NUMBER_FADING if number else MARK_FADING) * rate
        fixed = lanes(NUMBER_FIXED if number else MARK_FIXED)
        steps_between = steps * (rate * row[Z, entry]) ** 2  # Its share of Σz², as steps.
        weight = load(weights, (slot, vector, 0)) / (1.0 + s.l2 * (fading + fixed) * steps_between)
        if s.l1 > 0.0:
            # A step that fades as 1/sqrt(t) sums to twice its last value times t.
            owed, paid = s.l1 * steps * (2.0 * fading + fixed), load(weights, (slot, vector, PAID))
            truncated = truncate(weight, owed, paid)
            store(weights, (slot, vector, PAID), paid + (truncated - weight))
            weight = truncated
        store(weights, (slot, vector, 0), weight)


@inlined
def recent_rmse(s: Learner) -> float:
    return math.sqrt(s.error_sum / s.error_rows) if s.error_sum > 0.0 else 0.0


@inlined
def tame_target(weights: Floats, s: Learner, row: Floats, target: float, weight: float) -> float:
    """The target to learn: a lone wild one is held near the prediction; a second is believed."""
    if s.intercept_rate > 0.0 and not s.warm and (s.rows == 0 or is_false_start(s, target)):
        start_at(weights, s, row, target)
    prediction: float = total(load(s.vote, (0,)) * load(row, (MARGINS, 0)))
    error, limit = target - prediction, HOLD_RMSES * recent_rmse(s)
    wild = s.varied_rows >= HOLD_FROM and 0.0 < limit < abs(error)
    confirmed = wild and 0.5 < error / s.last_excess < 2.0
    s.last_excess = error if wild else 0.0
    if wild and not confirmed:
        error = math.copysign(limit, error)
        target = prediction + error
    s.error_sum = DISCOUNT * s.error_sum + weight * error * error
    s.error_rows = DISCOUNT * s.error_rows + weight
    s.varied_rows += s.error_sum > 0.0
    return target


@inlined
def is_false_start(s: Learner, target: float) -> bool:
    """Whether the first targets, which nothing held, dwarf the spread of those that followed."""
    if s.varied_rows <= HOLD_FROM:
        s.low_target = s.high_target = target
    elif s.varied_rows <= START_REVIEW:
        s.low_target, s.high_target = min(s.low_target, target), max(s.high_target, target)
    spread = s.high_target - s.low_target
    return bool(s.varied_rows == START_REVIEW and 0.0 < FALSE_START * spread < recent_rmse(s))


@inlined
def start_at(weights: Floats, s: Learner, row: Floats, target: float) -> None:
    """Become the model that predicts `target` for every row."""
    for slot in range(s.slots):
        for part in range(0, weights.shape[2], WIDTH):
            store(weights, (slot, 0, part), lanes(0.0))
    store(weights, (INTERCEPT, 0, 0), lanes(target))
    store(row, (MARGINS, 0), lanes(target))
    store(s.lane_loss, (0,), lanes(0.0))
    store(s.vote, (0,), lanes(1.0 / WIDTH))
    s.error_sum = s.error_rows = s.varied_rows = 0.0
