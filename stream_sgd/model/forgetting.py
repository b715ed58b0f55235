"""Takes columns or classes out of a model, and leaves the rest of what it has learnt."""

import re
from collections.abc import Collection

import numpy as np

from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Flags, Integers
from stream_sgd.model.encoding.columns import Columns
from stream_sgd.model.encoding.encoder import Encoder
from stream_sgd.model.kernel.arrays import INTERCEPT, RANK, SEEN
from stream_sgd.model.kernel.losses import LOG_LOSS
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.steady.rewriting import Rewrite


def forget_columns(encoder: Encoder, keys: Collection[str], features: FeatureSettings) -> None:
    """Drop the columns with these keys, and the interactions that `features` no longer lists."""
    old, parameters, vocabulary = encoder.columns, encoder.parameters, encoder.vocabulary
    new = Columns((c for key, c in old.by_key.items() if key not in keys), features, old.sparse)
    names = vocabulary.names(np.arange(vocabulary.named))
    is_gone = ~_kept_tokens(names, old, new) & ~vocabulary.is_retired
    keeps_number = np.array([key not in keys for key in old.numeric_keys], np.bool_)
    gone, slots = np.flatnonzero(is_gone), parameters.slots
    has_pairs = bool(features.interactions)
    encoder.features = features
    if is_gone.any() or keys or has_pairs != bool(parameters.record["interactions"]):
        parameters.sample.rewrite(Rewrite(keeps_number, gone, None, old.sparse or has_pairs))
        parameters.record["interactions"] = has_pairs
        parameters.sample.keep_within_limits()
        alone = slots.first_token + gone[[len(names[token]) == 1 for token in gone]]
        _move_into_intercept(parameters, np.append(np.r_[slots.flags][~keeps_number], alone))
        parameters.weights[slots.first_token + gone] = 0.0
        _drop_numbers(parameters, keeps_number)
        kept = {field.seed for field in new.fields}
        vocabulary.retire(gone, [field for field in old.fields if field.seed not in kept])
        encoder.revision += 1
    encoder.set_columns(new)
    encoder.note_tallies(dict.fromkeys(keys))


def forget_classes(parameters: Parameters, numbers: Integers) -> None:
    """Give class c the number `numbers[c]`, or drop it if that is -1."""
    kept, record, used = np.flatnonzero(numbers >= 0), parameters.record, parameters.record["slots"]
    has_values = bool(record["sparse"] or record["interactions"])
    keeps_number = np.ones(parameters.numbers, np.bool_)
    parameters.sample.rewrite(Rewrite(keeps_number, np.zeros(0, np.int64), numbers, has_values))
    weights = parameters.weights[:used]
    if len(kept) > 2:
        weights = weights[:, kept]
    elif len(kept) == 2:  # The reverse of `Parameters.add_class`.
        is_softmax = parameters.is_auto and record["loss"] == LOG_LOSS
        weights = np.diff(weights[:, kept], axis=1) * (1.0 if is_softmax else 0.5)
    else:
        weights = np.zeros_like(weights[:, :1])
    for name in "class_counts", "class_weights":
        record[name][: len(kept)], record[name][len(kept) :] = record[name][kept], 0.0
    record["classes"] = len(kept)
    parameters.adopt(weights, parameters.stats[:used], parameters.scaler[:, : parameters.numbers])


def _kept_tokens(names: list[list[str]], old: Columns, new: Columns) -> Flags:
    """A token's fields are told by how its name starts."""
    prefixes = {field.prefix for field in old.fields}
    alone = {(field.prefix,) for field in new.fields}
    kept = alone | {(new.fields[f].prefix, new.fields[g].prefix) for f, g in new.pairs}

    def prefix_of(part: str) -> str:
        ends = [len(part), *(mark.end() for mark in re.finditer("[=:]", part))]
        return part[: max((end for end in ends if part[:end] in prefixes), default=0)]

    def is_kept(parts: list[str]) -> bool:
        if (found := tuple(map(prefix_of, parts))) == ("",):  # A sparse model's number.
            return new.features.allows(parts[0], "numeric")
        return found in kept

    return np.array(list(map(is_kept, names)), np.bool_)


def _move_into_intercept(parameters: Parameters, slots: Integers) -> None:
    """Keep what some sparse features add to an average row."""
    if parameters.record["intercept_rate"]:
        shares = parameters.stats[slots, SEEN] / max(parameters.rows_ever, 1)
        weights = parameters.weights[slots, :, :WIDTH] * shares[:, np.newaxis, np.newaxis]
        parameters.weights[INTERCEPT, :, :WIDTH] += weights.sum(axis=0)


def _drop_numbers(parameters: Parameters, is_kept: Flags) -> None:
    record, slots = parameters.record, parameters.slots
    scaler = parameters.scaler[:, : parameters.numbers][:, is_kept]
    is_ranked = scaler[RANK] > 0
    ranks = np.sort(scaler[RANK, is_ranked]).astype(np.intp) - 1
    correlations = record["correlations"][np.ix_(ranks, ranks)]
    record["correlations"] = record["inverse"] = record["invert_at"] = 0.0
    record["correlations"][: len(ranks), : len(ranks)], record["ranked"] = correlations, len(ranks)
    scaler[RANK, is_ranked] = np.searchsorted(ranks, scaler[RANK, is_ranked] - 1) + 1
    gone = np.r_[slots.numbers, slots.flags][~np.tile(is_kept, 2)]
    weights, stats = (
        np.delete(a[: record["slots"]], gone, 0) for a in (parameters.weights, parameters.stats)
    )
    parameters.adopt(weights, stats, scaler)
