"""Whether a run's checkpoint fits together: its model, its metrics and its waiting rows."""

import numpy as np

from stream_sgd.checkpoint.archive import expect, expect_indexes, require
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.model.checks import check_model
from stream_sgd.model.metrics.accumulators import BINS
from stream_sgd.model.metrics.scoreboard import Scoreboard
from stream_sgd.pipeline.labels.blend import OUTPUTS
from stream_sgd.pipeline.labels.waiting import Waiting


def check_state(tree: Tree) -> None:
    check_model(tree)
    if "rows" not in tree:  # A model that was saved from Python.
        return
    board, classes = tree["scoreboard"], len(tree["model"]["labels"])
    Scoreboard.of(tree["model"]["task"], probabilities=True).restore(board)
    for sums in (board[name] for name in ("overall", "baseline", "persistence") if name in board):
        if "support" in sums:
            expect(sums["support"], known := min(len(sums["support"]), classes))
            expect(sums["confusion"], known, known)
            expect(sums["odds"], known * sums["probabilities"], 2, BINS)
    counts = board["guesser"].get("counts", np.zeros(0))
    expect(counts, min(len(counts), classes))
    actual, weights, predictions, scores = (
        board["recent"][k] for k in ("actual", "weights", "predictions", "scores")
    )
    for array in actual, weights, predictions:
        expect(array, len(actual))
    expect(scores, len(actual), min(scores.shape[1], classes))
    if classes:
        expect_indexes(np.append(actual, predictions[~np.isnan(predictions)]), scores.shape[1])
        expect_indexes(np.array(board["guesser"]["last"] or 0), classes)
    _check_waiting(tree["waiting"], classes)


def _check_waiting(saved: Tree, classes: int) -> None:
    expect(sizes := saved["sizes"], None, 3, dtype=np.int32)
    expect(saved["packed"], int(sizes[:, 1:].sum()), dtype=np.uint8)
    expect_indexes(sizes[:, 0], len(saved["shapes"]))
    numbers = [sum(column["kind"] == "numeric" for column in shape) for shape in saved["shapes"]]
    require((sizes[:, 1] == 8 + 8 * np.array(numbers)[sizes[:, 0]]).all(), "a waiting row is wrong")
    expect_indexes((sizes[:, 2] / 8 - OUTPUTS) / 3, max(classes, 1) + 1)
    starts = (sizes[:, 1:].sum(axis=1).cumsum() - sizes[:, 2]) // 8
    labels = saved["packed"].view(np.float64)[np.append(starts, starts + 1)]
    expect_indexes(labels[~np.isnan(labels) & bool(classes)], classes)
    Waiting().restore(saved)
