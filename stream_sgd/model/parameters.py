"""The kernel's arrays: making them, growing them, and handing them to a checkpoint."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.values import Task
from stream_sgd.errors import DivergedError, LimitError, UsageError
from stream_sgd.jit.compile import specialised
from stream_sgd.jit.memory import aligned_zeros, enlarged, whole_vectors
from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import (
    BY_RANK,
    COUNT,
    DERIVED,
    DEVIANCE,
    INTERCEPT,
    LEARNER,
    LEARNT,
    MOST_WHITENED,
    NUMBERS,
    PER_SD,
    RANK,
    ROW_FIELDS,
    SCALER_FIELDS,
    SD,
    SEEN,
    SIZE,
    SLOT,
    SQUARES,
    STATS_FIELDS,
    Encoded,
    Slots,
)
from stream_sgd.model.kernel.auto.rates import LANE_RATES
from stream_sgd.model.kernel.losses import LOG_LOSS
from stream_sgd.model.kernel.step import add_up_lanes, row_step, row_steps
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.settings import LOSSES, SCHEDULES
from stream_sgd.model.steady.pools import learn_and_offer
from stream_sgd.model.steady.sample import Sample

MOST_WEIGHTS = 1 << 25  # Slots times classes: 2 GB.
SPARSE_INTERCEPT_RATE = 0.01  # As in scikit-learn: the intercept is in far more rows than the rest.

RowStep = Callable[[int, float, float], float]  # Its sparse features' count, target and weight.

DIVERGED_ADVICE = (
    "the steps are too large for these rows. "
    "Lower eta0, keep scale on, or use learning_rate auto, which cannot diverge."
)


def derive_spread(scaler: Floats) -> None:
    """Set SD and PER_SD from the moments."""
    scaler[SD] = np.sqrt(scaler[DEVIANCE] / np.maximum(scaler[COUNT], 1))
    scaler[PER_SD] = np.divide(1, scaler[SD], out=np.zeros_like(scaler[SD]), where=scaler[SD] > 0)


class Parameters:
    """All that the row step works in. `kernel.arrays` describes the arrays."""

    def __init__(self, settings: dict[str, Any], task: Task, interactions: bool) -> None:
        self.learner = aligned_zeros(LEARNER.itemsize // 8).view(LEARNER)
        self.record = self.learner[0]
        self.is_auto = settings["learning_rate"] == "auto"
        l1_share = {"l1": 1.0, "elasticnet": settings["l1_ratio"]}.get(settings["penalty"], 0.0)
        strength = settings["alpha"] if settings["penalty"] else 0.0
        intercept_rate = SPARSE_INTERCEPT_RATE if settings["sparse"] and not self.is_auto else 1.0
        for name, value in {
            **{key: settings[key] for key in ("scale", "sparse", "eta0", "power_t", "epsilon")},
            "loss": LOSSES.index(settings["loss"]),
            "schedule": SCHEDULES.index(settings["learning_rate"]),
            "regression": task == "regression",
            "interactions": interactions,
            "balanced": settings["class_weight"] == "balanced",
            "intercept_rate": intercept_rate * settings["fit_intercept"],
            "alpha": settings["alpha"],
            "l1": strength * l1_share,
            "l2": strength * (1 - l1_share),
            "average_from": settings["average"] or math.inf,
            "slots": 1,
            "first_token": 1,
            **LANE_RATES,
            "vote": 1 / WIDTH if self.is_auto else np.eye(WIDTH)[0],
            "rate_factor": 1.0,
            "weight_scale": 1.0,
        }.items():
            self.record[name] = value
        self.numbers, self.slots = 0, Slots(0)
        self.weights = aligned_zeros(1, 1, 2 * WIDTH if self.record["l1"] else WIDTH)
        self.stats = aligned_zeros(1, len(STATS_FIELDS))
        self.scaler = aligned_zeros(len(SCALER_FIELDS), 0)
        self.row = aligned_zeros(ROW_FIELDS, 0)
        self.is_frozen = False
        self.empty_sample(settings["sample_rows"])
        self.fit_row(0)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Any, Floats]:
        return self.weights, self.stats, self.scaler, self.learner, self.row

    @property
    def rows_ever(self) -> int:
        """The rows learnt, with those of a model that this one was warm-started from."""
        return int(self.stats[INTERCEPT, SEEN])

    def fit_row(self, sparse: int) -> None:
        """Make `row` wide enough for this many sparse features, and every flag."""
        entries, margins = 2 * self.numbers + sparse + 1, WIDTH * self.weights.shape[1]
        width = max(entries, margins, MOST_WHITENED) + WIDTH
        if width > self.row.shape[1]:
            self.row = enlarged(self.row, ROW_FIELDS, whole_vectors(width * 3 // 2))
            self._unbind()

    def fit_vocabulary(self, size: int, most: int) -> None:
        """Make room for `size` slots of vocabulary, of `most` that there may ever be."""
        slots = self.slots.first_token + size
        if slots > len(self.weights):
            room = self.slots.first_token + min(2 * size, most)
            self._resize(slots, self.weights.shape[1], room)
        self.record["slots"] = slots

    def add_numbers(self, keys: Sequence[str], with_new: Sequence[str]) -> None:
        """Go from the numeric columns with some `keys` to those and more. Both are in order."""
        if len(keys) == len(with_new):
            return
        places = [bisect(keys, key) for key in sorted(set(with_new) - set(keys))]
        at, used = np.array(places), self.record["slots"]
        new_slots = np.concatenate([self.slots.numbers.start + at, self.slots.flags.start + at])
        self._check_size(used + len(new_slots), self.weights.shape[1])
        weights = np.insert(self.weights[:used], new_slots, 0.0, axis=0)
        stats = np.insert(self.stats[:used], new_slots, 0.0, axis=0)
        self.sample.add_numbers(places)
        self.adopt(weights, stats, np.insert(self.scaler[:, : self.numbers], at, 0.0, axis=1))

    def add_class(self, class_weight: float) -> None:
        """From the third class on, each class has a vector of its own."""
        known = int(self.record["classes"])
        if known >= 2:
            self._resize(int(self.record["slots"]), known + 1, len(self.weights))
        if known == 2:
            # A softmax of -m/2 and m/2 is the sigmoid of m; one-vs-all would have learnt -m and m.
            is_softmax = self.is_auto and self.record["loss"] == LOG_LOSS
            self.weights[:, 1] = self.weights[:, 0] * (0.5 if is_softmax else 1.0)
            self.weights[:, 0] = 0.0 - self.weights[:, 1]  # Unused slots stay +0.0.
        self.record["class_weights"][known] = class_weight
        self.record["classes"] = known + 1
        self.fit_row(0)

    def divergence(self) -> DivergedError:
        rows = int(self.record["rows"])
        return DivergedError(f"The model diverged at row {rows:,}: {DIVERGED_ADVICE}")

    def renumber_classes(self, numbers: Integers) -> None:
        """Give class c the number `numbers[c]`."""
        order, counts = np.argsort(numbers), self.record["class_counts"]
        counts[: len(order)] = counts[order]
        if len(order) > 2:
            self.weights[:] = self.weights[:, order]
        elif len(order) == 2 and order[0] == 1:
            self.weights *= -1

    def class_weights(self) -> Floats:
        """By class, as they now stand."""
        if self.record["regression"]:
            return np.ones(2)
        counts = self.record["class_counts"]
        weights: Floats = self.record["class_weights"].copy()
        return counts.sum() / np.maximum(counts, 1) if self.record["balanced"] else weights

    def check_room(self, classes: int) -> None:
        """Raise if so many classes would take too many weights."""
        self._check_size(int(self.record["slots"]), classes if classes > 2 else 1)

    def voted_weights(self, slots: int, vote: str = "vote") -> Floats:
        """The one linear model that the lanes add up to, as weights[slot, vector]."""
        if self.weights.shape[2] == 1:
            return self.weights[:slots, :, 0].copy()
        voted = np.empty((slots, self.weights.shape[1]))
        add_up_lanes(self.weights, self.record[vote].copy(), voted)
        return voted

    def voted(self, vote: str) -> "Parameters":
        """A frozen copy with a single lane, under the "vote" or the "mean_vote"."""
        weights = self.voted_weights(self.record["slots"], vote)[:, :, np.newaxis]
        stats = self.stats[: len(weights), : SIZE + 1].copy()
        return self.like(weights, stats, self.scaler[:, : self.numbers])

    def list_ranks(self) -> None:
        """Call this whenever the scaler's ranks or columns have been changed from outside."""
        ranks = self.scaler[RANK].astype(np.intp)
        self.record["ranked_columns"][ranks[ranks > 0] - 1] = np.flatnonzero(ranks)

    def begin_objective(self) -> None:
        """Have the kernel sum the objective from here on, from the weights' exact norms."""
        penalised = self.weights[1 : self.record["slots"], :, 0]
        self.record["squared_norm"] = math.fsum(np.square(penalised[penalised != 0]))
        self.record["absolute_norm"] = math.fsum(np.abs(penalised[penalised != 0]))
        self.record["sums_objective"], self.record["objective"] = True, 0.0
        self.record["objective_rows"] = 0.0

    def snapshot(self) -> Tree:
        used = self.record["slots"]
        if not np.isfinite(self.weights[:used].sum()):
            raise DivergedError(f"The weights are no longer finite: {DIVERGED_ADVICE}")
        return {
            "weights": self.weights[:used],
            "stats": dict(zip(STATS_FIELDS, self.stats[:used].T, strict=False)),
            "scaler": dict(zip(SCALER_FIELDS, self.scaler[:, : self.numbers], strict=True)),
            "learner": {name: np.array(self.record[name]) for name in LEARNT},
            "sample": self.sample.snapshot() if self.sample.is_on else None,
            "is_frozen": self.is_frozen,
        }

    def restore(self, saved: Tree) -> None:
        stats = np.column_stack(
            [saved["stats"][name] for name in STATS_FIELDS if name in saved["stats"]]
        )
        self.adopt(
            saved["weights"], stats, np.array([saved["scaler"][name] for name in SCALER_FIELDS])
        )
        for name, value in saved["learner"].items():
            self.record[name] = value
        self.is_frozen = saved.get("is_frozen", False)
        self._restore_sample(saved.get("sample"))

    def like(self, weights: Floats, stats: Floats, scaler: Floats) -> "Parameters":
        """Frozen ones with the same settings and classes, these arrays, and no sample.

        A single lane is never learnt, so its weights and stats are shared, not copied.
        """
        other = copy(self)
        other.learner = aligned_zeros(LEARNER.itemsize // 8).view(LEARNER)
        other.record, other.row = other.learner[0], self.row[:, :0]
        for name in *LANE_RATES, *(name for name, *_ in DERIVED):
            other.record[name] = self.record[name]
        other.record["vote"][0], other.record["rows"] = 1.0, self.record["rows"]
        other.sample, other.is_frozen = Sample(other.learner, 0), True
        other.adopt(weights, stats, scaler, shares=weights.shape[2] == 1)
        other._restore_sample(None)
        return other

    def step_through(self, encoded: Encoded, targets: Floats, out: Scored) -> None:
        """Predict each row into `out`, and then learn it unless its target is NaN."""
        self.fit_row(int(np.diff(encoded.offsets).max(initial=0)))
        if row_steps(*self.arrays, *encoded, targets, *out[1:]) < len(targets):
            raise self.divergence()

    def start_from(self, other: "Parameters", answering: "Parameters") -> None:
        """Take over the `other` model's sample, and the weights and scaler that it answers by."""
        voted = answering.voted_weights(other.record["slots"])
        weights = np.zeros((*voted.shape, self.weights.shape[2]))
        weights[:, :, : WIDTH if self.is_auto else 1] = voted[:, :, np.newaxis]
        stats = enlarged(other.stats[: len(voted)], len(voted), len(STATS_FIELDS))
        scaler = answering.scaler[:, : other.numbers].copy()
        scaler[[SQUARES, RANK]] = other.scaler[[SQUARES, RANK], : other.numbers]
        self.adopt(weights, stats, scaler)
        for name in "correlations", "samples", "ranked":
            self.record[name] = other.record[name]
        self.record["warm"] = other.record["rows"] > 0 or other.record["warm"]
        self._restore_sample(other.sample.snapshot() if other.sample.is_on else None)

    def offer(self, encoded: Encoded, scored: Scored) -> None:
        self.sample.add(encoded, scored)
        self._unbind()

    def empty_sample(self, most_rows: int | None) -> None:
        self.sample = Sample(self.learner, most_rows if self.is_auto else 0)
        self._restore_sample(None)
        self._unbind()

    def refuse_if_frozen(self) -> None:
        if self.is_frozen:
            raise UsageError(
                "This model is frozen, as `steady` made it. Go on with the one that it came from, "
                "or save it and name that file as a new model's warm_start."
            )

    def learn_refused(self, sparse: int, target: float, weight: float) -> float:
        """For when `learn` gives NaN with a status of OK."""
        self._unbind()
        return self.sample.add_refused(self.row, sparse, target, weight)

    def _restore_sample(self, saved: Tree | None) -> None:
        if saved and self.sample.is_on:
            self.sample.restore(saved)
        else:
            self.sample.add_numbers([0] * self.numbers)

    def _unbind(self) -> None:
        """`predict` and `learn` take the row in `row`, with no Python in between once bound."""
        self.predict: RowStep = partial(self._bind, "predict")
        self.learn: RowStep = partial(self._bind, "learn")

    def _bind(self, name: str, sparse: int, target: float, weight: float) -> float:
        step: Any = row_step
        arrays: tuple[Any, ...] = self.arrays
        if name == "learn":
            self.refuse_if_frozen()
            if self.sample.is_on:
                step, arrays = learn_and_offer, (*arrays, *self.sample.arrays)
        bound: RowStep = partial(specialised(step, *arrays, 0, 0.0, 0.0), *arrays)
        setattr(self, name, bound)
        return bound(sparse, target, weight)

    def adopt(self, weights: Floats, stats: Floats, scaler: Floats, shares: bool = False) -> None:
        self.record["numbers"] = self.numbers = scaler.shape[1]
        self.slots = Slots(self.numbers)
        self.record["slots"], self.record["first_flag"] = len(weights), self.slots.flags.start
        self.record["first_token"] = self.slots.first_token
        self.weights = weights if shares else enlarged(weights, *weights.shape)
        self.stats = stats if shares else enlarged(stats, *stats.shape)
        self.scaler = enlarged(scaler, len(scaler), whole_vectors(self.numbers))
        self._unbind()
        self.fit_row(0)
        self.row[SLOT, : self.numbers] = np.r_[self.slots.numbers]
        self.row[NUMBERS], self.row[BY_RANK] = np.nan, 0.0
        self.list_ranks()

    def _resize(self, slots: int, vectors: int, room: int) -> None:
        self._check_size(slots, vectors)
        used, room = self.record["slots"], min(room, MOST_WEIGHTS // vectors)
        # A block's new tokens have slots before they have weights, so there is less to copy.
        learnt = np.flatnonzero(self.stats[:used, SEEN]).max(initial=0) + 1
        kept = self.weights[: max(learnt, self.slots.first_token)]
        self.weights = enlarged(kept, room, vectors, self.weights.shape[2])
        self.stats = enlarged(self.stats[:used], room, self.stats.shape[1])
        self._unbind()

    def _check_size(self, slots: int, vectors: int) -> None:
        if slots * vectors > MOST_WEIGHTS:
            raise LimitError(
                f"{slots:,} features times {vectors:,} classes is more than the {MOST_WEIGHTS:,} "
                "weights that a model may have. Lower features.max_categories."
            )
