"""The batch peer: scikit-learn's Ridge or LogisticRegression, on scaled and one-hot columns."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SMALLEST_PROBABILITY = 1e-6


def design(table, columns):
    """The columns as stream-sgd takes them: a date is its hour, weekday and month."""
    parts = {}
    for column in columns:
        values = table[column.name]
        if column.kind == "datetime":
            moments = pd.to_datetime(values, dayfirst=bool(column.day_first)).dt
            parts |= {
                (f"{column.name}.{part}", "categorical"): getattr(moments, part)
                for part in ("hour", "weekday", "month")
            }
        else:
            parts[column.name, column.kind] = values
    frame = pd.DataFrame(
        {
            name: values if kind == "numeric" else values.fillna("").astype(str)
            for (name, kind), values in parts.items()
        }
    )
    names = {
        kind: [name for name, own in parts if own == kind]
        for kind in ("numeric", "categorical", "text")
    }
    numeric = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    )
    return frame, make_column_transformer(
        (numeric, names["numeric"]),
        (OneHotEncoder(handle_unknown="ignore"), names["categorical"]),
        *((CountVectorizer(binary=True), name) for name in names["text"]),
    )


def batch_loss(task, columns, learnt, scored):
    frame, encoder = design(pd.concat([learnt, scored], ignore_index=True), columns)
    model = make_pipeline(
        encoder, Ridge() if task == "regression" else LogisticRegression(max_iter=2_000)
    )
    model.fit(frame[: len(learnt)], learnt.target)
    if task == "regression":
        return loss(scored.target, model.predict(frame[len(learnt) :]))
    return loss(
        scored.target,
        pd.DataFrame(model.predict_proba(frame[len(learnt) :]), columns=model.classes_),
    )


def loss(actual, predicted):
    """The mean squared error of values, or the log loss of a frame of probabilities by label."""
    if not isinstance(predicted, pd.DataFrame):
        return float(np.mean(np.square(np.asarray(predicted) - np.asarray(actual))))
    chances = predicted.rename(columns=str).reindex(
        columns=actual.astype(str).unique(), fill_value=0
    )
    own = chances.to_numpy()[np.arange(len(actual)), actual.astype(str).factorize()[0]]
    return float(-np.log(np.maximum(own, SMALLEST_PROBABILITY)).mean())
