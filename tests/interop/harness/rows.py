"""Comparing rows from different readers, whatever their order and Arrow representation."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import duckdb
import pyarrow as pa


def assert_same_rows(actual: pa.Table, expected: pa.Table) -> None:
    """Compares column names, and every value of every row, counting duplicates."""
    assert actual.column_names == expected.column_names, f"{actual.column_names} != {expected.column_names}"
    found, wanted = (
        Counter(map(comparable, table.to_pylist(maps_as_pydicts="strict"))) for table in (actual, expected)
    )
    missing, extra = wanted - found, found - wanted
    assert found == wanted, (
        f"{missing.total()} rows are missing, such as {list(missing)[:3]}\n"
        f"{extra.total()} rows are unexpected, such as {list(extra)[:3]}"
    )


def comparable(value: Any) -> Hashable:
    """Keeps apart what Python holds equal, such as 1, 1.0 and True, and makes NaN equal itself."""
    match value:
        case dict():
            return tuple(sorted(((key, comparable(member)) for key, member in value.items()), key=repr))
        case list():
            return ("array", *map(comparable, value))
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case _:
            return repr(value)


@dataclass(frozen=True)
class Checksum:
    columns: tuple[str, ...]
    rows: int
    sum_of_hashes: int


def checksum(rows: pa.Table | pa.RecordBatchReader) -> Checksum:
    """Covers every value, for flat tables too large to compare row by row."""
    columns = tuple(rows.schema.names)
    with duckdb.connect() as connection:
        ((count, total),) = connection.from_arrow(rows).aggregate("count(*), sum(hash(*COLUMNS(*)))").fetchall()
    return Checksum(columns, count, total)
