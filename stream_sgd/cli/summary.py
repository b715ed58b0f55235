"""A run at a glance: its metrics beside the baseline, its strongest coefficients, its files."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stream_sgd.checkpoint import archive
from stream_sgd.cli.terminal import printable
from stream_sgd.pipeline.run import Run
from stream_sgd.pipeline.scores import METRIC_NAMES, score_titles, why_they_differ
from stream_sgd.pipeline.store.state import State
from stream_sgd.read.sources.positions import Ledger

STRONGEST, INSPECTED, MOST_CLASSES, MOST_FILES = 8, 50, 10, 5
BAR_WIDTH, NAME_WIDTH = 12, 48


def print_summary(run: Run, summary: dict[str, Any]) -> None:
    state, folder, predictions = run.state, run.session.folder, run.pipeline.output.predictions
    console = _console(to_stderr=predictions == "-")
    _print_results(console, state, summary, STRONGEST)
    files = [("checkpoints", folder.path / archive.FOLDER), ("coefficients", folder.coefficients)]
    if state.rows.rejected:
        files.append(("rejected rows", folder.rejects))
    if predictions and predictions != "-":
        files.append(("predictions", Path(predictions)))
    for what, path in files:
        console.print(f"{what:<14}{printable(path)}", soft_wrap=True)


def print_inspection(state: State) -> None:
    console = _console(to_stderr=False)
    _print_results(console, state, state.summary(), INSPECTED)
    if state.layout:
        console.print(f"Layout: {printable(state.layout.describe())}.")
    for position in list(Ledger(state.cursor))[-MOST_FILES:]:
        console.print(f"Read {printable(position.name)} to line {position.line:,}.", soft_wrap=True)
    console.print("--json lists every coefficient and file.", style="dim")


def _console(to_stderr: bool) -> Console:
    file = sys.stderr if to_stderr else sys.stdout
    width = None if file.isatty() else 120
    return Console(file=file, markup=False, highlight=False, emoji=False, width=width)


def _print_results(console: Console, state: State, summary: dict[str, Any], most: int) -> None:
    console.print(_rows_line(summary), style="bold")
    console.print()
    console.print(_metrics(state, summary))
    if reason := why_they_differ(summary):
        console.print(reason, soft_wrap=True)
    tables = [_coefficients(state, most)]
    if "per_class" in summary["metrics"] and (state.training or len(state.model.labels) > 2):
        tables.insert(0, _classes(state, summary))
    for table in tables:
        console.print()
        console.print(table)
    console.print()


def _rows_line(summary: dict[str, Any]) -> str:
    rows, new = summary["rows"], summary.get("new_rows")
    counts = [f"{n:,} {key.replace('_', ' ')}" for key, n in rows.items() if n and key != "read"]
    events = {
        "epoch": summary.get("epochs"),
        "drift notice": len(summary["drift"]),
        "gap": summary["gaps"],
    }
    counts += [f"{n:,} {word}{'s' * (n > 1)}" for word, n in events.items() if n]
    news = f" ({new:,} new)" if new not in (None, rows["read"]) else ""
    return f"{rows['read']:,} rows read{news}{': ' if counts else ''}{', '.join(counts)}"


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(_text(heading), justify="right" if place and heading else "left")
    return table


def _text(value: object) -> Text:
    text = Text(printable(value))
    text.truncate(NAME_WIDTH, overflow="ellipsis")
    return text


def _figure(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.4f}" if 1e-3 < abs(value) < 1e4 or not value else f"{value:.5g}"


def _metrics(state: State, summary: dict[str, Any]) -> Table:
    shown = score_titles(state, summary)
    table = _table("", *shown.values())
    table.columns[1].style = "bold"
    for key, name in METRIC_NAMES.items():
        if key in summary["metrics"]:
            table.add_row(name, *(_figure(summary[part][key]) for part in shown))
    return table


def _classes(state: State, summary: dict[str, Any]) -> Table:
    """The classification report, and beside it the confusion matrix."""
    part, title = next(iter(score_titles(state, summary).items()))
    scores = summary[part]
    per_class, confusion = scores["per_class"], scores["confusion"]
    labels = sorted(per_class, key=lambda label: -per_class[label]["support"])[:MOST_CLASSES]
    labels = [label for label in per_class if label in labels]
    guesses = labels if sum(len(label) + 6 for label in labels) < 50 else []
    table = _table(
        f"class, {title}",
        "precision",
        "recall",
        "F1",
        "support",
        *(f"as {label}" for label in guesses),
    )
    for label in labels:
        *rates, support = per_class[label].values()
        counts = [support, *(confusion[label][guess] for guess in guesses)]
        table.add_row(_text(label), *map(_figure, rates), *(f"{count:,.0f}" for count in counts))
    return table


def _coefficients(state: State, most: int) -> Table:
    top = state.model.coefficients(most)
    labels = top.labels
    toward = f", toward {labels[0]}" if len(labels) == 1 else ""
    table = _table(
        f"strongest features{toward}", *["class"] * (len(labels) > 1), "coefficient", "effect", ""
    )
    largest = np.abs(top.effects).max(initial=0) or 1
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    for name, values, effects in zip(top.names, top.values, top.effects, strict=True):
        vector = int(np.abs(effects).argmax())
        effect, own = effects[vector], [_text(labels[vector])] if len(labels) > 1 else []
        length = round(BAR_WIDTH * abs(effect) / largest)
        bar = Text(block * length, "cyan" if effect > 0 else "magenta")
        table.add_row(_text(name), *own, f"{values[vector]:+.5g}", f"{effect:+.3g}", bar)
    if len(labels) <= 1:
        table.add_row("(intercept)", f"{top.intercept[0]:+.5g}", style="dim")
    return table
