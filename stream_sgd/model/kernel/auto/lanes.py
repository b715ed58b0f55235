"""`learning_rate: auto`: SGD with eight kinds of step side by side, and a vote among them.

In a lane, feature j moves along dⱼ = fading·zⱼ/sqrt(1 + Σzⱼ²) + fixed·zⱼ + shaped·uⱼ. For a number,
u is the whitened row. For a sparse feature, it is z times the usual count of rows between its
visits, over which its level may have wandered. The step is implicit,

    wⱼ -= g/(1 + h·q)·dⱼ,  with q = Σ dⱼzⱼ,

for a loss of slope g and curvature h, so no lane can diverge. docs/learner.md has the reasons.
"""

import math

from stream_sgd.jit.compile import between, inlined
from stream_sgd.jit.simd import (
    WIDTH,
    Lanes,
    exp,
    lane,
    lanes,
    load,
    log,
    maximum,
    sqrt,
    store,
    total,
)
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import (
    ABSENCES,
    DIRECTIONS,
    FADING,
    INTERCEPT,
    LAST_SEEN,
    LEARNING,
    MARGINS,
    PAID,
    SEEN,
    SHAPED,
    SQUARES,
    STANDARD,
    Learner,
    Z,
)
from stream_sgd.model.kernel.auto.targets import recent_mse, tame_target
from stream_sgd.model.kernel.auto.vote import correct, vote
from stream_sgd.model.kernel.auto.whitening import whiten
from stream_sgd.model.kernel.linear import signed_target, slot_of, truncate
from stream_sgd.model.kernel.losses import (
    BRIER,
    LOG_LOSS,
    SQUARED_ERROR,
    logistic_curvature,
    loss_and_slope,
    residual_loss,
)

LONGEST_ABSENCE = 10.0
LOGISTIC_GAIN = 5.0  # The sigmoid is flat, so its slopes are small beside errors in the margin.

Rates = tuple[Lanes, Lanes, Lanes]  # Fading, fixed and shaped.


@inlined
def auto_step(
    weights: Floats,
    stats: Floats,
    scaler: Floats,
    s: Learner,
    row: Floats,
    entries: int,
    target: float,
    weight: float,
) -> None:
    s.weight_sum += weight
    if weight == 0.0:
        return
    weight *= (s.rows + 1.0) / s.weight_sum  # Only relative weights matter, whatever their unit.
    if s.regression and s.mode == LEARNING:
        target = tame_target(weights, s, row, target, weight)
    last, rows = entries - 1, stats[INTERCEPT, SEEN]
    find_parts(stats, scaler, s, row, entries, rows)
    numbers, sparse, level = rates_after(s, rows)
    store(row, (DIRECTIONS, last * WIDTH), level)
    q = set_directions(row, 0, s.numbers, numbers) + set_directions(row, s.numbers, last, sparse)
    q += level

    gain, is_penalised = gain_of_loss(s), s.l1 > 0.0 or s.l2 > 0.0
    if s.mode == LEARNING and not is_penalised:  # A correction would learn to undo a penalty.
        correct(s, row, weights.shape[1], target, gain, weight)
    softmax = uses_softmax(s)
    loss, curvature = softmax_slopes(s, row, int(target)) if softmax else (lanes(0.0), lanes(0.0))
    for vector in range(weights.shape[1]):
        slope = load(row, (MARGINS, vector * WIDTH))
        if not softmax:
            own_loss, slope, curvature = loss_and_slope(s, slope, signed_target(s, target, vector))
            loss += own_loss
        damping = gain * load(s.overshoot, (0,)) / (1.0 + (gain * weight) * curvature * q)
        push = slope * damping * -weight
        for entry in range(entries):
            at, direction = (slot_of(row, entry), vector, 0), load(row, (DIRECTIONS, entry * WIDTH))
            store(weights, at, load(weights, at) + direction * push)
        if is_penalised:
            penalise(weights, stats, s, row, last, vector, damping)
    if s.sums_objective:
        s.objective += total(load(s.vote, (0,)) * loss)
    if s.mode == LEARNING:
        vote(s, loss * (weight if s.loss == LOG_LOSS else weight * gain))


@inlined
def lane_losses(s: Learner, row: Floats, vectors: int, target: float) -> Lanes:
    if uses_softmax(s):
        return softmax_slopes(s, row, int(target))[0]
    loss = lanes(0.0)
    for vector in range(vectors):
        margins = load(row, (MARGINS, vector * WIDTH))
        loss += loss_and_slope(s, margins, signed_target(s, target, vector))[0]
    return loss


@inlined
def uses_softmax(s: Learner) -> bool:
    return bool(s.loss == LOG_LOSS and s.classes > 2)


@inlined
def find_parts(
    stats: Floats, scaler: Floats, s: Learner, row: Floats, entries: int, rows: float
) -> None:
    """Set each entry's FADING and SHAPED: the parts of its direction that the rates multiply."""
    for j in range(0, s.numbers, WIDTH):
        # Until `whiten` replaces it, SHAPED assumes that the columns are uncorrelated.
        set_parts(row, j, load(row, (STANDARD, j)), load(scaler, (SQUARES, j)), lanes(rows))
    if s.scale and (s.ranked or s.unranked):  # Some column has had a value.
        whiten(scaler, s, row, rows)
    for entry in between(s.numbers, entries - 1):
        slot, z = slot_of(row, entry), row[Z, entry]
        absence = min(rows - stats[slot, LAST_SEEN], LONGEST_ABSENCE)
        absences = stats[slot, ABSENCES] + absence * z * z
        row[FADING, entry], row[SHAPED, entry] = stats[slot, SEEN], absences
        stats[slot, LAST_SEEN], stats[slot, ABSENCES] = rows, absences
    for entry in range(s.numbers, entries - 1, WIDTH):
        sums = load(row, (FADING, entry)), load(row, (SHAPED, entry))
        set_parts(row, entry, load(row, (Z, entry)), *sums)


@inlined
def set_parts(row: Floats, entry: int, z: Lanes, squares: Lanes, shape: Lanes) -> None:
    rate = 1.0 / sqrt(1.0 + squares)
    store(row, (FADING, entry), z * rate)
    store(row, (SHAPED, entry), z * rate * rate * shape)


@inlined
def rates_after(s: Learner, rows: float) -> tuple[Rates, Rates, Lanes]:
    """The rates of the numbers and of the sparse features, and the intercept's whole step."""
    fading = 1.0 / math.sqrt(1.0 + rows)
    newton, fixed = load(s.whitened_newton, (0,)), load(s.whitened_fixed, (0,))
    whitened = (newton * fading + load(s.whitened_fading, (0,))) * fading + fixed
    numbers = load(s.number_fading, (0,)), load(s.number_fixed, (0,)), whitened
    sparse = load(s.sparse_fading, (0,)), load(s.sparse_fixed, (0,)), load(s.sparse_absence, (0,))
    level = load(s.level_fading, (0,)) * fading + load(s.level_fixed, (0,))
    return numbers, sparse, level * s.intercept_rate


@inlined
def set_directions(row: Floats, start: int, stop: int, rates: Rates) -> Lanes:
    """Set some entries' d, and return Σ dⱼzⱼ: how far a unit step moves this row's own margin."""
    (fading, fixed, shaped), reach = rates, lanes(0.0)
    for entry in between(start, stop):
        z = row[Z, entry]
        direction = fading * row[FADING, entry] + fixed * z + shaped * row[SHAPED, entry]
        store(row, (DIRECTIONS, entry * WIDTH), direction)
        reach += direction * z
    return reach


@inlined
def gain_of_loss(s: Learner) -> float:
    """A factor that gives this loss's slopes the size of the errors in the margin."""
    if s.loss == LOG_LOSS:
        return LOGISTIC_GAIN
    if s.loss == BRIER:
        return LOGISTIC_GAIN**2
    if s.loss <= SQUARED_ERROR:
        return 1.0
    error = max(math.sqrt(recent_mse(s)) if s.regression else 1.0, 2.0 * s.epsilon)
    curvature: float = lane(residual_loss(s.loss, lanes(error), s.epsilon)[2], 0)
    return 1.0 / curvature if curvature > 0.0 else 1.0


@inlined
def softmax_slopes(s: Learner, row: Floats, target: int) -> tuple[Lanes, Lanes]:
    """Replace each class's margins by its slopes; return the loss and the curvature."""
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
    return log(mass) + (top - own), logistic_curvature(miss)


@inlined
def penalise(
    weights: Floats,
    stats: Floats,
    s: Learner,
    row: Floats,
    entries: int,
    vector: int,
    damping: Lanes,
) -> None:
    """Charge the row's features for all the rows that have passed, whether they were in them."""
    rows = stats[INTERCEPT, SEEN]
    steps = load(s.lane_steps, (0,)) + damping / weights.shape[1]
    store(s.lane_steps, (0,), steps)
    numbers, sparse, _ = rates_after(s, rows)
    for entry in range(entries):
        if row[Z, entry] == 0.0:
            continue
        slot, rate = slot_of(row, entry), row[FADING, entry] / row[Z, entry]
        fading, fixed, shaped = numbers if entry < s.numbers else sparse
        size = fading * rate + fixed + shaped * (rows * rate * rate if entry < s.numbers else 1.0)
        # The feature's share of its Σz², as a count of steps.
        shrinking = s.l2 * size * steps * row[FADING, entry] ** 2
        weight = load(weights, (slot, vector, 0)) / (1.0 + shrinking)
        if s.l1 > 0.0:
            # A step that fades as 1/sqrt(t) sums to twice its last value times t.
            owed, paid = s.l1 * steps * 2.0 * size, load(weights, (slot, vector, PAID))
            truncated = truncate(weight, owed, paid)
            store(weights, (slot, vector, PAID), paid + (truncated - weight))
            weight = truncated
        store(weights, (slot, vector, 0), weight)
