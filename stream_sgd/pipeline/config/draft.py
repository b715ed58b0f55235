"""`init DATA`: a short, commented pipeline from a look at the data's head."""

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np

from stream_sgd.data.feature_settings import KINDS
from stream_sgd.data.values import to_category
from stream_sgd.errors import UsageError, quoted, writing
from stream_sgd.pipeline.config import hints
from stream_sgd.pipeline.config.load import to_pipeline
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.pipeline.suspects import FirstRows
from stream_sgd.read.block import Block
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import STDIN
from stream_sgd.read.sources.paths import is_glob, live_name

MOST_LISTED = 40  # Column names in the comment for each kind.
_BARE = re.compile(r"[^\W\d][\w./-]*(?: [\w./-]+)*|\w+")

log = logging.getLogger(__name__)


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


def _pipeline_text(
    pipeline: Pipeline, block: Block, path: str, overrides: Mapping[str, Any]
) -> str:
    task, reason = (pipeline.task, "as given") if "task" in overrides else hints.task_of(block)
    given: dict[str, Any] = {}
    for dotted, value in overrides.items():
        section, _, key = dotted.partition(".")
        given[section] = {**given.get(section, {}), key: value} if key else value
    features, odd, first = (
        given.pop("features", {}),
        hints.odd_columns(block),
        FirstRows().add(block),
    )
    ids, times, codes = (
        [n for n in odd[key] if not pipeline.features.kind_of(n)]
        for key in ("ids", "times", "codes")
    )
    kinds = {name: column.kind for name, column in block.columns.items() if name not in ids}
    kinds |= dict.fromkeys(times, "datetime")
    features["ignore"] = [*features.get("ignore", ()), *ids]
    features |= {"datetime": [*features.get("datetime", ()), *times]} if times else {}
    source = {**given.pop("source", {}), "path": path}
    far = {value: name for name, value in first.sentinels().items() if not first.is_ordinary(value)}
    if far:
        source["na_values"] = [*source.get("na_values", ()), *map(to_category, far)]
    positive = given.pop("positive", None) or (
        task == "classification" and hints.rarer_class(block)
    )
    given.pop("task", None)

    log.info(f"The task is {task}: {reason}.")
    for is_said, notice in [
        (positive, f"The positive class is {quoted(positive)}."),
        (ids, f"Set aside as ids: {_listed(ids)}."),
        (times, f"Read as times: {_listed(times)}."),
        (
            far,
            f"Read as missing: {', '.join(map(to_category, far))}, in {_listed([*far.values()])}.",
        ),
        (
            codes,
            f"Small whole numbers: {_listed(codes)}. List any codes under features.categorical.",
        ),
    ]:
        if is_said:
            log.info(notice)
    first.warn_of_leaks()

    lines = [f"task: {pipeline.task}" if "task" in overrides else f"task: {task}  # {reason}"]
    lines.append(f"target: {_yaml(pipeline.target)}")
    if positive:
        lines.append(
            f"positive: {_yaml(positive)}" + "  # the rarer class" * ("positive" not in overrides)
        )
    lines += "", "source:"
    lines += (f"  {key}: {_yaml(source[key])}" for key in vars(pipeline.source) if key in source)
    note = "# Every other column is a feature. To change one's kind, list it under that kind below."
    lines += "", note
    for kind in KINDS:
        listed = _listed([name for name in kinds if kinds[name] == kind])
        lines += wrap(listed, 100, initial_indent=f"#   {kind}: ", subsequent_indent="#     ")
    lines.append("features:")
    for key, value in features.items():
        note = "  # different in nearly every row, like an id" if key == "ignore" and ids else ""
        lines.append(f"  {key}: {_yaml(value)}{note}")
    example = (
        f"{_yaml(codes[:MOST_LISTED])}  # small whole numbers, if they are codes"
        if codes
        else "[zip]"
    )
    lines.append(f"  # categorical: {example}")
    lines += (f"\n{key}: {_yaml(value)}" for key, value in given.items())
    return "\n".join([*lines, ""])


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_LISTED:,} more" if names[MOST_LISTED:] else ""
    return ", ".join(map(_yaml, names[:MOST_LISTED])) + more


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
