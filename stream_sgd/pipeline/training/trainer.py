"""`training`: read the input once into a spool, split it, and take the model through the epochs.

A run that resumes reads the input again, checks that it is the same, and goes on mid-epoch.
"""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.data.batch import Batch
from stream_sgd.errors import UsageError
from stream_sgd.model.metrics.accumulators import new_accumulator
from stream_sgd.model.settings import Training
from stream_sgd.model.training.epochs import Epochs, Progress, chunks
from stream_sgd.model.training.split import split
from stream_sgd.pipeline.block_step import BlockStep
from stream_sgd.pipeline.loop import Loop
from stream_sgd.pipeline.store.folder import START_OVER
from stream_sgd.pipeline.store.state import State
from stream_sgd.pipeline.training.spool import ROW, Spool
from stream_sgd.read.bad_rows import TooManyBadRows, within_limit
from stream_sgd.read.block import Block
from stream_sgd.read.sources.positions import Ledger
from stream_sgd.read.sources.source import Cursor, advance

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, loop: Loop, training: Training, tick: Callable[[], None]) -> None:
        self.loop, self.session, self.training, self._tick = loop, loop.session, training, tick
        saved = self.session.state.training
        self.progress = Progress(**saved["progress"]) if saved else Progress()
        self.is_finished = bool(saved and saved["is_finished"])
        self.rows_spooled = self.rows_per_epoch = 0

    def run(self, blocks: Iterable[Block | None]) -> None:
        session = self.session
        if self.is_finished:
            if any(block is not None and len(block) for block in blocks):
                raise self._other_rows()
            return
        with Spool(session.folder.path, session.pipeline.task == "classification") as spool:
            self._fill(spool, blocks)
            if spool.rows and not session.stop.is_set():
                self._train(spool)

    def _fill(self, spool: Spool, blocks: Iterable[Block | None]) -> None:
        """Nothing is saved until all is read, so a run that ends here starts again."""
        session, known, cursor = self.session, self.session.state.training, Cursor()
        try:
            for block in within_limit(blocks, session.pipeline.source.max_bad_rows):
                if block is not None:
                    self.loop.take_layout(block.layout)
                    self.loop.look_at(block)
                    if not known:
                        session.reject(list(block.bad.values()))
                        session.state.rows.add_rejects(block.bad.values())
                    advance(cursor, block.cursor)
                    spool.add(block)
                    self.rows_spooled = spool.rows
                self._tick()
        except TooManyBadRows as error:
            session.reject(error.rows)
            raise
        files = (f"{position.checksum}:{position.tail_digest}" for position in Ledger(cursor))
        self._input = [spool.rows, spool.checksum, *files]
        if known and known["input"] != self._input and not session.stop.is_set():
            raise self._other_rows()
        session.state.cursor = cursor

    def _train(self, spool: Spool) -> None:
        session, state = self.session, self.session.state
        epochs, others = self._arrange(spool)
        if session.stop.is_set():
            return
        if state.training is None:
            state.model.add_classes(spool.classes.labels if spool.classes else [])
            state.rows.held_out = sum(map(len, [*epochs.validation, *epochs.holdout]))
            state.rows.unlabelled = sum(map(len, others)) - state.rows.rejected
            state.rows.read = spool.rows - self.rows_per_epoch
        # `vars` is a view, so each checkpoint gets the progress as it then is.
        state.training = {
            "input": self._input,
            "progress": vars(self.progress),
            "is_finished": False,
        }
        for batch in epochs.batches():
            self._learn(batch)
            if session.stop.is_set():
                return

        with self.loop.lock:
            state.model.end_training()
        state.model.fit_steady()
        holdout = new_accumulator(state.model.task, state.model.has_probabilities)
        step = BlockStep(State.of(state.model), learn=False, predictions=session.predictions)
        for part in epochs.validation, epochs.holdout, others:
            for batch in epochs.batches_of(
                part if session.predictions or part is epochs.holdout else []
            ):
                scored = step(batch, arrow.to_integers(batch.table[ROW]))
                if part is epochs.holdout:
                    holdout.add(scored)
        if epochs.holdout:
            state.holdout = holdout.metrics(state.model.labels, state.model.positive_label)
        state.training["is_finished"] = session.is_unsaved = True

    def _arrange(self, spool: Spool) -> tuple[Epochs, list[range]]:
        """Split the rows. Returns also the chunks of the unlabelled and the bad ones."""
        labelled = spool.labelled
        plan = split(int(labelled.sum()), self.training, spool.targets)
        count, columns = len(plan.order), len(spool.columns)
        places = np.empty(spool.rows, np.int64)
        order = plan.order if count == spool.rows else np.flatnonzero(labelled)[plan.order]
        places[order] = np.arange(count)
        places[~labelled] = np.arange(count, spool.rows)
        epochs = Epochs(
            self.session.state.model, columns, self.training, plan, spool.fetch, self.progress
        )
        others, self.rows_per_epoch = chunks(count, spool.rows, columns, spool.rows), plan.learning
        for _ in spool.arrange(
            places, [*epochs.learning, *epochs.validation, *epochs.holdout, *others]
        ):
            self._tick()
            if self.session.stop.is_set():
                break
        return epochs, others

    def _learn(self, batch: Batch) -> None:
        """Only the first epoch is scored: in later ones, the model has seen the rows."""
        session, state, progress = self.session, self.session.state, self.progress
        done = state.rows.read
        if progress.epoch:
            done += (progress.epoch - 1) * self.rows_per_epoch + progress.rows
        for start, end, is_checkpoint in self.loop.cuts(done, len(batch)):
            with self.loop.lock:
                part = batch.rows(start, end)
                if progress.epoch:
                    state.model.process(part, is_repeat=True)
                else:
                    self.loop.step(part, arrow.to_integers(part.table[ROW]))
                progress.rows += len(part)
                session.is_unsaved = True
            if is_checkpoint:
                session.save()
        session.save_if_due()
        self._tick()

    def _other_rows(self) -> UsageError:
        return UsageError(
            f"The input has other rows than those that {self.session.folder.path} was trained on, "
            f"and `training` splits its rows once.\n{START_OVER}"
        )
