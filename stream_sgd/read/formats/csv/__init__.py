"""CSV, and its relatives with other separators."""

from stream_sgd.read.formats.csv.columns import parse
from stream_sgd.read.formats.csv.header import read_head

__all__ = ["parse", "read_head"]
