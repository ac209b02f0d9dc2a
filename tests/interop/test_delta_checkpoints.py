"""Python `deltalake` reads our checkpoints of writer-version-5 tables, with no commit left to fall back on."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from harness import corpus, delta
from harness.rows import assert_same_rows

ROWS = pa.table({"id": [1, 2, 3], "full name": ["Ana", "Bo", None], "region": ["north", None, "south"]})


def assert_checkpoint_alone_gives_the_table(admin, location):
    """Doubles the rows of `mapped` in one commit and compacts them in the next, which leaves tombstones too."""
    before = delta.read(location)
    assert len(before) > 0
    version = DeltaTable(location).version() + 3
    admin.sql(f"ALTER TABLE mapped SET TBLPROPERTIES ('delta.checkpointInterval' = '{version}')")
    admin.sql("INSERT INTO mapped SELECT * FROM mapped; OPTIMIZE mapped")

    log = location / "_delta_log"
    checkpoint = log / f"{version:020}.checkpoint.parquet"
    assert pq.read_table(checkpoint)["remove"].drop_null()
    for file in set(log.iterdir()) - {checkpoint, log / "_last_checkpoint"}:
        file.unlink()

    table = DeltaTable(location)
    assert table.version() == version
    assert (table.protocol().min_reader_version, table.protocol().min_writer_version) == (2, 5)
    assert table.metadata().configuration["delta.columnMapping.mode"] in ("name", "id")
    assert_same_rows(delta.read(table), pa.concat_tables([before, before]))


def test_checkpoint_of_a_table_that_we_created(admin, tmp_path):
    admin.sql(f"""
        CREATE TABLE mapped (id BIGINT, `full name` STRING, region STRING) PARTITIONED BY (region)
        LOCATION '{tmp_path}' TBLPROPERTIES ('delta.columnMapping.mode' = 'name');
        INSERT INTO mapped VALUES (1, 'Ana', 'north'), (2, 'Bo', NULL), (3, NULL, 'south')
    """)
    assert_same_rows(delta.read(tmp_path), ROWS)
    assert_checkpoint_alone_gives_the_table(admin, tmp_path)


def test_checkpoint_of_a_table_that_deltalake_wrote(admin, tmp_path):
    write_deltalake(tmp_path, ROWS, partition_by="region", configuration={"delta.columnMapping.mode": "name"})
    admin.register("mapped", tmp_path)
    assert_checkpoint_alone_gives_the_table(admin, tmp_path)


@corpus.required
@pytest.mark.parametrize("mode", ["name", "id"])
def test_checkpoint_of_a_table_that_spark_wrote(admin, mode, tmp_path):
    location = corpus.extract("golden", f"table-with-columnmapping-mode-{mode}", tmp_path) / "delta"
    admin.register("mapped", location)
    assert_checkpoint_alone_gives_the_table(admin, location)
