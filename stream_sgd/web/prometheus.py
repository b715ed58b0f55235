"""`GET /metrics`. No label's value comes from the data."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_sgd.pipeline.scores import METRIC_NAMES
from stream_sgd.web.subject import Subject

PULSE = {
    "lag_bytes": ("lag_bytes", "Bytes of followed files that are written but not yet read."),
    "last_row_age": ("last_row_age_seconds", "Time since a row was read."),
    "last_checkpoint_age": ("last_checkpoint_age_seconds", "Time since a checkpoint was written."),
}
SCOPES = {"metrics": "overall"} | {
    part: part for part in ("steady", "recent", "baseline", "persistence", "holdout")
}


class RunCollector(Collector):
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def collect(self) -> Iterator[Metric]:
        summary, pulse = self._subject.summary(), self._subject.pulse() or {}
        counts = summary["rows"]
        rows = CounterMetricFamily("stream_sgd_rows", "Rows read, by outcome.", labels=["outcome"])
        for outcome in "learned", "unlabelled", "rejected", "held_out":
            rows.add_metric([outcome], counts[outcome])
        yield rows

        scores = GaugeMetricFamily(
            "stream_sgd_score", "The running metrics.", labels=["metric", "scope"]
        )
        for part, scope in SCOPES.items():
            for metric in METRIC_NAMES:
                if (value := summary.get(part, {}).get(metric)) is not None:
                    scores.add_metric([metric, scope], value)
        yield scores

        drifts = self._subject.state.scoreboard.drift.count
        for name, meaning, count in [
            ("drifts", "Times that the loss rose well above its usual.", drifts),
            ("gaps", "Followed files that were lost.", summary["gaps"]),
            ("given_up_rows", "Rows whose labels never came.", counts.get("given_up", 0)),
        ]:
            yield CounterMetricFamily(f"stream_sgd_{name}", meaning, count)
        waiting = counts.get("waiting", 0)
        yield GaugeMetricFamily("stream_sgd_waiting_rows", "Rows that wait for labels.", waiting)
        for key, (name, meaning) in PULSE.items():
            if key in pulse:
                yield GaugeMetricFamily(f"stream_sgd_{name}", meaning, pulse[key])
