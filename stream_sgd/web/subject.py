"""What a page or a server is about: a saved model, or a run that is going on."""

import threading
import time
from pathlib import Path
from typing import Any

from stream_sgd.pipeline.predict import open_model
from stream_sgd.pipeline.run import Run
from stream_sgd.pipeline.store.state import State

STUCK_SECONDS = 300  # A loop that has not turned for this long is not well.


class SavedModel:
    """Read `state` only while holding `lock`."""

    def __init__(self, model: str, live: bool = False) -> None:
        self.name, self.lock = Path(model).resolve().stem, threading.RLock()
        self.state = open_model(model, live)
        self.is_well = True

    def summary(self) -> dict[str, Any]:
        with self.lock:
            return {"new_rows": 0, **self.state.summary()}

    def pulse(self) -> dict[str, float] | None:
        return None


class LiveRun:
    """Its lock is the loop's, so the model is only ever seen between two blocks."""

    def __init__(self, run: Run) -> None:
        self.name, self.lock = run.session.folder.path.resolve().name, run.loop.lock
        self.summary, self._run, self._began = run.summary, run, time.monotonic()

    @property
    def state(self) -> State:
        return self._run.state

    @property
    def is_well(self) -> bool:
        return self._run.has_ended or time.monotonic() - self._run.last_turn_at < STUCK_SECONDS

    def pulse(self) -> dict[str, float] | None:
        """How the source is doing. With no row or checkpoint yet, their age is the command's."""
        run, now = self._run, time.monotonic()
        return {
            "seconds": now - self._began,
            "lag_bytes": run.source.bytes_behind,
            "last_row_age": now - (run.loop.last_row_at or self._began),
            "last_checkpoint_age": now - (run.session.saved_at or self._began),
        }


Subject = SavedModel | LiveRun
