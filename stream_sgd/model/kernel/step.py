"""The kernel's entry points: one row, a loop over many, and reading out the weights."""

import math
from typing import Any

from stream_sgd.jit.compile import between, compiled, compiled_for_one_row, inlined
from stream_sgd.jit.intrinsics import prefetch
from stream_sgd.jit.simd import WIDTH, load, load_some, store, total
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import (
    ENTRY_FIELDS,
    MARGINS,
    NUMBERS,
    OK,
    OUTPUT,
    SCORING,
    SLOT,
    Learner,
)
from stream_sgd.model.kernel.auto.lanes import auto_step, lane_losses, uses_softmax
from stream_sgd.model.kernel.classic import AUTO, classic_step
from stream_sgd.model.kernel.linear import lane_margins, slot_of
from stream_sgd.model.kernel.losses import to_probabilities
from stream_sgd.model.kernel.scaler import observe, standardise


@compiled_for_one_row
def row_step(
    weights: Floats,
    stats: Floats,
    scaler: Floats,
    learner: Any,
    row: Floats,
    sparse: int,
    target: float,
    weight: float,
) -> float:
    """Predict the row in `row`, and then learn it, unless `target` is NaN.

    It has `sparse` sparse features. Returns the prediction: a value, or a class's number with
    every class's score in `row[OUTPUT]`.
    NaN means trouble, which `learner` names in its status.
    """
    s = learner[0]
    s.status = OK
    entries = standardise(stats, scaler, s, row, sparse)
    if s.status != OK:
        return math.nan

    best = 0
    for vector in range(weights.shape[1]):
        margins = lane_margins(weights, row, entries, vector)
        store(row, (MARGINS, vector * WIDTH), margins)
        row[OUTPUT, vector] = total(load(s.vote, (0,)) * margins)
        if vector and row[OUTPUT, vector] > row[OUTPUT, best]:
            best = vector
    prediction: float = row[OUTPUT, 0]
    if not s.regression:
        if s.classes <= 2:  # The one vector points from the first class to the second.
            row[OUTPUT, 0], row[OUTPUT, 1] = -prediction, prediction
            best = int((prediction > 0.0) & (s.classes == 2))
        to_probabilities(s, row, s.schedule == AUTO and uses_softmax(s), best)
        prediction = best

    if s.mode == SCORING:
        loss = lane_losses(s, row, weights.shape[1], target) * weight
        store(s.lane_loss, (0,), load(s.lane_loss, (0,)) + loss)
    elif not math.isnan(target):
        observe(stats, scaler, s, row, entries)
        class_weight = weigh_class(s, target)
        if s.schedule == AUTO:
            auto_step(weights, stats, scaler, s, row, entries, target, weight * class_weight)
        else:
            classic_step(weights, s, row, entries, target, weight, class_weight)
        s.rows += 1.0
        s.objective_rows += 1.0
    return prediction if s.status == OK else math.nan


@inlined
def weigh_class(s: Learner, target: float) -> float:
    """The weight of this row's class, counting the row. Balanced is n/(classes·count)."""
    if s.regression:
        return 1.0
    s.class_counts[int(target)] += 1.0
    weight: float = s.class_weights[int(target)]
    if s.balanced:
        weight = (s.rows + 1.0) / (s.classes * s.class_counts[int(target)])
    return weight


@compiled
def row_steps(
    weights: Floats,
    stats: Floats,
    scaler: Floats,
    learner: Any,
    row: Floats,
    numbers: Floats,
    offsets: Integers,
    sparse: Floats,
    targets: Floats,
    row_weights: Floats,
    predictions: Floats,
    scores: Floats,
) -> int:
    """Take each row through `row_step`, and return how many went well.

    Row i has the numeric columns `numbers[i]` and the sparse features
    `sparse[:, offsets[i]:offsets[i + 1]]`.
    """
    s, columns = learner[0], numbers.shape[1]
    fields = ENTRY_FIELDS if s.sparse or s.interactions else SLOT + 1  # Those that the step reads.
    for i in range(len(targets)):
        for j in range(0, columns, WIDTH):
            store(row, (NUMBERS, j), load_some(numbers, (i, j), columns - j))
        first, count = offsets[i], offsets[i + 1] - offsets[i]
        for field in range(fields):
            for k in range(0, count, WIDTH):
                store(row, (field, columns + k), load_some(sparse, (field, first + k), count - k))
        for k in between(first + count, offsets[min(i + 2, len(targets))]):  # The next row's.
            prefetch(weights, (slot_of(sparse, k), 0, 0))
            prefetch(stats, (slot_of(sparse, k), 0))
        predictions[i] = row_step(
            weights, stats, scaler, learner, row, count, targets[i], row_weights[i]
        )
        if s.status != OK:
            return i
        for c in range(s.classes):
            scores[i, c] = row[OUTPUT, c]
    return len(targets)


@compiled
def add_up_lanes(weights: Floats, shares: Floats, voted: Floats) -> None:
    vote = load(shares, (0,))
    for slot in range(len(voted)):
        for vector in range(voted.shape[1]):
            voted[slot, vector] = total(vote * load(weights, (slot, vector, 0)))
