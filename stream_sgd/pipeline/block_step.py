"""The one step that takes rows through a model, for `run`, `predict`, `training` and clusters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_sgd.data.batch import BadRow, Batch
from stream_sgd.jit.types import Integers
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.pipeline.output.predictions import PredictionWriter
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.block import Block


@dataclass
class BlockStep:
    """Predicts each row, learns it if it is labelled, writes what is asked for, and counts it."""

    state: State
    learn: bool = True
    predictions: PredictionWriter | None = None
    reject: Callable[[list[BadRow]], None] = lambda _: None
    max_pending: int | None = None  # If set, unlabelled rows wait for their labels.

    def __call__(self, batch: Batch, numbers: Integers | None = None) -> Scored:
        """`numbers` are the rows' numbers in the source, if they do not follow those before."""
        state, rows = self.state, self.state.rows
        rows.note_recent_bad(batch)  # Before stray labels join them, which do not count.
        if self.max_pending is not None and isinstance(batch, Block):
            batch, scored, is_label = state.waiting.process(state.model, batch, self.max_pending)
        else:
            scored, is_label = state.model.process(batch, self.learn), None
        if not (isinstance(batch, Block) and batch.is_labels):
            if self.predictions:
                if numbers is None:
                    numbers = rows.source_rows + 1 + np.arange(len(batch))
                self.predictions.write(state.model, batch, scored, numbers, skip=is_label)
            rows.source_rows += len(batch)
        if batch.bad:
            self.reject(list(batch.bad.values()))
        if self.learn:
            state.scoreboard.add(scored)
        rows.add(batch)
        return scored
