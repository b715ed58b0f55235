"""Files as people save them give the rows of a clean file, or a message that names the cause."""

import bz2
import csv
import json
from contextlib import suppress
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from stream_sgd import StreamSGDError, Text, UsageError, read_rows
from stream_sgd.data import column_groups
from stream_sgd.read.parser import Parser
from stream_sgd.read.reader import open_source
from stream_sgd.read.settings import Roles, SourceSettings

HEADER = ["amount", "city", "opened", "paid", "y"]
ROWS = [
    ["1234.5", "Malmö", "2024-03-25", "true", "good"],
    ["12", "Lund", "2024-01-02", "false", "bad"],
    ["", "Lund", "2024-11-30", "true", "good"],
    ["-0.25", "", "", "false", "bad"],
    ["7", "Ystad", "2023-07-14", "true", "good"],
]


def spell(rows=ROWS, header=HEADER, between=",", end="\n"):
    return "".join(between.join(row) + end for row in [header, *rows] if row is not None)


def changed(column, change, **spelling):
    place = HEADER.index(column)
    return spell(
        [[change(v) if n == place else v for n, v in enumerate(row)] for row in ROWS], **spelling
    )


def dated(pattern):
    return changed("opened", lambda v: v and f'"{datetime.fromisoformat(v):{pattern}}"')


CLEAN = spell()
SAME = {
    **{f"fields apart by {mark!r}": spell(between=mark) for mark in (";", "\t", "|", ", ", " ; ")},
    **{
        f"lines end in {end!r}": spell(end=end)
        for end in ("\r\n", "\r", "\n\n", ",\n", "\n \n", "\n,,,,\n")
    },
    "all quoted": spell(
        [[f'"{v}"' for v in row] for row in ROWS], [f'"{v}"' for v in HEADER], ", "
    ),
    "sep line": "sep=;\n" + spell(between=";"),
    "stray separator": CLEAN.replace("false,bad\n", "false,bad,\n", 1),
    "mixed line ends": CLEAN.replace("good\n", "good\r\n").replace("bad\n", "bad\r"),
    "byte order mark": "\ufeff" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "titles": "Loans, 2024\nExported: today\n\n" + CLEAN,
    "padded titles": "Loans,,,,\nTarget:,y,,,\n,,,,\n" + CLEAN,
    "header again": spell(ROWS[:2]) + "\ufeff" + spell(ROWS[2:]),
    "header in capitals": spell(header=[f" {name.upper()} " for name in HEADER]),
    "columns reversed": spell([row[::-1] for row in ROWS], HEADER[::-1]),
    "unnamed index": spell([[str(n), *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "labels respelt": CLEAN.replace("true,good\n-", "true, GOOD.\n-"),
    "decomposed": CLEAN.replace("ö", "o\u0308"),
    "decimal commas": changed("amount", lambda v: v.replace(".", ","), between=";"),
    "quoted decimal commas": changed("amount", lambda v: '"' + v.replace(".", ",") + '"'),
    "exponents": changed("amount", lambda v: v and f"{float(v):E}"),
    "thousands": changed("amount", lambda v: v and f'"{float(v):,}"'),
    "continental thousands": changed(
        "amount", lambda v: v and f"{float(v):,}".translate({44: ".", 46: ","}), between=";"
    ),
    "spaced thousands": changed("amount", lambda v: v and f"{float(v):_}".replace("_", "\u00a0")),
    **{
        f"in {form}": changed("amount", lambda v, form=form: v and form.format(v))
        for form in ("${}", "{} kg", "{}%", "{} €")
    },
    **{
        f"missing as {gap}": changed("amount", lambda v, gap=gap: v or gap)
        for gap in ("NA", "n/A", "NAN", "Null", "None", "?", "#DIV/0!", " ")
    },
    **{
        f"negatives as {form}": CLEAN.replace("-0.25", form)
        for form in ("(0.25)", "0.25-", "\u22120.25")
    },
    "missing word": changed("city", lambda v: v or "NA"),
    "truth in capitals": changed("paid", str.upper),
    **{
        f"dates as {form}": dated(form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%Y/%m/%d",
            "%m/%d/%Y 12:00 AM",
            "%Y-%m-%dT00:00:00+09:00",
        )
    },
    "a row of units": spell([["kr", "", "", "", ""], *ROWS]),
    "a row of totals": spell(
        [[c, a, *rest] for a, c, *rest in [*ROWS, ["1253.25", "Total", "", "", "good"]]],
        ["city", "amount", *HEADER[2:]],
    ),
}


def model_of(project, data, **keys):
    run = project.learnt(data, "classification", **keys)
    return {name.lower(): value for name, value in run.model.weights.items()}, run.summary[
        "metrics"
    ]


@pytest.mark.parametrize("form", SAME)
def test_these_give_the_model_of_the_clean_file(project, form):
    assert model_of(project, SAME[form]) == model_of(project, CLEAN)


CELL_FORMS = (
    "missing",
    "dates",
    "labels",
    "decomposed",
    "truth",
    "header in",
    "columns",
    "in ",
    "a row",
)


@pytest.mark.parametrize("form", [form for form in SAME if form.startswith(CELL_FORMS)])
def test_the_same_cells_give_that_model_from_a_workbook(project, form):
    book = openpyxl.Workbook()
    for row in csv.reader(SAME[form].splitlines()):
        book.active.append(row)
    book.save(path := project.folder / "book.xlsx")
    assert model_of(project, path) == model_of(project, CLEAN)


@pytest.mark.parametrize("form", [form for form in SAME if form.startswith(CELL_FORMS[:-1])])
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n \r\n")])
def test_the_same_cells_give_that_model_from_json_lines(project, form, start, end):
    def typed(cell):
        with suppress(ValueError):
            return json.loads(cell.lower())
        return cell or None

    rows = csv.DictReader(SAME[form].splitlines())
    lines = (json.dumps({key: typed(cell) for key, cell in row.items()}) for row in rows)
    assert model_of(project, start + end.join(lines), suffix=".jsonl") == model_of(project, CLEAN)


def test_the_clean_file_is_read_rightly(project):
    rows = list(read_rows(project.write("clean.csv", CLEAN), "y"))
    assert rows[0] == (
        {"amount": 1234.5, "city": "Malmö", "opened": datetime(2024, 3, 25), "paid": 1},
        "good",
    )
    assert rows[3] == ({"amount": -0.25, "city": None, "opened": None, "paid": 0}, "bad")


@pytest.mark.parametrize(
    ("data", "message", "settling"),
    [
        (
            'x,y\n"1,234",a\n"5,678",b\n',
            '"1,234" could be 1.234 or 1234.*source.thousands',
            {"source": {"thousands": ","}},
        ),
        (
            "x,y\n01/02/2024,a\n03/04/2024,b\n",
            "day or its month first.*source.day_first",
            {"source": {"day_first": True}},
        ),
        (
            "x,y\n5 kg,a\n11 lb,b\n",
            "different units.*features.categorical",
            {"features": {"categorical": ["x"]}},
        ),
        (
            "x,y\n1,a\n2,b\n3,a\nlow,b\nlow,a\n",
            '"x": holds numbers, such as "1".*"low".*features.categorical',
            {"features": {"categorical": ["x"]}},
        ),
        ("1,a\n2,b\n3,a\n", "no header.*source.columns", {"source": {"columns": ["x", "y"]}}),
        (
            "x,X,y\n1,2,a\n3,4,b\n",
            "two columns.*source.columns",
            {"source": {"columns": ["x", "z", "y"]}},
        ),
        (
            "size,,y\nw,h,\n1,2,a\n3,4,b\n",
            "two rows.*skip_rows to 2",
            {"source": {"skip_rows": 2, "columns": ["w", "h", "y"]}},
        ),
        (CLEAN.encode("utf-16"), "UTF-16.*source.encoding", {"source": {"encoding": "utf-16"}}),
        (
            spell(ROWS * 2).encode("cp1252"),
            "line 2: the text is not utf-8.*source.encoding",
            {"source": {"encoding": "cp1252"}},
        ),
        ("x,why\n1,a\n", 'no column "y"', {"target": "why"}),
        ("x,z,y\n1,2,a\n2,2,b\n3,5,a\n6,9,\n", "totals", None),
        (
            ["x,y\n", *(f"{n / 7 if n % 4 == 0 else '-'},a\n" for n in range(200))],
            'such as "-".*na_values',
            {"source": {"na_values": ["-"]}},
        ),
        ('{"x": 1, "why": "a"}\n', 'no key "y"', {"target": "why"}),
        ("", "is empty", None),
    ],
)
def test_these_name_the_cause_and_the_key_that_settles_it(project, data, message, settling):
    with pytest.raises(UsageError, match=f"(?s){message}"):
        project.learnt(data, "classification", suffix="")
    if settling:
        assert (
            project.learnt(data, "classification", suffix="", **settling).summary["rows"][
                "rejected"
            ]
            == 0
        )


def test_na_and_none_survive_where_they_are_values(project):
    path = project.write("a.csv", "region,roof,y\nEU,None,NA\nNA,tile,None\nAPAC,NA,\n")
    assert list(read_rows(path, "y")) == [
        ({"region": "EU", "roof": "None"}, "NA"),
        ({"region": "NA", "roof": "tile"}, "None"),
        ({"region": "APAC", "roof": None}, None),
    ]


def test_na_values_are_matched_as_numbers(project):
    path = project.write("a.csv", "x;c;y\n-200;?!;1\n -200,0;k;2\n1,5;k;-200\n")
    assert list(read_rows(path, "y", na_values=["-200", "?!"])) == [
        ({"x": None, "c": None}, 1),
        ({"x": None, "c": "k"}, 2),
        ({"x": 1.5, "c": "k"}, None),
    ]


def test_a_column_with_no_value_yet_is_settled_by_its_first(project, block_bytes):
    path = project.write(
        "a.csv", ["a,b,y\n", *[",,1\n"] * 1_500, "None,None,1\n", "7,word,1\n", "None,None,1\n"]
    )
    for size in 9, 10**6:
        block_bytes(size)
        assert [x for x, _ in read_rows(path, "y")][-3:] == [
            {"a": None, "b": None},
            {"a": 7, "b": "word"},
            {"a": None, "b": "None"},
        ]


@pytest.mark.parametrize("name", ["my [2024] loans.CSV", "贷款.csv.BZ2", "loans.csv.zst", "loans"])
def test_any_file_name_will_do(project, name):
    packers = {".BZ2": bz2.compress, ".zst": lambda data: pa.compress(data, "zstd", asbytes=True)}
    path = project.write(name, packers.get(name[-4:], bytes)(CLEAN.encode()))
    assert model_of(project, path) == model_of(project, CLEAN)


def test_a_compressed_file_that_is_cut_short_is_an_error(project):
    with pytest.raises(StreamSGDError, match="cut short"):
        project.learnt(
            project.write("a.csv.bz2", bz2.compress(CLEAN.encode())[:-9]), "classification"
        )


def test_a_workbook_may_have_titles_notes_and_other_sheets(project):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Loans")
    for row in ["Loans in 2024"], [], HEADER:
        sheet.append(row)
    for amount, city, opened, paid, label in ROWS:
        day = opened and datetime.fromisoformat(opened)
        sheet.append([float(amount) if amount else "#DIV/0!", city, day, paid == "true", label])
    sheet["H5"], sheet["H12"] = "a note", "and one below"
    book.save(path := project.folder / "Book.XLSX")
    assert model_of(project, path, source={"sheet": "loans"}) == model_of(project, CLEAN)
    with pytest.raises(UsageError, match='Did you mean "Loans"'):
        model_of(project, path, source={"sheet": "lons"})


ADULT = {"columns": [*"abcdefghijklmn", "y"]}
INSURANCE = {"columns": ["claims", "y"]}


@pytest.mark.parametrize(
    ("name", "target", "source", "rows", "column", "first"),
    [
        ("as-saved/AirQualityUCI.csv", "C6H6(GT)", {}, 2_085, "Date", datetime(2004, 3, 10)),
        ("as-saved/adult.data", "y", ADULT, 2_199, "b", "State-gov"),
        ("as-saved/adult.test", "y", ADULT, 2_198, "a", 25.0),
        ("as-saved/bank-additional.csv", "y", {}, 2_199, "job", "blue-collar"),
        ("as-saved/bankloan_fr.csv", "defaut", {}, 700, "autre_dette", 5.01),
        ("as-saved/winequality-white.csv", "quality", {}, 4_898, "density", 1.001),
        ("bankloan/bankloan_binning.xlsx", "default", {}, 5_000, "age", 41.0),
        ("bankloan/bankloan_zh.csv", "违约", {}, 850, "年龄", 41.0),
        ("bankloan/bankloans.csv", "default", {}, 1_150, "age", 41.0),
        ("clicks/criteo_sample.txt", "label", {}, 200, "C1", "05db9164"),
        ("clicks/avazu_sample.txt", "click", {}, 100, "site_category", "28905ebd"),
        ("libsvm/heart_scale", "y", {}, 270, "1", 0.708333),
    ],
)
def test_real_files_are_read_rightly(real_data, name, target, source, rows, column, first):
    found = list(read_rows(real_data / name, target, on_bad_row=pytest.fail, **source))
    assert (len(found), found[0][0][column]) == (rows, first)


def test_real_quotes_between_tabs_are_literal(real_data):
    path = real_data / "as-saved" / "sms.tsv"
    found = list(read_rows(path, "y", columns=["y", "body"]))
    expected = [line.split("\t") for line in path.read_text().removesuffix("\n").split("\n")]
    assert [[y, x["body"]] for x, y in found] == [[y, body.strip()] for y, body in expected]
    assert (len(found), type(found[0][0]["body"])) == (5_574, Text)


def test_three_real_forms_of_one_table_give_one_model(project, real_data):
    outcomes = [
        project.learnt(path, source=INSURANCE).outcome()
        for path in (real_data / "insurance").iterdir()
    ]
    assert outcomes == [outcomes[0]] * 3
    assert outcomes[0]["learned"] == 63


def test_the_csv_spectrum_reads_as_pythons_csv_does(real_data):
    for path in (real_data / "csv-spectrum" / "csvs").iterdir():
        with path.open(newline="") as file:
            expected = [
                {k: v.strip() or None for k, v in row.items()} for row in csv.DictReader(file)
            ]
        assert [x for x, _ in read_rows(path, features={"categorical": ["*"]})] == expected


def test_with_given_names_a_first_row_is_not_mistaken_for_a_title(project):
    run = project.learnt(
        "Sales, 2024\n1,2\n,,3\n" + "4,5,6\n" * 9, source={"columns": ["a", "b", "y"]}
    )
    assert (run.summary["rows"]["learned"], [bad["line"] for bad in run.rejects]) == (10, ["2"])


def test_a_short_input_of_bad_rows_fails_and_binds_the_next_run_to_nothing(project):
    run = project.pipeline(CLEAN, "classification", classes=["yes", "no"])
    with pytest.raises(StreamSGDError, match=r"5 of 5 rows are bad.*not among the classes"):
        run.run()
    assert (run.run(set={"classes": None})["rows"]["learned"], run.rejects) == (5, [])


def test_points_that_may_mark_thousands_in_a_semicolon_file_are_asked_about(project):
    path = project.write("german.csv", "price;y\n1.500;1\n800;2\n12.250;3\n")
    with pytest.raises(UsageError, match=r'"price": "1\.500" could be 1\.500 or 1500'):
        list(read_rows(path, "y"))
    assert [x["price"] for x, _ in read_rows(path, "y", thousands=".")] == [1_500, 800, 12_250]
    assert [x["price"] for x, _ in read_rows(path, "y", decimal=".")] == [1.5, 800, 12.25]
    path.write_text("price;y\n1.500;1\n0.25;2\n")
    assert [x["price"] for x, _ in read_rows(path, "y")] == [1.5, 0.25]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f+01:00", "%b %d, %Y, %I:%M:%S %p"]
)
def test_times_of_day_read_as_strftime_wrote_them(project, form):
    moments = pd.date_range("1969-12-13", periods=1_500, freq="7919s")
    texts = [*moments.strftime(form), moments[0].strftime(form).replace(":00:", ":61:")]
    path, bad = project.write("times.csv", pd.DataFrame({"at": texts, "y": 1})), []
    assert [x["at"] for x, _ in read_rows(path, "y", on_bad_row=bad.append)] == list(moments)
    assert [row.line for row in bad] == [1_502]


def test_a_column_whose_first_value_comes_late_takes_each_files_decimal_mark(project):
    project.write("1.csv", ["x,late,y\n", *["1.5,,1\n"] * 1_200, "1.5,2.5,1\n"])
    project.write("2.csv", ["x;late;y\n", *["1,5;;1\n"] * 1_200, "1,5;3,5;1\n"])
    source = open_source(SourceSettings(path=str(project.folder / "*.csv")), Roles(target="y"))
    # Both heads are read before any row is parsed, as when the reading thread is ahead.
    pieces, parser = list(source.pieces()), Parser()
    blocks = [next(parser.blocks(piece, parser.parse(piece))) for piece in pieces]
    assert [bad for block in blocks for bad in block.bad.values()] == []
    last = [block for block in blocks if len(block)][-1]
    assert column_groups.columns(last.table)["late"][-1].as_py() == 3.5
