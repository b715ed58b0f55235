"""A classifier's labels, numbered as they come."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from stream_sgd.data.batch import Batch
from stream_sgd.data.values import MOST_CLASSES, is_missing, label_key, label_order
from stream_sgd.errors import LimitError, SettingError, quoted, suggestion
from stream_sgd.jit.types import Floats


class Classes:
    """Labels as they were first given. If some were declared, there can be no others."""

    def __init__(self, declared: Iterable[Any] | None = None, positive: Any = None) -> None:
        self.labels: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._positive, self.closed = positive, False
        for label in declared or ():
            if self.number(label) is not None:
                raise SettingError("classes", f"{quoted(label)} is listed twice.")
            self.add(label)
        self.closed = declared is not None
        if self.closed and len(self) < 2:
            raise SettingError("classes", "must list two labels or more.")
        if self.closed and positive is not None and self.number(positive) is None:
            raise SettingError(
                "positive", f"{quoted(positive)} is not a class. {self.hint(positive)}"
            )

    def __len__(self) -> int:
        return len(self.labels)

    def reopened(self) -> "Classes":
        """No classes yet, but the same choice of the positive one."""
        return Classes(positive=self._positive)

    def number(self, label: Any) -> int | None:
        return self._numbers.get(label_key(label))

    def check_room(self, new: list[Any]) -> None:
        """Raise unless all these new labels can be added."""
        if new and self.closed:
            raise ValueError(f"The label {quoted(new[0])} is not a class. {self.hint(new[0])}")
        if len(self) + len(new) > MOST_CLASSES:
            raise LimitError(
                f"The target has over {MOST_CLASSES:,} different labels, such as "
                f"{quoted(new[-1])}. If it is a quantity, the task is regression. "
                "If some are strays, list the true ones under `classes`, and run again."
            )

    def add(self, label: Any) -> int:
        self.check_room([label])
        self._numbers[label_key(label)] = len(self.labels)
        self.labels.append(label)
        return len(self.labels) - 1

    def in_order(self) -> list[int]:
        """The classes' numbers, in the order that their labels sort."""
        return sorted(range(len(self)), key=lambda number: label_order(self.labels[number]))

    @property
    def positive(self) -> int | None:
        """Of one or two classes, the number of the one that the coefficients point toward."""
        if not 0 < len(self) <= 2:
            return None
        named = None if self._positive is None else self.number(self._positive)
        return self.in_order()[-1] if named is None else named

    @property
    def positive_label(self) -> Any:
        return None if self.positive is None else self.labels[self.positive]

    def new_in(self, batch: Batch) -> list[tuple[int, Any]]:
        """The labels that are new, after the rows that bring them. Raises if there is no room."""
        unknown = [
            place
            for place, label in enumerate(batch.labels)
            if self.number(label) is None and not is_missing(label)
        ]
        if not unknown:
            return []
        rows = np.flatnonzero(np.isin(batch.targets, unknown) & (batch.weights > 0))
        firsts: dict[Any, tuple[int, Any]] = {}
        for row in np.sort(rows[np.unique(batch.targets[rows], return_index=True)[1]]).tolist():
            label = batch.labels[int(batch.targets[row])]
            firsts.setdefault(label_key(label), (row, label))
        self.check_room([label for _, label in firsts.values()])
        return list(firsts.values())

    def number_targets(self, batch: Batch) -> tuple[Floats, list[tuple[int, Any]]]:
        """The targets as the kernel takes them, once the new classes are added in turn."""
        if not batch.labels:
            return batch.targets, []
        new = self.new_in(batch)
        coming = {label_key(label): len(self) + n for n, (_, label) in enumerate(new)}
        numbers = [coming.get(label_key(label), self.number(label)) for label in batch.labels]
        places = np.fmax(batch.targets, -1).astype(np.intp)
        targets = np.array([*numbers, None], np.float64)[places]
        for row, _ in new:  # Rows of weight 0 may have had the label before it was a class.
            targets[:row][targets[:row] == targets[row]] = np.nan
        return targets, new

    def hint(self, label: Any) -> str:
        return suggestion(str(label), map(str, self.labels))
