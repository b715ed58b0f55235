"""The five arrays that the row step works in. The first four are all that it remembers.

weights[slot, vector, lane]
    One vector for a regression or two classes, else one for each class. Under an L1 penalty,
    eight more numbers follow the lanes: the penalty that each has paid. A model that only
    predicts may have a single lane.
stats[slot, field]
    The optimiser's state for each *sparse feature*: a category, a word, a missing-value flag, a
    number of a sparse model, or the intercept.
scaler[field, column]
    The same for the numeric columns, laid out so that eight columns make one vector.
learner[0]
    One record: the settings, as numbers, and the counters.
row[field, entry]
    The row at hand: its numeric columns in the order of their names, then its sparse features.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stream_sgd.data.values import MOST_CLASSES
from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.kernel.auto.rates import LANE_RATES

Learner: TypeAlias = Any  # One record of the type LEARNER.

INTERCEPT = 0  # Its slot.


class Slots(NamedTuple):
    """Where weights lie: the intercept, the numeric columns, their missing-value flags, tokens."""

    columns: int

    @property
    def numbers(self) -> slice:
        return slice(1, 1 + self.columns)

    @property
    def flags(self) -> slice:
        return slice(1 + self.columns, self.first_token)

    @property
    def first_token(self) -> int:
        return 1 + 2 * self.columns


PAID = WIDTH  # Where, after a weight's lanes, its paid L1 penalty starts.

# Σz², a sparse number's usual size, the row in which the feature was last seen, and the sum of z²
# times the count of rows since the visit before.
STATS_FIELDS = "squares", "size", "last_seen", "absences"
SEEN, SIZE, LAST_SEEN, ABSENCES = range(len(STATS_FIELDS))

# Two sets of moments, each a count, a mean and a sum of squared deviations; and what follows.
SCALER_FIELDS = (
    *("count", "mean", "deviance", "late_count", "late_mean", "late_deviance"),
    *("sd", "per_sd", "squares", "rank", "limit"),
)
COUNT, MEAN, DEVIANCE, LATE_COUNT, LATE_MEAN, LATE_DEVIANCE = range(6)
SD, PER_SD, SQUARES, RANK, LIMIT = range(6, len(SCALER_FIELDS))
Z_LIMIT = 10.0  # For a column whose LIMIT is 0.
MOST_WHITENED = 64

# Fields of `row`. The encoder gives each sparse feature a SLOT, FACTORS and, in a sparse model, a
# VALUE. NUMBERS (NaN past the last column) and STANDARD (the same columns' Z) are written as whole
# vectors, because a processor stalls when it reads a vector that was written in parts.
SLOT, VALUE, FACTORS, Z, FADING, SHAPED = range(6)  # By entry.
NUMBERS, STANDARD, BY_RANK, WHITENED = range(6, 10)  # By column, and by rank.
MARGINS, OUTPUT = range(10, 12)  # By vector and lane, and by class.
DIRECTIONS = 12  # By entry and lane, so it takes up the last WIDTH fields.
ROW_FIELDS = DIRECTIONS + WIDTH
ENTRY_FIELDS = FACTORS + 1

# An interaction is multiplied by the z of up to two numeric columns. FACTORS holds their numbers,
# counted from 1, as two digits in this base.
FACTOR_BASE = 1 << 20

OK, TOO_LARGE, DIVERGED = range(3)  # The status of the last step.

# What the step does with a labelled row. A stream's is LEARNING. The steady model is FITTING: its
# scaler, targets and vote are given. SCORING only adds each lane's loss to `lane_loss`.
LEARNING, FITTING, SCORING = range(3)

# Fields of `learner` that follow from the settings and the other arrays, and so are not saved.
DERIVED = [
    *((name, "i8") for name in ("loss", "schedule", "regression", "scale", "sparse")),
    *((name, "i8") for name in ("interactions", "balanced", "classes", "status", "mode")),
    *((name, "f8") for name in ("eta0", "power_t", "epsilon", "alpha", "l1", "l2", "average_from")),
    ("intercept_rate", "f8"),  # Relative to the other weights'; 0 for no intercept.
    ("numbers", "i8"),  # Numeric columns.
    ("first_flag", "i8"),
    ("first_token", "i8"),
    ("slots", "i8"),  # Those in use; the arrays have room for more.
    ("unranked", "i8"),  # Whether this row has a value for a column with no RANK.
    ("ranked_columns", "u8", (MOST_WHITENED,)),  # The reverse of RANK.
    ("class_weights", "f8", (MOST_CLASSES,)),
]

# Fields that are learnt: each one's shape, and how `merge` joins it over a cluster's shards.
_SQUARE, _LANES = (MOST_WHITENED, MOST_WHITENED), (WIDTH,)
LEARNT = {
    # The matrices and the lanes come first, where they start on cache lines.
    "correlations": (_SQUARE, "whitening"),
    "inverse": (_SQUARE, "whitening"),
    "vote": (_LANES, "mean"),  # The model is the sum of its lanes, each times its vote.
    "mean_vote": (_LANES, "mean"),
    "correction": (_LANES, "mean"),
    "lane_loss": (_LANES, "mean"),
    "quick_loss": (_LANES, "mean"),
    "lane_steps": (_LANES, "gains"),
    "rows": ((), "gains"),
    "warm": ((), "largest"),  # Began with another model's weights.
    # For `auto`.
    "ranked": ((), "whitening"),
    "samples": ((), "whitening"),
    "invert_at": ((), "whitening"),
    "votes": ((), "gains"),
    "disagreement": ((), "mean"),
    "weight_sum": ((), "gains"),
    "error_sum": ((), "mean"),
    "error_rows": ((), "mean"),
    "varied_rows": ((), "gains"),
    "last_excess": ((), "last"),
    "largest_error": ((), "largest"),
    "tail_mean": ((), "mean"),
    "low_target": ((), "last"),
    "high_target": ((), "last"),
    # For the classic schedules.
    "rate_factor": ((), "last"),
    "weight_scale": ((), "last"),  # Each shard has folded it into its weights by then.
    "scale_sum": ((), "last"),
    "l1_owed": ((), "gains"),
    "largest_target": ((), "largest"),
    "wild_rows": ((), "last"),
    # For the rule that ends training. The norms are those of lane 0, less the intercept.
    "sums_objective": ((), "largest"),
    "objective": ((), "gains"),
    "objective_rows": ((), "gains"),
    "squared_norm": ((), "last"),
    "absolute_norm": ((), "last"),
    # For balanced class weights.
    "class_counts": ((MOST_CLASSES,), "gains"),
}
LEARNER = np.dtype(
    [
        *((name, "f8", _LANES) for name in LANE_RATES),
        *((name, "f8", shape) for name, (shape, _) in LEARNT.items()),
        *DERIVED,
    ]
)


class Encoded(NamedTuple):
    """Some rows, as the kernel takes them."""

    numbers: Floats
    offsets: Integers
    sparse: Floats  # Row i has the sparse features `sparse[:, offsets[i]:offsets[i + 1]]`.

    def rows(self, start: int, stop: int) -> "Encoded":
        return Encoded(self.numbers[start:stop], self.offsets[start : stop + 1], self.sparse)
