"""A column is read in one way, whether it comes in a file, a frame or a dict."""

import io

import numpy as np
import pandas as pd
import pytest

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
