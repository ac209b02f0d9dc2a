"""What Python `deltalake` writes, as our SQL reads and filters it."""

import math

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import write_deltalake

from harness import filters, samples
from harness.rows import assert_same_rows


def test_we_read_the_partition_values_that_deltalake_writes(admin, tmp_path):
    rows = samples.numbered(pa.table({"part": samples.PARTITION_VALUES}))
    write_deltalake(tmp_path, rows, partition_by="part")
    admin.register("adopted", tmp_path)
    admin.vacuum_now("adopted")
    assert_same_rows(admin.read("adopted"), rows)
    for value in filter(None, samples.PARTITION_VALUES):
        assert_same_rows(admin.read(f"adopted WHERE part = '{value}'"), rows.filter(pc.field("part") == value))


def test_the_statistics_of_deltalake_never_make_us_skip_a_matching_row(admin, tmp_path):
    rows = samples.table(samples.PRIMITIVES)
    for position in range(len(rows)):
        write_deltalake(tmp_path, rows[position : position + 1], mode="append")
    admin.register("t", tmp_path)
    assert_same_rows(admin.read("t"), rows)
    assert filters.wrong_answers(admin.sql, filters.lakewarden_constant) == []


@pytest.mark.parametrize("column", ["single", "wide"])
@pytest.mark.parametrize("condition", ["{} > 0.0", "{} BETWEEN 0.25 AND 0.75", "coalesce({}, 0.5) IN (0.5, 1.5)"])
def test_a_decimal_constant_does_not_narrow_a_floating_point_column(admin, column, condition, tmp_path):
    values = [-1e20, 0.0, 1e-20, 0.5, 1e20, math.inf, math.nan, None]
    rows = samples.numbered(pa.table({"single": pa.array(values, pa.float32()), "wide": values}))
    write_deltalake(tmp_path, rows)
    admin.register("t", tmp_path)
    query = f"SELECT id FROM t WHERE {condition.format(column)}"
    with duckdb.connect() as connection:
        # As a table of its own, since a filter pushed down into Arrow would order NaN differently.
        connection.from_arrow(rows).create("t")
        assert_same_rows(admin.sql(query), connection.sql(query).to_arrow_table())
