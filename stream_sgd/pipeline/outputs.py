"""Predictions and rejects. A file of them holds each row once, whatever happened to the run."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stream_sgd import arrow, checkpoint
from stream_sgd.errors import UsageError, writing
from stream_sgd.model.estimator import Estimator
from stream_sgd.model.tallies import Scored
from stream_sgd.pipeline import tables
from stream_sgd.read.block import BadRow
from stream_sgd.read.positions import digest
from stream_sgd.values import Integers, label_key, label_order

REJECTS_HEADER = b"file,line,reason,text\n"
MOST_COEFFICIENTS = 10_000
WITNESS_BYTES = 256

log = logging.getLogger(__name__)

Claim = dict[str, Any]  # A checkpoint's note of an output file: its path, length and last bytes.


class OutputFile:
    """A file that is only appended to, and on resuming is cut back to its checkpoint's length.

    A run first saves its claim to a file and then creates it, so it never shortens another's.
    """

    def __init__(self, path: Path, header: bytes, claim: Claim | None, restart: bool) -> None:
        self.path, self._header = path, header
        self._length, self._descriptor = 0, -1
        size = path.stat().st_size if path.exists() else 0
        if claim and size and self._holds(claim, size, header[:4] if restart else header):
            self._length = 0 if restart else claim["length"]
        elif size or path.is_dir():
            raise UsageError(
                f"{path} is there already, and is not as this run left it. It will not be "
                "overwritten: move it away, or have the run write elsewhere."
            )
        elif claim and claim["length"] > len(header) and not restart:
            log.warning(f"{path} has been moved or emptied. Starting a new one.")
        self._last = self._read(max(0, self._length - WITNESS_BYTES), self._length)

    def open(self) -> None:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if os.fstat(self._descriptor).st_size > self._length:
                os.ftruncate(self._descriptor, self._length)
            checkpoint.sync_folder(self.path.parent)
        if not self._length:
            self.write(self._header)

    def write(self, data: bytes) -> None:
        with writing(self.path):
            _write_all(self._descriptor, data)
        self._length += len(data)
        self._last = (self._last + data[-WITNESS_BYTES:])[-WITNESS_BYTES:]

    def sync(self) -> Claim:
        """Put all that has been written on the disk, and describe it for a checkpoint."""
        if self._descriptor >= 0:
            with writing(self.path):
                os.fsync(self._descriptor)
        return {"length": self._length, "last": digest(self._last)}

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def _holds(self, claim: Claim, size: int, start: bytes) -> bool:
        start = start or b'{"row": '
        last = self._read(max(0, claim["length"] - WITNESS_BYTES), claim["length"])
        return (
            start.startswith(self._read(0, min(size, len(start)))) and digest(last) == claim["last"]
        )

    def _read(self, start: int, stop: int) -> bytes:
        if stop == 0:
            return b""
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


class OutputStream:
    """Stdout, a FIFO or a device, which cannot take anything back."""

    def __init__(self, path: Path | None, header: bytes, on_closed: Callable[[], None]) -> None:
        self._path, self._header, self._on_closed = path, header, on_closed
        self._is_closed = False

    def open(self) -> None:
        with writing(self._path or "stdout"):
            self._file = self._path.open("wb") if self._path else sys.stdout.buffer
        self.write(self._header)

    def write(self, data: bytes) -> None:
        try:
            if not self._is_closed:
                with writing(self._path or "stdout"):
                    self._file.write(data)
                    self._file.flush()
        except BrokenPipeError:
            self._is_closed = True
            self._on_closed()

    def close(self) -> None:
        if self._path and hasattr(self, "_file"):
            with suppress(BrokenPipeError):
                self._file.close()


class PredictionFormat:
    """The columns of a file of predictions, which are fixed when its header is written."""

    def __init__(
        self, kind: str, id_name: str | None, classes: Sequence[str], actual: bool
    ) -> None:
        self.kind, self.classes, self._actual = kind, list(classes), actual
        own = ["row", "prediction", *(f"p_{label}" for label in classes), *["actual"] * actual]
        ids = [f"id_{id_name}" if id_name in own else id_name] if id_name else []
        self._names = [own[0], *ids, *own[1:]]
        self._has_ids = bool(ids)
        self._text = tables.csv_text if kind == "csv" else tables.json_text
        self._labels: list[Any] | None = None

    @property
    def header(self) -> bytes:
        return tables.csv_header(self._names) if self.kind == "csv" else b""

    def lines(
        self,
        model: Estimator,
        rows: Integers,
        ids: arrow.Array | None,
        scored: Scored,
        bad: Iterable[int],
    ) -> bytes:
        if self._labels != model.labels:
            self._labels = model.labels
            self._spelt = self._text(arrow.from_strings(map(str, self._labels)))
            self._numbers = {label_key(label): number for number, label in enumerate(self._labels)}
        predictions = scored.predictions.copy()
        predictions[list(bad)] = np.nan
        columns = [arrow.from_numpy(rows).cast(pa.string())]
        if self._has_ids:
            columns.append(pa.nulls(len(rows), pa.string()) if ids is None else self._text(ids))
        columns.append(self._values(model, predictions))
        for label in self.classes:
            number = self._numbers.get(label_key(label), len(self._numbers))
            known = (
                np.nan_to_num(scored.scores[:, number]) if number < scored.scores.shape[1] else 0.0
            )
            columns.append(tables.numbers(np.where(np.isnan(predictions), np.nan, known)))
        if self._actual:
            columns.append(self._values(model, scored.actual))
        if self.kind == "csv":
            return tables.csv_lines(columns)
        return tables.json_lines(dict(zip(self._names, columns, strict=True)))

    def _values(self, model: Estimator, values: np.ndarray) -> arrow.Array:
        if model.task == "regression":
            return tables.numbers(values)
        numbers = arrow.from_numpy(np.nan_to_num(values).astype(np.int64))
        return self._spelt.take(arrow.blank_out(numbers, arrow.from_numpy(np.isnan(values))))


def probability_columns(model: Estimator, labels_in_head: Iterable[str]) -> list[str]:
    """The classes that get a column, in sorted order."""
    if model.task == "regression" or not model.has_probabilities:
        return []
    known = {label_key(label): str(label) for label in [*labels_in_head, *model.labels]}
    return sorted(known.values(), key=label_order)


def reject_lines(rows: Iterable[BadRow]) -> bytes:
    return tables.csv_lines(
        tables.csv_text(arrow.from_strings(map(str, column))) for column in zip(*rows, strict=True)
    )


def write_coefficients(path: Path, model: Estimator) -> None:
    """The strongest coefficients, for people. With three or more classes, a line for each."""
    vectors = max(len(model.vector_labels), 1)
    top = model.coefficients(max(MOST_COEFFICIENTS // vectors - 1, 0))
    names = arrow.from_strings(name for name in ["(intercept)", *top.names] for _ in range(vectors))
    columns = {
        "feature": tables.csv_text(names),
        "coefficient": tables.numbers(np.append(top.intercept, top.values)),
        "effect": tables.numbers(np.append(np.full(vectors, np.nan), top.effects)),
    }
    if vectors > 1:
        columns["class"] = tables.csv_text(
            arrow.from_strings([*map(str, model.labels)] * (len(top.names) + 1))
        )
    with checkpoint.replacing(path) as file:
        file.write(tables.csv_header(columns) + tables.csv_lines(columns.values()))


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
