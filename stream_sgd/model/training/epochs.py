"""Several passes over the same rows: their order and when to stop, for `fit` and for `training`.

The rows to learn are put in a random order once and cut into chunks that fit in memory. Each
shuffled epoch takes the chunks in a new order, and each chunk's rows in a new order.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.data.batch import Batch
from stream_sgd.data.values import is_missing, label_key
from stream_sgd.jit.types import Integers
from stream_sgd.model.base import Model
from stream_sgd.model.metrics.accumulators import Accumulator, Scored, new_accumulator
from stream_sgd.model.settings import Training
from stream_sgd.model.training.split import Split, split

CHUNK_CELLS = 1 << 21
SLOWER, SLOWEST_RATE = 5.0, 1e-6  # The adaptive schedule, as in scikit-learn.


# Given a chunk, which is a range of `Split.order`, and places within it: those rows.
Fetch = Callable[[range, Integers], Batch]


@dataclass
class Progress:
    """How far training has got. With the model, it is all that is needed to go on."""

    epoch: int = 0
    rows: int = 0  # Within the epoch.
    best: float | None = None
    stalls: int = 0
    done: bool = False


def chunks(start: int, stop: int, columns: int, total: int) -> list[range]:
    # Arranging rows on disk takes chunks² writes, so chunks grow with the root of the rows.
    size = max(CHUNK_CELLS // (columns + 1), 16 * math.isqrt(total), 1)
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


def number_labels(batch: Batch) -> tuple[list[Any], Integers]:
    """The different classes, in the order of their first rows, and each labelled row's."""
    places = batch.targets[~np.isnan(batch.targets)].astype(np.int64)
    firsts: dict[Any, Any] = {}
    for place in places[np.sort(np.unique(places, return_index=True)[1])].tolist():
        firsts.setdefault(label_key(batch.labels[place]), batch.labels[place])
    numbers = {key: number for number, key in enumerate(firsts)}
    by_place = np.array([numbers.get(label_key(label), -1) for label in batch.labels], np.int64)
    return list(firsts.values()), by_place[places]


class Epochs:
    def __init__(
        self,
        model: Model,
        columns: int,
        training: Training,
        plan: Split,
        fetch: Fetch,
        progress: Progress,
    ) -> None:
        self.model, self.training = model, training
        self.fetch, self.progress = fetch, progress
        self.learning, self.validation, self.holdout = self.chunks_of(plan, columns)

    @staticmethod
    def chunks_of(plan: Split, columns: int) -> list[list[range]]:
        """Those to learn, to validate on, and of the holdout."""
        ends = [0, plan.learning, plan.learning + plan.validation, len(plan.order)]
        return [chunks(ends[n], ends[n + 1], columns, ends[-1]) for n in range(3)]

    def batches(self) -> Iterator[Batch]:
        """What is left to learn. To be able to resume, count learnt rows in `progress`."""
        progress = self.progress
        with ThreadPoolExecutor(1, "chunks") as pool:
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

    def batches_of(self, part: list[range]) -> Iterator[Batch]:
        return (self.fetch(chunk, np.arange(len(chunk))) for chunk in part)

    def score(self, part: list[range], predict: Callable[[Batch], Scored]) -> Accumulator:
        sums = new_accumulator(self.model.task, self.model.has_probabilities)
        for batch in self.batches_of(part):
            sums.add(predict(batch))
        return sums

    def _rest_of_epoch(self) -> Iterator[tuple[range, Integers]]:
        epoch, skip = self.progress.epoch, self.progress.rows
        generator = np.random.default_rng([self.training.seed, epoch])
        arrange = generator.permutation if self.training.shuffle else np.arange
        for number in arrange(len(self.learning)):
            places = arrange(len(chunk := self.learning[number]))
            if skip < len(places):
                yield chunk, places[skip:]
            skip = max(skip - len(places), 0)

    def _end_epoch(self) -> None:
        """scikit-learn's rule: stop after so many epochs running that did not gain `tol`."""
        progress, training = self.progress, self.training
        progress.epoch, progress.rows = progress.epoch + 1, 0
        progress.done = progress.epoch >= training.most_epochs or not self.learning
        if training.tolerance is None:
            return
        cost = self.model.objective
        if self.validation:
            cost = -(
                self.score(self.validation, partial(self.model.process, learn=False)).headline or 0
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


def fit_in_memory(model: Model, batch: Batch, training: Training) -> dict[str, Any] | None:
    """Train on rows that are in memory. Returns the holdout's metrics, if there is one."""
    blank = [place for place, label in enumerate(batch.labels) if is_missing(label)]
    batch = replace(batch, targets=np.where(np.isin(batch.targets, blank), np.nan, batch.targets))
    labelled = np.flatnonzero(~np.isnan(batch.targets))
    labels, classes = number_labels(batch) if model.task == "classification" else ([], None)
    plan = split(len(labelled), training, classes)
    model.add_classes(labels)

    def fetch(chunk: range, places: Integers) -> Batch:
        rows = labelled[plan.order[chunk.start + places]]
        table = batch.table.take(arrow.from_numpy(rows)) if batch.columns else batch.table
        return replace(batch, table=table, targets=batch.targets[rows], weights=batch.weights[rows])

    epochs = Epochs(model, len(batch.columns), training, plan, fetch, Progress())
    for part in epochs.batches():
        model.process(part, is_repeat=epochs.progress.epoch > 0)
    model.end_training()
    model.answer_by(live=False)
    holdout = epochs.score(epochs.holdout, model.predict)
    return holdout.metrics(model.labels, model.positive_label) if epochs.holdout else None
