"""Parts of the state save, restore and merge themselves by the names of their fields."""

from dataclasses import dataclass, fields

import pytest

from stream_sgd.checkpoint.parts import Part, merged, record, summed
from stream_sgd.pipeline.store import state


@dataclass
class Before(Part):
    rows: int = merged(summed)
    sums: object = merged(summed, lambda: record("a", "b"))


@dataclass
class After(Part):
    sums: object = merged(summed, lambda: record("new", "b", "a"))
    note: str = "default"
    rows: int = merged(summed)


def test_fields_may_be_added_and_moved():
    before, after = Before(rows=3), After()
    before.sums[0] = 1, 2
    after.restore(before.snapshot())
    assert (after.rows, after.note, after.sums.item()) == (3, "default", (0, 2, 1))


def test_a_field_with_no_rule_for_merging_is_an_error():
    with pytest.raises(TypeError, match=r"After\.note has no rule"):
        After().merge([])


def test_every_field_of_a_run_has_a_rule():
    parts = [part for part in Part.__subclasses__() if part.__module__.startswith("stream_sgd")]
    assert state.State in parts
    assert all("merge" in field.metadata for part in parts for field in fields(part))
