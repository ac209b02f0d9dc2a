"""Times OPTIMIZE beside Python deltalake's compaction, on TPC-H lineitem in many small files and in a few large ones.

Usage: benches/run compaction [--scale-factor 1] [--files 2000 24] [--repeats 3] [--directory DIR]
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

import deltalake
from deltalake import DeltaTable

from harness import delta, lineitem
from harness.client import Client, local_path
from harness.rows import Checksum, checksum
from harness.server import Server

TARGET_SIZE = 256 * 2**20
TABLE = "lineitem"


@dataclass(frozen=True)
class Measurement:
    compaction_seconds: float
    files: float
    megabytes: float
    lakewarden_scan_seconds: float
    deltalake_scan_seconds: float


LABELS = ["Compaction, s", "Files out", "Size out, MB", "Scan by Lakewarden, s", "Scan by deltalake, s"]

Compactor = Callable[[Client, Path], object]


def by_lakewarden(admin: Client, _location: Path) -> object:
    return admin.sql(f"OPTIMIZE {TABLE}")


def by_deltalake(_admin: Client, location: Path) -> object:
    return DeltaTable(location).optimize.compact(target_size=TARGET_SIZE)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(compact: Compactor, source: Path, expected: Checksum) -> Measurement:
    """Compacts a fresh copy of `source`, and checks its rows."""
    with tempfile.TemporaryDirectory(dir=source.parent) as directory:
        location = shutil.copytree(source, Path(directory) / TABLE)
        with Server(Path(directory)) as server:
            admin = server.admin()
            admin.register(TABLE, location)
            admin.sql(f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('delta.targetFileSize' = '{TARGET_SIZE}')")
            # Registering left the table's log in the server's memory. Now both sides must open it.
            server.stop()
            server.start()
            admin = server.admin()
            os.sync()
            compaction_seconds = seconds(lambda: compact(admin, location))
            os.sync()

            table = DeltaTable(location)
            if (found := checksum(delta.stream(table))) != expected:
                raise RuntimeError(f"{compact.__name__} changed the rows from {expected} to {found}.")
            sizes = [local_path(uri).stat().st_size for uri in table.file_uris()]
            # Like deltalake's, the server's scan is timed with the table already open.
            admin.detail(TABLE)
            return Measurement(
                compaction_seconds,
                files=len(sizes),
                megabytes=sum(sizes) / 1e6,
                lakewarden_scan_seconds=seconds(lambda: admin.sql(full_scan(TABLE, expected.columns))),
                deltalake_scan_seconds=seconds(lambda: delta.read(table, full_scan("t", expected.columns))),
            )


def full_scan(table: str, columns: tuple[str, ...]) -> str:
    """Decodes every column. The filter passes every row, but keeps statistics from answering the query."""
    return f"SELECT {', '.join(f'max({column})' for column in columns)} FROM {table} WHERE l_orderkey % 2 < 2"


def medians(measurements: list[Measurement]) -> list[float]:
    return [statistics.median(values) for values in zip(*map(astuple, measurements), strict=True)]


def compare(source: Path, expected: Checksum, repeats: int) -> None:
    ours, theirs = [], []
    # Taking turns spreads any drift in the machine's speed over both.
    for _ in range(repeats):
        ours.append(measure(by_lakewarden, source, expected))
        theirs.append(measure(by_deltalake, source, expected))
    print(f"{'Compacted by':<24}{'Lakewarden':>12}{'deltalake':>12}{'deltalake / Lakewarden':>25}")
    for label, our, their in zip(LABELS, medians(ours), medians(theirs), strict=True):
        print(f"{label:<24}{our:>12.4g}{their:>12.4g}{their / our:>25.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale-factor", type=float, default=1)
    parser.add_argument("--files", type=int, nargs="+", default=[2000, 24], help="how many files to compact from")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--directory", type=Path, help="where to put the tables; the temporary directory by default")
    options = parser.parse_args()

    rows = lineitem.generate(options.scale_factor)
    expected = checksum(rows)
    print(f"deltalake {deltalake.__version__}, {os.cpu_count()} cores, median of {options.repeats}")
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        sources = {files: Path(directory).resolve() / f"{files}-files" for files in options.files}
        for files, source in sources.items():
            lineitem.write_in_files(rows, source, files)
        del rows
        for files, source in sources.items():
            megabytes = sum(file.stat().st_size for file in delta.data_files(source)) / 1e6
            print(f"\nlineitem, {expected.rows:,} rows in {files:,} files of {megabytes:.1f} MB in all")
            compare(source, expected, options.repeats)


if __name__ == "__main__":
    main()
