"""Live feeds: each row is learnt exactly once, in order, whatever happens to the files."""

import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stream_sgd import UsageError
from tests.support import append, csv_lines, linear_stream, wait_until

HEADER, *ROWS = csv_lines(linear_stream())


def assert_exact(project, run, rows):
    assert run.rejects == []
    assert run.outcome() == project.learnt([HEADER, *rows]).outcome()


@pytest.fixture
def feed(project):
    return project.write("logs/feed.csv", [HEADER, *ROWS[:100]])


def rotate(feed, copy=False):
    """What logrotate does: shift the numbers up, and leave a file with nothing in it."""
    for old in sorted(feed.parent.glob("feed.csv.*"), key=lambda p: -int(p.name.split(".")[2])):
        parts = old.name.split(".")
        old.rename(old.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
    (shutil.copyfile if copy else os.rename)(feed, f"{feed}.1")
    feed.write_bytes(b"")


def compress(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    shutil.copystat(path, f"{path}.gz")
    path.unlink()


@pytest.mark.parametrize("new", [10, 200])
@pytest.mark.parametrize("pattern", ["feed.csv", "feed.csv*"])
def test_copytruncate(project, feed, pattern, new):
    run = project.pipeline(feed.with_name(pattern))
    with run.following() as read:
        read(100)
        append(feed, ROWS[100:120])
        rotate(feed, copy=True)
        append(feed, [HEADER, *ROWS[120 : 120 + new]])
        read(120 + new)
    assert_exact(project, run, ROWS[: 120 + new])


def test_rename_with_a_backlog_finishes_the_old_file_first(project, feed, block_bytes):
    block_bytes(500)
    run = project.pipeline(feed)
    with run.following() as read:
        read(100)
        append(feed, ROWS[100:4_100])
        append(feed.rename(feed.with_name("anything")), ROWS[4_100:4_110])
        append(feed, [HEADER, *ROWS[4_110:4_210]])
        read(4_210)
    assert_exact(project, run, ROWS[:4_210])


def test_a_file_rewritten_in_place_is_a_rotation_only_when_following(project, feed):
    run = project.pipeline(feed)
    with run.following() as read:
        read(100)
    feed.write_text("".join([HEADER, *ROWS[100:300]]))
    with pytest.raises(UsageError, match="--as-new"):
        run.run()
    with run.following() as read:
        read(300)
    assert_exact(project, run, ROWS[:300])


@pytest.mark.parametrize(
    ("first", "rest"),
    [(b"a,1", b"2.5\n"), (b"\xc3", b"\xa9,12.5\n"), (b'"a\n', b'b",12.5\n'), (b"a,12.5\r", b"\n")],
)
def test_half_a_line_is_waited_for_across_a_resume(project, first, rest):
    run = project.pipeline(b"c,y\nk,1\n" + first)
    with run.following() as read:
        read(1)
    with run.following() as read:
        append(run.data, rest)
        read(2)
    assert run.outcome() == project.learnt(run.data).outcome()
    assert run.predictions.actual.tolist() == [1, 12.5]


def test_look_alike_files_are_each_learnt_once(project):
    header = HEADER.replace("x", "x" * 900).replace("z", "z" * 900)
    for name, rows in ("a", ROWS[:50]), ("b", [ROWS[0], *ROWS[50:60]]), ("c", []):
        project.write(f"logs/{name}.csv", [header, *rows])
    run = project.pipeline(project.folder / "logs" / "*.csv")
    with run.following() as read:
        read(61)
    with run.following() as read:
        append(project.folder / "logs" / "c.csv", ROWS[60:70])
        read(71)
    assert run.outcome() == project.learnt([header, *ROWS[:50], ROWS[0], *ROWS[50:70]]).outcome()


def test_a_hole_of_nuls_is_skipped_and_the_header_remembered(project, feed, caplog):
    run = project.pipeline(feed)
    with run.following() as read:
        read(100)
        with feed.open("wb") as file:
            file.seek(10_000_000)
            file.write("".join(ROWS[100:200]).encode())
        read(200)
    assert caplog.text.count("NUL bytes") == 1
    assert_exact(project, run, ROWS[:200])


@pytest.mark.parametrize("oldest", ["kept", "compressed", "deleted"])
@pytest.mark.parametrize("pattern", ["feed.csv", "feed.csv*"])
def test_rotation_while_stopped(project, feed, caplog, pattern, oldest):
    feed.write_text("".join([HEADER, *ROWS[:50]]))
    run = project.pipeline(feed.with_name(pattern))
    with run.following() as read:
        read(50)
    append(feed, ROWS[50:100])
    time.sleep(0.02)  # File times are only as fine as the kernel's tick.
    for start in 100, 200:
        rotate(feed)
        append(feed, [HEADER, *ROWS[start : start + 100]])
    {"kept": Path.exists, "compressed": compress, "deleted": Path.unlink}[oldest](
        feed.with_name("feed.csv.2")
    )
    rows = ROWS[:50] + ROWS[100:300] if oldest == "deleted" else ROWS[:300]
    with run.following() as read:
        read(len(rows))
    assert_exact(project, run, rows)
    assert run.summary["gaps"] == caplog.text.count("Gap: ") == (oldest == "deleted")


def test_a_run_resumes_inside_a_compressed_file(project, feed):
    compress(feed)
    run = project.learnt(feed.with_name("feed.csv.gz"), checkpoint={"every_rows": 60})
    run.checkpoints[-1].unlink()
    with run.following() as read:
        read(100)
    assert_exact(project, run, ROWS[:100])


def test_a_copy_that_missed_the_last_rows_is_not_learnt_again(project, feed):
    run = project.pipeline(feed.with_name("feed.csv*"))
    with run.following() as read:
        read(100)
        project.write("logs/feed.csv.1", [HEADER, *ROWS[:97]])
        feed.write_text("".join([HEADER, *ROWS[100:110]]))
        read(110)
    assert_exact(project, run, ROWS[:110])


def test_a_late_folder_a_switched_link_a_deletion_and_reordered_columns(project):
    link = project.folder / "later" / "current.csv"
    run = project.pipeline(link)
    with run.following() as read:
        read(0)
        project.write("later/one.csv", [HEADER, *ROWS[:10], HEADER, *ROWS[10:20]])
        link.symlink_to("one.csv")
        read(20)
        second = project.write("later/two.csv", linear_stream()[["y", "z", "x"]][20:30])
        link.with_name("new").symlink_to("two.csv")
        link.with_name("new").replace(link)
        read(30)
        second.unlink()
        append(second, [HEADER, *ROWS[30:40]])
        read(40)
    assert_exact(project, run, ROWS[:40])
    assert run.summary["gaps"] == 0


@pytest.mark.parametrize("seed", range(12))
def test_random_writes_rotations_and_stops_lose_and_repeat_nothing(project, feed, seed):
    rng, written, pending = random.Random(seed), 100, ""
    run = project.pipeline(feed.with_name(rng.choice(["feed.csv", "feed.csv*"])))

    def act():
        nonlocal written, pending
        count = rng.choice([1, 5, 60])
        text, written = pending + "".join(ROWS[written : written + count]), written + count
        action = rng.choice(["write", "half", "rename", "copy", "compress"])
        cut = len(text) - rng.randrange(1, 30) * (action == "half")
        append(feed, text[:cut])
        pending = text[cut:]
        if action in ("rename", "copy"):
            rotate(feed, copy=action == "copy")
            append(feed, HEADER)
        elif action == "compress":
            for path in list(feed.parent.glob("feed.csv.*[0-9]")):
                compress(path)

    for _ in range(4):
        with run.following() as read:
            for _ in range(rng.randrange(1, 4)):
                read(written - bool(pending))
                act()
        for _ in range(rng.randrange(4)):
            act()
    append(feed, pending)
    with run.following() as read:
        read(written)
    assert_exact(project, run, ROWS[:written])
    assert run.summary["gaps"] == 0


@pytest.mark.skipif(not shutil.which("logrotate"), reason="logrotate is not installed")
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_the_real_logrotate(project, feed, mode):
    rules = project.write("logrotate.conf", f"{feed} {{\nrotate 9\ncompress\n{mode}\n}}\n")
    run = project.pipeline(feed)

    def rotate_and_write(start):
        append(feed, ROWS[start : start + 50])
        subprocess.run(
            ["logrotate", "--force", "--state", project.folder / "state", rules], check=True
        )
        append(feed, [HEADER, *ROWS[start + 50 : start + 100]])

    with run.following() as read:
        for start in 100, 200:
            read(start)
            rotate_and_write(start)
    for start in 300, 400:
        rotate_and_write(start)
    with run.following() as read:
        read(500)
    assert_exact(project, run, ROWS[:500])
    assert run.summary["gaps"] == 0


def test_the_record_of_daily_files_stays_small(project):
    for day in range(1_000):
        project.write(f"logs/{day}.csv", [HEADER, *ROWS[5 * day :][:5]])
    daily = project.learnt(project.folder / "logs" / "*.csv")
    extra = (
        daily.checkpoints[-1].stat().st_size
        - project.learnt([HEADER, *ROWS]).checkpoints[-1].stat().st_size
    )
    assert extra / 1_000 < 150 + len(str(project.folder))
    assert daily.run()["new_rows"] == 0


@pytest.mark.parametrize("kind", ["csv", "jsonl", "fifo"])
def test_each_prediction_is_out_as_soon_as_its_row_is_in(project, kind):
    os.mkfifo(fifo := project.folder / "fifo")
    run = project.pipeline(
        fifo if kind == "fifo" else Path("-"), output={"predictions": "-", "format": "jsonl"}
    )
    process = project.start("run", run, stdin=subprocess.PIPE)
    with fifo.open("wb") if kind == "fifo" else process.stdin as feed:
        feed.write(b"" if kind == "jsonl" else b"x,y\n")
        for row in 1, 2, 3:
            feed.write(b'{"x": 1, "y": 5}\n' if kind == "jsonl" else b"1,5\n")
            feed.flush()
            assert json.loads(process.stdout.readline()) == {
                "row": row,
                "prediction": 5 * (row > 1),
                "actual": 5,
            }
    assert process.wait() == 0


def test_the_live_example_learns_and_a_quiet_feed_gets_its_checkpoint(project):
    project.command("init", "--example", "live")
    learner = project.start("run", "live.yaml", "--set", "checkpoint.every_seconds=0.3")
    arguments = (
        "feeder.py",
        "data/credit_data.csv",
        "feed/loans.csv",
        "--rate",
        "5000",
        "--rows",
        "1500",
    )
    assert project.start(*arguments, program=sys.executable).wait() == 0
    wait_until((project.folder / "runs" / "live" / "coefficients.csv").exists)
    wait_until(
        lambda: '"learned": 1500' in project.command("inspect", "live.yaml", "--json").stdout
    )
    learner.terminate()
    assert learner.wait() == 0


def test_an_old_files_last_line_is_learnt_once_the_feed_has_moved_on(project):
    old = project.write("logs/1.csv", "".join([HEADER, *ROWS[:10]]).rstrip())
    os.utime(old, (0, 0))
    project.write("logs/2.csv", [HEADER, *ROWS[10:20], "0.5,"])
    run = project.pipeline(project.folder / "logs" / "*.csv")
    with run.following() as read:
        read(20)
    assert_exact(project, run, ROWS[:20])


def test_a_stray_quote_holds_a_feed_up_only_so_long(project, feed):
    append(feed, ['1,"stray,1\n', *ROWS[100:1_200]])
    run = project.pipeline(feed)
    with run.following() as read:
        read(1_201)
    assert [bad["line"] for bad in run.rejects] == ["102"]


@pytest.mark.parametrize("rows", [3, 50])
def test_a_short_file_that_shares_a_first_row_with_an_old_one_is_learnt(project, rows):
    for day in range(40):
        project.write(f"logs/feed.csv.202501{day:02}", [HEADER, *ROWS[100 * day :][:100]])
    run = project.learnt(project.folder / "logs" / "feed.csv*")
    project.write("logs/feed.csv", [HEADER, ROWS[0], *ROWS[4_001:][: rows - 1]])
    assert run.run()["new_rows"] == rows


def age(path, days):
    os.utime(path, (then := time.time() - days * 86_400, then))


def test_a_resume_under_another_spelling_of_the_path_finds_the_rotations(project, feed):
    age(feed, 3)
    run = project.pipeline(feed.parent / ".." / "logs" / feed.name)
    with run.following() as read:
        read(100)
    for days, start in (2, 100), (1, 200):
        append(feed, ROWS[start : start + 50])
        age(feed, days)
        rotate(feed)
        append(feed, [HEADER, *ROWS[start + 50 : start + 100]])
    run.path.write_text(run.path.read_text().replace("/../logs", ""))
    with run.following() as read:
        read(300)
    assert_exact(project, run, ROWS[:300])


def test_a_day_that_was_written_and_compressed_while_stopped_is_learnt(project):
    days = [project.folder / "logs" / f"day-{day}.csv" for day in range(4)]
    age(project.write(days[0], [HEADER, *ROWS[4_000:]]), 4)
    compress(days[0])  # History, which the pattern does not name.
    age(project.write(days[1], [HEADER, *ROWS[:10]]), 3)
    run = project.pipeline(days[0].with_name("day-*.csv"))
    with run.following() as read:
        read(10)
    append(days[1], ROWS[10:20])
    project.write(days[2], [HEADER, *ROWS[20:30]])
    project.write(days[3], [HEADER, *ROWS[30:40]])
    for path, days_ago in (days[1], 2), (days[2], 1):
        age(path, days_ago)
        compress(path)
    with run.following() as read:
        read(40)
    assert_exact(project, run, ROWS[:40])
    assert run.summary["gaps"] == 0


def test_the_half_line_of_a_dated_file_is_waited_for_until_the_next_begins(project):
    dated = project.write("logs/feed.csv-20250101", [HEADER, *ROWS[:10], ROWS[10][:5]])
    age(dated, 10 / 86_400)
    run = project.pipeline(dated.with_name("feed.csv*"))
    with run.following() as read:
        read(10)
        append(dated, ROWS[10][5:])
        read(11)
    assert_exact(project, run, ROWS[:11])


def test_late_rows_in_a_file_that_was_long_quiet_before_its_rotation(project, feed, monkeypatch):
    monkeypatch.setattr("stream_sgd.read.sources.follow.open_files.LET_GO_SECONDS", 0.0)
    run = project.pipeline(feed)
    with run.following() as read:
        read(100)
        rotate(feed)
        append(feed, [HEADER, *ROWS[100:110]])
        read(110)
    append(f"{feed}.1", ROWS[110:120])
    age(f"{feed}.1", 1)
    with run.following() as read:
        read(120)
    assert_exact(project, run, ROWS[:120])


def test_a_compressed_file_that_is_written_slowly_is_no_gap(project, block_bytes, caplog):
    block_bytes(1_000)
    packed = gzip.compress("".join([HEADER, *ROWS]).encode())
    path = project.write("logs/a.csv.gz", packed[: len(packed) // 2])
    run = project.pipeline(path.with_name("*.csv*"))
    with run.following() as read:
        wait_until(lambda: "is cut short" in caplog.text)
        append(path, packed[len(packed) // 2 :])
        read(len(ROWS))
    assert_exact(project, run, ROWS)
    assert run.summary["gaps"] == 0


def test_a_file_that_cannot_be_read_for_a_while_is_waited_for(project, feed, monkeypatch, caplog):
    run, real_open = project.pipeline(feed), os.open

    def refuse(path, *arguments, **options):  # Permissions would not stop root.
        if Path(path) == feed:
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    with run.following() as read:
        wait_until(lambda: "Permission denied. Waiting" in caplog.text)
        monkeypatch.setattr(os, "open", real_open)
        read(100)
    assert_exact(project, run, ROWS[:100])


def test_a_link_to_the_newest_file_does_not_put_it_first(project):
    for day in range(2):
        project.write(f"logs/day-{day}.csv", [HEADER, *ROWS[10 * day :][:10]])
    (link := project.folder / "logs" / "current.csv").symlink_to("day-1.csv")
    run = project.pipeline(link.with_name("*.csv"))
    with run.following() as read:
        read(20)
    assert_exact(project, run, ROWS[:20])
