"""A checkpoint that is a valid zip, but whose arrays do not fit together."""

import copy
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from stream_sgd.checkpoint import archive
from stream_sgd.errors import DivergedError
from stream_sgd.pipeline.store.checks import check_state
from tests.support import append, class_stream, csv_lines, linear_stream

SPOILERS = {
    "shorter": lambda array: array[:-1],
    "longer": lambda array: np.concatenate([array, array[:1]]),
    "narrower": lambda array: array[..., :1],
    "deeper": lambda array: array[np.newaxis],
    "huge": lambda array: np.full_like(array, 100),
    "negative": lambda array: np.full_like(array, -100),
}


def arrays_in(tree, above=()):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from arrays_in(value, (*above, key))
        elif isinstance(value, np.ndarray):
            yield (*above, key)


@pytest.mark.parametrize("how", SPOILERS)
def test_each_spoilt_array_is_found_or_does_no_harm(project, how):
    """Under `make test-bounds`, an index that slipped through would raise."""
    frame = class_stream(400).assign(id=range(400), c=list("klmn") * 100)
    frame["y"] = frame.y.mask(frame.z > 1, "c").mask(frame.index % 50 == 49)
    lines = csv_lines(pd.concat([frame, frame[["id"]][49::50].assign(y="a")]))
    keys = {"model": {"sample_rows": 200}, "features": {"interactions": [["x", "c"]]}}
    run = project.learnt(
        lines[:380], "classification", id="id", output={}, checkpoint={"keep": 1}, **keys
    )
    whole, found = archive.read(run.checkpoints[-1], check_state), 0
    append(run.data, lines[380:])
    for *branches, leaf in arrays_in(whole):
        if branches[-1] == "learner" and leaf not in ("ranked", "inverse", "class_counts"):
            continue  # The others are like these.
        node = tree = copy.deepcopy(whole)
        for branch in branches:
            node = node[branch]
        with suppress(IndexError, OverflowError, ValueError):
            node[leaf] = SPOILERS[how](node[leaf])
        archive.write(run.checkpoints[-1], tree)
        try:
            archive.read(run.checkpoints[-1], check_state)
        except archive.DamagedError:
            found += 1
        else:
            with suppress(DivergedError):  # A number may be absurd, and yet no index.
                assert run.run()["rows"]["read"] == 408, (*branches, leaf)
    assert found >= 5


def test_the_command_says_damaged_and_fresh_then_works(project):
    run = project.learnt(linear_stream(100))
    for path in run.checkpoints:
        tree = archive.read(path)
        tree["model"]["parameters"]["weights"] = np.zeros((0, 1, 8))
        archive.write(path, tree)
    for command in "run", "predict", "inspect":
        assert "is damaged" in project.command(command, run, status=1).stderr
    assert json.loads(project.command("run", run, "--fresh", "--json").stdout)["new_rows"] == 100
    assert len(pd.read_csv(next(run.run_dir.glob("earlier/*/predictions.csv")))) == 100
