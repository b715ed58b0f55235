"""Format 1 to format 2. Format 1 saved many fields by position, which are spelt out here."""

import math
from typing import Any

import numpy as np

from stream_sgd.checkpoint.parts import Tree

_STATS = "squares size last_seen absences"
_SCALER = "count mean deviance late_count late_mean late_deviance sd per_sd squares rank"
_POSITION = "number name offset line checksum prefixes tail modified first_row"
_ERRORS = "weight mean deviance squared_error absolute_error"
_MISSING = "|NA|N/A|n/a|NaN|nan|null|NULL|?|#N/A|#DIV/0!|#VALUE!|#REF!|#NAME?|#NUM!|#NULL!"


def from_format_1(tree: Tree) -> Tree:
    model, run = tree["model"], tree.get("run")
    layout = run and run["layout"] and _layout(run["layout"], run["notes"]["source"]["na_values"])
    as_read = {column["name"]: column for column in layout["columns"].values()} if layout else {}

    def columns(pairs: list[list[str]]) -> list[Tree]:
        return [
            as_read.get(name, {}) | {"name": name, "kind": kind, "spelling": "exact"}
            for name, kind in pairs
        ]

    model["encoder"]["columns"] = columns(model["encoder"]["columns"])
    model["parameters"] = parameters = model.pop("memory")
    parameters["stats"] = _named(_STATS, parameters.pop("tallies").T)
    parameters["scaler"] = _named(_SCALER, parameters["scaler"])
    parameters["scaler"]["limit"] = np.zeros_like(parameters["scaler"]["count"])
    model["answers_live"] = run is None
    if run is None:
        return tree

    notes: Tree = run["notes"]
    board, waiting = tree["metrics"], tree["waiting"]
    for sums in board["overall"], board["baseline"]:
        names = _ERRORS if model["task"] == "regression" else "loss_weight loss"
        sums["sums"] = _record(names, sums["sums"])
    if model["task"] == "regression":
        board["guesser"] = {"target": board["baseline"]["sums"][["weight", "mean"]]}
    else:
        board["guesser"] = {"counts": board["baseline"]["support"].copy()}
    board["guesser"]["last"] = last = next(iter(board["recent"]["actual"][-1:].tolist()), None)
    _widen_guesses(waiting, last, model["task"])
    board["window"], drift = run["window"], board["drift"]
    drift |= {
        "alarms": drift["marks"],
        "cusum": _record("rows mean variance excess", drift["state"]),
    }
    waiting["shapes"] = list(map(columns, waiting["shapes"]))
    waiting["ids"] = np.frombuffer(b"[[], []]", np.uint8)
    rows = run["rows"] | {key: notes.pop(key) for key in ("source_rows", "recent_bad", "reasons")}
    notes |= {"cursor": _cursor(run["ledger"]), "label_cursor": _cursor(run["label_ledger"])}
    return notes | {
        "model": model,
        "scoreboard": board,
        "rows": rows,
        "waiting": waiting,
        "layout": layout,
    }


def _widen_guesses(waiting: Tree, last_label: float | None, task: str) -> None:
    """A waiting row's prediction and scores become a blend that is all of one model."""
    packed, rows, at = waiting["packed"].view(np.float64).tolist(), [], 0
    for sizes in waiting["sizes"]:
        middle, end = at + sizes[1] // 8, at + (sizes[1] + sizes[2]) // 8
        prediction, *scores = packed[middle:end]
        last = math.nan if last_label is None or math.isnan(prediction) else last_label
        outputs = [prediction] if task == "regression" else scores
        guess = [prediction, last, 0.0, 0.0, *(output for output in outputs for _ in range(3))]
        rows += packed[at:middle] + guess
        sizes[2], at = 8 * len(guess), end
    waiting["packed"] = np.array(rows, np.float64).view(np.uint8)


def _named(names: str, values: Any) -> Tree:
    return dict(zip(names.split(), values, strict=True))


def _record(names: str, values: np.ndarray) -> np.ndarray:
    return values.view([(name, "f8") for name in names.split()])


def _cursor(positions: list[list[Any]]) -> Tree:
    return {f"file {position[0]}": _named(_POSITION, position) for position in positions}


def _layout(layout: Tree, na_values: list[str]) -> Tree:
    style, columns = _named("decimal thousands", layout["style"]), {}
    for spelling, (name, role, kind, unit, day_first, keeps_na, numbered) in layout["columns"]:
        has_words = role == "feature" and kind not in (None, "numeric")
        missing = [word for word in _MISSING.split("|") if word != "NA" or not keeps_na] * has_words
        columns[spelling] = {
            **{"name": name, "role": role, "kind": kind, "unit": unit, "numbered": numbered},
            **({"day_first": day_first} if kind == "datetime" else {}),
            **({"spelling": "exact"} if kind == "categorical" else {}),
            **(style if kind == "numeric" else {}),
            "missing": missing + na_values * (role != "id"),
        }
    framing = _named("delimiter quoting width widest", layout["framing"])
    return layout | {"columns": columns, "style": style, "framing": framing}
