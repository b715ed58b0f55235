"""Seeded synthetic tables, each written once in every form that a tool reads."""

import os
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from benchmarks.harness import DATA
from stream_sgd.data import arrow

SCALE = float(os.environ.get("SCALE", "1"))  # Below 1 for a quick look, with fewer rows.
CELLS_AT_ONCE = 2_000_000


def spelt(values):
    return pa.array(values).cast(pa.string())


def lines(*parts):
    joined = pc.binary_join_element_wise(*parts, "\n", "")
    return arrow.to_bytes(joined)[0].tobytes()


@dataclass(frozen=True)
class Table:
    """Four-decimal numbers, and categories with a long tail. With no classes, a regression."""

    full_rows: int
    numbers: int = 20
    categories: int = 0
    classes: int = 2
    words: int = 0  # In one column of free text.
    non_zeros: int = 0  # Among a million sparse columns.
    dated: bool = False
    tail: int = 80_000  # Values in every other category. The rest have up to 40.

    @property
    def rows(self):
        return max(int(self.full_rows * SCALE), 1_000)

    @property
    def task(self):
        return "classification" if self.classes else "regression"

    def path(self, form):
        """The file in a form such as csv, csv.gz, vw, parquet or semicolons.csv."""
        path = DATA / f"{self.rows}-{'-'.join(map(str, list(vars(self).values())[1:]))}.{form}"
        if not path.exists():
            DATA.mkdir(exist_ok=True)
            self._write(partial := path.with_name(f"partial.{form}"), form)
            partial.rename(path)
            os.sync()  # Or the disk would still be busy with it while something is timed.
        return path

    def batches(self):
        rng, width = (
            np.random.default_rng(0),
            self.numbers + self.categories + self.words + self.non_zeros,
        )
        slopes = rng.normal(size=(self.numbers, max(self.classes, 1))) * 2 / np.sqrt(width)
        effects, step = rng.normal(size=1_000_003) * 2 / np.sqrt(width), CELLS_AT_ONCE // width
        for start in range(0, self.rows, step):
            rows = min(step, self.rows - start)
            x = rng.normal(size=(rows, self.numbers)).round(4)
            margins, columns = x @ slopes, {f"x{j}": x[:, j] for j in range(self.numbers)}
            tails = [(self.tail if j % 2 else 40) for j in range(self.categories)] + [
                50_000
            ] * self.words
            codes = [(tail ** rng.random(rows)).astype(np.int64) for tail in tails]
            for j, code in enumerate(codes):
                margins[:, 0] += effects[(code + 80_000 * j * (not self.words)) % len(effects)]
            names = [
                pc.binary_join_element_wise("v", spelt(code * 7_919 % 10**7), "") for code in codes
            ]
            columns |= (
                {"text": pc.binary_join_element_wise(*names, " ")}
                if self.words
                else {f"c{j}": name for j, name in enumerate(names)}
            )
            if self.dated:
                columns["at"] = spelt(
                    (1_700_000_000 + 7 * (start + np.arange(rows))).astype("datetime64[s]")
                )
            span = 1_000_000 // max(self.non_zeros, 1)
            for j in range(self.non_zeros):
                index, value = (
                    j * span + rng.integers(1, span, rows),
                    rng.uniform(0.1, 1, rows).round(4),
                )
                margins[:, 0] += effects[index] * value
                columns[f"s{j}"] = pc.binary_join_element_wise(spelt(index), spelt(value), ":")
            if self.classes:
                y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
            else:
                y = (margins[:, 0] + rng.normal(size=rows)).round(4)
            yield pa.record_batch({**columns, "y": y})

    def _write(self, path, form):
        if form == "parquet":
            with pyarrow.parquet.ParquetWriter(path, next(self.batches()).schema) as writer:
                for batch in self.batches():
                    writer.write_batch(batch)
            return
        spell = getattr(self, f"_as_{form.split('.')[0]}")
        with pa.output_stream(str(path)) as file:
            for number, batch in enumerate(self.batches()):
                cells = dict(zip(batch.schema.names, map(spelt, batch.columns), strict=True))
                if number == 0 and "csv" in form:
                    file.write(spell({name: pa.array([name]) for name in cells}))
                file.write(spell(cells))

    def _as_csv(self, cells, mark=","):
        return lines(pc.binary_join_element_wise(*cells.values(), mark))

    def _as_semicolons(self, cells):
        return self._as_csv(cells, ";").replace(b".", b",")

    def _as_quoted(self, cells):
        return lines('"', pc.binary_join_element_wise(*cells.values(), '","'), '"')

    def _as_faulty(self, cells):
        """One row in a thousand has a word for a number, in each column by turns."""
        rows = np.arange(len(cells["y"]))
        for j in range(self.numbers):
            is_bad = (rows % 1_000 == 999) & (rows // 1_000 % self.numbers == j)
            cells[f"x{j}"] = pc.if_else(is_bad, "oops", cells[f"x{j}"])
        return self._as_csv(cells)

    def _as_jsonl(self, cells):
        pairs = (
            pc.binary_join_element_wise(f'"{name}"', column, ": ") for name, column in cells.items()
        )
        return lines("{", pc.binary_join_element_wise(*pairs, ", "), "}")

    def _as_libsvm(self, cells):
        return lines(pc.binary_join_element_wise(cells.pop("y"), *cells.values(), " "))

    def _as_vw(self, cells):
        """Numbers go by index, which spares it hashing; each category has its column's prefix."""
        y = cells.pop("y")
        if self.classes:
            y = spelt(
                2 * y.cast("int64").to_numpy() - 1
                if self.classes == 2
                else y.cast("int64").to_numpy() + 1
            )
        prefixes = (f"{name[1:]}:" if name[0] == "x" else name * (name[0] == "c") for name in cells)
        features = (
            pc.binary_join_element_wise(p, column, "")
            for p, column in zip(prefixes, cells.values(), strict=True)
        )
        return lines(pc.binary_join_element_wise(y, "|", *features, " "))
