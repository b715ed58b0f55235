"""A run's state, kept in step with its folder: resuming, output files, and checkpoints."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from stream_sgd.checkpoint import archive
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import BadRow
from stream_sgd.data.values import label_key, name_key
from stream_sgd.errors import SettingError, StreamSGDError, UsageError, quoted, suggestion
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.output import columns
from stream_sgd.pipeline.output.coefficients import write_coefficients
from stream_sgd.pipeline.output.files import (
    REJECTS_HEADER,
    Claim,
    OutputFile,
    OutputStream,
    reject_lines,
)
from stream_sgd.pipeline.output.predictions import PredictionWriter, probability_columns
from stream_sgd.pipeline.store.checks import check_state
from stream_sgd.pipeline.store.folder import Folder, check_unchanged, locate
from stream_sgd.pipeline.store.refitter import Refitter
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.reader import open_source
from stream_sgd.read.settings import STDIN
from stream_sgd.read.sources.streams import is_pipe

SAVING_SHARE = 0.1  # Of the time, at most, goes on timed checkpoints.

log = logging.getLogger(__name__)


def _has_rows(saved: Tree | None) -> bool:
    """Until a run has had a good row, the next may start over with any settings."""
    return bool(saved and saved["rows"]["read"] > saved["rows"]["rejected"])


class Session(ExitStack):
    """Nothing in the folder changes until `begin`, so a run that is refused leaves it as it was."""

    def __init__(self, pipeline: Pipeline, fresh: bool, live: bool, stop: threading.Event) -> None:
        super().__init__()
        self.pipeline, self.stop, self._fresh, self._live = pipeline, stop, fresh, live
        self.folder = Folder(Path(pipeline.run_dir))
        self.has_begun = self.is_unsaved = self._has_saved_fit = False
        self.saved_at: float | None = None
        self._next_save = time.monotonic() + (pipeline.checkpoint.every_seconds or 0)
        self._files: dict[str, OutputFile] = {}
        self.predictions: PredictionWriter | None = None
        self.rows_before = 0
        self._notices: list[str] = []
        self.on_save: Callable[[], None] = lambda: None
        self.refitter = Refitter(lambda: self.state.model, self.folder.coefficients)

    def resume(self) -> None:
        """Lock the folder, and take up its newest checkpoint, if it has one."""
        self.enter_context(self.folder.locked())
        self.callback(self.refitter.close)
        saved = None if self._fresh else archive.read_newest(self.folder.path, check_state)
        if saved and "rows" not in saved:
            raise UsageError(
                f"{self.folder.path} holds a model that was saved from Python, not a run. "
                "To go on from it, name it as model.warm_start of a run with another run_dir."
            )
        self._claims: list[Claim] = saved["outputs"] if saved else []
        if saved and _has_rows(saved):
            self.rows_before = saved["rows"]["read"]
            check_unchanged(saved["learning"], self.pipeline)
            log.info(f"Resuming {self.folder.path} after {self.rows_before:,} rows.")
            saved = self._before_grown_line(saved)
            self._claims = saved["outputs"]
        self.is_new = not _has_rows(saved)
        self.state = (
            self._restore(saved) if saved and not self.is_new else self._new_state(sparse=False)
        )

    def is_ours(self, path: Path) -> bool:
        """Whether a file is one that this run writes, which a glob must not take in."""
        written = {claim["path"] for claim in self._claims} | {self._predictions_name()}
        return self.folder.owns(path) or self.folder.name_of(path) in written

    def begin(self, layout: Layout | None) -> None:
        """Claim and open the output files, now that the input has proved to be readable."""
        pipeline = self.pipeline
        if self.is_new and layout and layout.format == "libsvm":
            self.state = self._new_state(sparse=True)
        self._check_labels(layout)
        if self._fresh:
            self._check_predictions_path()
            self.folder.move_aside(pipeline.output.predictions)
        self.state.adopt(pipeline)
        for notice in self._notices:
            log.warning(notice)
        self.rejects = self._claim(self.folder.rejects, REJECTS_HEADER)
        if (path := pipeline.output.predictions) is not None:
            self._plan_predictions(path, layout)
        before = {claim["path"]: claim for claim in self._claims}
        if self.is_unsaved or any(before.get(claim["path"]) != claim for claim in self._synced()):
            self.save()
        for output in self.rejects, self.predictions and self.predictions.output:
            if output:
                self.callback(output.close)
                output.open()
        self.has_begun = True

    def save(self) -> str:
        """Write a checkpoint, and return its name."""
        began, state, settings = time.monotonic(), self.state, self.pipeline.checkpoint
        state.outputs = self._claims = self._synced()
        name = self.folder.save(tree := state.snapshot(), settings.keep, state.before_last_line)
        self._has_saved_fit = "fit" in tree["model"]
        self.on_save()
        if self.has_begun:  # The first has no new rows.
            self.refitter.after_checkpoint()
        self.is_unsaved, self.saved_at = False, time.monotonic()
        rest = (self.saved_at - began) * (1 / SAVING_SHARE - 1)
        self._next_save = self.saved_at + max(settings.every_seconds or 0, rest)
        return name

    def reject(self, rows: Sequence[BadRow]) -> None:
        if rows:
            self.rejects.write(reject_lines(rows))

    def save_if_due(self) -> None:
        is_timed = self.pipeline.checkpoint.every_seconds is not None
        if self.is_unsaved and is_timed and time.monotonic() >= self._next_save:
            self.save()

    def finish(self) -> None:
        if not self.has_begun:
            self.begin(self.state.layout)
        self.refitter.close()
        # The last checkpoint holds the steady model, so that its readers need not fit it.
        if (self.state.model.fit_steady().rows and not self._has_saved_fit) or self.is_unsaved:
            self.save()
        write_coefficients(self.folder.coefficients, self.state.model)

    def _new_state(self, sparse: bool) -> State:
        start = self.pipeline.model.warm_start
        if start is True or (start and Path(start).name in ("true", "True")):
            raise SettingError(
                "model.warm_start", "names the model to start from. A run resumes by itself."
            )
        path = locate(start) if start else None
        saved = archive.read_model(path, check_state) if path else {}
        state = State.begin(
            self.pipeline, sparse or bool(path and saved["model"]["arguments"]["sparse"]), path
        )
        if name_key(saved.get("roles", {}).get("target", self.pipeline.target)) != name_key(
            self.pipeline.target
        ):
            state.model.forget_sample()  # Its labels are of something else.
        return self._set_up(state)

    def _restore(self, saved: Tree) -> State:
        may_change = {
            "order": self.pipeline.row_order,
            "sample_rows": self.pipeline.model.sample_rows,
        }
        # Whoever lowers it wants the rows gone from the disk, even if no new ones come.
        self.is_unsaved |= (
            saved["model"]["arguments"].get("sample_rows") != may_change["sample_rows"]
        )
        saved["model"]["arguments"] |= may_change
        state = State.from_snapshot(saved)
        self._notices = state.change_settings(self.pipeline)
        self.is_unsaved |= bool(self._notices)
        self._has_saved_fit = state.model.is_fit_current()
        return self._set_up(state)

    def _set_up(self, state: State) -> State:
        state.model.answer_by(self._live)
        state.model.refits_itself = False
        return state

    def _before_grown_line(self, saved: Tree) -> Tree:
        """If the last row was learnt from half a line, the checkpoint from before that row."""
        name, pipeline = saved["before_last_line"], self.pipeline
        source = open_source(
            pipeline.source, pipeline.roles, start=saved["cursor"], is_ours=self.is_ours
        )
        if not (name and source.extends_last_row()):
            return saved
        try:
            earlier = self.folder.read(name)
        except StreamSGDError:
            return saved  # The reader will reject what was added to that line.
        log.info(f"The last line of {pipeline.source.path} had no line end, so it is read again.")
        self.is_unsaved = True
        return earlier

    def _check_labels(self, layout: Layout | None) -> None:
        """Refuse a label in the settings that the input's classes show to be a mistake."""
        pipeline, in_head = self.pipeline, layout.labels if layout else ()
        known = {label_key(label): str(label) for label in [*in_head, *self.state.model.labels]}
        weights = pipeline.model.class_weight
        for label in weights if isinstance(weights, dict) and len(known) > 1 else ():
            if label_key(label) not in known:
                log.warning(f"model.class_weight: no row so far is of the class {quoted(label)}.")
        if pipeline.positive and len(known) > 1 and label_key(pipeline.positive) not in known:
            hint = suggestion(pipeline.positive, known.values())
            raise SettingError("positive", f"{quoted(pipeline.positive)} is not a class. {hint}")

    def _predictions_name(self) -> str | None:
        path = self.pipeline.output.predictions
        return self.folder.name_of(Path(path)) if path and path != STDIN else None

    def _check_predictions_path(self) -> None:
        """Before `--fresh` moves anything: would the predictions overwrite a stranger's file?"""
        path = self.pipeline.output.predictions
        ours = self.folder.made_by_old_run(path)
        if path and not is_pipe(path) and Path(path).resolve() not in map(Path.resolve, ours):
            OutputFile(Path(path), b"", None, restart=True)

    def _plan_predictions(self, path: str, layout: Layout | None) -> None:
        name = self._predictions_name()
        claim = next((claim for claim in self._claims if claim["path"] == name), None)
        classes = probability_columns(self.state.model, layout.labels if layout else ())
        by_name = "jsonl" if Path(path).suffix.lower() in (".jsonl", ".ndjson") else "csv"
        kind = self.pipeline.output.format or by_name
        if claim and Path(path).is_file() and Path(path).stat().st_size:
            header = PredictionWriter(kind, self.pipeline.id, claim["classes"], actual=True).header
            if header and columns.has_more_classes(Path(path), header, claim["length"]):
                columns.rewrite(Path(path), header)
            classes = classes if self.is_new else claim["classes"]
        is_short = self.state.model.has_probabilities and len(classes) < 2
        self.predictions = writer = PredictionWriter(
            kind, self.pipeline.id, classes, True, is_short and is_pipe(path) and kind == "csv"
        )
        if is_pipe(path):
            stream = None if path == STDIN else Path(path)
            writer.output = OutputStream(stream, writer.header, self.stop.set)
        else:
            writer.output = self._claim(Path(path), writer.header)

    def _claim(self, path: Path, header: bytes) -> OutputFile:
        name = self.folder.name_of(path)
        claim = next((claim for claim in self._claims if claim["path"] == name), None)
        self._files[name] = OutputFile(path, header, claim, restart=self.is_new)
        return self._files[name]

    def _synced(self) -> list[Claim]:
        claims = {claim["path"]: claim for claim in self._claims}
        for name, file in self._files.items():
            writer = self.predictions
            classes = writer.classes if writer and file is writer.output else []
            claims[name] = {"path": name, "classes": classes, **file.sync()}
        return list(claims.values())
