"""Rows that strain an encoding: each type's extremes and NULL, nested types, and awkward partition values."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

MOMENTS = [datetime(1, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 2, 29, 12, 0, 0, 123456)]
PAIR = pa.struct([("number", pa.int32()), ("text", pa.string())])

# By column name: its type, and values in rising order where the type has one.
PRIMITIVES: dict[str, tuple[pa.DataType, list[Any]]] = {
    "c_boolean": (pa.bool_(), [False, True, True]),
    "c_tinyint": (pa.int8(), [-(2**7), 0, 2**7 - 1]),
    "c_smallint": (pa.int16(), [-(2**15), 0, 2**15 - 1]),
    "c_int": (pa.int32(), [-(2**31), 0, 2**31 - 1]),
    "c_bigint": (pa.int64(), [-(2**63), 2**53 + 1, 2**63 - 1]),
    "c_float": (pa.float32(), [-math.inf, 0.1, math.nan]),
    "c_double": (pa.float64(), [-1.7e308, 0.1, math.inf]),
    "c_small_decimal": (pa.decimal128(9, 2), [Decimal("-9999999.99"), Decimal("-0.01"), Decimal("9999999.99")]),
    "c_decimal": (pa.decimal128(18, 4), [Decimal("-99999999999999.9999"), Decimal(0), Decimal("0.0001")]),
    "c_large_decimal": (pa.decimal128(38, 10), [Decimal(-1), Decimal("1e-10"), Decimal(f"{'9' * 28}.{'9' * 10}")]),
    "c_string": (pa.string(), ["", 'it\'s "quoted"\n\\' + "long " * 20, "日本語🦀" * 20]),
    "c_binary": (pa.binary(), [b"", b"\x00\x01", b"\xff\xfe"]),
    "c_date": (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)]),
    "c_timestamp": (pa.timestamp("us", "UTC"), [moment.replace(tzinfo=UTC) for moment in MOMENTS]),
    "c_timestamp_ntz": (pa.timestamp("us"), MOMENTS),
}

NESTED: dict[str, tuple[pa.DataType, list[Any]]] = {
    "c_array": (pa.list_(pa.int32()), [[], [None], [3, 1, 2]]),
    "c_map": (pa.map_(pa.string(), pa.int64()), [{}, {"a": None}, {"a": 1, "b": 2}]),
    "c_struct": (PAIR, [{}, {"number": 1}, {"number": 2, "text": "two"}]),
    "c_array_of_arrays": (pa.list_(pa.list_(pa.string())), [[[]], [None], [["a", None], ["b"]]]),
    "c_array_of_structs": (pa.list_(PAIR), [[None], [{}], [{"number": 1, "text": "one"}]]),
    "c_map_of_structs": (pa.map_(pa.int32(), PAIR), [{1: None}, {1: {}}, {2: {"text": "two"}}]),
    "c_deep_struct": (
        pa.struct([("pair", PAIR), ("dates", pa.list_(pa.date32()))]),
        [{}, {"pair": {}, "dates": []}, {"pair": {"number": 1}, "dates": [date(2024, 2, 29)]}],
    ),
}

PARTITION_VALUES = ["plain", "two words", "12:30:00", "100%", "%20", "a/b=c", "a+b#c?", "..", "日本語 é", None]


def table(columns: dict[str, tuple[pa.DataType, list[Any]]]) -> pa.Table:
    """Numbers the rows in `id`, and adds a last one in which every other column is NULL."""
    arrays = {name: pa.array([*values, None], data_type) for name, (data_type, values) in columns.items()}
    return numbered(pa.table(arrays))


def numbered(rows: pa.Table) -> pa.Table:
    return rows.add_column(0, "id", pa.array(range(len(rows)), pa.int64()))
