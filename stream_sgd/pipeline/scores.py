"""What a summary's figures are called, for the terminal and the report alike."""

from typing import Any

from stream_sgd.pipeline.store.state import State

METRIC_NAMES = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
}
MUCH = 1.25  # A ratio of losses.


def score_titles(state: State, summary: dict[str, Any]) -> dict[str, str]:
    """The parts of a summary that are worth showing. The first is about the model that answers."""
    titles = {
        "holdout": "holdout",
        "steady": "later rows" if summary["order"] == "time" else "new rows",
        "metrics": "first epoch" if state.training else "next row",
        "recent": f"last {state.scoreboard.window:,}",
        "baseline": "baseline",
        "persistence": "last label",
    }
    if _loss(summary["steady"]) is None:
        del titles["steady"]
    elif state.model.answers_live:
        titles["steady"] = titles.pop("steady")
    return {part: title for part, title in titles.items() if part in summary}


def why_they_differ(summary: dict[str, Any]) -> str:
    """A line for when the steady model's loss and the running loss are far apart."""
    steady, running = _loss(summary["steady"]), _loss(summary["metrics"])
    if steady is None or running is None or "holdout" in summary:
        return ""
    title = "later rows" if summary["order"] == "time" else "new rows"
    if steady > MUCH * running:
        return f'Expect "{title}" of predict. "Next row" is helped by the labels just before it.'
    if running > MUCH * steady:
        return f'Expect "{title}" of predict. "Next row" includes its first mistakes.'
    return ""


def _loss(metrics: dict[str, Any]) -> float | None:
    if "rmse" in metrics:
        return None if metrics["rmse"] is None else float(metrics["rmse"]) ** 2
    if metrics["log_loss"] is not None:
        return float(metrics["log_loss"])
    return None if metrics["accuracy"] is None else 1 - float(metrics["accuracy"])
