"""Late labels: a row and its label are matched by id, and whichever comes first waits."""

import json
from array import array
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data import column_groups
from stream_sgd.data.batch import BadRow
from stream_sgd.data.column import Column
from stream_sgd.data.values import label_key
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Bytes, Flags, Floats, Integers
from stream_sgd.pipeline.config.schema import Labels
from stream_sgd.pipeline.labels.blend import renumbered, without_later_classes
from stream_sgd.pipeline.labels.packing import Shape, WaitingRow, pack, with_rows_put_in
from stream_sgd.read.block import Block

MOST_CLOSED = 100_000  # Ids that are remembered after their rows were learnt or given up.


class EarlyLabel(NamedTuple):
    target: float | str
    file: str
    line: int
    text: str
    number: int  # Among all labels.

    def rejected(self, reason: str) -> BadRow:
        return BadRow(self.file, self.line, reason, self.text)


@dataclass
class Joined:
    block: Block  # With each waiting row in the place of its label, and stray labels as bad rows.
    is_label: Flags
    # By a late label's row: the guess for its own row, or where that row is in this block.
    late: dict[int, Floats | int] = field(default_factory=dict)
    arrived_at: dict[str, int] = field(default_factory=dict)  # Rows here that still wait, by id.
    # Early labels that were dropped, by the row that did it.
    dropped: dict[int, BadRow] = field(default_factory=dict)
    uncounted: int = 0  # Early labels are counted with their rows: those here, less those used.


class Waiting:
    def __init__(self) -> None:
        self._rows: OrderedDict[str, WaitingRow] = OrderedDict()
        self._early: OrderedDict[str, EarlyLabel] = OrderedDict()
        self._closed: OrderedDict[str, None] = OrderedDict()
        self._columns: dict[str, Column] = {}  # Those that waiting rows may have, by key.
        self._noted: Mapping[str, Column] = {}
        self.given_up = self._labels = self._latest_matched = 0
        self.expects_labels = False  # Until then, a row of only id and target is an ordinary one.

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def early_labels(self) -> int:
        return len(self._early)

    @property
    def labels_ahead(self) -> int:
        """The early labels since the latest that met its row. Older ones may never meet theirs."""
        return min(self._labels - self._latest_matched, len(self._early))

    def join(self, block: Block, settings: Labels) -> Joined:
        """Match a block's labels with their rows. Call `keep_guesses` once it is predicted."""
        self._note_columns(block.columns)
        is_declared, is_labelled = settings != Labels(), ~np.isnan(block.targets)
        is_unlabelled = ~is_labelled & (not block.is_labels)
        is_unlabelled[list(block.bad)] = False
        is_label = column_groups.empty_rows(block.table, len(block)) & is_labelled
        if not (self.expects_labels or is_declared):
            is_label &= np.logical_or.accumulate(is_unlabelled)
            self.expects_labels = bool(is_unlabelled.any())
        events = np.flatnonzero(is_label | is_unlabelled | (is_labelled & is_declared)).tolist()
        if block.ids is None or not (events and (settings.most or is_label.any())):
            return Joined(block, is_label & False)

        own = replace(
            block, targets=block.targets.copy(), labels=[*block.labels], bad={**block.bad}
        )
        joined, ids, most = Joined(own, is_label), block.ids.to_pylist(), settings.most
        places = np.flatnonzero(is_unlabelled).tolist()
        arrivals = dict(zip(places, pack(block, is_unlabelled), strict=True))
        labels_wait = block.is_labels or (is_declared and not settings.path)
        labels, found = set(np.flatnonzero(is_label).tolist()), dict[int, WaitingRow]()
        for row in events:
            name = ids[row]
            self._labels += row in labels
            if row in arrivals:
                if name and most and not self._take_early_label(joined, row, name):
                    self._wait(joined, row, name, arrivals[row], most)
            elif row in labels and name in self._rows:
                found[row], place = self._rows.pop(name), joined.arrived_at.pop(name, None)
                joined.late[row] = np.frombuffer(found[row].guess) if place is None else place
                self._close(name)
                self._latest_matched = self._labels
            elif row in labels and (labels_wait or name in self._closed):
                self._hold_label(joined, row, name, most)
            else:
                is_label[row] = False
                if is_declared and name and most:
                    self._close(name)
                    if early := self._early.pop(name, None):
                        joined.dropped[row] = early.rejected(_has_no_row(name))
        joined.block = with_rows_put_in(
            replace(own, bad=dict(sorted(own.bad.items()))), found, self._columns
        )
        return joined

    def _wait(self, joined: Joined, row: int, name: str, packed: WaitingRow, most: int) -> None:
        self.given_up += self._rows.pop(name, None) is not None
        self._rows[name], joined.arrived_at[name] = packed, row
        while len(self._rows) > most:
            joined.arrived_at.pop(oldest := self._rows.popitem(last=False)[0], None)
            self._close(oldest)
            self.given_up += 1

    def _hold_label(self, joined: Joined, row: int, name: str, most: int) -> None:
        block, bad = joined.block, joined.block.bad_row(row, _has_no_row(name))
        target, block.targets[row] = float(block.targets[row]), np.nan
        if not name or name in self._closed or name in self._early:
            block.bad[row] = bad
            return
        label = block.labels[int(target)] if block.labels else target
        self._early[name] = EarlyLabel(label, bad.file, bad.line, bad.text, self._labels)
        joined.uncounted += 1
        if len(self._early) > most:
            oldest, early = self._early.popitem(last=False)
            joined.dropped[row] = early.rejected(_has_no_row(oldest))

    def _take_early_label(self, joined: Joined, row: int, name: str) -> bool:
        if not (early := self._early.pop(name, None)):
            return False
        block, target = joined.block, early.target
        if isinstance(target, str):
            classes = block.piece.input.inference.roles.classes
            if classes and label_key(target) not in map(label_key, classes):
                joined.dropped[row] = early.rejected(f"{quoted(target)} is not among the classes")
                return False
            block.labels.extend([target] * (target not in block.labels))
        block.targets[row] = block.labels.index(target) if isinstance(target, str) else target
        joined.uncounted -= 1
        self._latest_matched = max(self._latest_matched, early.number)
        self._close(name)
        return True

    def _close(self, name: str) -> None:
        self._closed[name] = None
        self._closed.move_to_end(name)
        if len(self._closed) > MOST_CLOSED:
            self._closed.popitem(last=False)

    def _note_columns(self, columns: Mapping[str, Column]) -> None:
        if columns and columns is not self._noted:
            now = {column.key: column for column in columns.values()}
            known = self._columns
            self.forget({key for key in known.keys() & now if known[key].kind != now[key].kind})
            self._columns, self._noted = known | now, columns

    def forget_unless(self, is_kept: Callable[[Column], bool]) -> None:
        self.forget({key for key, column in self._columns.items() if not is_kept(column)})

    def forget(self, keys: Collection[str]) -> None:
        """Take some columns out of the waiting rows."""
        shapes: dict[Shape, Shape] = {}
        for name, row in self._rows.items() if keys else ():
            self._rows[name] = row.without(keys, shapes)

    def renumber(self, numbers: Integers) -> None:
        """Give class c the number `numbers[c]`, or drop it if that is -1."""
        for name, row in self._rows.items():
            guess = renumbered(np.frombuffer(row.guess), numbers)
            self._rows[name] = row._replace(guess=guess.tobytes())

    def keep_guesses(self, arrived_at: dict[str, int], guesses: Floats) -> None:
        for name, row in arrived_at.items():
            guess = without_later_classes(guesses[row]).tobytes()
            self._rows[name] = WaitingRow(*self._rows[name][:3], guess)

    def snapshot(self) -> Tree:
        held = self._rows.values()
        shapes = {
            shape: number for number, shape in enumerate(dict.fromkeys(row.shape for row in held))
        }
        packed, sizes = bytearray(), array("i")  # Grown in place: a list of parts would double it.
        for row in held:
            packed += row.numbers + row.guess
            sizes.extend((shapes[row.shape], len(row.numbers), len(row.guess)))
        return {
            "given_up": self.given_up,
            "labels": [self._labels, self._latest_matched],
            "expects_labels": self.expects_labels,
            "shapes": [[column.snapshot() for column in shape] for shape in shapes],
            "sizes": np.array(sizes, np.int32).reshape(-1, 3),
            "packed": np.frombuffer(packed, np.uint8),
            "text": _as_array([list(self._rows), [row.words for row in held]]),
            "ids": _as_array([list(self._early.items()), list(self._closed)]),
        }

    def restore(self, saved: Tree) -> None:
        self.given_up, self.expects_labels = saved["given_up"], saved["expects_labels"]
        shapes = [tuple(map(Column.from_snapshot, shape)) for shape in saved["shapes"]]
        self._columns = {column.key: column for shape in shapes for column in shape}
        early, closed = json.loads(saved["ids"].tobytes())
        self._labels, self._latest_matched = saved.get("labels", (0, 0))
        self._early = OrderedDict((name, EarlyLabel(*label)) for name, label in early)
        self._closed = OrderedDict.fromkeys(closed)
        packed, at = saved["packed"].tobytes(), 0
        rows = zip(*json.loads(saved["text"].tobytes()), saved["sizes"].tolist(), strict=True)
        for name, words, (shape, numbers, guess) in rows:
            middle, end = at + numbers, at + numbers + guess
            self._rows[name] = WaitingRow(
                shapes[shape], packed[at:middle], tuple(words), packed[middle:end]
            )
            at = end


def _as_array(value: object) -> Bytes:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _has_no_row(name: str) -> str:
    return f"{quoted(name)} is not the id of a row that waits for a label"
