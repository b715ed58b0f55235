"""`training`: read the input once into a spool, split it, and take the model through the epochs.

A run that resumes reads the input again, checks that it is the same, and goes on mid-epoch.
"""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from stream_sgd import arrow
from stream_sgd.errors import UsageError
from stream_sgd.model.epochs import Batch, Epochs, Progress, shelves
from stream_sgd.model.metrics import new_tally
from stream_sgd.model.settings import Training
from stream_sgd.model.split import split
from stream_sgd.model.tallies import Scored
from stream_sgd.pipeline.folder import START_OVER
from stream_sgd.pipeline.loop import Loop
from stream_sgd.pipeline.spool import BAD, ID, ROW, Spool
from stream_sgd.read.block import Block
from stream_sgd.read.guard import Guard
from stream_sgd.read.positions import Ledger

log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, loop: Loop, training: Training, tick: Callable[[], None]) -> None:
        self.loop, self.session, self.training, self._tick = loop, loop.session, training, tick
        saved = self.session.state.notes.training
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
        session, ledger = self.session, Ledger()
        known, guard = session.state.notes.training, Guard(session.pipeline.source.max_bad_rows)
        for block in blocks:
            if block is not None:
                self.loop.take_layout(block.layout)
                if not known:
                    self.loop.write_rejects(list(block.bad.values()))
                    session.state.count_bad(block.bad.values())
                if fault := guard.check(block):
                    raise fault.error
                if block.position:
                    ledger.note(block.position)
                spool.add(block)
                self.rows_spooled = spool.rows
            self._tick()
        self._input = [
            spool.rows,
            spool.checksum,
            *(f"{p.checksum}:{p.tail_digest}" for p in ledger),
        ]
        if known and known["input"] != self._input and not session.stop.is_set():
            raise self._other_rows()
        session.state.ledger = ledger

    def _train(self, spool: Spool) -> None:
        session, state = self.session, self.session.state
        epochs, others = self._shelve(spool)
        if session.stop.is_set():
            return
        if state.notes.training is None:
            state.model.add_classes(spool.classes.labels if spool.classes else [])
            state.rows.held_out = sum(map(len, [*epochs.validation, *epochs.holdout]))
            state.rows.unlabelled = sum(map(len, others)) - state.rows.rejected
            state.rows.read = spool.rows - self.rows_per_epoch
        # `vars` is a view, so each checkpoint gets the progress as it then is.
        state.notes.training = {
            "input": self._input,
            "progress": vars(self.progress),
            "is_finished": False,
        }
        for batch in epochs.batches():
            self._learn(epochs, batch)
            if session.stop.is_set():
                return

        holdout = new_tally(state.model.task, state.model.has_probabilities)
        for part in epochs.validation, epochs.holdout, others:
            for batch, scored in epochs.score(
                part if session.predictions or part is epochs.holdout else []
            ):
                self._record(batch, scored)
                if part is epochs.holdout:
                    holdout.add(scored)
        if epochs.holdout:
            state.notes.holdout = holdout.metrics(state.model.labels, state.model.positive_label)
        state.notes.training["is_finished"] = session.is_unsaved = True

    def _shelve(self, spool: Spool) -> tuple[Epochs, list[range]]:
        """Split the rows. Returns also the shelves of the unlabelled and the bad ones."""
        labelled = spool.labelled
        plan = split(int(labelled.sum()), self.training, spool.targets)
        count, columns = len(plan.order), len(spool.kinds)
        places = np.empty(spool.rows, np.int64)
        places[plan.order if count == spool.rows else np.flatnonzero(labelled)[plan.order]] = (
            np.arange(count)
        )
        places[~labelled] = np.arange(count, spool.rows)
        epochs = Epochs(
            self.session.state.model, spool.kinds, self.training, plan, spool.fetch, self.progress
        )
        others, self.rows_per_epoch = shelves(count, spool.rows, columns, spool.rows), plan.learning
        for _ in spool.shelve(
            places, [*epochs.learning, *epochs.validation, *epochs.holdout, *others]
        ):
            self._tick()
            if self.session.stop.is_set():
                break
        return epochs, others

    def _learn(self, epochs: Epochs, batch: Batch) -> None:
        """Only the first epoch is scored: in later ones, the model has seen the rows."""
        session, state, progress = self.session, self.session.state, self.progress
        done = (
            state.rows.read
            + max(progress.epoch - 1, 0) * self.rows_per_epoch
            + progress.rows * bool(progress.epoch)
        )
        for start, end, is_checkpoint in self.loop.cuts(done, len(batch.lessons.targets)):
            with self.loop.lock:
                scored = epochs.learn(part := batch.rows(start, end))
                if progress.epoch == 0:
                    self._record(part, scored)
                    state.scoreboard.add(scored)
                    state.rows.learned += end - start
                    self.loop.count(end - start)
                session.is_unsaved = True
            if is_checkpoint:
                session.save()
        session.save_if_due()
        self._tick()

    def _record(self, batch: Batch, scored: Scored) -> None:
        if self.session.predictions:
            table, bad = batch.table, np.flatnonzero(arrow.to_flags(batch.table[BAD])).tolist()
            ids = table[ID] if ID in table.schema.names else None
            self.loop.record(scored, arrow.to_integers(table[ROW]), ids, bad)

    def _other_rows(self) -> UsageError:
        return UsageError(
            f"The input has other rows than those that {self.session.folder.path} was trained on, "
            f"and `training` splits its rows once.\n{START_OVER}"
        )
