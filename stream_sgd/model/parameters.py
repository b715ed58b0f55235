"""The kernel's arrays: making them, growing them, and handing them to a checkpoint."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.values import Task
from stream_sgd.errors import DivergedError, LimitError
from stream_sgd.jit.compile import specialised
from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.arrays import (
    BY_RANK,
    INTERCEPT,
    LEARNER,
    LEARNT,
    MOST_WHITENED,
    NUMBERS,
    RANK,
    ROW_FIELDS,
    SCALER_FIELDS,
    SEEN,
    SLOT,
    STATS_FIELDS,
    Slots,
)
from stream_sgd.model.kernel.auto.rates import LANE_RATES
from stream_sgd.model.kernel.losses import LOG_LOSS
from stream_sgd.model.kernel.step import add_up_lanes, row_step
from stream_sgd.model.settings import LOSSES, SCHEDULES

MOST_WEIGHTS = 1 << 25  # Slots times classes: 2 GB.
SPARSE_INTERCEPT_RATE = 0.01  # As in scikit-learn: the intercept is in far more rows than the rest.
CACHE_LINE = 64

DIVERGED_ADVICE = (
    "the steps are too large for these rows. "
    "Lower eta0, keep scale on, or use learning_rate auto, which cannot diverge."
)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that eight lanes never straddle two."""
    size = math.prod(shape)
    room = np.zeros(size + WIDTH)
    start = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[start : start + size].reshape(shape)


def enlarged(array: Floats, *shape: int) -> Floats:
    """A copy of `array` in the corner of larger zeros."""
    larger = aligned_zeros(*shape)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def whole_vectors(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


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
        self.step: Callable[[int, float, float], float] = self._bind_and_step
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
            self.step = self._bind_and_step

    def fit_vocabulary(self, size: int, most: int) -> None:
        """Make room for `size` slots of vocabulary, of `most` that there may ever be."""
        slots = self.slots.first_token + size
        if slots > len(self.weights):
            room = self.slots.first_token + min(2 * size, most)
            self._resize(slots, self.weights.shape[1], room)
        self.record["slots"] = slots

    def add_numbers(self, places: list[int]) -> None:
        """Add numeric columns, each before the present column at its place."""
        at, used = np.array(places), self.record["slots"]
        new_slots = np.concatenate([self.slots.numbers.start + at, self.slots.flags.start + at])
        self._check_size(used + len(new_slots), self.weights.shape[1])
        weights = np.insert(self.weights[:used], new_slots, 0.0, axis=0)
        stats = np.insert(self.stats[:used], new_slots, 0.0, axis=0)
        self._adopt(weights, stats, np.insert(self.scaler[:, : self.numbers], at, 0.0, axis=1))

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

    def check_room(self, classes: int) -> None:
        """Raise if so many classes would take too many weights."""
        self._check_size(int(self.record["slots"]), classes if classes > 2 else 1)

    def voted_weights(self, slots: int) -> Floats:
        """The one linear model that the lanes add up to, as weights[slot, vector]."""
        voted = np.empty((slots, self.weights.shape[1]))
        add_up_lanes(self.weights, self.learner, voted)
        return voted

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
            "stats": dict(zip(STATS_FIELDS, self.stats[:used].T, strict=True)),
            "scaler": dict(zip(SCALER_FIELDS, self.scaler[:, : self.numbers], strict=True)),
            "learner": {name: np.array(self.record[name]) for name in LEARNT},
        }

    def restore(self, saved: Tree) -> None:
        stats = np.column_stack([saved["stats"][name] for name in STATS_FIELDS])
        self._adopt(
            saved["weights"], stats, np.array([saved["scaler"][name] for name in SCALER_FIELDS])
        )
        for name, value in saved["learner"].items():
            self.record[name] = value

    def start_from(self, other: "Parameters") -> None:
        """Take over the model and scaler that `other` learnt, whatever its settings were."""
        voted = other.voted_weights(other.record["slots"])
        weights = np.zeros((*voted.shape, self.weights.shape[2]))
        weights[:, :, : WIDTH if self.is_auto else 1] = voted[:, :, np.newaxis]
        self._adopt(weights, other.stats[: len(voted)], other.scaler[:, : other.numbers])
        for name in "correlations", "samples", "ranked":
            self.record[name] = other.record[name]
        self.record["warm"] = other.record["rows"] > 0 or other.record["warm"]

    def _bind_and_step(self, sparse: int, target: float, weight: float) -> float:
        """`step` is `row_step` on the arrays as they now are, with no Python in between."""
        self.step = partial(specialised(row_step, *self.arrays, 0, 0.0, 0.0), *self.arrays)
        return self.step(sparse, target, weight)

    def _adopt(self, weights: Floats, stats: Floats, scaler: Floats) -> None:
        self.record["numbers"] = self.numbers = scaler.shape[1]
        self.slots = Slots(self.numbers)
        self.record["slots"], self.record["first_flag"] = len(weights), self.slots.flags.start
        self.weights = enlarged(weights, *weights.shape)
        self.stats = enlarged(stats, *stats.shape)
        self.scaler = enlarged(scaler, len(scaler), whole_vectors(self.numbers))
        self.step = self._bind_and_step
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
        self.stats = enlarged(self.stats[:used], room, len(STATS_FIELDS))
        self.step = self._bind_and_step

    def _check_size(self, slots: int, vectors: int) -> None:
        if slots * vectors > MOST_WEIGHTS:
            raise LimitError(
                f"{slots:,} features times {vectors:,} classes is more than the {MOST_WEIGHTS:,} "
                "weights that a model may have. Lower features.max_categories."
            )
