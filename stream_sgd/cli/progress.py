"""A live bar on a terminal; elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from stream_sgd.cli.terminal import log
from stream_sgd.pipeline.run import Run

BAR_SECONDS, LINE_SECONDS, QUIET_LINE_SECONDS = 0.1, 10.0, 60.0
WAITING_AFTER = 2.0


class Status:
    """A run's status line. Its rate is that since the last line."""

    def __init__(self, run: Run) -> None:
        self._run, self._began = run, time.monotonic()
        self._then, self._rows_then, self._rate = self._began, self._rows_done(), 0.0

    @property
    def waited(self) -> float:
        """Seconds since the last row, once that is long enough to be worth saying."""
        seconds = time.monotonic() - (self._run.loop.last_row_at or self._began)
        return seconds if seconds > WAITING_AFTER and not self._run.trainer else 0.0

    @property
    def share(self) -> float | None:
        trainer = self._run.trainer
        if trainer and trainer.rows_per_epoch:
            return trainer.progress.rows / trainer.rows_per_epoch
        return self._run.source.share_read

    def words(self) -> str:
        now, rows = time.monotonic(), self._rows_done()
        state, trainer = self._run.state, self._run.trainer
        if now - self._then > 1 or not self._rate:
            self._rate = (rows - self._rows_then) / max(now - self._then, 1e-9)
            self._then, self._rows_then = now, rows
        if trainer and trainer.rows_per_epoch:
            parts = [f"epoch {trainer.progress.epoch + 1:,} of {trainer.training.most_epochs:,}"]
        else:
            parts = [f"{trainer.rows_spooled if trainer else state.rows.read:,} rows"]
        waiting = f"waiting for {timedelta(seconds=round(self.waited))}"
        parts.append(waiting if self.waited else f"{self._rate:,.0f} rows/s")
        if (value := state.scoreboard.overall.headline) is not None:
            parts.append(f"{'R²' if state.model.task == 'regression' else 'accuracy'} {value:.4f}")
        if state.rows.rejected:
            parts.append(f"{state.rows.rejected:,} rejected")
        return ", ".join(parts)

    def _rows_done(self) -> int:
        state, trainer = self._run.state, self._run.trainer
        return trainer.rows_spooled + state.model.rows_learned if trainer else state.rows.read


@contextmanager
def show_progress(run: Run, quiet: bool) -> Iterator[None]:
    # Predictions on the same screen would run through a bar.
    shares_screen = run.pipeline.output.predictions == "-" and sys.stdout.isatty()
    if quiet:
        yield
    elif sys.stderr.isatty() and not shares_screen:
        yield from _bar(run, Status(run))
    else:
        yield from _lines(run, Status(run))


def _lines(run: Run, status: Status) -> Iterator[None]:
    due = time.monotonic() + LINE_SECONDS

    def watch() -> None:
        nonlocal due
        if time.monotonic() >= due:
            log.info(status.words())
            due = time.monotonic() + (QUIET_LINE_SECONDS if status.waited else LINE_SECONDS)

    run.watch = watch
    yield


def _bar(run: Run, status: Status) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    console, due = Console(file=sys.stderr), 0.0
    bar = Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
    )
    task = bar.add_task("starting", total=None)

    def watch() -> None:
        nonlocal due
        if time.monotonic() >= due:
            share, words = status.share, status.words()
            bar.update(task, description=words, total=share and 1, completed=share)
            with suppress(OSError):  # The terminal has hung up, and the run has yet to save.
                bar.refresh()
            due = time.monotonic() + (1.0 if status.waited else BAR_SECONDS)

    run.watch = watch
    with bar:
        yield
