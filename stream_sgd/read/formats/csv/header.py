"""Where a CSV's table starts, what separates its fields, and what its columns are called."""

import logging
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_sgd.data.cells import numbers
from stream_sgd.data.values import MISSING_NUMBERS, name_key
from stream_sgd.errors import UsageError, quoted
from stream_sgd.read.formats import scanner
from stream_sgd.read.formats.scanner import END, FIELDS, GOOD, LINE, START, STATUS, Framing
from stream_sgd.read.layout.infer import Inference
from stream_sgd.read.layout.layout import Head, Layout
from stream_sgd.read.settings import SPACES

DELIMITERS = "\t;|,"  # If two fit, the earlier wins: it is rarer inside values.
TOP_ROWS = 60  # Titles, the header and some rows to compare it with.
NEARLY = 0.9  # A delimiter fits if its `agreement` is at least this share of the best.

_SEP_LINE = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_COMMENTS = re.compile(rb"(?:#[^\n]*\n)+")
_HASH_IN_A_NAME = re.compile(rb"#(?: *[,;|\t]| of |\w|[^,;|\t\n]*\w \w[^,;|\t\n]*[,;|\t])")
_NULL = re.compile(rb"(?m)(?:^|[,;|\t])\\N(?:[,;|\t\r]|$)")

log = logging.getLogger(__name__)


class FirstRecords:
    """The first records of a head, cut into cells by one delimiter."""

    def __init__(self, head: bytes, framing: Framing, final: bool, skip: int) -> None:
        scanned = scanner.scan(head, framing, final)
        keep = np.flatnonzero((scanned.table[:, LINE] >= skip) & (scanned.table[:, STATUS] == GOOD))
        self.framing, self.table = framing, scanned.table[keep]
        self.faults, self.arguments = len(scanned.table) - len(keep), (head, final, skip)
        records = scanned.as_array().view(pa.binary())
        self.texts = [records[n].as_py().decode(errors="replace") for n in keep[:TOP_ROWS]]
        self.rows = [cells_of(text, framing) for text in self.texts]
        self.keys = [set(map(name_key, row)) for row in self.rows]
        widths = Counter[int](self.table[:, FIELDS].tolist())
        self.width: int = max(widths, key=lambda width: (widths[width], width), default=0)
        self.agreement = widths[self.width] / max(len(keep), 1) if self.width > 1 else 0.0

    def rows_naming(self, keys: set[str]) -> list[int]:
        return [n for n, row in enumerate(self.keys) if not keys.isdisjoint(row)]

    def line_naming(self, keys: set[str]) -> float:
        return min((self.table[n, LINE] for n in self.rows_naming(keys)), default=np.inf)

    def has_table_under(self, keys: set[str]) -> bool:
        """Whether the first row that names one of them has rows of numbers right below it."""
        rows = self.rows[min(self.rows_naming(keys), default=TOP_ROWS) :][:3]
        is_even = len(rows) == 3 and len(rows[0]) == len(rows[1]) == len(rows[2]) > 1
        return is_even and all(any(map(_is_number, row)) for row in rows[1:])

    def first_full_row(self, among: list[int]) -> int:
        """The first of these rows that is not a title. A title fills only a few cells."""
        filled = {n: sum(map(bool, self.rows[n])) for n in among}
        wide = [n for n in among if len(self.rows[n]) >= self.width - 1] or among
        return next(n for n in wide if 2 * filled[n] > max(filled[n] for n in wide))

    def words_over_numbers(self, row: int) -> list[bool]:
        """For each column with numbers below `row`, whether `row` has a word there."""
        below = [cells for cells in self.rows[row + 1 :] if len(cells) >= self.width - 1]
        verdicts = []
        for place, cell in enumerate(self.rows[row]):
            values = [cells[place] for cells in below if place < len(cells)]
            values = [value for value in values if value.lower() not in MISSING_NUMBERS]
            is_numeric = 2 * sum(map(_is_number, values)) > len(values)
            if is_numeric and cell.lower() not in MISSING_NUMBERS:
                verdicts.append(not _is_number(cell))
        return verdicts


def read_head(head: bytes, final: bool, inference: Inference) -> Head | None:
    """The table's framing and names. None if it needs more input."""
    source, file = inference.source, inference.file
    wanted = {name_key(name) for name in (inference.roles.target, inference.roles.id) if name}
    wanted = wanted | set(inference.needed) if inference.roles.predicting else wanted
    head = _without_comment_marks(head, inference)
    top = _with_escapes(_choose_delimiter(head, final, inference, wanted), source.escapes)
    naming = top.rows_naming(wanted)
    has_table = naming or top.agreement * len(top.table) > 1
    if not top.rows or not (final or has_table or source.columns or inference.earlier):
        return None

    names_all = any(inference.needed.keys() <= top.keys[row] for row in naming)
    if source.columns is not None and not (inference.roles.predicting and names_all):
        return _with_given_names(top, list(source.columns), final, inference)
    earlier = inference.earlier
    if not naming and earlier and source.follow and earlier.format == "csv":
        # A truncated file goes on without a header.
        if len(top.rows[0]) in (earlier.framing.width, earlier.framing.widest):
            layout = Layout("csv", earlier.names, framing=earlier.framing, header=earlier.header)
            return _head(top, 0, layout)
        if not final and len(top.rows) < TOP_ROWS and not has_table:
            return None

    row = top.first_full_row(naming or list(range(len(top.rows))))
    names = top.rows[row]
    if not naming and not all(top.words_over_numbers(row)):
        raise UsageError(
            f"{file} seems to have no header: line {top.table[row, LINE] + 1} is "
            f"{quoted(top.texts[row].strip())}.\nName the columns with source.columns."
        )
    _check_unnamed(top, row, file)
    if row + 1 == len(top.table) and not final:
        return None
    width = max(place for place, name in enumerate(names, 1) if name)
    framing = top.framing._replace(width=width, widest=len(names))
    header = scanner.scan(top.texts[row].encode(), framing).tidy.tobytes().decode()
    layout = Layout("csv", tuple(names[:width]), framing=framing, header=header)
    # The rows start right below the header, even if the first of them is a bad one.
    starts, end = scanner.line_starts(head), int(top.table[row, END])
    line = int(np.searchsorted(starts, end, side="right"))
    start = int(starts[line]) if line < len(starts) else end
    length = int(top.table[row + 1, END]) + 1 - start if row + 1 < len(top.table) else 0
    return Head(replace(layout, lines_above=line), (start, length))


def _choose_delimiter(
    head: bytes, final: bool, inference: Inference, wanted: set[str]
) -> FirstRecords:
    source, sep_line = inference.source, _SEP_LINE.match(head)
    given = source.delimiter or (sep_line[1].decode("latin-1") if sep_line else None)
    skip = max(source.skip_rows or 0, bool(sep_line))
    quoting = source.quoting is not False
    delimiters = [given] if given else [d for d in DELIMITERS if d.encode() in head] or [","]
    aligned = Framing(" ", quoting, aligned=True)
    framings = [aligned] if given == SPACES else [Framing(mark, quoting) for mark in delimiters]
    tops = [FirstRecords(head, framing, final, skip) for framing in framings]

    def fits(top: FirstRecords) -> bool:
        if source.columns is not None:
            return top.width >= len(source.columns) - inference.roles.predicting and top.width > 1
        return any(len(top.rows[n]) > 1 for n in top.rows_naming(wanted))

    if not any(map(fits, tops)) and not given and tops[-1].rows_naming(wanted):
        return FirstRecords(head, Framing(",", quoting), final, skip)  # One column, which is named.
    if not (given or any(map(fits, tops))):
        tops.append(by_spaces := FirstRecords(head, aligned, final, skip))
        tops = tops if by_spaces.agreement > NEARLY and fits(by_spaces) else tops[:-1]
    tops = [top for top in tops if fits(top)] or tops
    best = next(top for top in tops if top.agreement >= NEARLY * max(t.agreement for t in tops))
    # A table with another separator above this one must not be passed over as its title.
    best = min(
        [best, *(top for top in tops if top.has_table_under(wanted))],
        key=lambda top: top.line_naming(wanted),
    )
    if best.framing.delimiter == "\t" and source.quoting is None and best.faults > skip:
        literal = FirstRecords(head, Framing("\t", quoting=False), final, skip)
        if literal.agreement >= best.agreement:  # Tab-separated files often quote nothing.
            return literal
    return best


def _without_comment_marks(head: bytes, inference: Inference) -> bytes:
    """Loggers and NumPy write `# x,y`. But `# of items` can be the name of a column."""
    comments = _COMMENTS.match(head)
    if not comments or any(key.startswith("#") for key in inference.needed):
        return head
    named = (
        inference.roles.target,
        inference.roles.id,
        *(n for _, n in inference.roles.features.mentions()),
    )
    is_a_name = len(comments[0].splitlines()) == 1 and _HASH_IN_A_NAME.match(head)
    if is_a_name or any(str(name).startswith("#") for name in named):
        return head
    return (
        re.sub(rb"(?m)^#+", lambda marks: b" " * len(marks[0]), comments[0])
        + head[comments.end() :]
    )


def _with_escapes(top: FirstRecords, escapes: bool | None) -> FirstRecords:
    """The records as a database's dump, if more of them are then whole, or it has nulls as \\N."""
    head, final, skip = top.arguments
    if escapes is False or not (escapes or b"\\" in head):
        return top
    other = FirstRecords(head, top.framing._replace(escapes=True), final, skip)
    ours, theirs = (
        t.faults + np.count_nonzero(t.table[:, FIELDS] != t.width) for t in (top, other)
    )
    return other if escapes or theirs < ours + bool(_NULL.search(head)) else top


def _with_given_names(
    top: FirstRecords, names: list[str], final: bool, inference: Inference
) -> Head | None:
    roles = inference.roles
    if roles.predicting and roles.target and top.width < len(names):
        names = [name for name in names if name_key(name) != name_key(roles.target)]
    width = len(names)
    fitting = [n for n, row in enumerate(top.rows) if len(row) >= width and not any(row[width:])]
    usual = np.count_nonzero(top.table[:TOP_ROWS, FIELDS] == top.width)
    if not fitting or 2 * len(fitting) < usual:
        if not final and top.width <= 1:
            return None
        raise UsageError(
            f"source.columns lists {width} names, but the rows of {inference.file} have "
            f"{top.width} fields. List one name for each."
        )
    framing = top.framing._replace(width=width, widest=width)
    for row in fitting:
        cells, verdicts = top.rows[row][:width], top.words_over_numbers(row)
        is_title = width > 2 and not any(cells[1:]) and not _is_number(cells[0])
        if sorted(map(name_key, cells)) == sorted(map(name_key, names)):  # A header, in any order.
            names = cells
        elif not (is_title or (verdicts and all(verdicts))):
            while row and _is_number(top.rows[row - 1][0]):  # Not a title, but a ragged row.
                row -= 1
            return _head(top, row, Layout("csv", tuple(names), framing=framing))
    layout = Layout("csv", tuple(names), framing=framing)
    return _head(top, len(top.table), layout) if final else None


def _check_unnamed(top: FirstRecords, row: int, file: str) -> None:
    filled = {place for cells in top.rows[row + 1 :] for place, cell in enumerate(cells, 1) if cell}
    unnamed = [place for place, name in enumerate(top.rows[row], 1) if not name and place in filled]
    if not unnamed:
        return
    if (verdicts := top.words_over_numbers(row + 1)) and all(verdicts):
        line = top.table[row + 1, LINE] + 1
        raise UsageError(
            f"{file} seems to have a header of two rows, ending on line {line}.\n"
            f"Set source.skip_rows to {line}, and name the columns with source.columns."
        )
    log.warning(f"{file}: leaving out column {', '.join(map(str, unnamed))}, which has no name.")


def _head(top: FirstRecords, row: int, layout: Layout) -> Head:
    """The table that starts at record `row`. If that is past the last, it has no rows yet."""
    if row == len(top.table):
        return Head(layout, (int(top.table[-1, END]), 0))
    start, end, line = top.table[row, [START, END, LINE]].tolist()
    return Head(replace(layout, lines_above=line), (start, end - start + 1))


def cells_of(text: str, framing: Framing) -> list[str]:
    if not framing.quoting or '"' not in text:
        return [cell.strip() for cell in text.split(framing.delimiter)]
    mark = re.escape(framing.delimiter)
    field = rf'(?:"((?:[^"]|"")*+)"|([^{mark}]*+))(?:{mark}|\n?\Z)'
    cells = [inside.replace('""', '"') or bare for inside, bare in re.findall(field, text)]
    return [cell.strip() for cell in cells[:-1]]  # The pattern also matches at the very end.


def _is_number(text: str) -> bool:
    return numbers.looks_like_number(numbers.split_unit(text)[0])
