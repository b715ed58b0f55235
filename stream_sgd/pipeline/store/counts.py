"""How many rows a run has read, and what became of them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stream_sgd.checkpoint.parts import Part, kept, merged, summed
from stream_sgd.data.batch import BadRow, Batch
from stream_sgd.read.bad_rows import WINDOW

OUTCOMES = "read", "learned", "unlabelled", "rejected", "held_out"
MOST_REASONS = 50

# The parts of a reason that quote a row, and what stands for each when rejects are counted.
_PARTICULARS = {
    re.compile(r'(?<=: )".*" |^".*" ', re.DOTALL): "a value ",
    re.compile(r"^\d+ fields where \d+"): "more or fewer fields than",
    re.compile(r"(?<=JSON object):.*", re.DOTALL): "",
}


def _counts_added(own: dict[str, int], shards: Sequence[dict[str, int]]) -> dict[str, int]:
    for reason, count in (item for shard in shards for item in shard.items()):
        reason = reason if reason in own or len(own) < MOST_REASONS else "others"
        own[reason] = own.get(reason, 0) + count
    return own


@dataclass(eq=False)
class Counts(Part):
    read: int = merged(summed)
    learned: int = merged(summed)
    unlabelled: int = merged(summed)
    rejected: int = merged(summed)
    held_out: int = merged(summed)
    source_rows: int = merged(summed)  # Rows read, less those of labels.path.
    reasons: dict[str, int] = merged(_counts_added, dict)
    recent_bad: list[int] = kept(list)  # Those that count toward `max_bad_rows`.

    @property
    def label_rows(self) -> int:
        return self.read - self.source_rows

    def add(self, batch: Batch) -> None:
        is_learnt = ~np.isnan(batch.targets)
        is_learnt[list(batch.bad)] = False
        self.learned += (learned := int(np.count_nonzero(is_learnt)))
        self.unlabelled += len(batch) - learned - len(batch.bad)
        self.add_rejects(batch.bad.values())
        self.read += len(batch)

    def add_rejects(self, rows: Collection[BadRow]) -> None:
        """By their reasons, less the values in them, which a report must not show."""
        self.rejected += len(rows)
        _counts_added(self.reasons, [Counter(_without_values(bad.reason) for bad in rows)])

    def note_recent_bad(self, batch: Batch) -> None:
        """Call this before `add`."""
        numbers = [*self.recent_bad, *(self.read + row for row in batch.bad)]
        self.recent_bad = [n for n in numbers if n > self.read + len(batch) - WINDOW]


def _without_values(reason: str) -> str:
    for pattern, words in _PARTICULARS.items():
        reason = pattern.sub(words, reason)
    return reason
