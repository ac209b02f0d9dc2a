"""The other tests are only as strict as these comparisons."""

import pyarrow as pa
import pytest

from harness.rows import assert_same_rows, checksum

ROWS = pa.table({"id": [1, 1, 2], "name": ["a", "a", None]})
DIFFERENT = {
    "a value": pa.table({"id": [1, 1, 2], "name": ["a", "a", ""]}),
    "which row is repeated": pa.table({"id": [1, 2, 2], "name": ["a", None, None]}),
    "which row has a value": pa.table({"id": [1, 1, 2], "name": ["a", None, "a"]}),
    "a column's name": ROWS.rename_columns(["id", "other"]),
    "a column's type": ROWS.set_column(0, "id", pa.array([1.0, 1.0, 2.0])),
    "no rows": ROWS[:0],
}


def test_order_and_representation_do_not_count():
    same = ROWS.take([2, 0, 1]).cast(pa.schema({"id": pa.int64(), "name": pa.string_view()}))
    assert_same_rows(same, ROWS)
    assert checksum(same) == checksum(ROWS)


@pytest.mark.parametrize("other", DIFFERENT.values(), ids=DIFFERENT)
def test_any_other_difference_counts(other):
    with pytest.raises(AssertionError):
        assert_same_rows(other, ROWS)
    assert checksum(other) != checksum(ROWS)
