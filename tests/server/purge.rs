//! What becomes of a dropped table's files.

use lakewarden_storage::Call;

use crate::lake::{Lake, data_files, files};

#[tokio::test(flavor = "multi_thread")]
async fn survivors_read_and_storage_ends_empty_in_every_order_of_drops() {
    let lake = Lake::start().await;
    let rows = [("src", "1,4"), ("clone", "1,2"), ("nested", "1,2,3")];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        lake.sql(
            "CREATE TABLE src AS SELECT 1 AS id; CREATE TABLE clone SHALLOW CLONE src; INSERT INTO clone VALUES (2);
             CREATE TABLE nested SHALLOW CLONE clone; INSERT INTO nested VALUES (3); INSERT INTO src VALUES (4)",
        )
        .await;
        let source = lake.location("src").await;
        for (step, dropped) in order.into_iter().enumerate() {
            lake.sql(&format!("DROP TABLE {}", rows[dropped].0)).await;
            lake.wait("8 days").await;
            for (name, ids) in order[step + 1..].iter().map(|survivor| rows[*survivor]) {
                lake.vacuum_now(name).await;
                assert_eq!(lake.ids(name).await, ids, "{order:?}");
            }
            if dropped == 0 && step < 2 {
                assert_eq!(data_files(&source).len(), 1, "only the file that clones need outlives the source");
            }
        }
        assert_eq!(files(&lake.path("data dir/storage")), Vec::<std::path::PathBuf>::new(), "{order:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drop_deletes_nothing_and_an_external_table_is_never_purged() {
    let lake = Lake::start().await;
    lake.sql(
        "CREATE SCHEMA s; CREATE TABLE s.m AS SELECT 1 AS id; CREATE TABLE s.e LOCATION '$DIR/e' AS SELECT 1 AS id",
    )
    .await;
    let (managed, external) = (lake.location("s.m").await, files(&lake.path("e")));
    lake.sql("DROP SCHEMA s CASCADE").await;
    lake.wait("167 hours").await;
    assert_eq!(lake.hooks.take(Call::Delete, ""), [""; 0]);
    lake.wait("2 hours").await;
    assert!(!managed.exists());
    assert_eq!(files(&lake.path("e")), external);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_waits_for_readers_cannot_be_undone_and_survives_a_failure() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS id").await;
    let root = lake.location("t").await;
    let (pause, reading) = (lake.hooks.pause(Call::Read, "part-"), lake.spawn("SELECT id FROM t"));
    let paused = pause.reached().await;
    lake.sql("DROP TABLE t").await;
    let dropped = lake.value("SHOW TABLES DROPPED").await;
    let id = dropped.strip_prefix("main default t ").unwrap().split(' ').next().unwrap();
    lake.sql(&format!("UNDROP TABLE WITH ID '{id}'; DROP TABLE t")).await;
    lake.wait("8 days").await;
    drop(paused);
    assert_eq!(reading.await.unwrap().unwrap(), ["1"]);

    lake.hooks.fail(Call::Delete, "");
    lake.wait("0 seconds").await;
    assert!(root.exists());
    assert_eq!(lake.refusal(&format!("UNDROP TABLE WITH ID '{id}'")).await, "TABLE_OR_VIEW_NOT_FOUND");
    lake.successor().await.wait("0 seconds").await;
    assert!(!root.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_create_leaves_neither_files_nor_a_claim() {
    let lake = Lake::start().await;
    for place in ["", "LOCATION '$DIR/t'"] {
        lake.hooks.fail(Call::Begin, "commit");
        assert_eq!(lake.refusal(&format!("CREATE TABLE t {place} AS SELECT 1 AS id")).await, "METASTORE_UNAVAILABLE");
    }
    assert_eq!(files(&lake.path("t")).len(), 1);
    lake.sql("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 2 AS id").await;
    lake.wait("0 seconds").await;
    assert_eq!((data_files(&lake.path("t")).len(), files(&lake.path("data dir/storage")).len()), (1, 0));
}
