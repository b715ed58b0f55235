"""What `init` makes of an input's first block: its task, and columns that are easily misread."""

import re
from collections import Counter

import numpy as np

from stream_sgd.data import column_groups
from stream_sgd.data.cells import dates
from stream_sgd.data.values import Task, is_missing, label_key, to_category
from stream_sgd.read.block import Block

FEWEST_TO_JUDGE = 20  # A column needs this many values before it can be called an id.
MOST_CODES = 20
UNIX_TIMES = 0.9e9, 2.2e9  # From 1998 to 2039.
SERIAL_DAYS = 30_000, 60_000

_ID_NAME = re.compile(
    r"(?:^|[\W_])(?i:id|uuid|guid|key|index|no|nr)$|[a-z](?:Id|ID)$|^(?i:rownames|unnamed: 0)$"
)
_TIME_NAME = re.compile(
    r"(?i)time|date|epoch|created|updated|(?:^|[\W_])(?:ts|t|at|day|when)(?:$|[\W_])"
)
_MEASURE_NAME = re.compile(r"(?i)year|month|week|day|hour|time|period|step|^age$|^[tx]$")


def task_of(block: Block) -> tuple[Task, str]:
    """The task that the target's values suggest, and why."""
    values, counts = np.unique(block.targets[~np.isnan(block.targets)], return_counts=True)
    if block.labels:
        return "classification", f"the target has {len(values)} labels"
    if len(values) <= 2:
        return "classification", f"the target takes only {len(values)} values"
    # Counts, and scores such as 1 to 5 stars, are rarer at their ends. Classes have no such shape.
    steps, peak = np.diff(counts) / np.sqrt(counts[1:] + counts[:-1]), counts.argmax()
    is_one_hill = (steps[:peak] > -2).all() and (steps[peak:] < 2).all()
    is_amount = is_one_hill and counts.max() > 2 * counts.min()
    if (values % 1 == 0).all() and len(values) <= min(20, counts.sum() / 10) and not is_amount:
        return "classification", f"{len(values)} whole numbers; if they are amounts, use regression"
    return "regression", "the target holds numbers; if they name classes, use classification"


def rarer_class(block: Block) -> str | None:
    """Of two classes."""
    values, counts = np.unique(block.targets[~np.isnan(block.targets)], return_counts=True)
    labels = [block.labels[int(value)] if block.labels else to_category(value) for value in values]
    by_key = Counter[object]()
    for label, count in zip(labels, counts.tolist(), strict=True):
        by_key[label_key(label)] += count
    if len(by_key) != 2 or len(set(by_key.values())) == 1:
        return None
    return min(labels, key=lambda label: by_key[label_key(label)])


def odd_columns(block: Block) -> dict[str, list[str]]:
    """The columns that look like "times", "ids", or "codes" that are small whole numbers."""
    found: dict[str, list[str]] = {"times": [], "ids": [], "codes": []}
    columns = column_groups.columns(block.table) if block.layout.format != "libsvm" else {}
    for name, _, kind, *_ in block.columns.values() if columns else ():
        values = [value for value in columns[name].to_pylist() if not is_missing(value)]
        if len(values) < FEWEST_TO_JUDGE or kind not in ("numeric", "categorical"):
            continue
        is_unique = len(set(values)) >= 0.95 * len(values)
        if kind == "categorical":
            verdict = "times" if all(map(dates.CLOCK.fullmatch, values)) else "ids" * is_unique
        else:
            verdict = _of_numbers(name, np.array(values), is_unique)
        found.get(verdict, []).append(name)
    return found | {"ids": []} if len(found["ids"]) == len(block.columns) else found


def _of_numbers(name: str, numbers: np.ndarray, is_unique: bool) -> str:
    low, high, steps, is_whole = (
        numbers.min(),
        numbers.max(),
        np.diff(numbers),
        not (numbers % 1).any(),
    )
    is_named_id, is_named_time = _ID_NAME.search(name), _TIME_NAME.search(name)
    is_unix = any(
        UNIX_TIMES[0] < low / 10**k and high / 10**k < UNIX_TIMES[1] for k in (0, 3, 6, 9)
    )
    is_day = (SERIAL_DAYS[0] < low and high < SERIAL_DAYS[1]) or (
        19_000_101 <= low <= high <= 21_001_231
    )
    is_running = is_whole and (steps > 0).all() and np.median(steps) == 1
    is_rising = (steps >= 0).all() and low < high and not (is_running or is_named_id)
    if (is_unix and (is_named_time or is_rising)) or (is_day and is_named_time):
        return "times"
    if (is_running and not _MEASURE_NAME.search(name)) or (is_unique and is_named_id):
        return "ids"
    return (
        "codes"
        if is_whole and 2 < len(np.unique(numbers)) <= MOST_CODES and 0 <= low <= high < 100
        else ""
    )
