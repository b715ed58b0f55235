"""The one step that takes rows through a model, for `run`, `predict`, `training` and clusters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stream_sgd.data.batch import BadRow, Batch
from stream_sgd.jit.types import Integers
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.pipeline.config.schema import Labels
from stream_sgd.pipeline.labels.blend import LAST_LABEL, make_guesses, wanted_outputs
from stream_sgd.pipeline.labels.waiting import Joined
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
    labels: Labels | None = None  # If set, unlabelled rows wait for their labels.

    def __call__(self, batch: Batch, numbers: Integers | None = None) -> Scored:
        """`numbers` are the rows' numbers in the source, if they do not follow those before."""
        state, rows = self.state, self.state.rows
        rows.note_recent_bad(batch)  # Before stray labels join them, which do not count.
        joined = None
        if self.labels and isinstance(batch, Block):
            batch = (joined := state.waiting.join(batch, self.labels)).block
        scored = self._learn(batch, joined) if self.learn else state.model.predict(batch)
        if not (isinstance(batch, Block) and batch.is_labels):
            if self.predictions:
                if numbers is None:
                    numbers = rows.source_rows + 1 + np.arange(len(batch))
                self.predictions.write(
                    state.model, batch, scored, numbers, skip=joined.is_label if joined else None
                )
            rows.source_rows += len(batch)
        if bad := batch.bad | (joined.dropped if joined else {}):
            self.reject([bad[row] for row in sorted(bad)])
        rows.add(batch)
        if joined:
            rows.unlabelled -= joined.uncounted
            rows.add_rejects(joined.dropped.values())
        return scored

    def _learn(self, batch: Batch, joined: Joined | None) -> Scored:
        model, board = self.state.model, self.state.scoreboard
        # The steady model takes time to fit, so it is asked only if someone will see the answer.
        is_asked = np.isnan(batch.targets) & bool(self.predictions or joined)
        is_asked[list(batch.bad)] = False
        if joined:
            is_asked &= ~joined.is_label & (not joined.block.is_labels)
        late = joined.late if joined else {}
        if not (late or is_asked.any()):
            board.add(scored := model.process(batch))
            return scored
        live, guesses = make_guesses(model, batch, is_asked, bool(joined), board.guesser)
        scored = self.state.blend.mix(live, guesses, is_asked, late, wanted_outputs(model, live))
        if joined:
            self.state.waiting.keep_guesses(joined.arrived_at, guesses)
        board.add(scored, guesses[:, LAST_LABEL])
        return scored
