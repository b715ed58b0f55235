"""Models that went on from one model over different rows, made one again.

Each weight becomes the mean of the shards' own, weighted by how much of that feature each shard
saw. So a rare category keeps what the one shard that met it has learnt.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_sgd.errors import StreamSGDError, quoted
from stream_sgd.model.estimator import Estimator
from stream_sgd.model.kernel import state
from stream_sgd.model.kernel.lanes import WIDTH
from stream_sgd.model.kernel.state import (
    COUNT,
    DEVIANCE,
    MARK_ABSENCES,
    MARK_SIZE,
    MARK_SQUARES,
    MEAN,
    PER_SD,
    SD,
    SQUARES,
)
from stream_sgd.model.memory import Memory
from stream_sgd.model.metrics import Scoreboard
from stream_sgd.model.tallies import ABSOLUTE_ERROR, SQUARED_ERROR, ClassTally, Scored
from stream_sgd.values import Floats, Integers, label_key

# Of the learner's record: what adds up over shards, and what is averaged. The rest is one shard's.
SUMMED = ("rows", "weight_sum", "lane_steps", "l1_owed", "varied_rows")
AVERAGED = (
    "lane_loss",
    "quick_loss",
    "vote",
    "correction",
    "disagreement",
    "error_sum",
    "error_rows",
)


def merge_models(model: Estimator, shards: Sequence[Estimator]) -> None:
    """Make `model`, which every shard began as, the merge of them. The shards are used up."""
    memory, encoder = model.parts
    for shard in shards:
        _check_kinds(model, shard)
        encoder.add_columns(
            {n: k for n, k in shard.column_kinds.items() if n not in model.column_kinds}
        )
        model.add_classes(shard.labels)
    words = [encoder.vocabulary.take_words(shard.parts[1].vocabulary) for shard in shards]
    memory.fit_vocabulary(encoder.vocabulary.size, encoder.vocabulary.size)
    novelty = [shard.parts[1].vocabulary.novelty() for shard in shards]
    before = encoder.vocabulary.novelty()
    encoder.vocabulary.set_novelty(
        {
            seed: old + sum(own.get(seed, 0) - old for own in novelty)
            for seed in set().union(*novelty)
            for old in [before.get(seed, 0)]
        }
    )
    for shard in shards:  # From here on, all have the same numeric columns and the same classes.
        shard.parts[1].add_columns(
            {n: k for n, k in model.column_kinds.items() if n not in shard.column_kinds}
        )
        shard.add_classes(model.labels)
        _sort_classes(shard.parts[0], class_numbers(shard.labels, model.labels))

    memories = [shard.parts[0] for shard in shards]
    base_squares = _squares(memory)
    _merge_scalers(memory, memories)
    _merge_weights(memory, base_squares, memories, words)
    _merge_records(memory, memories)


def class_numbers(labels: Sequence[Any], among: Sequence[Any]) -> Integers:
    numbers = {label_key(label): number for number, label in enumerate(among)}
    return np.array([numbers[label_key(label)] for label in labels], np.int64)


def _check_kinds(model: Estimator, shard: Estimator) -> None:
    kinds = model.column_kinds
    for name, kind in shard.column_kinds.items():
        if kinds.get(name, kind) != kind:
            raise StreamSGDError(
                f"Column {quoted(name)} is {kinds[name]} in one shard and {kind} in another. "
                "List it under its kind in `features`."
            )


def _sort_classes(memory: Memory, numbers: Integers) -> None:
    order, counts = np.argsort(numbers), memory.record["class_counts"]
    counts[: len(order)] = counts[order]
    if len(order) > 2:
        memory.weights[:] = memory.weights[:, order]
    elif len(order) == 2 and order[0] == 1:
        memory.weights *= -1


def _squares(memory: Memory) -> Floats:
    """How much has been seen of each slot: for a number its count, for a mark its Σz²."""
    squares: Floats = memory.tallies[: memory.record["slots"], MARK_SQUARES].copy()
    squares[1 : 1 + memory.numbers] = memory.scaler[COUNT, : memory.numbers]
    return squares


def _merge_scalers(memory: Memory, shards: list[Memory]) -> None:
    """The sum of the shards' moments, less all but one of their copies of the start."""
    base, extra = memory.scaler.copy(), len(shards) - 1
    stacked = np.array([shard.scaler for shard in shards])
    # Moments about a common point add up. One near the means loses no digits.
    centre = np.take_along_axis(stacked[:, MEAN], stacked[:, COUNT].argmax(axis=0)[np.newaxis], 0)[
        0
    ]

    def added(part: Any) -> Floats:
        total: Floats = sum(part(scaler) for scaler in stacked) - extra * part(base)
        return total

    count = added(lambda s: s[COUNT])
    shift = added(lambda s: s[COUNT] * (s[MEAN] - centre)) / np.maximum(count, 1)
    deviance = added(lambda s: s[DEVIANCE] + s[COUNT] * (s[MEAN] - centre) ** 2) - count * shift**2
    merged, is_sound = (
        memory.scaler,
        (stacked[:, COUNT] >= base[COUNT]).all(axis=0) & (deviance >= 0),
    )
    # A shard may have dropped a flattened start, and then there is nothing common to take off.
    moments = np.where(is_sound, [count, centre + shift, deviance], stacked[-1, :3])
    merged[:], merged[:3], merged[SQUARES] = stacked[0], moments, added(lambda s: s[SQUARES])
    merged[SD] = np.sqrt(merged[DEVIANCE] / np.maximum(merged[COUNT], 1))
    merged[PER_SD] = np.divide(1, merged[SD], out=np.zeros_like(merged[SD]), where=merged[SD] > 0)
    merged[state.RANK] = max((shard.scaler[state.RANK] for shard in shards), key=np.count_nonzero)
    memory.list_ranks()


def _under_scaler(shard: Memory, merged: Memory) -> Floats:
    """A shard's weights, such that they give its margins from the merged scaler's z."""
    count = shard.numbers
    weights: Floats = shard.weights[: shard.record["slots"]]
    weights[:, :, :WIDTH] *= shard.record["weight_scale"]
    if shard.record["scale"]:
        own, new = (memory.scaler[:, :count, np.newaxis, np.newaxis] for memory in (shard, merged))
        per_unit = weights[1 : 1 + count, :, :WIDTH] * own[PER_SD]
        shifts = per_unit * (new[MEAN] - own[MEAN])
        weights[1 : 1 + count, :, :WIDTH] = per_unit * new[SD]
        if shard.record["intercept_rate"]:
            weights[state.INTERCEPT, :, :WIDTH] += shifts.sum(axis=0)
            is_flagged = shard.tallies[1 + count : 1 + 2 * count, MARK_SQUARES] > 0
            weights[1 + count : 1 + 2 * count, :, :WIDTH][is_flagged] -= shifts[is_flagged]
    return weights


def _merge_weights(
    memory: Memory, base_squares: Floats, shards: list[Memory], words: list[Integers]
) -> None:
    used, first = len(base_squares), memory.first_word_slot
    sums, seen, absences = np.zeros_like(memory.weights[:used]), np.zeros(used), np.zeros(used)
    for shard, numbers in zip(shards, words, strict=True):
        slots = np.concatenate([np.arange(first), first + numbers])
        shares = _squares(shard) - base_squares[slots]
        # A number always counts, as its weight depends on the scaler.
        shares[1 : 1 + memory.numbers] = np.maximum(shares[1 : 1 + memory.numbers], 1e-9)
        touched = np.flatnonzero(shares > 0)
        weights = _under_scaler(shard, memory)[touched] * shares[touched, np.newaxis, np.newaxis]
        np.add.at(sums, slots[touched], weights)
        np.add.at(seen, slots[touched], shares[touched])
        gained = shard.tallies[: len(slots), MARK_ABSENCES] - memory.tallies[slots, MARK_ABSENCES]
        np.add.at(absences, slots, gained)
        np.maximum.at(memory.tallies[:, MARK_SIZE], slots, shard.tallies[: len(slots), MARK_SIZE])
    memory.weights[:used, :, :WIDTH] *= memory.record["weight_scale"]
    touched = np.flatnonzero(seen)
    memory.weights[touched] = sums[touched] / seen[touched, np.newaxis, np.newaxis]
    seen[1 : 1 + memory.numbers] = 0
    memory.tallies[:used, MARK_ABSENCES] += absences
    memory.tallies[:used, MARK_SQUARES] += seen


def _merge_records(memory: Memory, shards: list[Memory]) -> None:
    record = memory.record
    most_ranked = max(shards, key=lambda shard: np.count_nonzero(shard.scaler[state.RANK]))
    for name, *_ in state.MEMORY:
        values = np.array([shard.record[name] for shard in shards])
        if name in (*SUMMED, "class_counts"):
            record[name] = values.sum(axis=0) - (len(shards) - 1) * record[name]
        else:
            record[name] = values.mean(axis=0) if name in AVERAGED else most_ranked.record[name]
    record["weight_scale"] = 1.0
    if not memory.is_auto:
        record["vote"] = np.eye(WIDTH)[0]


def merge_scoreboards(
    board: Scoreboard, shards: Sequence[tuple[Scoreboard, Integers]], classes: int
) -> None:
    """Add scoreboards that began as `board.for_shard()`, each with its classes' numbers here."""
    start = board.for_shard()
    for shard, numbers in shards:
        if isinstance(board.overall, ClassTally):
            for name in "overall", "baseline":
                _add_classes(getattr(board, name), getattr(shard, name), numbers, classes, 1)
            _add_classes(board.baseline, start.baseline, np.arange(classes), classes, -1)
        else:
            _add_errors(board.overall.sums, shard.overall.sums)
            errors = [SQUARED_ERROR, ABSOLUTE_ERROR]
            board.baseline.sums[:SQUARED_ERROR] = board.overall.sums[:SQUARED_ERROR]
            board.baseline.sums[errors] += shard.baseline.sums[errors] - start.baseline.sums[errors]
        board.rows += shard.rows
        board.remember(_renumbered(shard.recent_rows(), numbers, classes))
        board.add_point()


def _add_errors(sums: Floats, other: Floats) -> None:
    """Chan's formula for the targets' spread."""
    (weight, mean), (other_weight, other_mean) = sums[:2], other[:2]
    share = other_weight / (weight + other_weight) if other_weight else 0.0
    sums += other
    sums[1] = mean + share * (other_mean - mean)
    sums[2] += weight * share * (other_mean - mean) ** 2


def _add_classes(tally: Any, other: Any, numbers: Integers, classes: int, sign: int) -> None:
    tally.make_room(classes)
    numbers = numbers[: len(other.support)]
    tally.sums += sign * other.sums
    tally.support[numbers] += sign * other.support
    tally.confusion[np.ix_(numbers, numbers)] += sign * other.confusion
    tally.odds[numbers[: len(other.odds)]] += sign * other.odds


def _renumbered(rows: Scored, numbers: Integers, classes: int) -> Scored:
    if not classes:
        return rows
    scores, by_old = np.full((len(rows.actual), classes), np.nan), np.append(numbers, np.nan)
    scores[:, numbers[: rows.scores.shape[1]]] = rows.scores
    actual, predictions = (
        by_old[np.nan_to_num(a, nan=-1).astype(np.intp)] for a in (rows.actual, rows.predictions)
    )
    return Scored(actual, rows.weights, predictions, scores)
