"""Each loss beside its slope, for all lanes at once. Classes are y = ±1."""

import math

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.simd import Lanes, absolute, clip, exp, lane, lanes, log, maximum, where
from stream_sgd.jit.types import Floats
from stream_sgd.model.kernel.arrays import OUTPUT, Learner
from stream_sgd.model.settings import LOSSES

# In the order of `settings.LOSSES`.
LOG_LOSS, BRIER, HINGE, PERCEPTRON, SQUARED_HINGE, MODIFIED_HUBER = range(6)
SQUARED_ERROR, HUBER, EPSILON_INSENSITIVE, SQUARED_EPSILON_INSENSITIVE = range(6, len(LOSSES))

TINY = 1e-300
TOWARD = (-1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)  # Each of two classes' side of the margin.


@inlined
def loss_and_slope(s: Learner, margin: Lanes, y: float) -> tuple[Lanes, Lanes, Lanes]:
    """The loss, its slope dL/dm, and a curvature h such that a step of slope/h is far enough."""
    if s.loss <= BRIER:
        return logistic_loss(s.loss, margin * y, y)
    if s.loss <= MODIFIED_HUBER:
        return margin_loss(s.loss, margin * y, y)
    return residual_loss(s.loss, margin - y, s.epsilon)


@inlined
def logistic_loss(loss: int, agreement: Lanes, y: float) -> tuple[Lanes, Lanes, Lanes]:
    odds = exp(0.0 - absolute(agreement))
    miss = where(agreement > 0.0, odds, 1.0) / (1.0 + odds)
    if loss == BRIER:
        slope = miss * miss * (1.0 - miss)
        return 0.5 * miss * miss, slope * -y, slope * 0.25
    return log(1.0 + odds) + maximum(0.0 - agreement, 0.0), miss * -y, logistic_curvature(miss)


@inlined
def logistic_curvature(miss: Lanes) -> Lanes:
    """The curvature p(1 - p), with a floor for rows that are far on the wrong side."""
    return miss * maximum(1.0 - miss, 0.1)


@inlined
def margin_loss(loss: int, agreement: Lanes, y: float) -> tuple[Lanes, Lanes, Lanes]:
    short = maximum(1.0 - agreement, 0.0)
    if loss == HINGE:
        value, pull = short, where(agreement <= 1.0, 1.0, 0.0)
    elif loss == PERCEPTRON:
        value, pull = maximum(0.0 - agreement, 0.0), where(agreement <= 0.0, 1.0, 0.0)
    elif loss == SQUARED_HINGE:
        value, pull = short * short, 2.0 * short
    else:
        value = where(agreement >= -1.0, short * short, -4.0 * agreement)
        pull = clip(2.0 * short, 4.0)
    return value, pull * -y, pull / maximum(short, TINY)


@inlined
def residual_loss(loss: int, residual: Lanes, epsilon: float) -> tuple[Lanes, Lanes, Lanes]:
    inside = clip(residual, epsilon)
    outside = residual - inside
    if loss == SQUARED_ERROR:
        value, slope = 0.5 * residual * residual, residual
    elif loss == HUBER:
        value, slope = inside * (0.5 * inside + outside), inside
    elif loss == EPSILON_INSENSITIVE:
        value, slope = absolute(outside), outside / maximum(absolute(outside), TINY)
    else:
        value, slope = outside * outside, 2.0 * outside
    return value, slope, absolute(slope) / maximum(absolute(residual), TINY)


@inlined
def to_probabilities(s: Learner, row: Floats, softmax: bool, best: int) -> None:
    """Turn the classes' margins in `row[OUTPUT]` into probabilities, if the loss has any."""
    if s.loss <= BRIER and s.classes == 2:  # Branch-free: the sign is unpredictable.
        margins = lanes(TOWARD) * row[OUTPUT, 1]
        odds = exp(0.0 - absolute(margins))
        shares = where(margins > 0.0, 1.0, odds) / (1.0 + odds)
        row[OUTPUT, 0], row[OUTPUT, 1] = lane(shares, 0), lane(shares, 1)
    elif s.loss <= BRIER or s.loss == MODIFIED_HUBER:
        top, mass = row[OUTPUT, best], 0.0
        for c in range(s.classes):
            margin = row[OUTPUT, c]
            if s.loss == MODIFIED_HUBER:
                share = (min(max(margin, -1.0), 1.0) + 1.0) / 2.0
            else:
                share = math.exp(margin - top) if softmax else 1.0 / (1.0 + math.exp(-margin))
            row[OUTPUT, c] = share
            mass += share
        for c in range(s.classes):
            row[OUTPUT, c] = row[OUTPUT, c] / mass if mass > 0.0 else 1.0 / s.classes
