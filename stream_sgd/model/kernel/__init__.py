"""The row step, in Python that numba compiles: standardise, margins, slope, step.

Start at `rows.row_step`. `state` describes the five arrays that it works in.
"""
