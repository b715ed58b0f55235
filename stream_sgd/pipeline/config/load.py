"""A pipeline file and `--set`, to frozen settings. Errors name the key and the line.

YAML's own guesses at types are never used: to it `no` is false and `1e-6` is a string. Every scalar
is read as text, and the schema says what it must be.
"""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic
import yaml

from stream_sgd.errors import SettingError, UsageError, quoted, suggestion
from stream_sgd.pipeline.config.schema import Pipeline
from stream_sgd.read.settings import STDIN, URL

MOST_DEPTH = 4
LARGEST_FILE = 16 << 20
_NULLS = ("", "~", "null", "Null", "NULL")
_PATHS = ("run_dir", "source.path", "labels.path", "output.predictions", "model.warm_start")


def is_pipeline_file(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


def load_pipeline(path: Path, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """Read a pipeline. Its paths are relative to the file; those in `overrides`, to here."""
    places: dict[str, str] = {}
    tree = _read_yaml(path, places)
    tree["run_dir"] = tree.get("run_dir") or f"runs/{path.stem}"
    _anchor_paths(tree, path.parent)
    return to_pipeline(tree, overrides, path, places)


def to_pipeline(
    tree: dict[str, Any], overrides: Mapping[str, Any] | None, path: Path, places: dict[str, str]
) -> Pipeline:
    """Check plain settings against the schema. `places` says where in `path` each key stands."""
    for key, value in (overrides or {}).items():
        _set(tree, key, value)
        places = {other: at for other, at in places.items() if not other.startswith(f"{key}.")}
        places[key] = "--set"
    tree = {key: value for key, value in tree.items() if value is not None}
    if isinstance(tree.get("source"), str):
        advice = "Write its file as `source: {path: FILE}`."
        raise UsageError(f"{places['source']}: source is a section. {advice}")
    try:
        pipeline = pydantic.TypeAdapter(Pipeline).validate_python(tree)
    except pydantic.ValidationError as failure:
        lines: dict[str, str] = {}  # The first problem of each key.
        for key, problem in map(_explain, failure.errors()):
            lines.setdefault(key, f"{_place_of(key, places, path)}: {key}: {problem}")
        raise UsageError("\n".join(lines.values())) from None
    if pipeline.model.warm_start in ("false", "False"):
        pipeline = replace(pipeline, model=replace(pipeline.model, warm_start=False))
    return pipeline


def flag_overrides(
    source: str | Path | None, follow: bool, run_dir: str | Path | None
) -> dict[str, Any]:
    """The keys that `--source`, `--follow` and `--run-dir` stand for."""
    paths = {"source.path": source, "run_dir": run_dir}
    flags: dict[str, Any] = {key: str(path) for key, path in paths.items() if path}
    return flags | ({"source.follow": True} if follow else {})


def parse_assignment(text: str) -> tuple[str, Any]:
    """The key and value of `--set KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"--set {quoted(text)}: write KEY=VALUE, as in model.penalty=l2.")
    if len(value) == 1 and value != "~":  # On their own, - and , and | mean something else to YAML.
        return key.strip(), value
    return key.strip(), _plain(_compose(value, "--set"), "--set", key, {})


def _read_yaml(path: Path, places: dict[str, str]) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_FILE)
    except OSError as error:
        advice = "`stream-sgd init` writes one."
        raise UsageError(f"Cannot read the pipeline {path}: {error.strerror}. {advice}") from error
    root = _compose(text, str(path)) if len(text) < LARGEST_FILE else None
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} is not a pipeline: it needs the keys task, target and source.")
    return dict(_plain(root, str(path), "", places))


def _compose(text: str | bytes, file: str) -> Any:
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ""
        if "'\\t'" in str(error.problem):
            hint = " YAML allows no tabs: use spaces."
        elif "alias" in f"{error.context} {error.problem}":
            hint = " Put quotes around a name or path that starts with *."
        raise UsageError(f"{file}{line}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{file} is not YAML in UTF-8. Save it again as UTF-8 text.") from None


def _plain(node: Any, file: str, key: str, places: dict[str, str], depth: int = 0) -> Any:
    """A YAML node as dicts, lists, strings and None. `places` gets each key's line."""
    if depth > MOST_DEPTH:
        raise UsageError(f"{places.get(key, file)}: {key}: is nested too deeply.")
    if isinstance(node, yaml.SequenceNode):
        items = ((item, _plain(item, file, key, places, depth + 1)) for item in node.value)
        return [item.value if plain is None else plain for item, plain in items]
    if not isinstance(node, yaml.MappingNode):
        return None if node is None or (node.value in _NULLS and not node.style) else node.value
    mapping = {}
    for name_node, value in node.value:
        name, place = str(name_node.value), f"{file}, line {name_node.start_mark.line + 1}"
        dotted = f"{key}.{name}".removeprefix(".")
        if name in mapping:
            first_line = places[dotted].rpartition(", ")[2]
            raise UsageError(f"{place}: {dotted} is repeated from {first_line}.")
        places[dotted] = place
        mapping[name] = _plain(value, file, dotted, places, depth + 1)
    return mapping


def _anchor_paths(tree: dict[str, Any], folder: Path) -> None:
    for dotted in _PATHS:
        *section, key = dotted.split(".")
        node: Any = tree.get(section[0]) if section else tree
        path = node.get(key) if isinstance(node, dict) else None
        if isinstance(path, str) and path not in (STDIN, "false", "False") and not URL.match(path):
            node[key] = str(folder / Path(path).expanduser())


def _set(tree: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, key = dotted.split(".", 2)
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[key] = value


def _explain(error: Any) -> tuple[str, str]:
    """The dotted key of one of pydantic's errors, and the problem in the user's terms."""
    if isinstance(cause := error.get("ctx", {}).get("error"), SettingError):
        return cause.key, cause.problem
    section: Any = Pipeline
    keys = []
    for part in map(str, error["loc"]):
        hints = typing.get_type_hints(section)
        keys.append(part)
        if part not in hints:
            return ".".join(keys), f"is not a key. {_nearest_key(part, hints)}"
        if not (section := _section_of(hints[part])):
            break
    key = ".".join(keys)
    if error["type"] == "missing" and len(error["loc"]) == len(keys):
        return key, "is required."
    problem = {
        "dataclass_type": "is a section, with keys of its own",
        "sequence_str": "must be a list, such as [a, b]",
        "list_type": "must be a list, such as [a, b]",
    }.get(error["type"], error["msg"].split(", unable")[0].replace("Input should be", "must be"))
    return key, f"{problem}, not {quoted(error['input'])}."


def _section_of(hint: Any) -> Any:
    """The dataclass in a hint such as `Training | None`, if it has one."""
    return next(filter(dataclasses.is_dataclass, (hint, *typing.get_args(hint))), None)


def _nearest_key(key: str, siblings: Mapping[str, Any]) -> str:
    for name, hint in typing.get_type_hints(Pipeline).items():
        if (section := _section_of(hint)) and key in section.__dataclass_fields__:
            return f"Did you mean {name}.{key}?"
    return suggestion(key, siblings, most=20)


def _place_of(key: str, places: Mapping[str, str], path: Path) -> str:
    while key and key not in places:
        key = key.rpartition(".")[0]
    return places.get(key, str(path))
