"""Fits the steady model for a run's readers on a thread of its own, so that no row waits for it."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from stream_sgd.errors import StreamSGDError
from stream_sgd.model.base import Model
from stream_sgd.model.steady.fits import GROWTH_FOR_READERS
from stream_sgd.pipeline.output.coefficients import write_coefficients

FITTING_SHARE = 0.1  # Of the time, at most, unless rows have come in a burst and then stopped.
POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


class Refitter:
    """It does so after each checkpoint, for `coefficients.csv`, and all along for a server."""

    def __init__(self, model: Callable[[], Model], coefficients: Path) -> None:
        self._model, self._coefficients = model, coefficients
        self._closed = threading.Event()
        self._is_serving = self._has_checkpoint = False
        self._thread = threading.Thread(target=self._work, name="refit", daemon=True)
        self._thread.start()

    def after_checkpoint(self) -> None:
        self._has_checkpoint = True

    def serve(self) -> None:
        self._model().fit_steady()
        self._is_serving = True

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _work(self) -> None:
        rested_at, rows = 0.0, 0
        while not self._closed.wait(POLL_SECONDS):
            if not (self._is_serving or self._has_checkpoint):
                continue
            model = self._model()
            is_quiet, rows = rows == model.rows_learned, model.rows_learned
            has_grown = not model.is_fit_current(GROWTH_FOR_READERS)
            is_due = self._has_checkpoint or has_grown or (is_quiet and not model.is_fit_current())
            if is_due and ((has_grown and is_quiet) or time.monotonic() >= rested_at):
                began = time.thread_time()
                self._refit(model)
                rested_at = time.monotonic() + (time.thread_time() - began) * (
                    1 / FITTING_SHARE - 1
                )

    def _refit(self, model: Model) -> None:
        has_checkpoint, self._has_checkpoint = self._has_checkpoint, False
        model.fit_steady()
        try:
            if has_checkpoint:
                write_coefficients(self._coefficients, model)
        except StreamSGDError as error:  # The next checkpoint will stop the run, if it must.
            log.warning(str(error))
