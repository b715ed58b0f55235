"""Small files that are equal or nearly so: the rows that go in are the rows that come out."""

import gzip
import logging
import os
import random
import shutil

import pytest

from tests.support import append, csv_lines, linear_stream

HEADER, *ROWS = csv_lines(linear_stream(200))


def targets(lines):
    return [float(line.split(",")[-1]) for line in lines]


def tiny(rng):
    return rng.choices(ROWS[:2], k=rng.randint(1, 3))


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_glob_of_tiny_batches(project, seed, follow):
    rng, written, folder = random.Random(seed), [], project.folder / "in"
    run = project.pipeline(folder / "*.csv*")
    for turn in range(4):
        for old in sorted(folder.glob("[0-9]*.csv")):
            action = rng.choice(["keep", "keep", "delete", "rename", "compress"])
            if action == "compress":
                project.write(f"{old}.gz", gzip.compress(old.read_bytes()))
            if action == "rename":
                old.rename(old.with_name(f"done-{old.name}"))
            elif action != "keep":
                old.unlink()
        for number in range(6):
            project.write(f"in/{turn}-{number}.csv", [HEADER, *(rows := tiny(rng))])
            written += rows
        if follow:
            with run.following() as read:
                read(len(written))
        else:
            run.run()
    assert run.predictions.actual.tolist() == targets(written)


@pytest.mark.parametrize("seed", range(12))
def test_a_feed_of_tiny_files_through_rotations_and_stops(project, monkeypatch, seed):
    monkeypatch.setattr("stream_sgd.read.sources.follow.listing.WRITING_SECONDS", 0.1)
    rng, written = random.Random(seed), [ROWS[0]]
    feed = project.write("logs/feed.csv", [HEADER, *written])
    run = project.pipeline(feed)

    def change():
        if rng.random() < 0.7:
            for count in range(20, 0, -1):
                for old in feed.parent.glob(f"feed.csv.{count}*"):
                    if old.suffixes[1] == f".{count}":
                        old.rename(f"{feed}.{count + 1}{''.join(old.suffixes[2:])}")
            if (old := feed.with_name("feed.csv.2")).exists() and seed % 2:
                shutil.copystat(old, project.write(f"{old}.gz", gzip.compress(old.read_bytes())))
                old.unlink()
            feed.rename(f"{feed}.1")
            append(feed, HEADER)
        append(feed, rows := tiny(rng))
        written.extend(rows)

    for _ in range(3):
        with run.following() as read:
            read(len(written))
            change()
            read(len(written))
        for _ in range(rng.randint(0, 3)):
            change()
    with run.following() as read:
        read(len(written))
    assert run.predictions.actual.tolist() == targets(written)
    assert run.summary["gaps"] == 0


def test_a_feed_that_was_truncated_and_given_the_same_row_again(project):
    feed = project.write("feed.csv", [HEADER, ROWS[0]])
    os.utime(feed, (0, feed.stat().st_mtime - 60))
    run = project.learnt(feed)
    shutil.copy2(feed, f"{feed}.1")
    project.write("feed.csv", [HEADER, *ROWS[:2]])
    with run.following() as read:
        read(3)


def test_a_copy_that_is_too_long_for_chance_is_passed_over_and_the_run_says_so(project, caplog):
    project.write("in/a.csv", [HEADER, *ROWS[:20]])
    project.write("in/b.csv", [HEADER, *ROWS[:30]])
    with caplog.at_level(logging.WARNING, "stream_sgd"):
        run = project.learnt(project.folder / "in" / "*.csv")
    assert run.predictions.actual.tolist() == targets(ROWS[:30])
    assert "b.csv was learnt to line 21, as" in caplog.text


@pytest.mark.parametrize("name", ["feed.csv.1", "feed-1.csv"])
def test_a_torn_last_line_is_a_bad_row_and_not_a_class(project, name):
    project.write(f"in/{name}", "x,y\n" + "0.5,yes\n0.1,no\n" * 700 + "0.71,ye")
    project.write("in/feed.csv", "x,y\n0.2,no\n0.9,yes")
    run = project.learnt(project.folder / "in" / "feed*", "classification")
    assert (run.model.labels, run.summary["rows"]["learned"]) == (["yes", "no"], 1_402)
    assert [bad["text"] for bad in run.rejects] == ["0.71,ye"]


@pytest.mark.parametrize("at", [3, 150])
@pytest.mark.parametrize("order", ["yzx", "zxy"])
def test_a_header_in_another_order_midway_is_matched_by_name(project, block_bytes, at, order):
    frame = linear_stream(2_000)
    at, later = at * 10, csv_lines(frame[list(order)].rename(columns=str.upper))
    lines = [*csv_lines(frame[:at]), later[0], *later[at + 1 :]]
    expected = project.learnt(frame).outcome()
    assert project.learnt(lines).outcome() == expected
    block_bytes(500)
    run = project.pipeline()
    for stop, changed in (at + 2, {}), (at + 50, {}), (2_002, {"source.na_values": ["-"]}):
        project.write(run.data.name, lines[:stop])
        run.run(set=changed)
    assert run.model.weights == project.learnt(frame).model.weights
    assert run.rejects == []


@pytest.mark.parametrize("counts", [(1, 2), (2, 1), (1, 1)])
@pytest.mark.parametrize("names", [("-20250101", "-20250102"), (".1", ".2")])
def test_a_new_batch_under_a_rotated_name_is_new(project, names, counts):
    first = project.write(f"in/b.csv{names[0]}", [HEADER, *ROWS[: counts[0]]])
    run = project.learnt(project.folder / "in" / "*")
    if "-" in names[0]:
        first.unlink()
    project.write(f"in/b.csv{names[1]}", [HEADER, *ROWS[: counts[1]]])
    assert run.run()["rows"]["learned"] == sum(counts)


def test_a_late_row_in_a_rotated_file_does_not_make_the_short_live_one_new(project):
    run = project.pipeline(feed := project.write("feed.csv", [HEADER, *ROWS[:50]]))
    with run.following() as read:
        read(50)
        feed.rename(f"{feed}.1")
        append(feed, [HEADER, *ROWS[50:53]])
        read(53)
    append(f"{feed}.1", ROWS[53])
    append(feed, ROWS[54])
    with run.following() as read:
        read(55)


def test_a_copy_of_many_rows_of_few_values_is_known(project):
    rows = ["x,y\n", *random.Random(0).choices(["0,0\n", "1,1\n"], k=500)]
    assert project.learnt(rows).run(source=project.write("copy.csv", rows))["new_rows"] == 0


def test_values_that_are_the_columns_names_make_no_header(project):
    rng = random.Random(0)
    rows = [",".join([*rng.choices("ABC", k=3), rng.choice("AB")]) + "\n" for _ in range(300)]
    run = project.learnt(["A,B,C,y\n", *rows], "classification")
    assert run.summary["rows"]["learned"] == 300


def test_a_kind_that_one_file_settles_is_known_when_the_next_is_opened(project):
    frame = linear_stream(1_500)
    project.write("in/1.csv", frame.assign(d=[None] * 1_100 + ["-"] + ["2025-01-05"] * 399))
    project.write("in/2.csv", frame.assign(d=["13/02/2025", "-"] + ["14/02/2025"] * 1_498))
    one, two = (project.pipeline(project.folder / "in" / "*.csv") for _ in range(2))
    two.run(source=project.folder / "in" / "1.csv")
    assert one.run()["rows"] == two.run()["rows"]
    assert one.bits() == two.bits()


@pytest.mark.parametrize(("first", "second"), [("a,y", "y,b"), ("y,a", "b,y"), ("a,y", "y;a")])
@pytest.mark.parametrize("rows", [20, 1_500])
def test_a_header_midway_that_cannot_be_matched_stops_the_run(project, first, second, rows):
    later = [line.replace(",", second[1]) for line in csv_lines(linear_stream(500)[["x", "y"]])[1:]]
    lines = [f"{first}\n", *csv_lines(linear_stream(rows)[["x", "y"]])[1:], f"{second}\n", *later]
    run = project.pipeline(lines)
    project.command("run", run, status=1)
    assert run.model.rows_learned == rows
