"""The kernel's doors: one row, a loop of the same over many, and the weights read out."""

import math
from pathlib import Path
from typing import Any

from stream_sgd.compiled import between, compiled, inlined
from stream_sgd.machine import prefetch
from stream_sgd.model.kernel.auto import auto_step, uses_softmax
from stream_sgd.model.kernel.classic import AUTO, classic_step
from stream_sgd.model.kernel.lanes import WIDTH, load, load_some, store, total
from stream_sgd.model.kernel.linear import lane_margins, slot_of
from stream_sgd.model.kernel.losses import to_probabilities
from stream_sgd.model.kernel.scaler import observe, standardise
from stream_sgd.model.kernel.state import (
    MARGINS,
    MARK_FIELDS,
    NUMBERS,
    OK,
    OUTPUT,
    SLOT,
    Learner,
)
from stream_sgd.values import Floats, Integers

KERNEL = sorted(Path(__file__).parent.glob("*.py"))


@compiled(release_gil=False, calls_into=KERNEL)
def row_step(
    weights: Floats,
    tallies: Floats,
    scaler: Floats,
    learner: Any,
    row: Floats,
    marks: int,
    target: float,
    weight: float,
) -> float:
    """Predict the row in `row`, and then learn it, unless `target` is NaN.

    Returns the prediction: a value, or a class's number with every class's score in `row[OUTPUT]`.
    NaN means trouble, which `learner` names in its status.
    """
    s = learner[0]
    s.status = OK
    entries = standardise(tallies, scaler, s, row, marks)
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

    if not math.isnan(target):
        observe(tallies, scaler, s, row, entries)
        class_weight = weigh_class(s, target)
        if s.schedule == AUTO:
            auto_step(weights, tallies, scaler, s, row, entries, target, weight * class_weight)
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


@compiled(calls_into=KERNEL)
def row_steps(
    weights: Floats,
    tallies: Floats,
    scaler: Floats,
    learner: Any,
    row: Floats,
    numbers: Floats,
    offsets: Integers,
    marks: Floats,
    targets: Floats,
    row_weights: Floats,
    predictions: Floats,
    scores: Floats,
) -> int:
    """Take each row through `row_step`, and return how many went well.

    Row i has the numeric columns `numbers[i]` and the marks `marks[:, offsets[i]:offsets[i + 1]]`.
    """
    s, columns = learner[0], numbers.shape[1]
    fields = MARK_FIELDS if s.sparse or s.interactions else SLOT + 1  # Those that the step reads.
    for i in range(len(targets)):
        for j in range(0, columns, WIDTH):
            store(row, (NUMBERS, j), load_some(numbers, (i, j), columns - j))
        first, count = offsets[i], offsets[i + 1] - offsets[i]
        for field in range(fields):
            for mark in range(0, count, WIDTH):
                store(
                    row,
                    (field, columns + mark),
                    load_some(marks, (field, first + mark), count - mark),
                )
        for mark in between(first + count, offsets[min(i + 2, len(targets))]):  # The next row's.
            prefetch(weights, (slot_of(marks, mark), 0, 0))
            prefetch(tallies, (slot_of(marks, mark), 0))
        predictions[i] = row_step(
            weights, tallies, scaler, learner, row, count, targets[i], row_weights[i]
        )
        if s.status != OK:
            return i
        for c in range(s.classes):
            scores[i, c] = row[OUTPUT, c]
    return len(targets)


@compiled(calls_into=KERNEL)
def add_up_lanes(weights: Floats, learner: Any, voted: Floats) -> None:
    for slot in range(len(voted)):
        for vector in range(voted.shape[1]):
            voted[slot, vector] = total(
                load(learner[0].vote, (0,)) * load(weights, (slot, vector, 0))
            )
