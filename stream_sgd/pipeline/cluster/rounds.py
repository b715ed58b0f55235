"""The coordinator: hand a round's shards to Dask, merge what comes back, and save."""

import logging
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster, wait

from stream_sgd.data.batch import BadRow
from stream_sgd.errors import SettingError, StreamSGDError, UsageError, quoted
from stream_sgd.pipeline.cluster import worker
from stream_sgd.pipeline.cluster.plan import Planner, Shard, advanced
from stream_sgd.pipeline.cluster.worker import Outcome
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.loop import Loop
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.reader import usable_cores
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.positions import Position
from stream_sgd.read.sources.source import Source, advance
from stream_sgd.read.sources.streams import File, is_pipe

CONNECT_SECONDS, WORKER_SECONDS, POLL_SECONDS = 10, 60, 0.25

log = logging.getLogger(__name__)


def run_rounds(loop: Loop, source: Source, address: str, tick: Callable[[], None]) -> None:
    session = loop.session
    _check_settings(session.pipeline)
    assert isinstance(source, FileSource)
    source.settings = replace(source.settings, path=str(Path(str(source.settings.path)).absolute()))
    planner = Planner(source, session.pipeline.cluster)
    with _connected(address) as client:
        _check_workers(client, source.paths())
        while source.going() and (shards := planner.next_round(session.state.cluster_bytes)):
            loop.take_layout(shards[0][0].layout)
            if (outcomes := _learn(client, loop, source, shards, tick)) is None:
                return
            with loop.lock:
                _merge(loop, source, shards, outcomes)
            session.save()
            source.share_read = min(session.state.cluster_bytes / max(planner.total, 1), 1)
            tick()


def _check_settings(pipeline: Pipeline) -> None:
    for key, is_set, why in [
        ("source.follow", pipeline.source.follow, "Learn the history first, and then follow it"),
        ("source.path", is_pipe(str(pipeline.source.path)), "Workers need files, not a pipe"),
        ("training", pipeline.training, "A cluster makes one pass"),
        ("labels.path", pipeline.labels.path, "Rows cannot wait for labels across shards"),
        ("output.predictions", pipeline.output.predictions, "Use `predict` afterwards"),
        ("model.average", pipeline.model.average, "Merging is already a kind of averaging"),
    ]:
        if is_set:
            raise SettingError(key, f"cannot be used with --cluster. {why}.")


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    with ExitStack() as stack:
        timeout = {"distributed.comm.timeouts.connect": f"{CONNECT_SECONDS}s"}
        stack.enter_context(dask.config.set(timeout))
        if address == "local":
            cluster = LocalCluster(
                n_workers=usable_cores(),
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            address = stack.enter_context(cluster).scheduler_address
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"No Dask scheduler answers at {quoted(address)}. "
                "Check the address, or use --cluster local."
            ) from error
        yield stack.enter_context(client)


def _check_workers(client: Any, paths: list[Path]) -> None:
    names = [str(path) for path in paths]
    ours, sizes = worker.survey(names)
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
        surveys = client.run(worker.survey, names)
    except TimeoutError:
        raise UsageError(
            f"The scheduler has had no worker for {WORKER_SECONDS} seconds. Start some."
        ) from None
    except ImportError as error:
        raise UsageError(
            f"A worker cannot import {error.name}. Install stream-sgd[cluster] on each."
        ) from error
    for address, (theirs, seen) in surveys.items():
        for name in ours:
            if theirs[name] != ours[name]:
                raise UsageError(
                    f"The worker {address} has {name} {theirs[name]}, and this process "
                    f"{ours[name]}. Install the same versions everywhere."
                )
        for name, size, their_size in zip(names, sizes, seen, strict=True):
            if their_size is None or their_size < (size or 0):
                raise UsageError(
                    f"The worker {address} cannot see {name}. "
                    "Put it on storage that all share, under one path."
                )


def _learn(
    client: Any, loop: Loop, source: FileSource, shards: list[Shard], tick: Callable[[], None]
) -> list[Outcome] | None:
    """The round's outcomes, or None if the run is stopped first. `shards` is corrected in place."""
    state = loop.session.state
    for_shard = State(state.model.for_shard(), state.scoreboard.for_shard())
    start = worker.Start(pickle.dumps(for_shard), source.settings, source.roles)
    # A task, not scattered data: Dask can make it again if the workers that hold it are lost.
    shared = client.submit(worker.hold, start, pure=False)
    futures = [client.submit(worker.learn_shard, shared, shard, pure=False) for shard in shards]
    outcomes: list[Outcome] = []
    while len(outcomes) < len(shards):
        number = len(outcomes)
        if outcomes and (
            corrected := _after_overrun(shards[number - 1], outcomes[-1], shards[number])
        ):
            shards[number] = corrected
            futures[number] = client.submit(worker.learn_shard, shared, corrected, pure=False)
        try:
            with client.as_current():  # A timeout on `result` would start its transfer again.
                wait(futures[number], POLL_SECONDS)
            outcomes.append(futures[number].result())
        except TimeoutError:
            tick()
            if not source.going():
                return None
        except (KilledWorker, CancelledError, OSError) as error:
            raise StreamSGDError(
                f"The cluster failed: {error}\nRun again to go on from the last round."
            ) from error
        if outcomes and outcomes[-1].has_fault:
            break
    return outcomes


def _after_overrun(before: Shard, outcome: Outcome, shard: Shard) -> Shard | None:
    """A shard as it should have begun, if the one before ran on to finish a quoted field."""
    first, end = shard[0], outcome.segments[-1].end.offset
    if before[-1].stop is None or first.layout.format == "parquet" or end == first.start.offset:
        return None
    stop = None if first.stop is None else max(first.stop, end)
    return [replace(first, start=replace(first.start, offset=end), stop=stop), *shard[1:]]


def _merge(loop: Loop, source: FileSource, shards: list[Shard], outcomes: list[Outcome]) -> None:
    state, ends, bad = loop.session.state, dict[int, Position](), list[BadRow]()
    for shard, outcome in zip(shards, outcomes, strict=False):
        for segment, covered in zip(shard, outcome.segments, strict=False):
            before = ends.get(segment.start.number, segment.start)
            shift = before.line - segment.start.line
            bad += [row._replace(line=row.line + shift) for row in covered.bad]
            with closing(File(segment.path, source.settings)) as file:
                is_cut = file.is_plain and not file.is_parquet
                lines = covered.end.line - segment.start.line
                end = advanced(before, file, covered.end.offset, lines) if is_cut else covered.end
            ends[before.number] = replace(end, header_at=covered.end.header_at or before.header_at)
    loop.session.reject(bad)
    if outcomes[-1].has_fault:
        raise StreamSGDError(
            f"{bad[-1].file}, line {bad[-1].line}: {bad[-1].reason}: {quoted(bad[-1].text)}\n"
            "Too many rows before it are bad too, so this round was not kept. Mend the input or "
            "the settings, or raise source.max_bad_rows, and run again."
        )

    state.merge([outcome.state for outcome in outcomes])
    for position in ends.values():
        advance(state.cursor, position.cursor)
        source.ledger.advance(position.cursor)
    source.layout, source.same_settings = outcomes[-1].segments[-1].layout, True
    loop.take_layout(source.layout)
    state.cluster_bytes += sum(segment.size for shard in shards for segment in shard)
    state.before_last_line = None
    state.trace_coefficients()
