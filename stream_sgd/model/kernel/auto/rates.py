"""Each lane's learning rates. `python -m benchmarks.losses.tune` searches for them."""

# Lanes 1, 2 and 5 converge on a stationary stream, and lanes 3, 4 and 6 follow drift. Lane 7
# follows each category's level, and lane 8 the overall level. An overshoot goes a little past the
# row's own target, which anticipates a trend; anything below 2 is stable.
# fmt: off
LANE_RATES = {
    "number_fading":   (0.05, 0.0,  0.3, 0.07,  0.3, 0.0,   2.0, 0.03),
    "number_fixed":    (0.0,  0.0,  0.0, 0.003, 0.0, 0.03,  0.0, 0.007),
    "whitened_newton": (0.0,  15.0, 7.0, 0.0,   0.0, 0.0,   0.0, 0.0),
    "whitened_fading": (0.0,  0.0,  0.0, 0.0,   0.0, 0.7,   0.0, 0.0),
    "whitened_fixed":  (0.0,  0.0,  0.0, 0.0,   0.0, 0.007, 0.0, 0.0),
    "sparse_fading":   (0.1,  0.0,  1.0, 0.0,   0.2, 0.7,   0.0, 7.0),
    "sparse_fixed":    (0.0,  0.1,  0.0, 0.0,   0.0, 0.0,   0.0, 0.0),
    "sparse_absence":  (0.0,  0.0,  0.0, 0.0,   0.0, 0.0,   1.0, 10.0),
    "level_fading":    (0.05, 0.7,  0.0, 1.5,   0.7, 3.0,   0.0, 0.0),
    "level_fixed":     (0.0,  0.0,  1.5, 0.015, 0.0, 0.03,  1.5, 1000.0),
    "overshoot":       (1.0,  1.0,  1.0, 1.0,   1.0, 1.7,   1.0, 1.2),
}

# The steady model's rows come shuffled, so all its lanes converge, at different speeds.
STEADY_RATES = dict.fromkeys(LANE_RATES, (0.0,) * 8) | {
    "number_fading":   (0.05, 0.15, 0.5, 0.1,  0.1,  0.1, 0.1, 1.5),
    "whitened_newton": (0.0,  0.0,  0.0, 3.0,  3.0,  3.0, 3.0, 0.0),
    "whitened_fading": (0.0,  0.0,  0.0, 0.03, 0.03, 0.2, 0.2, 2.0),
    "sparse_fading":   (0.03, 0.1,  0.3, 0.1,  0.5,  0.2, 1.0, 2.0),
    "level_fading":    (0.5,) * 8,
    "overshoot":       (1.0,) * 8,
}
# fmt: on
