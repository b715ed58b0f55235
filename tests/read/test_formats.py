"""What is particular to JSON Lines, libsvm and Parquet, and the limits on any input."""

import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from stream_sgd import UsageError, read_rows


def test_json_lines_go_by_their_own_types(project, block_bytes):
    objects = [{"zip": "01234", "n": 1, "at": {"lat": 1.5}, "y": 1}] * 1_200
    objects += [
        {"N": 2, "new": True, "y": None},
        {"zip": 7, "n": "NA", "y": 0},
        {"n": "x", "y": 1},
        [1],
        None,
    ]
    path = project.write("feed.jsonl", [*(json.dumps(o) + "\n" for o in objects), "\n", "{oops\n"])
    for size in 20, 10**6:
        block_bytes(size)
        bad = []
        rows = [
            ({k: v for k, v in x.items() if v is not None}, y)
            for x, y in read_rows(path, "y", on_bad_row=bad.append)
        ]
        assert rows[1_199:] == [
            ({"zip": "01234", "n": 1, "at.lat": 1.5}, 1),
            ({"n": 2, "new": 1}, None),
            ({"zip": "7"}, 0),
        ]
        assert [row.line for row in bad] == [1_203, 1_204, 1_205, 1_207]


def test_json_strings_that_mix_words_and_numbers_with_a_unit_are_categories(project):
    rates = ["5%", "10%", "exempt"] * 10
    path = project.write("tax.jsonl", [json.dumps({"rate": r, "y": 1}) + "\n" for r in rates])
    assert [x["rate"] for x, _ in read_rows(path, "y")] == rates


def test_a_json_array_is_told_from_json_lines(project):
    with pytest.raises(UsageError, match="not JSON Lines"):
        project.learnt('[{"x": 1, "y": 2}]', suffix=".json")


def test_libsvm_is_sparse_and_strict(project):
    text = "# a comment\n+1 10:2 3:0.5 7:0 # unsorted\n-1 qid:4 3000000:1e2 \n"
    text += "1 3:x\n1 3:1 3:2\n1 oops\n2:1\n"
    bad = []
    rows = list(read_rows(project.write("rows.txt", text), "y", on_bad_row=bad.append))
    assert rows == [({"3": 0.5, "10": 2}, 1), ({"3000000": 100}, -1), ({"2": 1}, None)]
    assert [row.line for row in bad] == [4, 5, 6]
    assert set(project.learnt(text, "classification", suffix=".svm").model.weights) == {
        "3",
        "10",
        "3000000",
    }


def test_parquet_resumes_between_rows(project):
    pd.DataFrame({"x": [float("inf"), *[1.0, None, 4.0] * 13] * 2, "y": range(80)}).to_parquet(
        path := project.folder / "a.pq"
    )
    run = project.learnt(path, checkpoint={"every_rows": 30})
    whole = run.outcome()
    run.checkpoints[-1].unlink()
    assert run.run()["new_rows"] == 20
    assert (run.outcome(), len(run.rejects), run.run()["new_rows"]) == (whole, 2, 0)


def test_input_past_a_limit_is_refused(project):
    with (
        zipfile.ZipFile(
            bomb := project.folder / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open("xl/worksheets/sheet1.xml", "w") as sheet,
    ):
        for _ in range(1_100):
            sheet.write(bytes(1 << 20))
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "y", 1
    book.save(far := project.folder / "far.xlsx")
    for data, message in [
        (bomb, "unpacks to over 1 GB"),
        (far, "over 50,000,000 cells"),
        (",".join(f"c{n}" for n in range(100_001)) + ",y\n", "the most is 100,000"),
        ("x" * 1_001 + ",y\n1,a\n", "too long"),
        ("x" * 20_000_000, "4 MB at most"),
        (["x,y\n", *(f"1,{n / 7}\n" for n in range(2_000))], "Set task to regression"),
    ]:
        with pytest.raises(UsageError, match=message):
            project.learnt(data, "classification")
