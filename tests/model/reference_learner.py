"""docs/learner.md in plain NumPy, for numbers and one category. It shares no code with the kernel.

`without` names a part to leave out, so that a test can show that each one is noticed.
"""

import re

import numpy as np

from tests.support import ROOT

PARTS = [
    *("clipping", "holding values", "reviews", "holding targets", "jumps", "false starts"),
    "tail mean",
    *("fading", "fixed steps", "whitening", "absences", "implicit steps", "overshoot"),
    *("shares", "quick loss", "correction", "row weights"),
]


def documented_rates():
    text = (ROOT / "docs" / "learner.md").read_text()
    rows = re.findall(r"^\| (\w[\w ,]*) \| \S+ \|((?: [\d.]+ \|){8})$", text, re.MULTILINE)
    return {name: np.array(cells.split("|")[:8], float) for name, cells in rows}


class Scaler:
    """One column's running mean and standard deviation."""

    def __init__(self, without):
        self.without, self.values, self.since_review = without, [], 0

    def z(self, x):
        if np.isnan(x) or not self.values or not (sd := np.std(self.values)):
            return 0.0
        z = (x - np.mean(self.values)) / sd
        return z if self.without == "clipping" else np.clip(z, -10, 10)

    def learn(self, x):
        if len(self.values) >= 31 and np.std(self.values) and self.without != "holding values":
            mean, sd = np.mean(self.values), np.std(self.values)
            x = np.clip(x, mean - 30 * sd, mean + 30 * sd)
        self.values.append(x)
        self.since_review += 1
        if self.since_review >= max(len(self.values) / 2, 8):
            late, self.since_review = self.values[-self.since_review :], 0
            if 0 < 50 * np.std(late) < np.std(self.values) and self.without != "reviews":
                self.values = late


class Reference:
    def __init__(self, columns, classes=0, without=None):
        self.columns, self.classes, self.without = columns, classes, without
        self.rate = documented_rates()
        for name in self.rate:
            off = {"fading": "fading", "fixed steps": "fixed", "absences": "absence"}.get(without)
            self.rate[name] *= not (off and off in name)
        self.scalers = [Scaler(without) for _ in range(columns)]
        self.squares, self.last_seen, self.absences = {}, {}, {}
        self.rows = self.weight_sum = self.sampled = self.invert_at = 0
        self.correlations = np.zeros((columns, columns))
        self.last_wild_error = 0.0
        self.start()

    def start(self):
        self.weights = {}  # By feature: [vector, lane].
        self.vote, self.correction = np.full(8, 1 / 8), np.zeros(8)
        self.slow_loss, self.quick_loss = np.zeros(8), np.zeros(8)
        self.errors = self.error_rows = self.disagreement = 0.0
        self.varied_rows, self.first_targets = 0, []
        self.largest_error = self.tail_mean = 0.0

    def weight(self, feature):
        return self.weights.setdefault(
            feature, np.zeros((self.classes if self.classes > 2 else 1, 8))
        )

    @property
    def mse(self):
        return self.errors / self.error_rows if self.errors else 0.0

    def step(self, numbers, category, y, row_weight):
        """Returns the prediction from before the row is learnt: a value, or probabilities."""
        z = {j: self.scalers[j].z(x) for j, x in enumerate(numbers)}
        flags = [f"no {j}" for j, x in enumerate(numbers) if np.isnan(x)]
        z |= dict.fromkeys([category, *flags, "intercept"], 1.0)
        prediction = self.link(self.margins(z) @ self.vote)

        self.rows, self.weight_sum = self.rows + 1, self.weight_sum + row_weight
        w = 1.0 if self.without == "row weights" else row_weight * self.rows / self.weight_sum
        for scaler, x in zip(self.scalers, numbers, strict=True):
            if not np.isnan(x):
                scaler.learn(x)
        if not self.classes:
            y = self.target(z, y, w)
        margins, directions = self.margins(z), self.directions(z)
        self.correct(margins, y, w)
        loss, slope, curvature = self.loss(margins, y)
        q = sum(directions[feature] * z[feature] for feature in z) * (
            self.without != "implicit steps"
        )
        overshoot = 1.0 if self.without == "overshoot" else self.rate["overshoot"]
        for feature in z:
            self.weight(feature)[:] -= (
                overshoot * w * slope / (1 + w * curvature * q) * directions[feature]
            )
        self.share_out(w * loss)
        return prediction

    def margins(self, z):
        return sum(self.weight(feature) * z[feature] for feature in z)

    def link(self, margins):
        if not self.classes:
            return margins[0]
        margins = margins if self.classes > 2 else np.concatenate([0 * margins, margins])
        odds = np.exp(margins - margins.max(axis=0))
        return odds / odds.sum(axis=0)

    def loss(self, margins, y):
        """The loss, g and h."""
        if not self.classes:
            return (margins[0] - y) ** 2 / 2, margins - y, 1.0
        p = self.link(margins)
        slope, miss = (p.T - np.eye(self.classes)[y]).T, 1 - p[y]
        slope = slope if self.classes > 2 else slope[1:]
        return -np.log(p[y]), 5 * slope, 5 * miss * np.maximum(1 - miss, 0.1)

    def target(self, z, y, w):
        self.first_targets = [*self.first_targets, y] if self.varied_rows > 8 else [y]
        is_false_start = (
            self.varied_rows == 24 and 0 < 100 * np.ptp(self.first_targets) < self.mse**0.5
        )
        if self.rows == 1 or (is_false_start and self.without != "false starts"):
            self.start()
            self.weight("intercept")[:] = y
        prediction, y = (self.margins(z) @ self.vote)[0], y + self.tail_mean
        error, limit = y - prediction, 30 * self.mse**0.5
        error = 0.0 if not self.error_rows else error
        is_wild = self.varied_rows >= 8 and abs(error) > limit
        is_jump = is_wild and abs(error - self.last_wild_error) < abs(error) / 4
        self.last_wild_error = error * is_wild
        counted = (
            np.sign(error) * min(abs(error), max(limit, 4 * self.largest_error))
            if is_wild
            else error
        )
        if is_jump and self.without != "jumps":
            self.weight("intercept")[:] += error
            error = counted = self.largest_error = 0.0
        elif is_wild and self.without != "holding targets":
            error = np.sign(error) * limit
            y = prediction + error
        self.largest_error = max(0.9999 * self.largest_error, abs(counted))
        if self.without != "tail mean":
            change = (counted - error - self.tail_mean) * min(w / self.rows, 1)
            self.weight("intercept")[:] += change
            self.tail_mean, y = self.tail_mean + change, y + change
        self.errors = 0.9985 * self.errors + w * error**2
        self.error_rows = 0.9985 * self.error_rows + w
        self.varied_rows += self.errors > 0
        return y

    def directions(self, z):
        rate, t, found = self.rate, self.rows, {}
        whitened = self.whitened(np.array([z[j] for j in range(self.columns)]))
        for j, value in z.items():
            self.squares[j] = self.squares.get(j, 0.0) + value**2
            fading = value / np.sqrt(1 + self.squares[j])
            if j == "intercept":
                found[j] = rate["intercept, fading"] * fading + rate["intercept, fixed"]
            elif isinstance(j, int):
                b = rate["whitened, Newton"] / (1 + t) + rate["whitened, fading"] / np.sqrt(1 + t)
                u = (
                    value * t / (1 + self.squares[j])
                    if self.without == "whitening"
                    else whitened[j]
                )
                found[j] = rate["number, fading"] * fading + rate["number, fixed"] * value
                found[j] += (b + rate["whitened, fixed"]) * u
            else:
                self.absences[j] = self.absences.get(j, 0) + min(t - self.last_seen.get(j, 0), 10)
                self.last_seen[j], u = t, self.absences[j] / (1 + self.squares[j])
                found[j] = rate["sparse, fading"] * fading + rate["sparse, fixed"]
                found[j] += rate["sparse, absence"] * u
        return found

    def whitened(self, z):
        t = self.rows
        if t >= self.invert_at:
            ridge = 0.003 + self.columns / t
            self.inverse = np.linalg.inv(self.correlations + ridge * np.eye(self.columns))
            self.invert_at = t + min(1 + t // 8, 4_096)
        if t <= 2_048 or t % 7 == 0:
            self.sampled = min(self.sampled + 1, 4_000)
            self.correlations += (np.outer(z, z) - self.correlations) / self.sampled
        return self.inverse @ z

    def correct(self, margins, y, w):
        slope = self.loss((margins @ self.vote)[:, np.newaxis], y)[1]
        deviations = margins - margins.mean(axis=1, keepdims=True)
        size = (deviations**2).sum() + 7 * (slope**2).sum()
        self.disagreement = 0.99 * self.disagreement + w * size
        if size > 1e-20 and self.without != "correction":
            self.correction -= 0.5 * w * (deviations * slope).sum(axis=0) / self.disagreement

    def share_out(self, loss):
        self.slow_loss = 0.9985 * self.slow_loss + loss
        self.quick_loss = 0.5 * self.quick_loss + loss
        recent = self.slow_loss + 7 * self.quick_loss * (self.without != "quick loss")
        if temperature := 3 if self.classes else 30 * self.mse:
            shares = np.exp((recent.min() - recent) / temperature * (self.without != "shares"))
            self.vote = shares / shares.sum() + self.correction
