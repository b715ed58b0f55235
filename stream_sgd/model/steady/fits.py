"""A model's steady fits, and when each is due again."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.values import Task
from stream_sgd.model.classes import Classes
from stream_sgd.model.encoding.encoder import Encoder
from stream_sgd.model.metrics.accumulators import new_accumulator
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.settings import LOSSES, PROBABILITY_LOSSES, Order
from stream_sgd.model.steady.choice import Chooser, Use

# A fit for readers is made again once the labels have grown by this share. One that a run's
# unlabelled rows get holds the run up, and so waits longer.
GROWTH_FOR_READERS, GROWTH_FOR_ARRIVALS = 0.02, 0.125
LONGEST_WAIT_IN_TIME = 8_000  # Labels, under `order: time`.


@dataclass
class Fit:
    """The steady model as it was after so many sampled `rows`."""

    parameters: Parameters | None  # None: the live model is the steady one too.
    numeric_keys: tuple[str, ...]
    rows: int
    classes: int
    order: Order
    is_trained: bool
    metrics: dict[str, Any] | None = None
    memory: int | None = None
    revision: int = 0  # The encoder's. Once that has forgotten something, the fit is of no use.

    def due_at(self, growth: float) -> int:
        wait = int(self.rows * growth) + 1
        return self.rows + (min(wait, LONGEST_WAIT_IN_TIME) if self.order == "time" else wait)

    def for_encoder(self, encoder: Encoder) -> Parameters | None:
        """Its parameters, with a weight of 0 for each column and token that has come since."""
        if self.parameters and self.numeric_keys is not encoder.columns.numeric_keys:
            self.parameters.add_numbers(self.numeric_keys, encoder.columns.numeric_keys)
        self.numeric_keys = encoder.columns.numeric_keys
        if self.parameters:
            self.parameters.fit_vocabulary(encoder.vocabulary.size, 2 * encoder.vocabulary.limit)
        return self.parameters

    def snapshot(self, encoder: Encoder) -> Tree:
        parameters = self.for_encoder(encoder)
        saved = {own.name: getattr(self, own.name) for own in fields(self)}
        return saved | {
            "parameters": parameters and parameters.snapshot(),
            "numeric_keys": None,
            "revision": 0,
        }

    @classmethod
    def from_snapshot(cls, saved: Tree, encoder: Encoder) -> "Fit":
        parameters = None
        if saved["parameters"]:
            live = encoder.parameters
            parameters = live.like(live.weights[:1], live.stats[:1], live.scaler[:, :0])
            parameters.restore(saved["parameters"])
            parameters.record["classes"] = saved["classes"]
        own: Tree = {"parameters": parameters, "numeric_keys": encoder.columns.numeric_keys}
        return cls(**saved | own)


def plan_fit(
    encoder: Encoder, classes: Classes, order: Order, is_trained: bool, use: Use
) -> Callable[[], Fit]:
    """Copy what a fit needs. The function that makes it may then run on any thread."""
    live, labels, positive = encoder.parameters, list(classes.labels), classes.positive_label
    fit = Fit(None, encoder.columns.numeric_keys, live.sample.rows, len(labels), order, is_trained)
    fit.revision = encoder.revision
    if not live.sample.rows:
        return lambda: fit
    chooser = Chooser(live, order, is_trained, use)
    task: Task = "regression" if live.record["regression"] else "classification"
    sums = new_accumulator(task, LOSSES[live.record["loss"]] in PROBABILITY_LOSSES)

    def make() -> Fit:
        fit.parameters, scored, fit.memory = chooser.choose()
        if scored and use is Use.READERS:
            sums.add(scored)
            fit.metrics = sums.metrics(labels, positive)
        return fit

    return make
