"""The classic schedules, against scikit-learn, river and arithmetic."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import river.linear_model
import river.optim
from scipy.sparse import csr_matrix
from sklearn import linear_model

from stream_sgd import DivergedError, SGDClassifier, SGDRegressor, UsageError
from stream_sgd.model.settings import CLASS_LOSSES, REGRESSION_LOSSES
from tests.support import csv_lines, learn_rows, linear_stream

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = pd.DataFrame(0.4 * rng.normal(size=(300, 6)) * (rng.random((300, 6)) < 0.7)).add_prefix("x")
SIGNAL = X @ [2, -1, 0, 0.5, 0, 1] + 0.2 * rng.normal(size=300)
TARGETS = {0: SIGNAL, 2: (SIGNAL > 0) * 1, 3: pd.Series(np.digitize(SIGNAL, [-0.4, 0.4]))}
ROW_WEIGHTS = rng.uniform(0.5, 1.5, 300)
LOSSES = [(0, loss) for loss in REGRESSION_LOSSES] + [
    (classes, loss)
    for classes in (2, 3)
    for loss in CLASS_LOSSES + REGRESSION_LOSSES
    if loss != "brier"
]


def pair(classes, **settings):
    """Our estimator and scikit-learn's, set alike."""
    theirs = linear_model.SGDClassifier if classes else linear_model.SGDRegressor
    shared = {key: value for key, value in settings.items() if key != "sparse"}
    ours = (SGDClassifier if classes else SGDRegressor)(scale=False, **settings)
    return ours, theirs(shuffle=False, tol=None, max_iter=2, **shared)


def assert_same_coefficients(ours, theirs, classes):
    weights, intercepts = (
        ([ours.weights], [ours.intercept])
        if classes < 3
        else ([part[c] for c in range(3)] for part in (ours.weights, ours.intercept))
    )
    expected = np.column_stack([np.atleast_2d(theirs.coef_), theirs.intercept_])
    found = [[*(w[name] for name in X), b] for w, b in zip(weights, intercepts, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("classes", "loss"), LOSSES)
def test_coefficients_are_scikit_learns(classes, loss):
    group = itertools.product(
        [None, "l2", "l1", "elasticnet"],
        ["constant", "optimal", "invscaling"],
        [False, True, 40],
        [False, True],
    )
    for penalty, schedule, average, sparse in group:
        if average and penalty in ("l1", "elasticnet"):
            continue  # There scikit-learn does not give the mean of its iterates.
        settings = {"class_weight": {0: 0.7, 1: 1.3}} if classes else {}
        ours, theirs = pair(
            classes,
            loss=loss,
            penalty=penalty,
            learning_rate=schedule,
            average=average,
            sparse=sparse,
            alpha=0.05,
            eta0=0.05,
            **settings,
        )
        ours.fit(X, TARGETS[classes], sample_weight=ROW_WEIGHTS, epochs=2, shuffle=False)
        theirs.fit(csr_matrix(X) if sparse else X, TARGETS[classes], sample_weight=ROW_WEIGHTS)
        assert_same_coefficients(ours, theirs, classes)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
def test_probabilities_are_scikit_learns(classes, loss):
    ours, theirs = pair(
        classes, loss=loss, learning_rate="constant", eta0=0.05, penalty=None, fit_intercept=False
    )
    ours.fit(X, TARGETS[classes], epochs=2, shuffle=False)
    theirs.fit(X, TARGETS[classes])
    np.testing.assert_allclose(ours.predict_proba_many(X), theirs.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("schedule", ["invscaling", "adaptive"])
@pytest.mark.parametrize("penalty", [None, "l2", "elasticnet"])
@pytest.mark.parametrize(("classes", "loss"), [(0, "squared_error"), (2, "log_loss")])
def test_tol_stops_where_scikit_learn_does(classes, loss, penalty, schedule):
    ours, theirs = pair(
        classes, loss=loss, penalty=penalty, learning_rate=schedule, alpha=0.01, eta0=0.05
    )
    ours.fit(X, TARGETS[classes], tol=1e-3, shuffle=False)
    theirs.set_params(tol=1e-3, max_iter=1_000).fit(X, TARGETS[classes])
    assert ours.rows_learned == 300 * theirs.n_iter_
    assert_same_coefficients(ours, theirs, classes)


@pytest.mark.parametrize(("l1_ratio", "alpha"), [(1.0, 0.05), (0.5, 0.05), (0.0, 3.0)])
def test_the_average_is_the_mean_of_the_iterates(l1_ratio, alpha):
    w, paid, b, owed, iterates, rate = np.zeros(6), np.zeros(6), 0.0, 0.0, [], 0.05
    for x, y in zip(X.to_numpy(), SIGNAL, strict=True):
        step = -rate * (w @ x + b - y)
        w, b = w * (1 - rate * alpha * (1 - l1_ratio)) + step * x, b + step
        iterates.append([*w, b])
        owed += rate * alpha * l1_ratio
        cut = np.where(w > 0, np.maximum(0, w - owed - paid), np.minimum(0, w + owed - paid))
        w, paid = cut, paid + cut - w
    model = SGDRegressor(
        learning_rate="constant",
        eta0=rate,
        scale=False,
        average=True,
        penalty="elasticnet",
        alpha=alpha,
        l1_ratio=l1_ratio,
    )
    model.learn_many(X, SIGNAL)
    found = [*(model.weights[name] for name in X), model.intercept]
    np.testing.assert_allclose(found, np.mean(iterates, axis=0), atol=1e-10)


def test_constant_rates_are_rivers():
    for ours, kind, y in [
        (
            SGDRegressor(learning_rate="constant", eta0=0.02, scale=False),
            river.linear_model.LinearRegression,
            SIGNAL,
        ),
        (
            SGDClassifier(learning_rate="constant", eta0=0.01, scale=False),
            river.linear_model.LogisticRegression,
            SIGNAL > 0,
        ),
    ]:
        theirs = kind(optimizer=river.optim.SGD(0.01), intercept_lr=0.01)
        for model in ours, theirs:
            learn_rows(model, X.assign(y=y))
        assert ours.weights == pytest.approx(dict(theirs.weights), abs=1e-12)
        assert ours.intercept == pytest.approx(theirs.intercept, abs=1e-12)


def test_brier_steps_match_the_calculation_by_hand():
    model = SGDClassifier(loss="brier", learning_rate="constant", eta0=0.3, scale=False)
    model.learn_one({"x1": 1, "x2": 3}, 1)
    b, w1, w2 = 0.0375, 0.0375, 0.1125
    assert (model.intercept, model.weights) == (
        pytest.approx(b),
        pytest.approx({"x1": w1, "x2": w2}),
    )
    for x1, x2, y in (2, 2, 0), (3, 2, 1):
        p = 1 / (1 + math.exp(-(b + w1 * x1 + w2 * x2)))
        step = 0.3 * (y - p) * p * (1 - p)
        b, w1, w2 = b + step, w1 + step * x1, w2 + step * x2
        model.learn_one({"x1": x1, "x2": x2}, y)
        assert model.intercept == pytest.approx(b, abs=1e-14)
        assert model.weights == pytest.approx({"x1": w1, "x2": w2}, abs=1e-14)


def test_a_loss_without_probabilities_says_so(project):
    run = project.learnt(X.assign(y=TARGETS[2]), "classification", model={"loss": "hinge"})
    assert run.summary["metrics"]["log_loss"] is run.summary["metrics"]["roc_auc"] is None
    assert list(run.predictions) == ["row", "prediction", "actual"]
    with pytest.raises(NotImplementedError, match="hinge loss gives no probabilities"):
        run.model.predict_proba_one({})


@pytest.mark.parametrize(
    "setting",
    [
        {"eta0": 0.1},
        {"power_t": 0.3},
        {"average": True},
        {"alpha": 0.1},
        {"l1_ratio": 0.2},
        {"epsilon": 1},
    ],
)
def test_auto_refuses_by_name_what_it_would_ignore(setting):
    with pytest.raises(UsageError, match=f"^{next(iter(setting))}: has no meaning"):
        SGDRegressor(**setting)


def test_a_classic_schedule_says_what_it_ignores(caplog):
    SGDRegressor(learning_rate="optimal", eta0=0.1)
    assert "eta0 has no effect under learning_rate optimal" in caplog.text


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(project):
    frame = linear_stream()
    frame.loc[3_000:, "x"] *= 1_000
    model = {"learning_rate": "constant", "scale": False}
    run = project.pipeline(frame, model=model, checkpoint={"every_rows": 1_000})
    with pytest.raises(DivergedError, match=r"diverged at row 3,00\d.*Lower eta0"):
        run.run()
    assert run.bits() == project.learnt(csv_lines(frame)[:3_001], model=model).bits()


@pytest.mark.parametrize("schedule", ["auto", "constant"])
def test_a_warm_start_has_the_old_weights_and_new_metrics(project, schedule):
    old = project.learnt(linear_stream().assign(c="k"))
    new = project.learnt(
        linear_stream(50, seed=1).assign(c="k"),
        model={"warm_start": str(old), "learning_rate": schedule},
    )
    first = linear_stream(50, seed=1).assign(c="k").iloc[0].to_dict()
    assert new.predictions.prediction[0] == pytest.approx(old.steady.predict_one(first), abs=1e-12)
    assert new.summary["rows"]["read"] == 50
    assert new.summary["metrics"]["r2"] > 0.99
