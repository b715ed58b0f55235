"""Merging the parameters of shards, which all began as one model and learnt different rows.

Each weight becomes the mean of the shards' own, weighted by how much of that feature each shard
saw. So a rare category keeps what the one shard that met it has learnt.
"""

from typing import Any

import numpy as np

from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import (
    ABSENCES,
    COUNT,
    DEVIANCE,
    INTERCEPT,
    LEARNT,
    MEAN,
    PER_SD,
    RANK,
    SD,
    SEEN,
    SIZE,
    SQUARES,
)
from stream_sgd.model.parameters import Parameters, derive_spread


def merge_parameters(
    parameters: Parameters,
    shards: list[Parameters],
    tokens: list[Integers],
    classes: list[Integers],
) -> None:
    """The shards have the same columns and classes by now, but each numbers them in its own way."""
    slots = [parameters.slots.first_token + numbers for numbers in tokens]
    parameters.sample.merge([shard.sample for shard in shards], slots, classes)
    for shard, numbers in zip(shards, classes, strict=True):
        shard.renumber_classes(numbers)
    base_squares = _squares(parameters)
    most_ranked = max(shards, key=lambda shard: np.count_nonzero(shard.scaler[RANK]))
    _merge_scalers(parameters, shards)
    parameters.scaler[RANK] = most_ranked.scaler[RANK]
    parameters.list_ranks()
    _merge_weights(parameters, base_squares, shards, tokens)
    record = parameters.record
    for name, (_, rule) in LEARNT.items():
        values = np.array([shard.record[name] for shard in shards])
        record[name] = {
            "gains": values.sum(axis=0) - (len(shards) - 1) * record[name],
            "mean": values.mean(axis=0),
            "largest": values.max(axis=0),
            "last": values[-1],
            "whitening": most_ranked.record[name],
        }[rule]
    if not parameters.is_auto:
        record["vote"] = np.eye(WIDTH)[0]


def _squares(parameters: Parameters) -> Floats:
    """How much has been seen of each slot: for a number its count, for a sparse feature its Σz²."""
    squares: Floats = parameters.stats[: parameters.record["slots"], SEEN].copy()
    squares[parameters.slots.numbers] = parameters.scaler[COUNT, : parameters.numbers]
    return squares


def _merge_scalers(parameters: Parameters, shards: list[Parameters]) -> None:
    """The sum of the shards' moments, less all but one of their copies of the start."""
    base, extra = parameters.scaler.copy(), len(shards) - 1
    stacked = np.array([shard.scaler for shard in shards])
    # Moments about a common point add up. One near the means loses no digits.
    centre = stacked[stacked[:, COUNT].argmax(axis=0), MEAN, np.arange(base.shape[1])]

    def added(part: Any) -> Floats:
        total: Floats = sum(part(scaler) for scaler in stacked) - extra * part(base)
        return total

    count = added(lambda s: s[COUNT])
    shift = added(lambda s: s[COUNT] * (s[MEAN] - centre)) / np.maximum(count, 1)
    deviance = added(lambda s: s[DEVIANCE] + s[COUNT] * (s[MEAN] - centre) ** 2) - count * shift**2
    merged = parameters.scaler
    is_sound = (stacked[:, COUNT] >= base[COUNT]).all(axis=0) & (deviance >= 0)
    # A shard's scaler may have dropped its early rows, and then it no longer includes the start.
    moments = np.where(is_sound, [count, centre + shift, deviance], stacked[-1, :3])
    merged[:], merged[:3], merged[SQUARES] = stacked[0], moments, added(lambda s: s[SQUARES])
    derive_spread(merged)


def _under_scaler(shard: Parameters, merged: Parameters) -> Floats:
    """A shard's weights, such that they give its margins from the merged scaler's z."""
    count = shard.numbers
    weights: Floats = shard.weights[: shard.record["slots"]]
    weights[:, :, :WIDTH] *= shard.record["weight_scale"]
    shard.record["weight_scale"] = 1.0
    if shard.record["scale"]:
        own, new = (p.scaler[:, :count, np.newaxis, np.newaxis] for p in (shard, merged))
        per_unit = weights[shard.slots.numbers, :, :WIDTH] * own[PER_SD]
        shifts = per_unit * (new[MEAN] - own[MEAN])
        weights[shard.slots.numbers, :, :WIDTH] = per_unit * new[SD]
        if shard.record["intercept_rate"]:
            weights[INTERCEPT, :, :WIDTH] += shifts.sum(axis=0)
            is_flagged = shard.stats[shard.slots.flags, SEEN] > 0
            weights[shard.slots.flags, :, :WIDTH][is_flagged] -= shifts[is_flagged]
    return weights


def _merge_weights(
    parameters: Parameters, base_squares: Floats, shards: list[Parameters], tokens: list[Integers]
) -> None:
    used, first = len(base_squares), parameters.slots.first_token
    sums, seen, absences = np.zeros_like(parameters.weights[:used]), np.zeros(used), np.zeros(used)
    for shard, numbers in zip(shards, tokens, strict=True):
        slots = np.concatenate([np.arange(first), first + numbers])
        shares = _squares(shard) - base_squares[slots]
        # A number always counts, as its weight depends on the scaler.
        shares[parameters.slots.numbers] = np.maximum(shares[parameters.slots.numbers], 1e-9)
        touched = np.flatnonzero(shares > 0)
        weights = (
            _under_scaler(shard, parameters)[touched] * shares[touched, np.newaxis, np.newaxis]
        )
        np.add.at(sums, slots[touched], weights)
        np.add.at(seen, slots[touched], shares[touched])
        gained = shard.stats[: len(slots), ABSENCES] - parameters.stats[slots, ABSENCES]
        np.add.at(absences, slots, gained)
        np.maximum.at(parameters.stats[:, SIZE], slots, shard.stats[: len(slots), SIZE])
    parameters.weights[:used, :, :WIDTH] *= parameters.record["weight_scale"]
    touched = np.flatnonzero(seen)
    parameters.weights[touched] = sums[touched] / seen[touched, np.newaxis, np.newaxis]
    seen[parameters.slots.numbers] = 0
    parameters.stats[:used, ABSENCES] += absences
    parameters.stats[:used, SEEN] += seen
