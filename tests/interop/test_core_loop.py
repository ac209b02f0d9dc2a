"""One table's life, from registration through compaction, cloning and vacuum to recovery, on both metastores."""

import os
import shutil
import signal
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyiceberg.exceptions import ForbiddenError

from harness import delta, iceberg, lineitem
from harness.client import UNITY, StatementError, local_path
from harness.postgres import fresh_database
from harness.rows import Checksum, assert_same_rows, checksum
from harness.server import Server

SMALL_FILES = 2000
PRICING_SUMMARY = """
    SELECT l_returnflag, l_linestatus, sum(l_quantity) AS quantity, sum(l_extendedprice) AS price,
           sum(l_extendedprice * l_discount) AS discount, max(l_receiptdate) AS last_receipt,
           min(l_comment) AS first_comment, count(DISTINCT l_orderkey) AS orders, count(*) AS items
    FROM {} WHERE l_shipdate <= DATE '1998-09-02' GROUP BY l_returnflag, l_linestatus
"""
REGIONS = pa.table({"id": [0, 1, 2], "name": ["AFRICA", "AMERICA", None]})


@dataclass(frozen=True)
class Input:
    location: Path
    checksum: Checksum


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    rows = lineitem.generate(float(os.environ.get("LAKEWARDEN_TEST_SCALE_FACTOR", "0.01")))
    location = tmp_path_factory.mktemp("lineitem")
    lineitem.write_in_files(rows, location, SMALL_FILES)
    return Input(location, checksum(rows))


@pytest.fixture(params=["sqlite", "postgres"])
def metastore_flags(request):
    if request.param == "sqlite":
        yield []
    elif url := os.environ.get("LAKEWARDEN_TEST_DATABASE_URL"):
        with fresh_database(url) as database:
            yield ["--database-url", database]
    else:
        pytest.skip("LAKEWARDEN_TEST_DATABASE_URL is not set")


def test_a_table_is_governed_compacted_cloned_vacuumed_and_recovered(metastore_flags, small_files, tmp_path):
    location = shutil.copytree(small_files.location, tmp_path / "lineitem")
    with Server(tmp_path, *metastore_flags) as server:
        assert (server.data_directory / "metastore.db").exists() == (not metastore_flags)
        loop = CoreLoop(server, location, small_files.checksum)
        loop.register_and_aggregate()
        loop.grant_and_revoke()
        loop.compact()
        loop.clone()
        loop.replace_and_vacuum_the_source()
        loop.drop_and_undrop()
        loop.kill_and_restart()


class CoreLoop:
    """The steps, in order. `lineitem` is external, `source` its deep clone, and `sandbox` a shallow clone of that."""

    def __init__(self, server, location, all_rows):
        self.server, self.location, self.all_rows = server, location, all_rows
        self.admin, self.ana = server.admin(), server.new_user("ana")

    def register_and_aggregate(self):
        assert len(delta.data_files(self.location)) == SMALL_FILES
        self.admin.register("lineitem", self.location)
        assert self.admin.call("GET", f"{UNITY}/tables/main.default.lineitem")["table_type"] == "EXTERNAL"
        assert self.admin.detail("lineitem")["numFiles"] == SMALL_FILES
        expected = duckdb.sql(PRICING_SUMMARY.format(f"'{self.location}/*.parquet'")).to_arrow_table()
        assert len(expected) > 1
        assert_same_rows(self.admin.sql(PRICING_SUMMARY.format("lineitem")), expected)

    def grant_and_revoke(self):
        table = iceberg.connect(self.admin).create_table("default.regions", REGIONS.schema)
        table.append(REGIONS)
        assert_same_rows(table.scan().to_arrow(), REGIONS)

        self.admin.sql("GRANT USE CATALOG ON CATALOG main TO ana; GRANT USE SCHEMA ON SCHEMA default TO ana")
        self.assert_ana_is_refused()
        self.admin.sql("GRANT SELECT ON TABLE lineitem TO ana; GRANT SELECT ON TABLE regions TO ana")
        self.assert_ana_reads()
        self.admin.sql("REVOKE SELECT ON TABLE lineitem FROM ana; REVOKE SELECT ON TABLE regions FROM ana")
        self.assert_ana_is_refused()

    def compact(self):
        metrics = self.admin.one("OPTIMIZE lineitem")["metrics"]
        assert (metrics["numFilesRemoved"], metrics["numFilesAdded"]) == (SMALL_FILES, 1)
        compacted = DeltaTable(self.location)
        assert len(compacted.file_uris()) == 1
        assert checksum(delta.stream(compacted)) == self.all_rows
        assert checksum(self.admin.read("lineitem")) == self.all_rows

    def clone(self):
        self.admin.sql("CREATE TABLE source DEEP CLONE lineitem")
        assert self.admin.call("GET", f"{UNITY}/tables/main.default.source")["table_type"] == "MANAGED"
        assert checksum(delta.stream(delta.open_by_name(self.admin, "source"))) == self.all_rows
        self.admin.sql("CREATE TABLE sandbox SHALLOW CLONE source")
        assert delta.data_files(self.admin.location("sandbox")) == set()
        assert checksum(self.admin.read("sandbox")) == self.all_rows

    def replace_and_vacuum_the_source(self):
        root = self.admin.location("source")
        cloned = delta.data_files(root)
        self.admin.sql("INSERT INTO source SELECT * FROM lineitem WHERE l_linenumber = 7")
        added = delta.data_files(root) - cloned
        self.admin.sql("CREATE OR REPLACE TABLE source AS SELECT * FROM lineitem WHERE l_linenumber = 6")
        replacing = delta.data_files(root) - cloned - added
        assert all([cloned, added, replacing])

        self.admin.vacuum_now("source")
        assert delta.data_files(root) == cloned | replacing
        assert checksum(self.admin.read("sandbox")) == self.all_rows
        self.source_rows = checksum(delta.stream(self.location, "SELECT * FROM t WHERE l_linenumber = 6"))
        assert 0 < self.source_rows.rows < self.all_rows.rows
        assert checksum(self.admin.read("source")) == self.source_rows

    def drop_and_undrop(self):
        self.admin.sql("GRANT SELECT ON TABLE source TO ana")
        self.before_drop = self.state_of_source()
        assert "ana" in [grant["Principal"] for grant in self.before_drop["grants"]]

        self.admin.sql("DROP TABLE source")
        with pytest.raises(StatementError, match="TABLE_OR_VIEW_NOT_FOUND"):
            self.admin.read("source")
        assert self.admin.column("SHOW TABLES DROPPED", "tableId") == [self.before_drop["id"]]
        assert checksum(self.admin.read("sandbox")) == self.all_rows

        self.admin.sql("UNDROP TABLE source")
        self.assert_source_is_back()

    def kill_and_restart(self):
        assert self.server.stop(signal.SIGKILL) == -signal.SIGKILL
        self.server.start()
        self.admin, self.ana = (replace(client, url=self.server.url) for client in (self.admin, self.ana))

        assert self.admin.column("SHOW TABLES", "tableName") == ["lineitem", "regions", "sandbox", "source"]
        self.assert_source_is_back()
        self.assert_ana_is_refused()
        assert self.admin.detail("lineitem")["numFiles"] == 1
        assert checksum(self.admin.read("lineitem")) == self.all_rows
        assert_same_rows(iceberg.connect(self.admin).load_table("default.regions").scan().to_arrow(), REGIONS)
        # The clone's claim on the source's files must have survived too.
        self.admin.vacuum_now("source")
        assert checksum(self.admin.read("sandbox")) == self.all_rows

    def state_of_source(self):
        return {
            "id": self.table_id("source"),
            "grants": self.admin.sql("SHOW GRANTS ON TABLE source").to_pylist(),
            "history": self.admin.sql("DESCRIBE HISTORY source").to_pylist(),
        }

    def table_id(self, table):
        return self.admin.call("GET", f"{UNITY}/tables/main.default.{table}")["table_id"]

    def ask_for_credentials(self):
        request = {"table_id": self.table_id("lineitem"), "operation": "READ"}
        return self.ana.request("POST", f"{UNITY}/temporary-table-credentials", request)

    def assert_source_is_back(self):
        assert self.state_of_source() == self.before_drop
        assert self.admin.column("SHOW TABLES DROPPED", "tableId") == []
        assert checksum(self.ana.read("source")) == self.source_rows
        assert checksum(delta.stream(delta.open_by_name(self.ana, "source"))) == self.source_rows

    def assert_ana_reads(self):
        assert checksum(self.ana.read("lineitem")) == self.all_rows
        info = self.ana.call("GET", f"{UNITY}/tables/main.default.lineitem")
        assert local_path(info["storage_location"]) == self.location
        assert local_path(self.ask_for_credentials().json()["url"]) == self.location
        assert checksum(delta.stream(delta.open_by_name(self.ana, "lineitem"))) == self.all_rows
        assert_same_rows(iceberg.connect(self.ana).load_table("default.regions").scan().to_arrow(), REGIONS)
        assert_same_rows(self.ana.read("regions"), REGIONS)

    def assert_ana_is_refused(self):
        for table in ["lineitem", "regions"]:
            with pytest.raises(StatementError, match="INSUFFICIENT_PERMISSIONS"):
                self.ana.read(table)
        for response in [self.ana.request("GET", f"{UNITY}/tables/main.default.lineitem"), self.ask_for_credentials()]:
            assert (response.status_code, response.json()["error_code"]) == (403, "PERMISSION_DENIED")
        with pytest.raises(Exception, match="INSUFFICIENT_PERMISSIONS"):
            delta.open_by_name(self.ana, "lineitem")
        catalog = iceberg.connect(self.ana)
        with pytest.raises(ForbiddenError):
            catalog.load_table("default.regions")
