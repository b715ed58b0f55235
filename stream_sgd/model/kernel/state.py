"""The five arrays that the row step works in. The first four are all that a model remembers.

weights[slot, vector, lane]
    One vector for a regression or two classes, else one for each class. Under an L1 penalty,
    eight more numbers follow the lanes: the penalty that each has paid.
tallies[slot, field]
    What is known of each mark: a category, a missing-value flag, a sparse number, the intercept.
scaler[field, column]
    The same for the numeric columns, laid out so that eight columns make one vector.
learner[0]
    One record: the settings, as numbers, and the counters.
row[field, entry]
    The row at hand: its numeric columns in the order of their names, then its marks.

With n numeric columns, slot 0 is the intercept, slots 1 to n are the columns, the next n are their
missing-value flags, and the vocabulary has the rest.
"""

from typing import Any, TypeAlias

import numpy as np

from stream_sgd.model.kernel.lanes import WIDTH
from stream_sgd.values import MOST_CLASSES

Learner: TypeAlias = Any  # One record of the type LEARNER.

INTERCEPT = 0
PAID = WIDTH  # Where, after a weight's lanes, its paid L1 penalty starts.

# Fields of `tallies`: Σz², a sparse number's usual size, the row in which it was last seen, and the
# sum of z² times the rows that each visit came after.
TALLY_FIELDS = 4
MARK_SQUARES, MARK_SIZE, MARK_LAST, MARK_ABSENCES = range(TALLY_FIELDS)

# Fields of `scaler`. Each set of moments is a count, a mean and a sum of squared deviations.
SCALER_FIELDS = 10
COUNT, MEAN, DEVIANCE, LATE_COUNT, LATE_MEAN, LATE_DEVIANCE = range(6)
SD, PER_SD, SQUARES, RANK = range(6, SCALER_FIELDS)
MOST_WHITENED = 64

# Fields of `row`. An encoder gives each mark a SLOT, FACTORS and, if the model is sparse, a VALUE.
# NUMBERS, which is NaN past the last column, and STANDARD, which is the same columns' Z, are
# written as whole vectors. To read one that was written in parts, a processor would stall.
SLOT, VALUE, FACTORS, Z, FADING, SHAPED = range(6)  # By entry.
NUMBERS, STANDARD, BY_RANK, WHITENED = range(6, 10)  # By column, and by rank.
MARGINS, OUTPUT = range(10, 12)  # By vector and lane, and by class.
DIRECTIONS = 12  # By entry and lane, so it runs on through the fields that are left.
ROW_FIELDS = DIRECTIONS + WIDTH
MARK_FIELDS = FACTORS + 1

# An interaction's mark is multiplied by the z of up to two numeric columns. FACTORS holds their
# numbers, counted from 1, as two digits in this base.
FACTOR_BASE = 1 << 20

# What the last step came to.
OK, TOO_LARGE, DIVERGED = range(3)

SETTINGS = [
    ("loss", "i8"),
    ("schedule", "i8"),
    ("regression", "i8"),
    ("scale", "i8"),
    ("sparse", "i8"),
    ("interactions", "i8"),
    ("balanced", "i8"),
    ("intercept_rate", "f8"),  # Relative to the other weights'; 0 for no intercept.
    ("eta0", "f8"),
    ("power_t", "f8"),
    ("epsilon", "f8"),
    ("alpha", "f8"),
    ("l1", "f8"),
    ("l2", "f8"),
    ("average_from", "f8"),
    ("numbers", "i8"),  # Numeric columns.
    ("classes", "i8"),
    ("slots", "i8"),  # Those in use; the arrays have room for more.
    ("status", "i8"),
    ("unranked", "i8"),  # Whether this row has a value for a column with no RANK.
    ("ranked_columns", "u8", (MOST_WHITENED,)),  # The reverse of RANK.
    ("class_weights", "f8", (MOST_CLASSES,)),
]
# The matrices and the lanes come first, where they start on cache lines.
MEMORY = [
    ("correlations", "f8", (MOST_WHITENED, MOST_WHITENED)),
    ("inverse", "f8", (MOST_WHITENED, MOST_WHITENED)),
    ("vote", "f8", (WIDTH,)),  # The model is the sum of its lanes, each times its vote.
    ("correction", "f8", (WIDTH,)),
    ("lane_loss", "f8", (WIDTH,)),
    ("quick_loss", "f8", (WIDTH,)),
    ("lane_steps", "f8", (WIDTH,)),
    ("rows", "f8"),
    ("warm", "f8"),  # Began with another model's weights.
    # For `auto`.
    ("ranked", "f8"),
    ("samples", "f8"),
    ("invert_at", "f8"),
    ("disagreement", "f8"),
    ("weight_sum", "f8"),
    ("error_sum", "f8"),
    ("error_rows", "f8"),
    ("varied_rows", "f8"),
    ("last_excess", "f8"),
    ("low_target", "f8"),
    ("high_target", "f8"),
    # For the classic schedules.
    ("rate_factor", "f8"),
    ("weight_scale", "f8"),
    ("scale_sum", "f8"),
    ("l1_owed", "f8"),
    ("largest_target", "f8"),
    ("wild_rows", "f8"),
    # For the rule that ends training. The norms are those of lane 0, less the intercept.
    ("sums_objective", "f8"),
    ("objective", "f8"),
    ("objective_rows", "f8"),
    ("squared_norm", "f8"),
    ("absolute_norm", "f8"),
    # For balanced class weights.
    ("class_counts", "f8", (MOST_CLASSES,)),
]
LEARNER = np.dtype([*MEMORY, *SETTINGS])
