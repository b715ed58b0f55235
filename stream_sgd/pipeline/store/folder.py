"""The run folder: its lock, its checkpoints, and `--fresh`. Also what a MODEL argument names."""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from stream_sgd.checkpoint import archive
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.errors import StreamSGDError, UsageError, writing
from stream_sgd.model.checks import check_model
from stream_sgd.pipeline.config.load import is_pipeline_file, load_pipeline
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.output.files import starts_as_predictions
from stream_sgd.pipeline.store.checks import check_state

if TYPE_CHECKING:
    from stream_sgd.model.estimators import Estimator

REJECTS, COEFFICIENTS, EARLIER, LOCK = "rejects.csv", "coefficients.csv", "earlier", ".lock"
START_OVER = (
    "Start over with --fresh, or carry the weights into a new run_dir with model.warm_start."
)

log = logging.getLogger(__name__)


def locate(model: str | Path) -> Path:
    """The run folder or checkpoint file that a MODEL stands for."""
    path = Path(model)
    if is_pipeline_file(path):
        path = Path(load_pipeline(path).run_dir)
        if not path.exists():
            raise UsageError(f"{model} has not been run yet: there is no {path}. Run it first.")
    return path


def load(model: str | Path, *, live: bool = False) -> "Estimator":
    """The model of a pipeline file, a run folder or a checkpoint file.

    A run's answers as `predict` does, and one that `save` wrote as it did. With `live`, it is the
    live model that answers.
    """
    from stream_sgd.model.estimators import restore

    estimator = restore(archive.read_model(locate(model), check_model)["model"])
    estimator.answer_by(live or estimator.answers_live)
    return estimator


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rejects, self.coefficients = path / REJECTS, path / COEFFICIENTS

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system lets go of the lock however the process ends."""
        if self.path.is_file():
            raise UsageError(f"run_dir: {self.path} is a file. Name a folder.")
        lock = FileLock(self.path / LOCK, timeout=0)
        try:
            with writing(self.path), suppress(Timeout):
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire()
            if not lock.is_locked:
                raise UsageError(
                    f"Another run is using {self.path}. Stop it first, or give this one its own "
                    "--run-dir."
                )
            yield
        finally:
            lock.release()

    def owns(self, path: Path) -> bool:
        with suppress(ValueError, IndexError):
            first = path.resolve().relative_to(self.path.resolve()).parts[0]
            return first in (REJECTS, COEFFICIENTS, EARLIER, LOCK, archive.FOLDER)
        return False

    def name_of(self, path: Path) -> str:
        """A path as a checkpoint keeps it, so that a project's folder can be moved."""
        return os.path.relpath(path.resolve(), self.path.resolve())

    def save(self, tree: Tree, keep: int, spare: str | None) -> str:
        """Write the next checkpoint and return its name. Old ones go, but for `spare`."""
        earlier = archive.in_folder(self.path)
        path = self.path / archive.FOLDER / f"{int(earlier[-1].stem) + 1 if earlier else 1:08}.ckpt"
        with writing(path):
            if not earlier:
                path.parent.mkdir(exist_ok=True)
                archive.sync_folder(self.path)
            archive.write(path, tree)
            for old in earlier[: max(len(earlier) + 1 - keep, 0)]:
                if old.name != spare:
                    old.unlink()
        return path.name

    def read(self, name: str) -> Tree:
        return archive.read(self.path / archive.FOLDER / name, check_state)

    def made_by_old_run(self, predictions: str | None) -> list[Path]:
        """The files that the newest checkpoint claims; or if none can be read, `predictions`."""
        try:
            saved = archive.read_newest(self.path, check_state) or {}
        except StreamSGDError:
            is_ours = (
                predictions
                and Path(predictions).is_file()
                and starts_as_predictions(Path(predictions))
            )
            return [Path(predictions)] if predictions and is_ours else []
        return [self.path / claim["path"] for claim in saved.get("outputs", ())]

    def move_aside(self, predictions: str | None) -> None:
        """Make way for a fresh run, and delete nothing."""
        own = self.rejects, self.coefficients, self.path / archive.FOLDER
        contents = [*self.made_by_old_run(predictions), *own]
        if not (present := [path for path in dict.fromkeys(contents) if path.exists()]):
            return
        stamp = time.strftime("%Y-%m-%dT%H-%M-%S")
        names = (self.path / EARLIER / f"{stamp}{f'_{n}' if n > 1 else ''}" for n in count(1))
        aside = next(name for name in names if not name.exists())
        with writing(aside):
            aside.mkdir(parents=True)
            for number, path in enumerate(present):
                is_taken = (aside / path.name).exists()
                shutil.move(path, aside / (f"{number}_{path.name}" if is_taken else path.name))
        log.info(f"Moved the earlier run to {aside}.")


def check_unchanged(saved: dict[str, Any], pipeline: Pipeline) -> None:
    """Refuse to go on under settings other than those that the model has learnt by."""
    now, defaults = pipeline.learning(), pipeline.with_defaults().learning()
    if any(key.startswith("training.") for key in saved) == bool(pipeline.training):
        saved = defaults | saved  # A setting that is newer than the run had its default there.
    changes = [
        f"{key} was {json.dumps(saved.get(key), ensure_ascii=False)} and is now "
        f"{json.dumps(now.get(key), ensure_ascii=False)}"
        for key in {**saved, **now}
        if saved.get(key) != now.get(key) and not _may_change(key, pipeline)
    ]
    if changes:
        raise UsageError(
            f"{pipeline.run_dir} has other settings: {'; '.join(changes[:4])}.\n{START_OVER}"
        )


def _may_change(key: str, pipeline: Pipeline) -> bool:
    if key == "model.warm_start":  # It was only for the start, so it need not be repeated.
        return not pipeline.model.warm_start
    is_feature = key.startswith("features.") and key != "features.max_categories"
    return is_feature and not pipeline.training
