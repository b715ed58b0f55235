"""What running again does, and what a damaged checkpoint or a full disk cannot do."""

import errno
import gzip
import itertools
import json
import os
import pickle
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

import stream_sgd
from stream_sgd import StreamSGDError, UsageError
from stream_sgd.checkpoint import archive
from tests.support import append, csv_lines, linear_stream, wait_until

HEADER, *ROWS = csv_lines(linear_stream())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_file_read_to_its_end_gives_the_same_summary(project):
    run = project.learnt([HEADER, *ROWS])
    first, files = run.summary, contents(run.run_dir)
    assert run.run() == first | {"new_rows": 0}
    assert contents(run.run_dir) == files


def test_a_grown_file_and_another_file_go_on_from_the_same_model(project):
    run = project.learnt([HEADER, *ROWS[:100]])
    append(run.data, ROWS[100:3_000])
    assert run.run()["new_rows"] == 2_900
    assert run.run(source=project.write("more.csv", [HEADER, *ROWS[3_000:]]))["new_rows"] == 2_000
    assert run.outcome() == project.learnt([HEADER, *ROWS]).outcome()


def test_no_file_is_learnt_twice_under_any_name(project):
    run = project.learnt([HEADER, *ROWS[:100]])
    assert (
        run.run(source=project.write("copy.csv.gz", gzip.compress(run.data.read_bytes())))[
            "new_rows"
        ]
        == 0
    )
    assert run.run(source=project.write("longer.csv", [HEADER, *ROWS[:150]]))["new_rows"] == 50
    assert run.run()["new_rows"] == 0


@pytest.mark.parametrize(
    "edited", [ROWS[100:300], ROWS[:50], [*ROWS[:40], ROWS[40].replace("1", "2"), *ROWS[41:100]]]
)
def test_other_content_under_a_learnt_name_needs_a_flag(project, edited):
    run = project.learnt([HEADER, *ROWS[:100]])
    project.write(run.data.name, [HEADER, *edited])
    files = contents(run.run_dir)
    with pytest.raises(UsageError, match=r"--fresh.*--as-new"):
        run.run()
    assert contents(run.run_dir) == files
    assert run.run(as_new=True)["rows"]["read"] == 100 + len(edited)
    assert run.run(as_new=True)["new_rows"] == 0


def test_fresh_moves_the_old_run_aside_and_deletes_nothing(project):
    run = project.learnt([HEADER, *ROWS[:100]], output={"predictions": "out.csv"})
    kept = sorted([*contents(run.run_dir).values(), (project.folder / "out.csv").read_bytes()])
    with pytest.raises(UsageError, match="no file"):
        run.run(fresh=True, source="typo.csv")
    assert not (run.run_dir / "earlier").exists()
    assert run.run(fresh=True)["new_rows"] == 100
    (aside,) = (run.run_dir / "earlier").iterdir()
    assert sorted([b"", *contents(aside).values()]) == kept  # The lock stays.
    assert stream_sgd.load(aside).weights == run.steady.weights


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("target", "x"),
        ("task", "classification"),
        ("model.penalty", "l2"),
        ("features.max_categories", 9),
        ("training.epochs", 2),
    ],
)
def test_changed_settings_are_refused_by_name(project, key, value):
    run = project.learnt([HEADER, *ROWS[:100]])
    files = contents(run.run_dir)
    with pytest.raises(UsageError, match=rf"(?s){key} was .*--fresh.*warm_start"):
        run.run(set={key: value})
    assert contents(run.run_dir) == files
    assert run.run(set={"model.loss": "squared_error", "metrics.window": 10})["new_rows"] == 0


def test_a_file_short_of_a_column_is_refused(project):
    run = project.learnt([HEADER, *ROWS[:100]])
    with pytest.raises(UsageError, match=r'lacks "z".*--fresh.*warm_start'):
        run.run(source=project.write("short.csv", "x,y\n1,2\n"))


def test_a_glob_is_read_in_natural_order_without_the_runs_own_files(project):
    names = ["feed.csv.10.gz", "feed.csv.2", "feed.csv", "part-9.csv", "part-10.csv"]
    for number, name in enumerate(names):
        text = "".join([HEADER, *ROWS[1_000 * number :][:1_000]]).encode()
        project.write(name, gzip.compress(text) if name.endswith(".gz") else text)
    run = project.learnt(project.folder / "**" / "*.csv*")
    assert run.run()["new_rows"] == 0
    assert run.outcome() == project.learnt([HEADER, *ROWS]).outcome()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_last_line_is_learnt_and_may_still_grow(project, line_end):
    text = line_end.join(
        ["x,c,y", "1,a,2", "2,b,3", '1.5,"é\nf",12.5', "oops", "3,a,4", ""]
    ).encode()
    whole = project.learnt(text)
    for cut in range(text.index(b"1.5"), len(text)):
        run = project.learnt(text[:cut], checkpoint={"keep": 1})
        assert run.run()["new_rows"] == 0
        append(run.data, text[cut:])
        run.run()
        assert run.outcome() == whole.outcome(), text[:cut]
        assert [bad["line"] for bad in run.rejects] == ["6"]


def test_the_rest_of_a_line_that_cannot_be_taken_back_is_rejected(project):
    run = project.learnt("x,y\n1,2\n3,4")
    run.run(source=project.write("next.csv", "x,y\n5,6\n"))
    append(run.data, "5\n7,8\n")
    assert run.run()["rows"]["learned"] == 4
    assert [(bad["line"], bad["text"][:1]) for bad in run.rejects] == [("3", "5")]


@pytest.mark.parametrize("share", [0, 0.1])
def test_too_many_bad_rows_stop_the_run_until_they_are_mended(project, share):
    run = project.pipeline(
        [HEADER, *ROWS[:2_000], *["1;2;3\n"] * 300, *ROWS[2_300:]], source={"max_bad_rows": share}
    )
    for _ in range(2):
        done = project.command("run", run, status=1)
        assert "line 2002: 1 fields where 3 are expected" in done.stderr
        assert len(run.rejects) == 1 + share * 1_000
    project.write(run.data.name, [HEADER, *ROWS])
    run.run()
    assert run.rejects == []
    assert run.outcome() == project.learnt([HEADER, *ROWS]).outcome()


def test_a_run_never_overwrites_a_file_that_it_did_not_make(project):
    run = project.pipeline([HEADER, *ROWS[:9]], output={"predictions": "mine.csv"})
    mine = project.write("mine.csv", "row,precious\n")
    for flags in {}, {"fresh": True}, {"set": {"output.predictions": str(run.data)}}:
        with pytest.raises(UsageError, match="will not be overwritten"):
            run.run(**flags)
    assert mine.read_text() == "row,precious\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_pipe_cleanly_and_the_lock_keeps_others_out(project, number):
    run = project.pipeline(Path("-"))
    process = project.start("run", run, "--json", stdin=subprocess.PIPE)
    process.stdin.write(
        "".join([HEADER, *ROWS[:1_990], '1,"stray\n', *ROWS[1_990:2_000], "1.5,2."]).encode()
    )
    process.stdin.flush()
    path = run.run_dir / "predictions.csv"
    wait_until(lambda: path.exists() and path.read_text().count("\n") == 1_991)
    assert "Another run is using" in project.command("run", run, "--fresh", status=2).stderr
    process.send_signal(number)
    assert process.wait() == 0
    assert json.load(process.stdout)["rows"]["learned"] == 2_000
    assert [bad["text"] for bad in run.rejects] == ['1,"stray', "1.5,2."]
    project.command("run", run, stdin=[HEADER, *ROWS[2_000:]])
    assert run.bits() == project.learnt([HEADER, *ROWS]).bits()


def test_checkpoints_come_at_exact_rows_and_old_ones_go(project):
    run = project.learnt([HEADER, *ROWS], checkpoint={"every_rows": 1_200, "keep": 4})
    assert [stream_sgd.load(path).rows_learned for path in run.checkpoints] == [
        2_400,
        3_600,
        4_800,
        5_000,
    ]


def flip_a_bit(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: bytes(len(data)), lambda data: data[: len(data) // 2], flip_a_bit],
)
def test_a_damaged_checkpoint_is_passed_over_or_named(project, caplog, damage):
    lines = [HEADER, *ROWS[:4_500], "bad\n", *ROWS[4_500:]]
    run = project.learnt(lines, checkpoint={"every_rows": 2_000})
    expected, newest = run.outcome(), run.checkpoints[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert run.run()["new_rows"] == 1_001
    assert f"{newest} is damaged" in caplog.text
    assert (run.outcome(), len(run.rejects)) == (expected, 1)

    for path in run.checkpoints:
        path.write_bytes(damage(newest.read_bytes()[:-99]))
    with pytest.raises(StreamSGDError, match=f"{run.checkpoints[-1]} is damaged"):
        run.run()


def test_a_newer_format_or_a_pickle_is_refused_and_left_alone(project):
    run = project.learnt([HEADER, *ROWS[:10]])
    with zipfile.ZipFile(run.checkpoints[-1], "w") as archive:
        archive.writestr("checkpoint.json", '{"format": 99}')
    project.write("model.pkl", pickle.dumps(stream_sgd.SGDRegressor()))
    files = contents(project.folder)
    with pytest.raises(UsageError, match=r"format 99.*Upgrade"):
        run.run()
    with pytest.raises(StreamSGDError, match="not a stream-sgd checkpoint"):
        stream_sgd.load(project.folder / "model.pkl")
    assert contents(project.folder) == files


class Killed(BaseException):
    """Stands for the process ending: nothing may catch it."""


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), Killed()])
@pytest.mark.parametrize(
    "call", ["os.write", "os.fsync", "os.replace", "os.unlink", "zipfile._ZipWriteFile.write"]
)
def test_a_failure_at_any_step_of_writing_loses_nothing(project, monkeypatch, call, failure):
    lines = [HEADER, *ROWS[:20], "bad\n", *ROWS[20:50], "worse\n", *ROWS[50:60]]
    keys = {"checkpoint": {"every_rows": 25, "keep": 1}}
    whole = project.learnt(lines, **keys)
    real, step = (
        (zipfile._ZipWriteFile.write, 23) if "zipfile" in call else (getattr(os, call[3:]), 1)
    )
    for failing in itertools.count(0, step):
        run, calls = project.pipeline(whole.data, **keys), itertools.count()

        def fail_in_turn(*arguments, calls=calls, failing=failing, **keywords):
            if next(calls) == failing:
                if call == "os.write":
                    real(arguments[0], arguments[1][:7])
                raise failure
            return real(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(call, fail_in_turn)
            try:
                run.run()
            except (StreamSGDError, Killed) as error:
                assert isinstance(error, Killed) or "No space left" in str(error)
        if next(calls) <= failing:
            break
        run.run()
        assert (run.outcome(), run.rejects) == (whole.outcome(), whole.rejects)
        assert not list(run.run_dir.rglob("*.partial"))
    assert failing >= 3 * step


def test_a_file_of_only_a_header_is_not_taken_for_the_start_of_others(project):
    project.write("parts/1.csv", [HEADER])
    project.write("parts/2.csv", [HEADER, *ROWS[:50]])
    run = project.learnt(project.folder / "parts" / "*.csv")
    files = json.loads(project.command("inspect", run, "--json").stdout)["files"]
    assert [file["file"][-5:] for file in files] == ["2.csv"]


def test_a_setting_that_is_newer_than_a_run_had_its_default_there(project):
    run = project.learnt([HEADER, *ROWS[:50]])
    saved = archive.read(run.checkpoints[-1])
    del saved["learning"]["model.fit_intercept"]
    archive.write(run.checkpoints[-1], saved)
    append(run.data, ROWS[50:60])
    with pytest.raises(UsageError, match=r"model\.fit_intercept was true and is now false"):
        run.run(set={"model.fit_intercept": False})
    assert run.run()["new_rows"] == 10


def test_a_warm_start_need_not_be_repeated(project):
    run = project.pipeline([HEADER, *ROWS[:50]])
    run.run(set={"model.warm_start": str(project.learnt([HEADER, *ROWS[50:90]]))})
    append(run.data, ROWS[50:60])
    assert run.run()["new_rows"] == 10


def test_a_hangup_is_a_clean_stop(project):
    run = project.pipeline(checkpoint={"every_seconds": 999})
    process = project.start("run", run, "--source", "-", stdin=subprocess.PIPE)
    process.stdin.write("".join([HEADER, *ROWS[:100]]).encode())
    process.stdin.flush()
    written = run.run_dir / "predictions.csv"
    wait_until(lambda: written.exists() and written.read_text().count("\n") == 101)
    process.send_signal(signal.SIGHUP)
    assert (process.wait(), run.model.rows_learned) == (0, 100)


def test_predictions_that_are_renamed_under_a_run_go_on_in_a_new_file(project):
    run = project.pipeline([HEADER, *ROWS[:50]], checkpoint={"every_rows": 100})
    with run.following() as read:
        read(50)
        moved = (run.run_dir / "predictions.csv").rename(run.run_dir / "old.csv")
        append(run.data, ROWS[50:150])
        read(150)
    append(run.data, ROWS[150:160])
    run.run()
    assert len(moved.read_text().splitlines()) == 101
    assert run.predictions.row.tolist() == list(range(101, 161))
