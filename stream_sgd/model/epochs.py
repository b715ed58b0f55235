"""Several passes over the same rows: their order and when to stop, for `fit` and for `training`.

The rows to learn are put in a random order once and cut into shelves that fit in memory. Each
shuffled epoch takes the shelves in a new order, and each shelf's rows in a new order.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stream_sgd import arrow
from stream_sgd.features import Kind
from stream_sgd.model.estimator import Estimator, Lessons
from stream_sgd.model.metrics import Tally, new_tally
from stream_sgd.model.settings import Training
from stream_sgd.model.split import Split, split
from stream_sgd.model.tallies import Scored
from stream_sgd.values import Integers, is_missing, label_key

SHELF_CELLS = 1 << 21
SLOWER, SLOWEST_RATE = 5.0, 1e-6  # The adaptive schedule, as in scikit-learn.


class Batch(NamedTuple):
    """Rows to learn or score. The table may have columns besides the features, such as ids."""

    table: arrow.Table
    lessons: Lessons

    def rows(self, start: int, stop: int) -> "Batch":
        return Batch(self.table[start:stop], self.lessons.rows(slice(start, stop)))


# Given a shelf, which is a range of `Split.order`, and places within it: those rows.
Fetch = Callable[[range, Integers], Batch]


@dataclass
class Progress:
    """How far training has got. With the model, it is all that is needed to go on."""

    epoch: int = 0
    rows: int = 0  # Within the epoch.
    best: float | None = None
    stalls: int = 0
    done: bool = False


def shelves(start: int, stop: int, columns: int, total: int) -> list[range]:
    # Filling takes a write for each pair of shelves, so they grow with the root of the rows.
    size = max(SHELF_CELLS // (columns + 1), 16 * math.isqrt(total), 1)
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


def number_labels(lessons: Lessons) -> tuple[list[Any], Integers]:
    """The different classes, in the order of their first rows, and each labelled row's."""
    places = lessons.targets[~np.isnan(lessons.targets)].astype(np.int64)
    firsts: dict[Any, Any] = {}
    for place in places[np.sort(np.unique(places, return_index=True)[1])].tolist():
        firsts.setdefault(label_key(lessons.labels[place]), lessons.labels[place])
    numbers = {key: number for number, key in enumerate(firsts)}
    by_place = np.array([numbers.get(label_key(label), -1) for label in lessons.labels], np.int64)
    return list(firsts.values()), by_place[places]


class Epochs:
    def __init__(
        self,
        model: Estimator,
        kinds: Mapping[str, Kind],
        training: Training,
        plan: Split,
        fetch: Fetch,
        progress: Progress,
    ) -> None:
        self.model, self.kinds, self.training = model, kinds, training
        self.fetch, self.progress = fetch, progress
        self.learning, self.validation, self.holdout = self.shelves_of(plan, len(kinds))

    @staticmethod
    def shelves_of(plan: Split, columns: int) -> list[list[range]]:
        """Those to learn, to validate on, and of the holdout."""
        ends = [0, plan.learning, plan.learning + plan.validation, len(plan.order)]
        return [shelves(ends[n], ends[n + 1], columns, ends[-1]) for n in range(3)]

    def batches(self) -> Iterator[Batch]:
        """What is left to learn. Hand each, whole or in parts, to `learn` before the next."""
        progress = self.progress
        with ThreadPoolExecutor(1, "shelves") as pool:
            while not progress.done:
                if progress.rows == 0 and self.training.tolerance is not None:
                    self.model.begin_epoch()
                ahead = None
                for wanted in self._rest_of_epoch():
                    ahead, ready = pool.submit(self.fetch, *wanted), ahead
                    if ready:
                        yield ready.result()
                if ahead:
                    yield ahead.result()
                self._end_epoch()

    def learn(self, batch: Batch) -> Scored:
        scored = self.model.process(batch.table, self.kinds, batch.lessons)
        self.progress.rows += len(scored.actual)
        return scored

    def score(self, on: list[range]) -> Iterator[tuple[Batch, Scored]]:
        for shelf in on:
            batch = self.fetch(shelf, np.arange(len(shelf)))
            yield batch, self.model.process(batch.table, self.kinds, batch.lessons, learn=False)

    def tally(self, on: list[range]) -> Tally:
        tally = new_tally(self.model.task, self.model.has_probabilities)
        for _, scored in self.score(on):
            tally.add(scored)
        return tally

    def _rest_of_epoch(self) -> Iterator[tuple[range, Integers]]:
        epoch, skip = self.progress.epoch, self.progress.rows
        generator = np.random.default_rng([self.training.seed, epoch])
        arrange = generator.permutation if self.training.shuffle else np.arange
        for number in arrange(len(self.learning)):
            places = arrange(len(shelf := self.learning[number]))
            if skip < len(places):
                yield shelf, places[skip:]
            skip = max(skip - len(places), 0)

    def _end_epoch(self) -> None:
        """scikit-learn's rule: stop after so many epochs running that did not gain `tol`."""
        progress, training = self.progress, self.training
        progress.epoch, progress.rows = progress.epoch + 1, 0
        progress.done = progress.epoch >= training.most_epochs or not self.learning
        if training.tolerance is None:
            return
        cost = (
            -(self.tally(self.validation).headline or 0)
            if self.validation
            else self.model.objective
        )
        best = math.inf if progress.best is None else progress.best
        progress.stalls = progress.stalls + 1 if cost > best - training.tolerance else 0
        progress.best = min(cost, best)
        if progress.stalls >= training.n_iter_no_change:
            if self.model.learning_rate == "adaptive" and self.model.current_eta > SLOWEST_RATE:
                self.model.begin_epoch(SLOWER)
                progress.stalls = 0
            else:
                progress.done = True


def fit(
    model: Estimator,
    table: arrow.Table,
    kinds: Mapping[str, Kind],
    lessons: Lessons,
    training: Training,
) -> dict[str, Any] | None:
    """Train on rows that are in memory. Returns the holdout's metrics, if there is one."""
    blank = [place for place, label in enumerate(lessons.labels) if is_missing(label)]
    lessons = lessons._replace(
        targets=np.where(np.isin(lessons.targets, blank), np.nan, lessons.targets)
    )
    labelled = np.flatnonzero(~np.isnan(lessons.targets))
    labels, classes = number_labels(lessons) if model.task == "classification" else ([], None)
    plan = split(len(labelled), training, classes)
    model.add_classes(labels)

    def fetch(shelf: range, places: Integers) -> Batch:
        rows = labelled[plan.order[shelf.start + places]]
        return Batch(table.take(arrow.from_numpy(rows)) if kinds else table, lessons.rows(rows))

    epochs = Epochs(model, kinds, training, plan, fetch, Progress())
    for batch in epochs.batches():
        epochs.learn(batch)
    holdout = epochs.tally(epochs.holdout)
    return holdout.metrics(model.labels, model.positive_label) if epochs.holdout else None
