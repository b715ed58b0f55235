"""How `auto` weighs its lanes: shares by recent loss, and a correction that is itself learnt.

The shares are positive, so they can only blend the lanes. The correction sums to 0, so it can also
let one lane's error cancel another's. Either way the vote is one linear model.
"""

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.simd import WIDTH, Lanes, exp, lane, lanes, least, load, store, total
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import MARGINS, OUTPUT, Learner
from stream_sgd.model.kernel.auto.targets import DISCOUNT, recent_mse
from stream_sgd.model.kernel.linear import signed_target
from stream_sgd.model.kernel.losses import LOG_LOSS, loss_and_slope

QUICK_DISCOUNT, QUICK_WEIGHT = 0.5, 7.0  # The last few rows count extra.
CLASS_TEMPERATURE, REGRESSION_TEMPERATURE = 3.0, 30.0  # The second is in mean squared errors.
CORRECTION_RATE, CORRECTION_DISCOUNT, CAUTION = 0.5, 0.99, 7.0
MEAN_VOTE_MEMORY = 0.25  # Of the rows so far.


@inlined
def correct(
    s: Learner, row: Floats, vectors: int, target: float, gain: float, weight: float
) -> None:
    """A normalised gradient step on the vote's own loss, with the lanes' margins as features."""
    gradient, size = lanes(0.0), 0.0
    for vector in range(vectors):
        margins = load(row, (MARGINS, vector * WIDTH))
        slope = gain * slope_of_vote(s, row, margins, vector, target)
        deviations = margins - total(margins) / WIDTH
        gradient += deviations * slope
        size += total(deviations * deviations) + CAUTION * slope * slope
    s.disagreement = CORRECTION_DISCOUNT * s.disagreement + weight * size
    if size > 0.0:
        rate = CORRECTION_RATE * weight / s.disagreement
        correction = load(s.correction, (0,)) - gradient * rate
        # Rounding must not leave a sum, which a large intercept would multiply.
        store(s.correction, (0,), correction - total(correction) / WIDTH)


@inlined
def slope_of_vote(s: Learner, row: Floats, margins: Lanes, vector: int, target: float) -> float:
    if s.loss == LOG_LOSS:  # The probabilities are at hand. Of two classes, take the first's.
        slope: float = row[OUTPUT, vector] - (1.0 if target == vector else 0.0)
        return slope if s.classes > 2 else -slope
    margin = lanes(total(load(s.vote, (0,)) * margins))
    return float(lane(loss_and_slope(s, margin, signed_target(s, target, vector))[1], 0))


@inlined
def vote(s: Learner, loss: Lanes) -> None:
    """Give each lane a share in proportion to exp(-recent loss/temperature)."""
    slow = DISCOUNT * load(s.lane_loss, (0,)) + loss
    quick = QUICK_DISCOUNT * load(s.quick_loss, (0,)) + loss
    store(s.lane_loss, (0,), slow)
    store(s.quick_loss, (0,), quick)
    temperature = REGRESSION_TEMPERATURE * recent_mse(s) if s.regression else CLASS_TEMPERATURE
    if temperature > 0.0:
        recent = slow + QUICK_WEIGHT * quick
        shares = exp((least(recent) - recent) * (1.0 / temperature))
        store(s.vote, (0,), shares / total(shares) + load(s.correction, (0,)))
    s.votes += 1.0
    mean, share = load(s.mean_vote, (0,)), min(1.0 / (MEAN_VOTE_MEMORY * s.votes), 1.0)
    store(s.mean_vote, (0,), mean + (load(s.vote, (0,)) - mean) * share)
