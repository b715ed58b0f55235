"""`learning_rate: auto` against its description, and against what it is there to do."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from stream_sgd import SGDClassifier, SGDRegressor
from tests.model.reference_learner import PARTS, Reference


@cache
def eventful_rows(classes, rows):
    """Correlated columns, gaps, a category, row weights; and wild values, early and late."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(rows, 3)) @ [[1, 0.9, 0], [0, 0.3, 0.5], [0, 0, 40]] + 100
    shops = rng.choice(list("abcde"), rows, p=[0.5, 0.3, 0.1, 0.05, 0.05])
    y = numbers[:, 0] - 2 * numbers[:, 1] + (shops == "b") + rng.normal(0, 0.3, rows)
    numbers[2, 0], numbers[150, 1], numbers[5::9, 2] = 1e6, -1e4, np.nan
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    else:
        y[1], y[200], y[260:] = 1e7, 1e5, y[260:] + 1e3
    return list(zip(numbers, shops.tolist(), y.tolist(), rng.uniform(0.5, 2, rows), strict=True))


@cache
def kernel_predictions(classes, rows):
    model = SGDClassifier(classes=range(classes)) if classes else SGDRegressor()
    found = []
    for numbers, shop, y, weight in eventful_rows(classes, rows):
        x = {**dict(zip("xyz", numbers, strict=True)), "shop": shop}
        found.append(list(model.predict_proba_one(x).values()) if classes else model.predict_one(x))
        model.learn_one(x, y, weight)
    return np.array(found)


def agrees(classes, rows, without=None):
    reference = Reference(3, classes, without)
    with np.errstate(all="ignore"):
        expected = [reference.step(*row) for row in eventful_rows(classes, rows)]
    return np.allclose(kernel_predictions(classes, rows), expected, rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_it_predicts_as_its_description_does(classes):
    assert agrees(classes, 2_400 if classes == 0 else 500)


@pytest.mark.parametrize("part", PARTS)
def test_leaving_out_any_part_would_be_noticed(part):
    assert not agrees(0, 400, without=part)


def excess_loss(x, signal, noise):
    """The running squared error over the second half, as a multiple of the noise's."""
    model, errors = SGDRegressor(), []
    for row, y in zip(pd.DataFrame(x).to_dict("records"), (signal + noise).tolist(), strict=True):
        errors.append(model.predict_one(row) - y)
        model.learn_one(row, y)
    half = len(x) // 2
    return np.mean(np.square(errors[half:])) / np.mean(np.square(noise[half:]))


def test_correlated_columns_do_not_slow_it_down():
    rng = np.random.default_rng(0)
    own = rng.normal(size=(4_000, 10))
    x = rng.normal(size=(4_000, 1)) + 0.1 * own
    assert excess_loss(x, own @ np.resize([1, -1], 10), rng.normal(size=4_000)) < 1.1


def test_it_follows_drifting_coefficients():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(10_000, 5)), rng.normal(0, 0.03, (10_000, 5)).cumsum(axis=0)
    assert excess_loss(x, (x * slopes).sum(axis=1), rng.normal(size=10_000)) < 1.3
