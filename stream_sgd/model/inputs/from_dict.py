"""Dicts through the kernel, in about the time that it takes to read them."""

import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from operator import getitem, itemgetter
from typing import Any, NamedTuple

import numpy as np

from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import Kind
from stream_sgd.data.infer import kind_of_value
from stream_sgd.data.provisional import Tally
from stream_sgd.data.values import LARGEST_NUMBER, Category, Row, is_missing, name_key, to_number
from stream_sgd.jit.types import Floats
from stream_sgd.model.encoding.columns import Columns
from stream_sgd.model.encoding.encoder import Encoder, by_name_key
from stream_sgd.model.encoding.from_arrow import column_error, in_column, sparse_order
from stream_sgd.model.encoding.hashing import RowCells
from stream_sgd.model.encoding.tokens import tokens_of_value
from stream_sgd.model.forgetting import forget_columns
from stream_sgd.model.inputs.kinds import fitting, new_column, reviewed, texts_of
from stream_sgd.model.kernel.arrays import DIVERGED, ENTRY_FIELDS, NUMBERS, OK, SLOT
from stream_sgd.model.parameters import Parameters

MOST_PLANS = 1_000
ANNOUNCE_EVERY = 256
_LEARNT = {False: np.array([False]), True: np.array([True])}
_REMEMBERED = str, Category, int, type(None)  # The shortcut knows the slots of such values.
_ABSENT = object()  # A key that no dict has.

Step = Callable[[Mapping[Any, Any], float, float], float]


class KeyPlan(NamedTuple):
    """Where a dict with certain keys holds each of the model's columns."""

    numeric: list[Any]
    tokenized: list[Any]
    unknown: list[Any]  # Keys that would be features, but have had no value yet.
    ignored: list[Any]
    twins: set[Any]


class Values(NamedTuple):
    """A dict's values, checked, in the order of the model's columns."""

    numbers: list[float]
    fields: list[list[bytes]]
    sparse: list[float]


class DictStepper:
    """`step(x, target, weight)` predicts a dict, and learns it unless the target is NaN.

    Most rows have the keys of the row before, and only values that it has seen. For those, `step`
    is a shortcut that copies numbers and remembered slots. Any other row is encoded in full.
    """

    def __init__(self, encoder: Encoder, parameters: Parameters) -> None:
        self._encoder, self.parameters = encoder, parameters
        self._columns: Columns | None = None
        self._full_steps = 0
        self._shortcut_for: tuple[KeyPlan, Floats] | None = None
        self._cells = RowCells()
        self.step: Step = self._step_in_full

    def forget(self) -> None:
        """Drop the shortcut, because the columns or the arrays may have changed under it."""
        self.step, self._shortcut_for = self._step_in_full, None

    def check(self, x: Mapping[Any, Any]) -> None:
        """Raise ValueError if a value would make a bad row."""
        plan = self._plan(x := dict(x))
        self._read(x, plan)
        self._new_columns(x, plan)

    def _explain_nan(
        self, x: Mapping[Any, Any], tokens: int, target: float, weight: float
    ) -> float:
        """The kernel gives NaN for a full sample, a bad value or a model that has diverged."""
        if self.parameters.record["status"] == OK:
            return self.parameters.learn_refused(tokens, target, weight)
        if self.parameters.record["status"] != DIVERGED:
            self.check(x)
        raise self.parameters.divergence()

    def _step_in_full(self, x: Mapping[Any, Any], target: float, weight: float) -> float:
        encoder, parameters, learn = self._encoder, self.parameters, target == target
        if learn:
            parameters.refuse_if_frozen()
        changed = x.changed if isinstance(x, Row) else ()
        x = given = x if type(x) is dict else dict(x)  # Such as a frame's row.
        if changed:
            x = {key: value for key, value in given.items() if key not in changed}
        plan = self._plan(x)
        values = self._read(x, plan)
        if learn and (plan.unknown or changed or encoder.tallies) and self._settle(given, changed):
            x, plan = given, self._plan(given)
            values = self._read(x, plan)

        count, tokens = parameters.numbers, 0
        parameters.row[NUMBERS, :count] = values.numbers
        if encoder.vocabulary.fields:
            offsets, numbers = np.array([count, 0]), parameters.row[NUMBERS : NUMBERS + 1]
            cells = self._cells.hashed(values.fields, values.sparse, encoder.columns.seeds)
            found = encoder.find(cells, numbers, _LEARNT[learn], offsets, parameters.row)
            tokens = int(offsets[1]) - count
            parameters.fit_row(tokens)
            if found is not parameters.row:
                entries = np.s_[:ENTRY_FIELDS, count : count + tokens]
                parameters.row[entries] = found[entries]
            self._full_steps += 1
            if self._full_steps % ANNOUNCE_EVERY == 0:
                encoder.vocabulary.announce()
        self._remember(x, plan, tokens)
        prediction = (parameters.learn if learn else parameters.predict)(tokens, target, weight)
        return (
            prediction if prediction == prediction else self._explain_nan(x, tokens, target, weight)
        )

    def _settle(self, x: Mapping[Any, Any], changed: Collection[str]) -> bool:
        """Add a row's new columns, and review the provisional ones. Returns whether any changed."""
        encoder, plan = self._encoder, self._plan(x)
        new, before = self._new_columns(x, plan), encoder.columns
        if changed:
            stale = {name_key(name) for name in changed if not encoder.features.kind_of(name)}
            forget_columns(encoder, stale & before.by_key.keys(), encoder.features)
            new = self._new_columns(x, self._plan(x))
        keys, columns = [*plan.numeric, *plan.tokenized], [*before.numeric, *before.tokenized]
        for key, known in zip(keys, columns, strict=True) if encoder.tallies else ():
            if (value := x.get(key)) is not None and (tally := encoder.tallies.get(known.key)):
                new.append(reviewed(known, tally, [value]))
        if not (new or changed):
            return False
        if stale := encoder.with_other_kinds({column.name: column for column, _ in new}):
            forget_columns(encoder, stale, encoder.features)
        encoder.add_columns(column for column, _ in new)
        encoder.note_tallies({column.key: tally for column, tally in new})
        return bool(changed) or encoder.columns is not before

    def _plan(self, x: Mapping[Any, Any]) -> KeyPlan:
        columns = self._encoder.columns
        if columns is not self._columns:
            self._columns = columns
            self._plans: dict[tuple[Any, ...], KeyPlan] = {}
            self._slots: list[dict[Hashable, float]] = [{} for _ in columns.tokenized]
            self._can_shortcut = (
                not (columns.sparse or columns.features.interactions)
                and all(column.kind == "categorical" for column in columns.tokenized)
                and not any(column.missing and column.sentinels for column in columns.numeric)
            )
            self.forget()
        # A sparse row's keys are seldom seen twice, and its numbers need no plan.
        keys = tuple(x)
        if columns.sparse:
            keys = tuple(
                key
                for key, value in x.items()
                if type(value) not in (float, int) or self._is_column(key)
            )
        if (plan := self._plans.get(keys)) is None:
            if len(self._plans) == MOST_PLANS:
                self._plans.clear()
            plan = self._plans[keys] = _make_plan(keys, columns)
        return plan

    def _is_column(self, key: Any) -> bool:
        """Whether a key of a sparse row is, or may be, anything but a sparse number."""
        columns = self._encoder.columns
        if columns.tokenized and name_key(key) in columns.by_key:
            return True
        return not columns.features.is_default and (
            not columns.features.uses(key) or columns.features.kind_of(key) is not None
        )

    def _read(self, x: Mapping[Any, Any], plan: KeyPlan) -> Values:
        columns, tallies, key = self._encoder.columns, self._encoder.tallies, None
        numbers: list[Any] = []
        fields: list[list[bytes]] = []
        sparse: dict[str, float] = {}
        try:
            for key, column in zip(plan.numeric, columns.numeric, strict=True):
                value = x.get(key)
                is_plain = type(value) is float and -LARGEST_NUMBER <= value <= LARGEST_NUMBER
                if not is_plain and tallies and column.key in tallies:
                    value = fitting(column, value)
                numbers.append(
                    value if is_plain and not column.missing else column.parse_value(value)
                )
            for key, column in zip(plan.tokenized, columns.tokenized, strict=True):
                value = x.get(key)
                if column.kind == "datetime" and column.key in tallies:
                    value = fitting(column, value)
                value = column.parse_value(value) if column.rewrites_values else value
                fields += tokens_of_value(column, value)
            if columns.sparse:
                others = {*plan.tokenized, *plan.ignored}
                others.update(key for key in plan.unknown if self._kind(key, x[key]) != "numeric")
                for key, value in x.items():
                    if key not in others and abs(number := to_number(value)) > 0:
                        sparse[str(key)] = number
        except ValueError as error:
            raise column_error(key, error) from None
        names = sorted(sparse, key=sparse_order)
        if columns.sparse:
            fields.append([name.encode(errors="replace") for name in names])
        return Values(numbers, fields, [sparse[name] for name in names])

    def _kind(self, key: Any, value: Any) -> Kind:
        return self._encoder.features.kind_of(key) or kind_of_value(value)

    def _new_columns(
        self, x: Mapping[Any, Any], plan: KeyPlan
    ) -> list[tuple[Column, Tally | None]]:
        """The columns whose first values are in `x`, which are checked."""
        columns, encoder = [], self._encoder
        for key in plan.unknown:
            if not is_missing(value := x[key]):
                column, tally = new_column(str(key), [value], encoder.features, encoder.sparse)
                column = column._replace(is_twin=key in plan.twins)
                columns.append((column, tally and tally.plus(texts_of([value]))))
                with in_column(key):
                    column.parse_value(value)
        return columns

    def _remember(self, x: Mapping[Any, Any], plan: KeyPlan, tokens: int) -> None:
        """Note the slots of this row's categories, and set the shortcut up for its keys."""
        parameters, row = self.parameters, self.parameters.row
        if not self._can_shortcut:
            return
        if tokens and tokens == len(plan.tokenized):
            shared = parameters.slots.first_token + self._encoder.vocabulary.limit
            found = row[SLOT, parameters.numbers : parameters.numbers + tokens].tolist()
            columns, tallies = self._encoder.columns.tokenized, self._encoder.tallies
            for n, (key, slot) in enumerate(zip(plan.tokenized, found, strict=True)):
                # A provisional column's values are counted, so they take no shortcut.
                is_remembered = slot < shared and type(value := x.get(key)) in _REMEMBERED
                if is_remembered and not (tallies and value and columns[n].key in tallies):
                    self._slots[n][value] = slot
        current = self._shortcut_for
        if current is None or current[0] is not plan or current[1] is not row:
            self.forget()
            if not plan.unknown and _ABSENT not in plan.numeric and _ABSENT not in plan.tokenized:
                self.step, self._shortcut_for = self._shortcut(plan), (plan, row)

    def _shortcut(self, plan: KeyPlan) -> Step:
        parameters, slots, step_in_full = self.parameters, self._slots, self._step_in_full
        count, tokens, has_ignored = len(plan.numeric), len(plan.tokenized), bool(plan.ignored)
        size = count + tokens + len(plan.ignored)
        numbers, categories, ignored = map(_getter, (plan.numeric, plan.tokenized, plan.ignored))
        put_numbers = _putter(parameters.row[NUMBERS, :count])
        put_slots = _putter(parameters.row[SLOT, count : count + tokens])

        def step(x: Mapping[Any, Any], target: float, weight: float) -> float:
            if type(x) is dict and len(x) == size:
                try:
                    if has_ignored:
                        ignored(x)
                    put_numbers(*numbers(x))
                    if tokens:
                        put_slots(*map(getitem, slots, categories(x)))
                except (KeyError, TypeError, OverflowError, struct.error):
                    pass
                else:
                    kernel = parameters.learn if target == target else parameters.predict
                    prediction = kernel(tokens, target, weight)
                    return (
                        prediction
                        if prediction == prediction
                        else self._explain_nan(x, tokens, target, weight)
                    )
            return step_in_full(x, target, weight)

        return step


def _make_plan(keys: Sequence[Any], columns: Columns) -> KeyPlan:
    given = by_name_key(keys, columns)
    others = [key for name, key in given.items() if name not in columns.by_key]
    return KeyPlan(
        numeric=[given.get(column.key, _ABSENT) for column in columns.numeric],
        tokenized=[given.get(column.key, _ABSENT) for column in columns.tokenized],
        unknown=[key for key in others if columns.features.uses(key)],
        ignored=[key for key in others if not columns.features.uses(key)],
        twins={key for name, key in given.items() if name != name_key(key)},
    )


def _getter(keys: list[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """`itemgetter`, but with a tuple for any number of keys."""
    return itemgetter(*keys) if len(keys) > 1 else lambda x: tuple(x[key] for key in keys)


def _putter(floats: Floats) -> Callable[..., None]:
    """A function that writes its arguments into `floats`, in one go."""
    return partial(struct.Struct(f"{len(floats)}d").pack_into, floats.data, 0)
