"""The Python programs that are timed, ours and the peers', each as its own docs would write it.

python benchmarks/scripts.py NAME ARGUMENT...   prints the seconds that count, and a loss
"""

import json
import math
import sys
import time


def progressive(model, pairs, task):
    """Predict, then learn. Returns the seconds and the mean loss."""
    began, total, rows = time.perf_counter(), 0.0, 0
    for x, y in pairs:
        if task == "regression":
            total += (model.predict_one(x) - y) ** 2
        else:
            total -= math.log(max(model.predict_proba_one(x).get(y, 0.5), 1e-6))
        model.learn_one(x, y)
        rows += 1
    return time.perf_counter() - began, total / rows


def river_model(task, categories=False):
    from river import compose, linear_model, preprocessing

    steps = preprocessing.StandardScaler()
    if categories:
        words = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
        steps = (compose.SelectType(float) | steps) + words
    return steps | (
        linear_model.LinearRegression()
        if task == "regression"
        else linear_model.LogisticRegression()
    )


def river_csv(path, task):
    from river import stream

    with open(path) as file:  # noqa: PTH123
        converters = dict.fromkeys(file.readline().strip().split(","), float)
    return progressive(
        river_model(task), stream.iter_csv(path, target="y", converters=converters), task
    )


def river_jsonl(path, task):
    with open(path) as file:  # noqa: PTH123
        return progressive(
            river_model(task), ((x, x.pop("y")) for x in map(json.loads, file)), task
        )


def river_text(path, task):
    from river import feature_extraction, linear_model, stream

    model = feature_extraction.BagOfWords(on="text") | linear_model.LogisticRegression()
    return progressive(model, stream.iter_csv(path, target="y", converters={"y": int}), task)


def river_loans(path):
    from river import stream

    words = "Home", "Marital", "Records", "Job"
    pairs = (
        ({k: v if k in words else float(v) for k, v in x.items() if v}, y == "bad")
        for x, y in stream.iter_csv(path, target="default")
    )
    return progressive(river_model("classification", categories=True), pairs, "classification")


def dicts(tool, path):
    import pandas as pd

    import stream_sgd

    rows = pd.read_csv(path).to_dict("records")
    pairs = [(x, x.pop("y")) for x in rows]
    model = (
        stream_sgd.SGDRegressor() if tool == "ours" else river_model("regression", "c0" in rows[0])
    )
    progressive(model, pairs[:1_000], "regression")
    return progressive(model, pairs[1_000:], "regression")


def frame(tool, path):
    import pandas as pd
    from sklearn import linear_model, metrics, preprocessing

    import stream_sgd

    table = pd.read_parquet(path)
    labels, scaler = table.pop("y"), preprocessing.StandardScaler()
    theirs = linear_model.SGDClassifier(
        loss="log_loss", learning_rate="constant", eta0=0.01, shuffle=False
    )
    ours = stream_sgd.SGDClassifier(
        **{"learning_rate": "constant", "penalty": "l2"} if tool == "classic" else {}
    )
    for rows in slice(1_000), slice(1_000, None):  # The first loads the code.
        began = time.perf_counter()
        if tool == "sklearn":
            theirs.partial_fit(
                scaler.partial_fit(table[rows]).transform(table[rows]), labels[rows], classes=[0, 1]
            )
        else:
            ours.learn_many(table[rows], labels[rows])
        seconds = time.perf_counter() - began
    last = table[-50_000:]
    chances = (
        theirs.predict_proba(scaler.transform(last))
        if tool == "sklearn"
        else ours.predict_proba_many(last)
    )
    return seconds, metrics.log_loss(labels[-50_000:], chances)


def sklearn_epochs(path):
    import pandas as pd
    from sklearn import linear_model, metrics, model_selection, pipeline, preprocessing

    table = pd.read_csv(path)
    labels = table.pop("y")
    x, held_x, y, held_y = model_selection.train_test_split(
        table, labels, test_size=0.2, random_state=0
    )
    sgd = linear_model.SGDClassifier(
        loss="log_loss", learning_rate="constant", eta0=0.01, max_iter=5, tol=None
    )
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), sgd).fit(x, y)
    return 0, metrics.log_loss(held_y, model.predict_proba(held_x))


if __name__ == "__main__":
    print(*globals()[sys.argv[1]](*sys.argv[2:]))
