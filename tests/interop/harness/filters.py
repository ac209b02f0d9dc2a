"""Filters at the very bounds of each primitive sample, where a rounded or cut statistic would lose a row."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from harness import samples

Spelling = Callable[[pa.Scalar], str]


def wrong_answers(run: Callable[[str], pa.Table], spell: Spelling) -> list[tuple[str, list[int]]]:
    """Each filter that finds the wrong ids in `t`, which holds the primitive samples, with the ids it finds."""
    wrong = []
    for condition, expected in conditions(spell):
        found = sorted(run(f"SELECT id FROM t WHERE {condition}")["id"].to_pylist())
        if found != expected:
            wrong.append((condition, found))
    return wrong


def conditions(spell: Spelling) -> Iterator[tuple[str, list[int]]]:
    for column, (data_type, values) in samples.PRIMITIVES.items():
        ids = list(range(len(values)))
        yield f"{column} IS NULL", [len(values)]
        yield f"{column} IS NOT NULL", ids
        constants = [spell(pa.scalar(value, data_type)) for value in values]
        for constant in dict.fromkeys(constants):
            equal = [index for index in ids if constants[index] == constant]
            yield f"{column} = {constant}", equal
            yield f"{column} <= {constant}", ids[: equal[-1] + 1]
            yield f"{column} >= {constant}", ids[equal[0] :]


def lakewarden_constant(value: pa.Scalar) -> str:
    if pa.types.is_string(value.type):
        return "'{}'".format(value.as_py().replace("\\", "\\\\").replace("'", "\\'"))
    if pa.types.is_timestamp(value.type):
        return f"CAST({quoted(value)} AS {'TIMESTAMP' if value.type.tz else 'TIMESTAMP_NTZ'})"
    return standard_constant(value)


def datafusion_constant(value: pa.Scalar) -> str:
    # Its TIMESTAMP counts nanoseconds, and so cannot reach the year 1.
    if pa.types.is_timestamp(value.type):
        zone = 'Some("UTC")' if value.type.tz else "None"
        return f"arrow_cast({quoted(value)}, 'Timestamp(Microsecond, {zone})')"
    return standard_constant(value)


def standard_constant(value: pa.Scalar) -> str:
    if pa.types.is_binary(value.type):
        return f"X'{value.as_py().hex()}'"
    if pa.types.is_decimal(value.type):
        return f"CAST('{value.as_py():f}' AS DECIMAL({value.type.precision}, {value.type.scale}))"
    if pa.types.is_boolean(value.type) or pa.types.is_integer(value.type):
        return str(value.as_py())
    name = {pa.float32(): "FLOAT", pa.float64(): "DOUBLE", pa.date32(): "DATE"}.get(value.type)
    return f"CAST({quoted(value)} AS {name})" if name else quoted(value)


def quoted(value: pa.Scalar) -> str:
    return "'{}'".format(value.cast(pa.string()).as_py().replace("'", "''"))
