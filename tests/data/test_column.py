"""A column is read in one way, whether it comes in a file, a frame or a dict."""

import io
import random

import numpy as np
import pandas as pd
import pytest

from stream_sgd.data import arrow
from stream_sgd.data.column import Column
from tests.support import linear_stream


def as_an_office_saves_it():
    frame = linear_stream(400)
    days = pd.date_range("2025-01-13", periods=400, freq="29h")
    return pd.DataFrame(
        {
            "price": [f"{2_000 + 900 * x:,.2f} €".translate({44: ".", 46: ","}) for x in frame.x],
            "level": np.where(frame.index % 7, frame.index % 5, -999),
            "day": days.strftime("%d/%m/%Y"),
            "region": ["north", "south", "?", "unknown"] * 100,
            "y": (10 * frame.y).round().astype(int),
        }
    ).to_csv(index=False, sep=";")


def test_a_model_reads_frames_and_dicts_as_it_read_its_file(project):
    run = project.learnt(as_an_office_saves_it(), source={"na_values": [-999, "unknown"]})
    expected = pd.read_csv(io.StringIO(project.command("predict", run, run.data).stdout)).prediction
    model = run.steady
    for dtype in None, str, object:
        frame = pd.read_csv(run.data, sep=";", dtype=dtype, keep_default_na=False)
        assert model.predict_many(frame).tolist() == expected.tolist()
        assert list(map(model.predict_one, frame.to_dict("records"))) == expected.tolist()
    with pytest.raises(ValueError, match=r'"day": "31/02/2025" is not a date'):
        model.predict_many(frame.assign(day="31/02/2025"))


@pytest.mark.parametrize("decimal", ".,")
def test_any_short_cell_is_parsed_as_python_parses_it(decimal):
    rng = random.Random(0)
    alphabet = "0123456789" * 4 + "....,,-+e /:é"
    cells = ["".join(rng.choices(alphabet, k=rng.randrange(11))) for _ in range(30_000)]
    column = Column("x", kind="numeric", decimal=decimal)

    def expected(cell):
        try:
            return repr(column.parse_value(cell if decimal == "." or "." not in cell else "?!"))
        except ValueError:
            return "bad"

    # One cell that pyarrow refuses sends its whole block the slow way, so also try without those.
    for some in cells, [cell for cell in cells if expected(cell) != "bad"]:
        values, faults = column.parse(arrow.from_strings(some))
        found = ["bad" if n in faults else repr(v) for n, v in enumerate(values.to_pylist())]
        assert found == list(map(expected, some))
