"""Two models of one linear form, live and steady, and which of them answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.batch import Batch
from stream_sgd.errors import SettingError, quoted
from stream_sgd.jit.types import Flags
from stream_sgd.model.inputs.from_dict import DictStepper
from stream_sgd.model.kernel.arrays import Encoded
from stream_sgd.model.live import LiveModel
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.parameters import Parameters
from stream_sgd.model.settings import Order
from stream_sgd.model.steady.choice import Use
from stream_sgd.model.steady.fits import GROWTH_FOR_ARRIVALS, GROWTH_FOR_READERS, Fit, plan_fit


@dataclass(kw_only=True, eq=False, repr=False)
class Model(LiveModel):
    """The live model answers until `answer_by` says otherwise."""

    order: Order = "any"

    def _start_empty(self) -> None:
        super()._start_empty()
        if self.order not in ("any", "time"):
            raise SettingError("order", f"is any or time, not {quoted(self.order)}.")
        self.answers_live = True
        self.refits_itself = True  # If not, whoever feeds it calls `fit_steady` now and then.
        self._fit: Fit | None = None  # For readers. No later row depends on it.
        self._fit_for_arrivals: Fit | None = None
        self._trained_rows = -1
        self._steady_stepper: DictStepper | None = None

    @property
    def has_two_models(self) -> bool:
        """A classic schedule has one, under both names."""
        return self._parameters.sample.is_on

    def answer_by(self, live: bool) -> None:
        self.answers_live = live or not self.has_two_models

    def steady(self) -> Self:
        """The steady model alone: frozen, and holding no rows."""
        self.fit_steady()
        with self._lock:
            parameters = self._steady_parameters()
            saved = super().snapshot()
            saved["parameters"] = parameters.snapshot() | {"sample": None, "is_frozen": True}
            saved["encoder"]["tallies"] = []
            saved["arguments"] |= {"sample_rows": 0} if self.has_two_models else {}
            frozen = type(self).__new__(type(self))
            frozen.__setstate__(saved)
        return frozen

    def fit_steady(self) -> Fit:
        """Fit the steady model to all rows so far. Another thread may go on learning meanwhile."""
        with self._lock:
            if self._fit and self.is_fit_current():
                return self._fit
            make = self._plan_fit()
        fit = make()
        with self._lock:
            self._fit = fit
        return fit

    def is_fit_current(self, growth: float = 0.0) -> bool:
        """Whether the labels have grown by no more than this share since the latest fit."""
        return self._is_current(self._fit, growth)

    @property
    def latest_fit(self) -> Fit | None:
        with self._lock:
            self._steady_parameters()
            return self._usable(self._fit)

    def end_training(self) -> None:
        """What the epochs have trained is the steady model, unless the sample's is better."""
        self._trained_rows = self._parameters.sample.rows

    def process_with_steady(
        self, batch: Batch, is_asked: Flags, rows_wait: bool
    ) -> tuple[Scored, Scored]:
        """As `process`; and the rows by a steady model, which is refitted for those that ask.

        That happens at counts of labels that the rows alone fix, so a resumed run does the same.
        """
        live, steady, start = [], [], 0
        use = Use.WAITING_ROWS if rows_wait else Use.UNLABELLED_ROWS
        with self._lock:
            self._follow_kinds(batch)
            is_learnt = ~np.isnan(batch.targets) & (batch.weights > 0)
            labels = self._parameters.sample.rows + np.cumsum(is_learnt)
            new = [row for row, _ in self._classes.new_in(batch)]
            classes = len(self._classes) + np.searchsorted(new, np.arange(len(batch)))
            while start < len(batch):
                if is_asked[start] and not self._is_current(
                    self._fit_for_arrivals, GROWTH_FOR_ARRIVALS
                ):
                    self._fit_for_arrivals = self._plan_fit(use)()
                fit, is_due = self._fit_for_arrivals, is_asked.copy()
                if fit and self._is_current(fit, GROWTH_FOR_ARRIVALS):
                    is_due &= (labels >= fit.due_at(GROWTH_FOR_ARRIVALS)) | (classes != fit.classes)
                stop = start + int(np.append(is_due[start:], True).argmax())
                scored, encoded = self._process(batch.rows(start, stop), learn=True)
                live.append(scored)
                steady.append(
                    self._predict_encoded(fit, encoded, scored)
                    if is_asked[start:stop].any()
                    else scored
                )
                start = stop
        return Scored.join(live), Scored.join(steady)

    def forget_sample(self) -> None:
        self._parameters.empty_sample(self.sample_rows)

    def for_shard(self) -> Self:
        """A copy with no sampled rows and no fit, which a shard has no use for."""
        shard = type(self).__new__(type(self))
        shard.__setstate__(super().snapshot())
        shard._parameters.sample.empty_for_shard()
        return shard

    def begin_shard(self, seed: int) -> None:
        self._parameters.sample.begin_shard(seed)

    def snapshot(self) -> Tree:
        with self._lock:
            # If another thread makes the fits, one that is out of date depends on timing.
            fit = self._fit if self.refits_itself or self.is_fit_current() else None
            fits = {"fit": fit, "fit_for_arrivals": self._fit_for_arrivals}
            saved = {
                name: own.snapshot(self._encoder)
                for name, own in fits.items()
                if own and own.rows and own.revision == self._encoder.revision
            }
            # A run's `--live` is for that command alone.
            answers_live = self.answers_live and self.refits_itself
            return (
                super().snapshot()
                | saved
                | {"answers_live": answers_live, "trained_rows": self._trained_rows}
            )

    def __setstate__(self, saved: Tree) -> None:
        super().__setstate__(saved)
        self.answer_by(live=saved.get("answers_live", True))
        self._trained_rows = saved.get("trained_rows", -1)
        sample = saved["parameters"].get("sample")
        is_same_sample = sample and sample["most_rows"] == self.sample_rows
        if is_same_sample and "fit" in saved:
            self._fit = Fit.from_snapshot(saved["fit"], self._encoder)
        if is_same_sample and "fit_for_arrivals" in saved:
            self._fit_for_arrivals = Fit.from_snapshot(saved["fit_for_arrivals"], self._encoder)

    def _plan_fit(self, use: Use = Use.READERS) -> Callable[[], Fit]:
        return plan_fit(self._encoder, self._classes, self.order, self._is_trained, use)

    @property
    def _is_trained(self) -> bool:
        return self._trained_rows == self._parameters.sample.rows

    def _is_current(self, fit: Fit | None, growth: float) -> bool:
        if (
            fit is None
            or not self._usable(fit)
            or self._parameters.sample.rows >= fit.due_at(growth)
        ):
            return False
        return (fit.order, fit.is_trained) == (self.order, self._is_trained)

    def _usable(self, fit: Fit | None) -> Fit | None:
        now = len(self._classes), self._encoder.revision
        return fit if fit and (fit.classes, fit.revision) == now else None

    def _steady_parameters(self) -> Parameters:
        if self.refits_itself and not self.is_fit_current(GROWTH_FOR_READERS):
            self._fit = self._plan_fit()()
        fit = self._usable(self._fit)
        return (fit.for_encoder(self._encoder) if fit else None) or self._parameters

    def _answering(self) -> Parameters:
        return self._parameters if self.answers_live else self._steady_parameters()

    def _answering_stepper(self) -> DictStepper:
        if (parameters := self._answering()) is self._parameters:
            return self._stepper
        if not (self._steady_stepper and self._steady_stepper.parameters is parameters):
            self._steady_stepper = DictStepper(self._encoder, parameters)
        return self._steady_stepper

    def _predict_encoded(self, fit: Fit | None, encoded: Encoded, live: Scored) -> Scored:
        if not (parameters := fit and fit.for_encoder(self._encoder)):
            return live
        scored = live._replace(
            predictions=live.predictions.copy(), scores=np.full_like(live.scores, np.nan)
        )
        parameters.step_through(encoded, np.full(len(live.actual), np.nan), scored)
        return scored
