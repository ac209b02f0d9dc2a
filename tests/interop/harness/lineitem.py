"""TPC-H's lineitem table, from `tpchgen-cli`, as Python `deltalake` writes it."""

import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake


def generate(scale_factor: float) -> pa.Table:
    with tempfile.TemporaryDirectory() as directory:
        options = ["--scale-factor", str(scale_factor), "--tables", "lineitem", "--field-ids", "false", "--quiet"]
        subprocess.run(["tpchgen-cli", "parquet", *options, "--output-dir", directory], check=True)
        rows = pq.read_table(Path(directory) / "lineitem.parquet")
    # A slice of a string view keeps all of its column's text, which would make each small write slow.
    fields = [field.with_type(pa.string()) if field.type == pa.string_view() else field for field in rows.schema]
    return rows.cast(pa.schema(fields))


def write_in_files(rows: pa.Table, location: Path, files: int) -> None:
    """Appends the rows in order, as one Snappy file per commit, the way a stream leaves them."""
    cuts = [len(rows) * index // files for index in range(files + 1)]
    first, *rest = (rows[start:end] for start, end in pairwise(cuts))
    write_deltalake(location, first)
    table = DeltaTable(location)
    for part in rest:
        write_deltalake(table, part, mode="append")
    if (written := len(table.file_uris())) != files:
        raise RuntimeError(f"deltalake wrote {len(rows)} rows as {written} files instead of {files}.")
