"""`predict`: the loop with learning off. It writes predictions to stdout, and nothing else."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stream_sgd import checkpoint
from stream_sgd.pipeline.blocks import process
from stream_sgd.pipeline.config import to_pipeline
from stream_sgd.pipeline.folder import locate
from stream_sgd.pipeline.outputs import OutputStream, PredictionFormat, probability_columns
from stream_sgd.pipeline.schema import Pipeline
from stream_sgd.pipeline.state import State
from stream_sgd.read.block import Block
from stream_sgd.read.guard import Guard
from stream_sgd.read.header import DELIMITERS
from stream_sgd.read.reader import Reader
from stream_sgd.read.rows import warn
from stream_sgd.read.settings import Roles
from stream_sgd.read.sources import Inputs

# These describe the values. The others, such as `skip_rows`, describe one file.
INHERITED = ("columns", "encoding", "na_values", "decimal", "thousands", "day_first", "quoting")
MOST_WARNINGS = 20

log = logging.getLogger(__name__)


def open_model(model: str | Path) -> State:
    """The state of a pipeline file, a run folder or a checkpoint file."""
    return State.restore(checkpoint.read_model(locate(model)))


def predict(state: State, data: str, overrides: Mapping[str, Any], stop: threading.Event) -> None:
    model, pipeline = state.model, _pipeline_for(state, data, overrides)
    target = state.notes.roles.get("target")
    roles = Roles(
        target=target,
        id=pipeline.id,
        needed=model.column_kinds,
        predicting=True,
        sparse=model.sparse,
    )
    guard, rejected = Guard(pipeline.source.max_bad_rows), 0
    output = columns = None
    inputs = Inputs(pipeline.source, roles, layout=state.layout, stop=stop)
    with Reader(inputs, model.prepare) as reader:
        for whole in (block for block in reader if block is not None):
            if output is None or columns is None:
                columns = _format(state, pipeline, whole)
                output = OutputStream(None, columns.header, stop.set)
                output.open()
            first_row, fault = guard.rows + 1, guard.check(whole)
            if len(block := whole.rows(0, fault.start) if fault else whole):
                scored = process(model, block, learn=False)
                numbers = first_row + np.arange(len(block))
                output.write(columns.lines(model, numbers, block.ids, scored, block.bad))
            for bad in list(block.bad.values())[: max(MOST_WARNINGS - rejected, 0)]:
                warn(bad)
            if fault:
                raise fault.error
            rejected += len(block.bad)
    if rejected:
        log.warning(f"{rejected:,} of {guard.rows:,} rows were bad, and have an empty prediction.")


def _pipeline_for(state: State, data: str, overrides: Mapping[str, Any]) -> Pipeline:
    saved = state.notes.source
    source = {key: saved[key] for key in INHERITED if key in saved}
    if (saved.get("delimiter") or ",") not in DELIMITERS:
        source["delimiter"] = saved["delimiter"]
    roles = state.notes.roles
    tree = {
        "task": state.model.task,
        "target": roles.get("target", ""),
        "id": roles.get("id"),
        "run_dir": "",
        "source": {**source, "path": data},
    }
    return to_pipeline(tree, overrides, Path("--set"), {})


def _format(state: State, pipeline: Pipeline, first: Block) -> PredictionFormat:
    id_name = pipeline.id if first.ids is not None or first.layout.format == "jsonl" else None
    classes = probability_columns(state.model, ())
    return PredictionFormat(pipeline.output.format or "csv", id_name, classes, actual=False)
