"""The kernel's arrays: making them, growing them, and handing them to a checkpoint."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stream_sgd.checkpoint import Tree
from stream_sgd.compiled import specialised
from stream_sgd.errors import DivergedError, LimitError
from stream_sgd.model.kernel import losses, state
from stream_sgd.model.kernel.classic import SCHEDULES
from stream_sgd.model.kernel.lanes import WIDTH
from stream_sgd.model.kernel.rows import add_up_lanes, row_step
from stream_sgd.values import Floats, Task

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


class Memory:
    """All that the row step works in. `kernel.state` describes the arrays."""

    def __init__(self, settings: dict[str, Any], task: Task, interactions: bool) -> None:
        self.learner = aligned_zeros(state.LEARNER.itemsize // 8).view(state.LEARNER)
        self.record = self.learner[0]
        self.is_auto = settings["learning_rate"] == "auto"
        l1_share = {"l1": 1.0, "elasticnet": settings["l1_ratio"]}.get(settings["penalty"], 0.0)
        strength = settings["alpha"] if settings["penalty"] else 0.0
        intercept_rate = SPARSE_INTERCEPT_RATE if settings["sparse"] and not self.is_auto else 1.0
        for name, value in {
            **{key: settings[key] for key in ("scale", "sparse", "eta0", "power_t", "epsilon")},
            "loss": losses.NAMES.index(settings["loss"]),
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
            "vote": 1 / WIDTH if self.is_auto else np.eye(WIDTH)[0],
            "rate_factor": 1.0,
            "weight_scale": 1.0,
        }.items():
            self.record[name] = value
        self.numbers = 0
        self.weights = aligned_zeros(1, 1, 2 * WIDTH if self.record["l1"] else WIDTH)
        self.tallies = aligned_zeros(1, state.TALLY_FIELDS)
        self.scaler = aligned_zeros(state.SCALER_FIELDS, 0)
        self.row = aligned_zeros(state.ROW_FIELDS, 0)
        self.step: Callable[[int, float, float], float] = self._bind_and_step
        self.fit_row(0)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Any, Floats]:
        return self.weights, self.tallies, self.scaler, self.learner, self.row

    @property
    def first_word_slot(self) -> int:
        """Where the vocabulary's slots begin."""
        return 1 + 2 * self.numbers

    @property
    def rows_ever(self) -> int:
        """The rows learnt, with those of a model that this one was warm-started from."""
        return int(self.tallies[state.INTERCEPT, state.MARK_SQUARES])

    def fit_row(self, marks: int) -> None:
        """Make `row` wide enough for this many marks, and every flag."""
        entries, margins = 2 * self.numbers + marks + 1, WIDTH * self.weights.shape[1]
        width = max(entries, margins, state.MOST_WHITENED) + WIDTH
        if width > self.row.shape[1]:
            self.row = enlarged(self.row, state.ROW_FIELDS, whole_vectors(width * 3 // 2))
            self.step = self._bind_and_step

    def fit_vocabulary(self, size: int, most: int) -> None:
        """Make room for `size` slots of vocabulary, of `most` that there may ever be."""
        slots = self.first_word_slot + size
        if slots > len(self.weights):
            room = self.first_word_slot + min(2 * size, most)
            self._resize(slots, self.weights.shape[1], room)
        self.record["slots"] = slots

    def add_numbers(self, places: list[int]) -> None:
        """Add numeric columns, each before the present column at its place."""
        at, used = np.array(places), self.record["slots"]
        new_slots = np.concatenate([1 + at, 1 + self.numbers + at])
        self._check_size(used + len(new_slots), self.weights.shape[1])
        weights = np.insert(self.weights[:used], new_slots, 0.0, axis=0)
        tallies = np.insert(self.tallies[:used], new_slots, 0.0, axis=0)
        self._adopt(weights, tallies, np.insert(self.scaler[:, : self.numbers], at, 0.0, axis=1))

    def add_class(self, class_weight: float) -> None:
        """From the third class on, each class has a vector of its own."""
        known = int(self.record["classes"])
        if known >= 2:
            self._resize(int(self.record["slots"]), known + 1, len(self.weights))
        if known == 2:
            # A softmax of -m/2 and m/2 is the sigmoid of m; one-vs-all would have learnt -m and m.
            is_softmax = self.is_auto and self.record["loss"] == losses.LOG_LOSS
            self.weights[:, 1] = self.weights[:, 0] * (0.5 if is_softmax else 1.0)
            self.weights[:, 0] = 0.0 - self.weights[:, 1]  # Unused slots stay +0.0.
        self.record["class_weights"][known] = class_weight
        self.record["classes"] = known + 1
        self.fit_row(0)

    def divergence(self) -> DivergedError:
        rows = int(self.record["rows"])
        return DivergedError(f"The model diverged at row {rows:,}: {DIVERGED_ADVICE}")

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
        ranks = self.scaler[state.RANK].astype(np.intp)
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
            "tallies": self.tallies[:used],
            "scaler": self.scaler[:, : self.numbers],
            "learner": {name: np.array(self.record[name]) for name, *_ in state.MEMORY},
        }

    def restore(self, saved: Tree) -> None:
        self._adopt(saved["weights"], saved["tallies"], saved["scaler"])
        for name, value in saved["learner"].items():
            self.record[name] = value

    def start_from(self, other: "Memory") -> None:
        """Take over the model and scaler that `other` learnt, whatever its settings were."""
        voted = other.voted_weights(other.record["slots"])
        weights = np.zeros((*voted.shape, self.weights.shape[2]))
        weights[:, :, : WIDTH if self.is_auto else 1] = voted[:, :, np.newaxis]
        self._adopt(weights, other.tallies[: len(voted)], other.scaler[:, : other.numbers])
        for name in "correlations", "samples", "ranked":
            self.record[name] = other.record[name]
        self.record["warm"] = other.record["rows"] > 0 or other.record["warm"]

    def _bind_and_step(self, marks: int, target: float, weight: float) -> float:
        """`step` is `row_step` on the arrays as they now are, with no Python in between."""
        self.step = partial(specialised(row_step, *self.arrays, 0, 0.0, 0.0), *self.arrays)
        return self.step(marks, target, weight)

    def _adopt(self, weights: Floats, tallies: Floats, scaler: Floats) -> None:
        self.record["numbers"] = self.numbers = scaler.shape[1]
        self.record["slots"] = len(weights)
        self.weights = enlarged(weights, *weights.shape)
        self.tallies = enlarged(tallies, *tallies.shape)
        self.scaler = enlarged(scaler, len(scaler), whole_vectors(self.numbers))
        self.step = self._bind_and_step
        self.fit_row(0)
        self.row[state.SLOT, : self.numbers] = 1 + np.arange(self.numbers)
        self.row[state.NUMBERS], self.row[state.BY_RANK] = np.nan, 0.0
        self.list_ranks()

    def _resize(self, slots: int, vectors: int, room: int) -> None:
        self._check_size(slots, vectors)
        used, room = self.record["slots"], min(room, MOST_WEIGHTS // vectors)
        # A block's words get slots before its rows are learnt. They are not worth copying.
        learnt = np.flatnonzero(self.tallies[:used, state.MARK_SQUARES]).max(initial=0) + 1
        kept = self.weights[: max(learnt, self.first_word_slot)]
        self.weights = enlarged(kept, room, vectors, self.weights.shape[2])
        self.tallies = enlarged(self.tallies[:used], room, state.TALLY_FIELDS)
        self.step = self._bind_and_step

    def _check_size(self, slots: int, vectors: int) -> None:
        if slots * vectors > MOST_WEIGHTS:
            raise LimitError(
                f"{slots:,} features times {vectors:,} classes is more than the {MOST_WEIGHTS:,} "
                "weights that a model may have. Lower features.max_categories."
            )
