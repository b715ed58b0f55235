"""Replay a CSV's rows into a file at a steady rate, round and round, as a live feed would."""

import argparse
import signal
import sys
import time
from itertools import cycle, islice
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("feed", type=Path)
    parser.add_argument("--rate", type=float, default=100, help="rows a second (default: 100)")
    parser.add_argument("--rows", type=int, help="stop after so many (default: never)")
    options = parser.parse_args()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: sys.exit())

    header, *rows = options.table.read_bytes().splitlines(keepends=True)
    options.feed.parent.mkdir(parents=True, exist_ok=True)
    options.feed.touch()
    with options.feed.open("rb") as feed:
        written = max(sum(1 for _ in feed) - 1, 0) % len(rows)
    began = time.monotonic()
    for count, row in enumerate(islice(islice(cycle(rows), written, None), options.rows)):
        time.sleep(max(began + count / options.rate - time.monotonic(), 0))
        with options.feed.open("ab") as feed:  # Opened for each row, so it can be rotated.
            feed.write(row if feed.tell() else header + row)


if __name__ == "__main__":
    main()
