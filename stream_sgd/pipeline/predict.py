"""`predict`: the block step with learning off. It writes predictions to stdout."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_sgd.checkpoint import archive
from stream_sgd.data.batch import BadRow
from stream_sgd.model.base import Model
from stream_sgd.pipeline.block_step import BlockStep
from stream_sgd.pipeline.config.load import to_pipeline
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.output.files import OutputStream
from stream_sgd.pipeline.output.predictions import PredictionWriter, probability_columns
from stream_sgd.pipeline.store.checks import check_state
from stream_sgd.pipeline.store.folder import locate
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.bad_rows import warn, within_limit
from stream_sgd.read.block import Block
from stream_sgd.read.formats.csv.header import DELIMITERS
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import Roles

# These describe the values. The others, such as `skip_rows`, describe one file.
INHERITED = (
    "columns",
    "encoding",
    "na_values",
    "decimal",
    "thousands",
    "day_first",
    "quoting",
    "escapes",
)
MOST_WARNINGS = 20

log = logging.getLogger(__name__)


def open_model(model: str | Path, live: bool) -> State:
    """The state of a pipeline file, a run folder or a checkpoint file."""
    state = State.from_snapshot(archive.read_model(locate(model), check_state))
    state.model.answer_by(live)
    if not (live or state.model.is_fit_current()):  # A checkpoint from the middle of a run.
        state.model.fit_steady()
    return state


def predict(state: State, data: str, overrides: Mapping[str, Any], stop: threading.Event) -> None:
    model, pipeline = state.model, _pipeline_for(state, data, overrides)
    roles = Roles(
        target=state.roles.get("target"),
        id=pipeline.id,
        needed=model.columns,
        predicting=True,
        sparse=model.sparse,
    )
    step = BlockStep(State.of(model), learn=False)
    rows = step.state.rows

    def reject(bad_rows: list[BadRow]) -> None:
        for bad in bad_rows[: max(MOST_WARNINGS - rows.rejected, 0)]:
            warn(bad)

    step.reject = reject
    source = open_source(pipeline.source, roles, layout=state.layout, stop=stop)
    with Reader(source, model.prepare) as reader:
        for block in within_limit(reader, pipeline.source.max_bad_rows):
            if block is not None:
                step.predictions = step.predictions or _to_stdout(model, pipeline, block, stop)
            if block:
                step(block)
    if rows.rejected:
        log.warning(
            f"{rows.rejected:,} of {rows.read:,} rows were bad, and have an empty prediction."
        )


def _pipeline_for(state: State, data: str, overrides: Mapping[str, Any]) -> Pipeline:
    saved = state.source
    source = {key: saved[key] for key in INHERITED if key in saved}
    if (saved.get("delimiter") or ",") not in DELIMITERS:
        source["delimiter"] = saved["delimiter"]
    roles = state.roles
    tree = {
        "task": state.model.task,
        "target": roles.get("target", ""),
        "id": roles.get("id"),
        "run_dir": "",
        "source": {**source, "path": data},
    }
    return to_pipeline(tree, overrides, Path("--set"), {})


def _to_stdout(
    model: Model, pipeline: Pipeline, first: Block, stop: threading.Event
) -> PredictionWriter:
    id_name = pipeline.id if first.ids is not None or first.layout.format == "jsonl" else None
    writer = PredictionWriter(
        pipeline.output.format or "csv", id_name, probability_columns(model), actual=False
    )
    writer.output = OutputStream(None, writer.header, stop.set)
    writer.output.open()
    return writer
