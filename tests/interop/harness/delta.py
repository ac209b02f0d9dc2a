"""Delta tables as Python `deltalake` and the file system see them."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from harness.client import Client


def open_by_name(client: Client, table: str) -> DeltaTable:
    options = {"unity_workspace_url": client.url, "unity_access_token": client.token, "unity_allow_http_url": "true"}
    return DeltaTable(f"uc://{client.full_name(table)}", storage_options=options)


def stream(table: DeltaTable | Path, query: str = "SELECT * FROM t") -> pa.RecordBatchReader:
    """Reads through DataFusion, since the PyArrow reader refuses deletion vectors and column mapping."""
    opened = DeltaTable(table) if isinstance(table, Path) else table
    return pa.RecordBatchReader.from_stream(QueryBuilder().register("t", opened).execute(query))


def read(table: DeltaTable | Path, query: str = "SELECT * FROM t") -> pa.Table:
    return stream(table, query).read_all()


def data_files(location: Path) -> set[Path]:
    """The Parquet files on disk outside the log, live or not."""
    return {file for file in location.rglob("*.parquet") if "_delta_log" not in file.parts}
