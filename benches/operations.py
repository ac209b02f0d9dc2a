"""Times each operation as a client sees it, on a small and a large input, beside Python deltalake where it has one.

Usage: benches/run operations [--scale-factor 1] [--files 100000] [--repeats 3] [--database-url URL]
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from harness import delta, iceberg, lineitem
from harness.client import UNITY, Client
from harness.server import Server

Work = Callable[[], object]

PRICING_SUMMARY = """
    SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice * (1 - l_discount)), avg(l_tax), count(*)
    FROM {} WHERE l_shipdate <= DATE '1998-09-02' GROUP BY l_returnflag, l_linestatus"""


def median_ms(work: Work, repeats: int, prepare: Work) -> float:
    times = []
    for _ in range(repeats):
        prepare()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


class Bench:
    def __init__(self, server: Server, repeats: int) -> None:
        self.server = server
        self.repeats = repeats

    @property
    def admin(self) -> Client:
        return self.server.admin()

    def time(self, label: str, ours: Work | str, peer: Work | None = None, prepare: Work = lambda: None) -> None:
        work = (lambda: self.admin.sql(ours)) if isinstance(ours, str) else ours
        theirs = f"{median_ms(peer, self.repeats, prepare):,.1f}" if peer else ""
        print(f"{label:<60}{median_ms(work, self.repeats, prepare):>12,.1f}{theirs:>12}", flush=True)

    def create(self, label: str, definition: str) -> None:
        self.time(label, f"CREATE TABLE made {definition}", prepare=lambda: self.admin.sql("DROP TABLE IF EXISTS made"))

    def restart(self) -> None:
        self.server.stop()
        self.server.start()


def small_requests(bench: Bench) -> None:
    admin, rows = bench.admin, pa.table({"id": [1]})
    admin.sql("CREATE TABLE small AS SELECT 1 AS id")
    table = iceberg.connect(admin).create_table("default.ice", rows.schema)
    bench.time("PyIceberg append of one row", lambda: table.append(rows))
    for label, path in [
        ("Unity Catalog: get a table", "/tables/main.default.small"),
        ("Delta API: load a table", "/delta/v1/catalogs/main/schemas/default/tables/small"),
        ("Iceberg REST: load a table", "/iceberg/v1/main/namespaces/default/tables/ice"),
    ]:
        bench.time(label, partial(admin.call, "GET", UNITY + path))
    bench.time("SELECT from a table of one row", "SELECT id FROM small")
    bench.time("INSERT of one row", "INSERT INTO small VALUES (2)")
    bench.create("CREATE TABLE", "(id INT)")
    bench.time("DROP and UNDROP", "DROP TABLE small; UNDROP TABLE small")


def large_statements(bench: Bench) -> None:
    bench.admin.sql("CREATE TABLE listed (id INT, name STRING, day DATE)")
    values = ", ".join(f"({row}, 'name {row}', DATE '2020-01-01')" for row in range(10_000))
    bench.time("INSERT of 10,000 rows of VALUES", f"INSERT INTO listed VALUES {values}")
    columns = ", ".join(f"value AS c{column}" for column in range(1000))
    bench.create("CREATE TABLE AS with 1,000 columns", f"AS SELECT {columns} FROM range(100)")
    query = "SELECT value AS id, value % 1000 AS p FROM range(1000000)"
    bench.create("CREATE TABLE AS with 1,000 partitions", f"PARTITIONED BY (p) AS {query}")


def many_rows(bench: Bench, location: Path, scale_factor: float) -> None:
    lineitem.write_in_files(lineitem.generate(scale_factor), location, 24)
    bench.admin.register("lineitem", location)
    table, summary = DeltaTable(location), PRICING_SUMMARY.format("t")
    bench.time("lineitem: pricing summary", PRICING_SUMMARY.format("lineitem"), lambda: delta.read(table, summary))
    point = "SELECT * FROM {} WHERE l_orderkey = 7"
    bench.time("lineitem: one order", point.format("lineitem"), lambda: delta.read(table, point.format("t")))
    bench.time("lineitem: a million rows to the client", "SELECT * FROM lineitem LIMIT 1000000")
    bench.create("lineitem: CREATE TABLE AS", "AS SELECT * FROM lineitem")
    bench.create("lineitem: DEEP CLONE", "DEEP CLONE lineitem")


def write_log(location: Path, files: int, removed: int) -> None:
    """A checkpointed table of `files` files. Only the first has rows; the others' statistics keep them from scans."""
    shutil.rmtree(location, ignore_errors=True)
    write_deltalake(location, pa.table({"id": [0]}))
    adds, removes = [], []
    for number in range(1, files):
        (location / f"{number}.parquet").touch()
        bounds = {"id": number}
        stats = json.dumps({"numRecords": 1, "minValues": bounds, "maxValues": bounds, "nullCount": {"id": 0}})
        entry = {"path": f"{number}.parquet", "partitionValues": {}, "size": 1, "dataChange": True}
        adds.append({"add": {**entry, "modificationTime": 0, "stats": stats}})
        removes.append({"remove": {**entry, "deletionTimestamp": int(time.time() * 1000) - 60_000}})
    for version, actions in enumerate([adds, removes[:removed] or [{"commitInfo": {}}]], start=1):
        (location / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))
    DeltaTable(location).create_checkpoint()
    os.sync()


def many_files(bench: Bench, location: Path, files: int) -> None:
    write_log(location, files, removed=0)
    bench.admin.register("wide", location)
    label = f"{files:,} files"
    bench.time(f"{label}: first open", "DESCRIBE DETAIL wide", lambda: DeltaTable(location).file_uris(), bench.restart)
    bench.time(f"{label}: SELECT from one", "SELECT * FROM wide WHERE id = 0")
    bench.time(f"{label}: INSERT of one row", "INSERT INTO wide VALUES (-1)")
    bench.time(f"{label}: SHALLOW CLONE", lambda: shallow_clone(bench.admin, "wide", location.parent))


def shallow_clone(admin: Client, table: str, directory: Path) -> None:
    name = f"clone_{time.monotonic_ns()}"
    admin.sql(f"CREATE TABLE {name} SHALLOW CLONE {table} LOCATION '{directory / name}'")


def vacuum(bench: Bench, location: Path, files: int) -> None:
    removed = files * 3 // 4
    write_log(location, files, removed)
    bench.admin.register("stale", location)
    bench.time(
        f"VACUUM {removed:,} of {files:,} files",
        lambda: bench.admin.vacuum_now("stale"),
        lambda: DeltaTable(location).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True),
        lambda: write_log(location, files, removed),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale-factor", type=float, default=1)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--database-url", help="an empty PostgreSQL database, instead of SQLite")
    options = parser.parse_args()

    arguments = ["--database-url", options.database_url] if options.database_url else []
    with tempfile.TemporaryDirectory() as name, Server(directory := Path(name).resolve(), *arguments) as server:
        print(f"{'Median time, ms':<60}{'Lakewarden':>12}{'deltalake':>12}")
        small_requests(Bench(server, 10 * options.repeats))
        bench = Bench(server, options.repeats)
        large_statements(bench)
        many_rows(bench, directory / "lineitem", options.scale_factor)
        many_files(bench, directory / "wide", options.files)
        vacuum(bench, directory / "stale", options.files * 2 // 5)


if __name__ == "__main__":
    main()
