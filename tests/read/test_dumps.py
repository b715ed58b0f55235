"""Tables as databases, loggers and archivers write them."""

import io
import json
import lzma
import sqlite3
import tarfile
import uuid
import zipfile
from contextlib import closing
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from stream_sgd import UsageError, read_rows
from tests.support import append, csv_lines, linear_stream

FRAME = linear_stream(1_500).round(3)
CLEAN = "".join(csv_lines(FRAME))
ITEMS = ['the "big" one', "a,b\tc", "two\nlines", "C:\\", None]


def escaped(text, more=""):
    return "\\N" if text is None else "".join("\\" + c if c in "\\" + more else c for c in text)


DUMPS = {
    "MySQL, quoted": (",", lambda v: escaped(v) if v is None else '"' + escaped(v, '"') + '"', ""),
    "MySQL": ("\t", lambda v: escaped(v, "\t\n"), ""),
    "PostgreSQL": ("\t", lambda v: escaped(v).replace("\t", "\\t").replace("\n", "\\n"), "\\.\n"),
}


@pytest.mark.parametrize("size", [7, 10**6])
@pytest.mark.parametrize("form", DUMPS)
def test_a_databases_dump_is_read_whole(project, block_bytes, form, size):
    mark, spell, end = DUMPS[form]
    rows = [
        mark.join([spell(None) if n % 7 == 3 else str(n), spell(ITEMS[n % 5]), "1"])
        for n in range(1_200)
    ]
    path = project.write("dump.txt", "\n".join([mark.join(["n", "item", "y"]), *rows, end]))
    block_bytes(size)
    expected = [{"n": None if n % 7 == 3 else n, "item": ITEMS[n % 5]} for n in range(1_200)]
    assert [x for x, _ in read_rows(path, "y", on_bad_row=pytest.fail)] == expected


def test_a_backslash_is_plain_in_a_plain_file_and_a_late_escape_names_its_key(project):
    text = "path,y\n" + '"C:\\new\\",1\n' * 1_200
    bad, path = [], project.write("rows.csv", text + '"a \\"b\\" c",2\n')
    assert {x["path"] for x, _ in read_rows(path, "y", on_bad_row=bad.append)} == {"C:\\new\\"}
    assert "source.escapes" in bad[0].reason


def packed(name, files):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for inner in files:
                archive.writestr(inner, CLEAN)
        return buffer.getvalue()
    with tarfile.open(None, f"w:{name.partition('.tar')[2][1:]}", buffer) as archive:
        for inner in files:
            (member := tarfile.TarInfo(inner)).size = len(CLEAN)
            archive.addfile(member, io.BytesIO(CLEAN.encode()))
    return buffer.getvalue()


ARCHIVES = ["rows.zip", "rows.csv.tar.gz", "rows.tar.xz", "rows.tar"]
SAME = {
    "aligned.txt": FRAME.to_string(index=False),
    "numpy.txt": "# x z y\n" + CLEAN.partition("\n")[2].replace(",", " "),
    "logged.csv": "# logger output\n# " + CLEAN,
    "commented.csv": "# " + CLEAN,
    "rows.csv.xz": lzma.compress(CLEAN.encode()),
    **{name: packed(name, ["__MACOSX/._rows.csv", "in/rows.csv"]) for name in ARCHIVES},
}


@pytest.mark.parametrize("name", SAME)
def test_these_give_the_model_of_the_clean_file(project, name):
    run = project.learnt(project.write(name, SAME[name]))
    assert run.model.weights == project.learnt(CLEAN).model.weights
    assert run.run()["new_rows"] == 0


def test_a_hash_may_be_part_of_a_name(project):
    assert "# of items" in project.learnt("# of items" + CLEAN[1:]).model.weights


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_of_several_files_is_refused(project, name):
    with pytest.raises(UsageError, match="holds 2 files"):
        project.learnt(project.write(name, packed(name, ["a.csv", "b.csv"])))


def test_the_sheet_that_has_the_target_is_named(project):
    book = openpyxl.Workbook()
    book.active.append(["Loans", "a cover sheet"])
    for row in [["x", "y"], [1, 2], [2, 3]], []:
        sheet = book.create_sheet("Data" if row else "Empty")
        for cells in row:
            sheet.append(cells)
    book.save(path := project.folder / "book.xlsx")
    with pytest.raises(UsageError, match='sheet "Data" has it'):
        project.learnt(path)


def test_a_url_and_a_database_are_told_how_to_be_piped_in(project):
    with closing(sqlite3.connect(path := project.folder / "rows.db")) as database:
        database.execute("create table t (x, y)")
    with pytest.raises(UsageError, match="sqlite3 -csv"):
        project.learnt(path)
    with pytest.raises(UsageError, match="curl"):
        project.learnt(None, source={"path": "https://127.0.0.1/rows.csv"})


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_a_partitioned_folder_keeps_its_keys(project, pattern):
    frame = FRAME.assign(k=np.repeat(["a", "b c"], 750))
    frame.to_parquet(project.folder / "set", partition_cols=["k"])
    run = project.learnt(project.folder / "set" / pattern)
    assert run.model.weights == project.learnt(frame).model.weights
    one = next((project.folder / "set").rglob("*.parquet"))
    assert len(project.command("predict", run, one).stdout.splitlines()) == 751


def test_parquets_types_give_the_model_of_the_csv(project):
    picks = np.arange(len(FRAME)) % 3
    ids = [uuid.UUID(int=7**30 * (n + 1)) for n in picks.tolist()]
    plain = FRAME.assign(
        account=12_345_678_901.0 + picks,
        price=[Decimal(f"{n}.50") for n in picks],
        flag=picks > 0,
        depth=np.where(picks == 0, -999.9, picks),
        wait=picks * 1.5,
        key=list(map(str, ids)),
        blob=["ab", "ff00", "cd"] * 500,
    )
    table = pa.table(
        plain.assign(
            depth=plain.depth.astype("float32"),
            wait=pd.to_timedelta(plain.wait, "s"),
            blob=[b"ab", b"\xff\0", b"cd"] * 500,
        ).drop(columns="key")
    ).append_column("key", pa.array([key.bytes for key in ids], pa.uuid()))
    pyarrow.parquet.write_table(table, path := project.folder / "rows.parquet")
    keys = {
        "features": {"categorical": ["account", "price", "flag"]},
        "source": {"na_values": [-999.9]},
    }
    assert project.learnt(path, **keys).model.weights == project.learnt(plain, **keys).model.weights


def test_na_values_may_be_numbers_in_python(project):
    path = project.write("rows.csv", "x,y\n1,1\n-200.0,2\nunknown,3\n")
    assert [x["x"] for x, _ in read_rows(path, "y", na_values=[-200, "unknown"])] == [1, None, None]


def test_a_json_key_that_is_there_twice_or_is_no_text(project):
    twice = '{"y": 1, "x": 0.5, "Y": 1.5}\n'
    with pytest.raises(UsageError, match="twice"):
        project.learnt(twice * 3, suffix=".jsonl")
    run = project.pipeline(
        [json.dumps(row) + "\n" for row in FRAME.to_dict("records")], suffix=".jsonl"
    )
    append(
        run.data,
        [twice, twice.lower(), '{"a.b": 1, "a": {"b": 2}, "y": 1}\n', '{"\\ud800": 1, "y": 1}\n'],
    )
    assert (run.run()["rows"]["learned"], len(run.rejects)) == (1_500, 4)


def test_a_brand_named_total_is_learnt_and_a_row_of_totals_is_not(project):
    frame = FRAME.abs()
    frame.insert(0, "brand", np.where(FRAME.index < 1_200, "Shell", "Total"))
    run = project.learnt(pd.concat([frame, frame.sum().to_frame().T.assign(brand="Total")]))
    assert (run.summary["rows"]["learned"], [bad["line"] for bad in run.rejects]) == (
        1_500,
        ["1502"],
    )
