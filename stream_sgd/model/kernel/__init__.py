"""The row step, in Python that numba compiles: standardise, margins, slope, step.

Start at `step.row_step`. `arrays` describes the five arrays that it works in.
"""
