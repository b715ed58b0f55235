"""Cells of text as people write them: numbers, dates and missing values."""
