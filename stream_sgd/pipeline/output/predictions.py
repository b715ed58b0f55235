"""A model's answers as named columns, and those as lines. Every output starts at `answers`."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.batch import Batch
from stream_sgd.data.values import label_key, label_order
from stream_sgd.jit.types import Flags, Floats, Integers
from stream_sgd.model.base import Model
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.pipeline.output import lines
from stream_sgd.pipeline.output.files import OutputFile, OutputStream

PROBABILITY_PREFIX = "p_"
MOST_ADDED = 20  # A class that comes later gets a column while there are fewer than this many.


def answers(model: Model, scored: Scored, classes: Sequence[str]) -> dict[str, arrow.Array]:
    """`prediction`, and a probability for each of `classes`. All are null where it is NaN."""
    columns = {"prediction": _targets(model, scored.predictions)}
    numbers = {label_key(label): number for number, label in enumerate(model.labels)}
    for label in classes:
        number = numbers.get(label_key(label), len(numbers))
        known = np.nan_to_num(scored.scores[:, number]) if number < scored.scores.shape[1] else 0.0
        chances = np.where(np.isnan(scored.predictions), np.nan, known)
        columns[PROBABILITY_PREFIX + label] = arrow.from_floats(chances)
    return columns


def probability_columns(model: Model, labels_in_head: Iterable[str] = ()) -> list[str]:
    """The classes that get a column, in sorted order."""
    if model.task == "regression" or not model.has_probabilities:
        return []
    known = {label_key(label): str(label) for label in [*labels_in_head, *model.labels]}
    return sorted(known.values(), key=label_order)


def _targets(model: Model, values: Floats) -> arrow.Array:
    column = arrow.from_floats(values)
    if model.task == "regression":
        return column
    labels = arrow.from_strings(map(str, model.labels))
    return pa.DictionaryArray.from_arrays(column.cast(pa.int32()), labels, safe=False)


class PredictionWriter:
    """Set `output` to a file that has its `header`.

    A stream of CSV cannot gain columns. If it starts with too few, it gets `with_probability`: that
    of the predicted class.
    """

    output: OutputFile | OutputStream

    def __init__(
        self,
        kind: str,
        id_name: str | None,
        classes: Sequence[str],
        actual: bool,
        with_probability: bool = False,
    ) -> None:
        self._is_csv, self._id = kind == "csv", id_name
        self._last_names = [*["probability"] * with_probability, *["actual"] * actual]
        self._text = lines.csv_text if self._is_csv else lines.json_text
        self._labels = self._spelt_labels = None
        self._model_classes = 0  # Those that have been looked at.
        self._set_classes(classes)

    def _set_classes(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        names = ["prediction", *(PROBABILITY_PREFIX + c for c in classes), *self._last_names]
        self._id_name = f"id_{self._id}" if self._id in ("row", *names) else self._id
        self._names = ["row", *filter(None, [self._id_name]), *names]

    @property
    def header(self) -> bytes:
        return lines.csv_header(self._names) if self._is_csv else b""

    def write(
        self, model: Model, batch: Batch, scored: Scored, numbers: Integers, skip: Flags | None
    ) -> None:
        """A line for each row but those to `skip`. A bad row's is empty."""
        is_written = np.ones(len(batch), np.bool_) if skip is None else ~skip
        can_grow = model.has_probabilities and not (
            self._is_csv and isinstance(self.output, OutputStream)
        )
        for number in range(self._model_classes, scored.scores.shape[1] if can_grow else 0):
            label = str(model.labels[number])
            if len(self.classes) < MOST_ADDED and label_key(label) not in map(
                label_key, self.classes
            ):
                is_later = np.logical_or.accumulate(
                    is_written & ~np.isnan(scored.scores[:, number])
                )
                if not is_later.any():
                    break
                self._write(model, batch, scored, numbers, is_written & ~is_later)
                self._set_classes(sorted([*self.classes, label], key=label_order))
                if self._is_csv and isinstance(self.output, OutputFile):
                    self.output.change_header(self.header)
                is_written &= is_later
            self._model_classes = number + 1
        self._write(model, batch, scored, numbers, is_written)

    def _write(
        self, model: Model, batch: Batch, scored: Scored, numbers: Integers, which: Flags
    ) -> None:
        scored = scored._replace(predictions=scored.predictions.copy())
        scored.predictions[list(batch.bad)] = np.nan
        columns = {"row": arrow.from_numpy(numbers), **answers(model, scored, self.classes)}
        if "actual" in self._names:
            columns["actual"] = _targets(model, scored.actual)
        if "probability" in self._last_names:
            likeliest = np.fmax.reduce(scored.scores, axis=1, initial=np.nan)
            columns["probability"] = arrow.from_floats(likeliest + 0 * scored.predictions)
        if self._id_name:
            columns[self._id_name] = pa.nulls(len(batch)) if batch.ids is None else batch.ids
        if not which.all():
            columns = {
                name: cells.filter(arrow.from_numpy(which)) for name, cells in columns.items()
            }
        spelt = {name: self._spell(columns[name]) for name in self._names}
        self.output.write(
            lines.csv_lines(spelt.values()) if self._is_csv else lines.json_lines(spelt)
        )

    def _spell(self, column: arrow.Array) -> arrow.Array:
        if not pa.types.is_dictionary(column.type):
            return self._text(column) if column.type == pa.string() else column.cast(pa.string())
        if column.dictionary != self._labels:  # Spelling them takes longer than a live row does.
            self._labels, self._spelt_labels = column.dictionary, self._text(column.dictionary)
        return pc.take(self._spelt_labels, column.indices)
