"""A classifier's labels, numbered as they come."""

from collections.abc import Iterable
from typing import Any

from stream_sgd.data.values import MOST_CLASSES, label_key, label_order
from stream_sgd.errors import LimitError, SettingError, quoted, suggestion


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
                f"{quoted(new[-1])}. If it is a quantity, the task is regression."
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

    def hint(self, label: Any) -> str:
        return suggestion(str(label), map(str, self.labels))
