"""The record scanner and the layout, fuzzed, against Python's `csv`."""

import csv
import io
import random
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_sgd import StreamSGDError, read_rows
from stream_sgd.data import arrow
from stream_sgd.data.cells import numbers
from stream_sgd.data.column import Column
from stream_sgd.data.values import to_number
from stream_sgd.read.formats import csv as csv_format
from stream_sgd.read.formats import scanner
from stream_sgd.read.formats.scanner import END, LINE, START, STATUS, Framing
from stream_sgd.read.layout.layout import Layout
from tests.support import csv_lines, linear_stream

NOISE = st.lists(
    st.sampled_from(
        [
            b",",
            b",",
            b'"',
            b"\n",
            b"\r",
            b"\r\n",
            b" ",
            b"a",
            b"1",
            b"\t",
            b";",
            b"\xff",
            b"\0",
            "é".encode(),
            b"\xef\xbb\xbf",
            b"y",
            b"1.5",
        ]
    ),
    max_size=60,
).map(b"".join)
CELL = st.text('ab1 ,"\n\r\té', max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.lists(CELL, min_size=3, max_size=3), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_well_formed_csv_reads_as_pythons_csv_wrote_it(
    tmp_path_factory, rows, delimiter, line_end, quoting
):
    path = tmp_path_factory.getbasetemp() / "well-formed.csv"
    lines = []
    for row in [["a", "b", "y"], *rows]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + line_end)
    path.write_bytes("".join(lines).encode())
    assert [[*x.values(), y] for x, y in read_rows(path, "y", task="classification")] == rows


@settings(max_examples=1_500)
@given(NOISE, st.integers(0, 60))
def test_every_line_is_accounted_for_wherever_the_bytes_are_cut(data, cut):
    framing = Framing(",", True, 2, 2)
    whole = scanner.scan(data, framing)
    starts, outside = scanner.line_starts(data), bytearray(data)
    for start, end, line in whole.table[:, [START, END, LINE]]:
        assert np.searchsorted(starts, start, side="right") - 1 == line
        outside[start:end] = b" " * (end - start)
    assert not outside.translate(None, b' ,"\t\r\n\0\xef\xbb\xbf')

    first = scanner.scan(data[:cut], framing, final=False)
    rest = scanner.scan(data[first.length :], framing)
    assert [*first.table[:, STATUS], *rest.table[:, STATUS]] == list(whole.table[:, STATUS])
    assert first.tidy.tobytes() + rest.tidy.tobytes() == whole.tidy.tobytes()


@settings(max_examples=400)
@given(
    st.sampled_from(
        [b"", b"x,y\n", b"x,y\n1,2\n3,4\n", b"x;c;y\n1,5;a;2\n", b'{"y": 1}\n', b"1 3:1\n"]
    ),
    NOISE,
)
def test_no_head_crashes_the_layout(tmp_path_factory, head, noise):
    path = tmp_path_factory.getbasetemp() / "noise"
    path.write_bytes(head + noise)
    rows = []
    with suppress(StreamSGDError):
        rows += read_rows(path, "y", on_bad_row=rows.append)
    assert len(rows) <= len((head + noise).splitlines())


@pytest.mark.parametrize("seed", range(10))
def test_a_rows_values_never_depend_on_its_block(project, block_bytes, seed):
    rng = random.Random(seed)
    cells = [
        "1",
        "-2.5e3",
        "",
        " 3 ",
        "NA",
        " NA",
        "nan",
        "-nan",
        "inf",
        "x",
        '"4"',
        '"',
        "true",
        "é",
        "+.5",
        "1,2",
    ]
    odd = [
        ",".join(rng.choices(cells, k=3)) + rng.choice(["\n", "\r\n", "\r", "\n\n"])
        for _ in range(300)
    ]
    path = project.write("odd.csv", ["x,c,y\n", *["1,a,2\n"] * 1_200, *odd, "x,c,y\n", ",,\n"])

    def read(size):
        block_bytes(size)
        rows = []
        rows += read_rows(path, "y", on_bad_row=rows.append, max_bad_rows=1)
        return rows

    assert read(1) == read(40) == read(10**6)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: "7" * 50_000_000 + "\n", "longer than 4 MB"),
        (lambda: '1,2,3,"never closed\n', "does not close"),
    ],
)
def test_an_overlong_line_or_a_stray_quote_costs_one_line(project, fault, reason):
    frame = linear_stream().assign(note="plain")
    frame.loc[103, "note"] = "a, b"
    lines = csv_lines(frame)
    lines[200] = lines[200].replace("plain", '5" pipe')
    run = project.learnt(lines[:101])
    project.write(run.data.name, [*lines[:101], fault(), *lines[101:]])
    tracemalloc.start()
    run.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    run.run()
    assert [(bad["line"], reason in bad["reason"]) for bad in run.rejects] == [("102", True)]
    assert peak < 40e6
    assert run.bits() == project.learnt(lines).bits()
    assert 'note=5" pipe' in run.model.weights
    assert project.learnt(run.data).bits() == run.bits()


def test_rows_past_the_head_have_no_say_in_the_layout(project):
    rows = [f"{'word' if 1_005 < n < 1_090 else n},1\n" for n in range(1_200)]
    bad = []
    read = list(read_rows(project.write("a.csv", ["x,y\n", *rows]), "y", on_bad_row=bad.append))
    assert (len(read), len(bad)) == (1_116, 84)


@given(
    st.lists(st.text("0123456789+-.,e x", max_size=22), min_size=1, max_size=30),
    st.sampled_from(numbers.STYLES),
)
def test_a_column_of_numbers_reads_as_each_would_alone(cells, style):
    values, faults = numbers.parse(arrow.from_strings(cells), style, "")
    for place, cell in enumerate(cells):
        try:
            expected = to_number(style.plain(cell.strip()))
        except ValueError:
            assert place in faults
        else:
            assert (repr(float(values[place])), place in faults) == (repr(expected), False)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.text("a1 é", max_size=40), min_size=3, max_size=3), min_size=1, max_size=9
    ),
    st.sampled_from(["\n", "\r\n"]),
)
def test_plain_lines_split_as_the_scanner_splits_them(rows, line_end):
    data = "".join(",".join(row) + line_end for row in rows).encode()
    columns = {name: Column(name, "feature") for name in "ac"}
    layout = Layout("csv", tuple("abc"), columns, Framing(",", True, 3, 3), header="a,1,a\n")
    plain, scanned = (
        csv_format.parse(data, how, layout) for how in (None, scanner.scan(data, layout.framing))
    )
    assert (plain.columns, list(plain.lines)) == (scanned.columns, list(scanned.lines))
