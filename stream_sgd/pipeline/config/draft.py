"""`init DATA`: a short, commented pipeline from a look at the data's head."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.feature_settings import KINDS
from stream_sgd.data.values import Task, is_missing
from stream_sgd.errors import UsageError, quoted, writing
from stream_sgd.pipeline.config.load import to_pipeline
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.read.block import Block
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import STDIN
from stream_sgd.read.sources.paths import is_glob, live_name

FEWEST_TO_JUDGE = 20  # A column needs this many values before it can be called an id.
MOST_LISTED = 40  # Column names in the comment for each kind.
_ID_NAME = re.compile(
    r"(?:^|[\W_])(?i:id|uuid|guid|key|index|no|nr)$|[a-z](?:Id|ID)$|^(?i:rownames|unnamed: 0)$"
)
_BARE = re.compile(r"[^\W\d][\w./-]*(?: [\w./-]+)*|\w+")


def write_pipeline(
    data: str, target: str, output: Path | None, overrides: Mapping[str, Any]
) -> Path:
    stem = "pipeline" if data == STDIN or is_glob(data) else live_name(Path(data)).stem
    output = output or Path(f"{stem}.yaml")
    if output.exists():
        raise UsageError(f"{output} is there already. Move it, or name another file with -o.")
    tree = {"task": "regression", "target": target, "run_dir": "", "source": {"path": data}}
    pipeline = to_pipeline(tree, overrides, Path("--set"), {})
    roles = replace(pipeline.roles, task=pipeline.task if "task" in overrides else None)
    try:
        with Reader(open_source(pipeline.source, roles)) as reader:
            block = next(filter(None, reader), None)
    except UsageError as error:
        if re.search(r"(source|features)\.\w", str(error)):
            raise UsageError(f"{error}\nWith init, a key is given as --set KEY=VALUE.") from None
        raise
    if block is None or np.isnan(block.targets).all():
        raise UsageError(f"{data} has no value for {quoted(target)} in its first rows.")
    is_relative = data != STDIN and not Path(data).is_absolute()
    path = os.path.relpath(data, output.parent) if is_relative else data
    with writing(output):
        output.write_text(_pipeline_text(pipeline, block, path, overrides), "utf-8")
    return output


def _task(block: Block) -> tuple[Task, str]:
    """The task that the target's values suggest, and why."""
    values, counts = np.unique(block.targets[~np.isnan(block.targets)], return_counts=True)
    if block.labels:
        return "classification", f"the target has {len(values)} labels"
    if len(values) <= 2:
        return "classification", f"the target takes only {len(values)} values"
    # A score such as 1 to 5 stars is rarer at its ends. Numbered classes have no such shape.
    steps = np.sign(np.diff(counts))
    is_one_hill = (np.diff(steps) <= 0).all() and counts.max() > 2 * counts.min()
    if (values % 1 == 0).all() and len(values) <= min(20, counts.sum() / 10) and not is_one_hill:
        return "classification", f"{len(values)} whole numbers; if they are amounts, use regression"
    return "regression", "the target holds numbers; if they name classes, use classification"


def _likely_ids(block: Block) -> list[str]:
    """Columns that differ in nearly every row, and are words, a row counter, or named as ids."""
    found, columns = [], column_groups.columns(block.table)
    for name, _, kind, *_ in block.columns.values():
        if kind not in ("numeric", "categorical") or block.layout.format == "libsvm":
            continue
        values = [value for value in columns[name].to_pylist() if not is_missing(value)]
        if len(values) < FEWEST_TO_JUDGE or len(set(values)) < 0.95 * len(values):
            continue
        numbers = arrow.to_floats(columns[name]) if kind == "numeric" else None
        is_counter = numbers is not None and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        if numbers is None or is_counter or _ID_NAME.search(name):
            found.append(name)
    return found


def _pipeline_text(
    pipeline: Pipeline, block: Block, path: str, overrides: Mapping[str, Any]
) -> str:
    task, reason = _task(block)
    given: dict[str, Any] = {}
    for dotted, value in overrides.items():
        section, _, key = dotted.partition(".")
        given[section] = {**given.get(section, {}), key: value} if key else value
    features, ids = given.pop("features", {}), _likely_ids(block)
    kinds = {name: column.kind for name, column in block.columns.items() if name not in ids}
    features["ignore"] = [*features.get("ignore", ()), *ids]
    source = {**given.pop("source", {}), "path": path}
    given.pop("task", None)

    lines = [f"task: {pipeline.task}" if "task" in overrides else f"task: {task}  # {reason}"]
    lines += f"target: {_yaml(pipeline.target)}", "", "source:"
    lines += (f"  {key}: {_yaml(source[key])}" for key in vars(pipeline.source) if key in source)
    note = "# Every other column is a feature. To change one's kind, list it under that kind below."
    lines += "", note
    for kind in KINDS:
        names = [_yaml(name) for name in kinds if kinds[name] == kind]
        more = f", and {len(names) - MOST_LISTED:,} more" if names[MOST_LISTED:] else ""
        listed = ", ".join(names[:MOST_LISTED]) + more
        lines += wrap(listed, 100, initial_indent=f"#   {kind}: ", subsequent_indent="#     ")
    lines.append("features:")
    for key, value in features.items():
        note = "  # different in nearly every row, like an id" if key == "ignore" and ids else ""
        lines.append(f"  {key}: {_yaml(value)}{note}")
    lines.append("  # categorical: [zip]")
    lines += (f"\n{key}: {_yaml(value)}" for key, value in given.items())
    return "\n".join([*lines, ""])


def _yaml(value: Any) -> str:
    """A value as YAML on one line. JSON's quoting is YAML's too."""
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
