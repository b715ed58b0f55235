"""`run`: open the folder and the input, and keep the loop going until it ends or is stopped."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.errors import SettingError, StreamSGDError, UsageError
from stream_sgd.pipeline.config.load import flag_overrides, load_pipeline
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.labels.interleave import rows_then_labels
from stream_sgd.pipeline.loop import Loop
from stream_sgd.pipeline.signals import stop_on_signals
from stream_sgd.pipeline.store.session import Session
from stream_sgd.pipeline.store.state import State
from stream_sgd.pipeline.training.trainer import Trainer
from stream_sgd.read.bad_rows import WINDOW, TooManyBadRows, within_limit
from stream_sgd.read.block import Block
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import Roles, SourceSettings
from stream_sgd.read.sources.source import Source

FEWEST_BAD = 20


def run(
    pipeline: str | Path,
    *,
    source: str | Path | None = None,
    follow: bool = False,
    run_dir: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    fresh: bool = False,
    as_new: bool = False,
    cluster: str | None = None,
    live: bool = False,
    quiet: bool = True,
) -> dict[str, Any]:
    """Run a pipeline file as the command does, and return what `--json` prints.

    `set` maps dotted keys to values: `run("loans.yaml", set={"model.penalty": "l2"})`. It prints
    nothing, whatever `quiet` is: notices go to the `stream_sgd` logger.
    """
    settings = load_pipeline(
        Path(pipeline), {**(set or {}), **flag_overrides(source, follow, run_dir)}
    )
    with stop_on_signals() as stop, Run(settings, fresh, as_new, stop, live) as running:
        return running.to_the_end(cluster)


class Run:
    """One command's work on a run folder, which it holds for the length of a `with`."""

    def __init__(
        self,
        pipeline: Pipeline,
        fresh: bool,
        as_new: bool,
        stop: threading.Event,
        live: bool = False,
    ) -> None:
        if not pipeline.source.path:
            raise SettingError("source.path", "is required, unless --source names the input.")
        self.pipeline, self._as_new = pipeline, as_new
        self.session = Session(pipeline, fresh, live, stop)
        self.trainer: Trainer | None = None
        self.has_ended = False
        self.last_turn_at = time.monotonic()
        self.watch: Callable[[], None] = lambda: None  # Called after each block, and while waiting.

    def __enter__(self) -> "Run":
        try:
            self.session.resume()
        except BaseException:
            self.session.close()
            raise
        self.loop, self.source = Loop(self.session), self._open_source()
        self.labels = self._open_labels() if self.pipeline.labels.path else None
        self.session.on_save = self._tell_sources
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()

    @property
    def state(self) -> State:
        return self.session.state

    def summary(self) -> dict[str, Any]:
        with self.loop.lock:
            summary = self.state.summary()
            new_rows = max(self.state.rows.read - self.session.rows_before, 0)
        return {"task": summary["task"], "new_rows": new_rows, **summary}

    def to_the_end(self, cluster: str | None = None) -> dict[str, Any]:
        try:
            if cluster:
                from stream_sgd.pipeline.cluster.rounds import run_rounds

                run_rounds(self.loop, self.source, cluster, self._turn)
            elif self.pipeline.training:
                self.trainer = Trainer(self.loop, self.pipeline.training, self._turn)
                self.trainer.run(self.session.enter_context(Reader(self.source)))
            else:
                self._stream()
        except UsageError as error:
            if self.state.rows.read > self.session.rows_before:  # Its status says "nothing learnt".
                raise StreamSGDError(str(error)) from error
            raise
        self.session.finish()
        self.loop.first_rows.warn()
        self.has_ended = True
        self._refuse_mostly_bad()
        return self.summary()

    def _refuse_mostly_bad(self) -> None:
        """An input can be too short to reach `max_bad_rows`, and yet plainly be misread."""
        rows, reasons = self.state.rows, self.state.rows.reasons
        share = max(self.pipeline.source.max_bad_rows, 0.5)
        is_judged = rows.rejected > FEWEST_BAD or rows.rejected == rows.read
        if is_judged and share * rows.read < rows.rejected and rows.read < WINDOW:
            commonest = max(reasons, key=reasons.__getitem__)
            raise StreamSGDError(
                f"{rows.rejected} of {rows.read} rows are bad: {commonest}.\n"
                f"{self.session.folder.rejects} has them. Mend them, and run again with --fresh."
            )

    def _stream(self) -> None:
        gaps_before = self.state.gaps
        for block in self._blocks():
            self.state.gaps = gaps_before + self.source.gaps
            if block is not None:
                self.loop.take(block)
            self.session.save_if_due()
            self._turn()

    def _turn(self) -> None:
        self.last_turn_at = time.monotonic()
        self.watch()

    def _blocks(self) -> Iterator[Block | None]:
        session, counts = self.session, self.state.rows
        # The model is looked up each time, as the first block may replace it.
        rows = session.enter_context(
            Reader(self.source, lambda batch: self.state.model.prepare(batch))
        )
        blocks: Iterable[Block | None] = rows
        if self.labels:
            labels = session.enter_context(Reader(self.labels, wake=rows.wake))
            most = self.pipeline.labels.most
            blocks = rows_then_labels(rows, labels, lambda: self.state, most)
        try:
            yield from within_limit(
                blocks, self.pipeline.source.max_bad_rows, counts.read, counts.recent_bad
            )
        except StreamSGDError as error:
            if session.has_begun and session.is_unsaved:  # The rows before it stand.
                session.save()
            if isinstance(error, TooManyBadRows):
                session.reject(error.rows)  # After the checkpoint, so that a resume removes them.
            raise

    def _tell_sources(self) -> None:
        self.source.saved(self.state.cursor)
        if self.labels:
            self.labels.saved(self.state.label_cursor)

    def _open_source(self) -> Source:
        pipeline, state = self.pipeline, self.state
        is_respooling = state.training and not state.training["is_finished"]
        features = {k: v for k, v in pipeline.learning().items() if k.startswith("features.")}
        are_new = any(
            (state.learning.get(key) or None) != (features[key] or None) for key in features
        )
        return open_source(
            pipeline.source,
            replace(pipeline.roles, needed=state.model.columns, are_new=are_new),
            start={} if is_respooling else dict(state.cursor),
            layout=state.layout,
            same_settings=pipeline.with_defaults().reading() | state.source == pipeline.reading()
            and not are_new,
            as_new=self._as_new,
            is_ours=self.session.is_ours,
            stop=self.session.stop,
        )

    def _open_labels(self) -> Source:
        pipeline, rows = self.pipeline, self.pipeline.source
        source = SourceSettings(
            path=pipeline.labels.path,
            follow=rows.follow,
            encoding=rows.encoding,
            na_values=rows.na_values,
        )
        roles = Roles(
            task=pipeline.task,
            target=pipeline.target,
            id=pipeline.id,
            classes=pipeline.classes,
            features=FeatureSettings(use=()),
            labels_only=True,
        )
        start = dict(self.state.label_cursor)
        return open_source(
            source, roles, start=start, as_new=self._as_new, is_ours=self.session.is_ours
        )
