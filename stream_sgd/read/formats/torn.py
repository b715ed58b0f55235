"""Whether a last line with no line end was cut short, and would yet be read as a row."""

import re

from stream_sgd.read.layout.layout import Layout


def is_torn(line: bytes, before: bytes, layout: Layout, is_rotated: bool) -> bool:
    """`before` is some of what came before it. A rotated file's writer was stopped by surprise."""
    if layout.format == "jsonl" or not line.strip() or re.search(rb"[\r\n]", line):
        return False
    column, last = layout.columns.get(layout.names[-1]), _last_field(line, layout)
    if column and column.role == "target" and column.kind == "categorical" and last.isalpha():
        if last in layout.labels or _ends_a_line(last, before, layout):
            return False
        if any(label.startswith(last) for label in layout.labels):
            return True
    return is_rotated


def whole_labels(head: bytes, layout: Layout) -> tuple[str, ...]:
    """The head's labels, less one that is only the start of another, at its very end."""
    last = _last_field(head, layout)
    is_start = last.isalpha() and sum(label.startswith(last) for label in layout.labels) > 1
    is_cut = is_start and not _ends_a_line(last, head, layout)
    return tuple(label for label in layout.labels if label != last or not is_cut)


def _last_field(text: bytes, layout: Layout) -> str:
    return text.rpartition((layout.framing.delimiter or " ").encode())[2].decode(errors="replace")


def _ends_a_line(field: str, text: bytes, layout: Layout) -> bool:
    return bool(
        re.search(re.escape(f"{layout.framing.delimiter}{field}".encode()) + rb"[\r\n]", text)
    )
