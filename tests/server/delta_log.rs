//! Our logs and checkpoints as the Delta kernel reads them, and other writers' logs as we do.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Schema;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel_default_engine::DefaultEngineBuilder;
use lakewarden_engine::Output;
use object_store::local::LocalFileSystem;
use serde_json::json;

use crate::lake::{Lake, actions, commit_file, data_files, texts, write, write_commit};

/// The rows, sorted, followed by the version of the application `stream` and the domain `mine`.
async fn kernel_view(root: &Path, catalog_version: Option<u64>) -> Vec<String> {
    let url = url::Url::from_directory_path(root).unwrap();
    let read = move || {
        let engine = Arc::new(DefaultEngineBuilder::new(Arc::new(LocalFileSystem::new())).build());
        let mut builder = Snapshot::builder_for(url);
        if let Some(version) = catalog_version {
            builder = builder.with_max_catalog_version(version);
        }
        let snapshot = builder.build(engine.as_ref()).unwrap();
        let marker = snapshot.get_app_id_version("stream", engine.as_ref()).unwrap();
        let domain = snapshot.get_domain_metadata("mine", engine.as_ref()).unwrap();
        let scan = snapshot.scan_builder().build().unwrap();
        let batch = |data| ArrowEngineData::try_from_engine_data(data).unwrap().record_batch().clone();
        let batches = scan.execute(engine).unwrap().map(|data| batch(data.unwrap())).collect();
        let output = Output { schema: Arc::new(Schema::empty()), batches, warnings: vec![] };
        let mut rows: Vec<_> = texts(&output).iter().map(|row| row.join(" ")).collect();
        rows.sort();
        rows.into_iter().chain(marker.map(|version| version.to_string())).chain(domain).collect()
    };
    tokio::task::spawn_blocking(read).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_kernel_reads_managed_tables_and_their_clones_at_every_version() {
    let lake = Lake::start().await;
    let properties = "delta.checkpointInterval = 2, delta.columnMapping.mode = 'name'";
    lake.sql(&format!(
        "CREATE TABLE t (id INT, s STRUCT<a: TIMESTAMP_NTZ>, p STRING) PARTITIONED BY (p) TBLPROPERTIES ({properties})"
    ))
    .await;
    let statements = [
        "INSERT INTO t VALUES (1, struct('2020-01-01 01:02:03'), 'a b:%'), (2, NULL, NULL)",
        "INSERT INTO t VALUES (3, NULL, 'a b:%')",
        "OPTIMIZE t",
        "ALTER TABLE t SET TBLPROPERTIES (delta.feature.v2Checkpoint = 'supported')",
        "CREATE TABLE c SHALLOW CLONE t; REPLACE TABLE t AS SELECT 'x' AS other",
        "CREATE OR REPLACE TABLE t CLONE c",
    ];
    for (statement, version) in statements.into_iter().zip(1..) {
        lake.sql(statement).await;
        assert_eq!(
            kernel_view(&lake.location("t").await, Some(version)).await,
            lake.sql("SELECT * FROM t ORDER BY 1").await,
            "{statement}"
        );
    }
    assert_eq!(
        kernel_view(&lake.location("c").await, Some(0)).await,
        ["1 {\"a\":\"2020-01-01T01:02:03\"} a b:%", "2 NULL NULL", "3 NULL a b:%"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_keeps_every_kind_of_action() {
    let lake = Lake::start().await;
    let properties =
        "delta.checkpointInterval = 3, delta.enableDeletionVectors = true, delta.feature.domainMetadata = 'supported'";
    lake.sql(&format!(
        "CREATE TABLE t LOCATION '$DIR/t' TBLPROPERTIES ({properties}) AS SELECT value AS id FROM range(3, 33)"
    ))
    .await;
    let root = lake.path("t");
    let mut add = actions(&root, 0).pop().unwrap();
    let remove = json!({"remove": {"path": add["add"]["path"], "dataChange": true}});
    // Positions 3, 4, 7, 11, 18 and 29.
    add["add"]["deletionVector"] = json!({"storageType": "i", "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L", "sizeInBytes": 44, "cardinality": 6});
    let marker = json!({"txn": {"appId": "stream", "version": 41}});
    let domain = json!({"domainMetadata": {"domain": "mine", "configuration": "settings", "removed": false}});
    write(&root.join("old.parquet"), "x");
    let tombstone = json!({"remove": {"path": "old.parquet", "deletionTimestamp": lake.catalog.clock().now_ms() + 9_000_000, "dataChange": true}});
    write_commit(&root, 1, &[remove, add, marker, domain, tombstone]);
    lake.sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").await;

    let (replayed, ids) = (kernel_view(&root, None).await, lake.ids("t").await);
    assert_eq!((replayed.len(), &replayed[26..]), (28, &["41".to_owned(), "settings".to_owned()][..]));
    assert_eq!(ids, "1,2,3,4,5,8,9,11,12,13,15,16,17,18,19,20,22,23,24,25,26,27,28,29,30,31");
    (0..3).for_each(|version| std::fs::remove_file(commit_file(&root, version)).unwrap());
    let lake = lake.successor().await;
    assert_eq!((kernel_view(&root, None).await, lake.ids("t").await), (replayed.clone(), ids.clone()));
    assert_eq!(lake.refusal("SELECT * FROM t@v2").await, "DELTA_VERSION_NOT_FOUND");
    lake.wait("2 hours").await;
    lake.vacuum_now("t").await;
    assert!(root.join("old.parquet").exists(), "its tombstone is only in the checkpoint");

    // A stream can resume on a deep clone only.
    lake.sql(
        "CREATE TABLE deep CLONE t LOCATION '$DIR/deep'; CREATE TABLE shallow SHALLOW CLONE t LOCATION '$DIR/shallow'",
    )
    .await;
    assert_eq!(kernel_view(&lake.path("deep"), None).await, replayed);
    assert_eq!(kernel_view(&lake.path("shallow"), None).await, [&replayed[..26], &replayed[27..]].concat());
    lake.sql("OPTIMIZE t").await;
    assert_eq!((kernel_view(&root, None).await, lake.ids("t").await), (replayed, ids));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_cannot_be_kept_refuses_the_write_by_name() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id; INSERT INTO t VALUES (2)").await;
    let root = lake.path("t");
    let writer = |feature: &str| json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature]}});
    let mut constrained = actions(&root, 0).remove(2);
    constrained["metaData"]["configuration"]["delta.constraints.small"] = json!("id < 3");
    for (action, feature, refused) in [
        (constrained, "checkConstraints", &["INSERT INTO t VALUES (3)"][..]),
        (writer("rowTracking"), "rowTracking", &["INSERT INTO t VALUES (3)", "OPTIMIZE t", "CREATE TABLE c CLONE t"]),
        (
            writer("novel"),
            "novel",
            &["VACUUM t DRY RUN", "ALTER TABLE t SET TBLPROPERTIES (a = 1)", "REPLACE TABLE t (a INT)"],
        ),
    ] {
        write_commit(&root, 2, &[action]);
        for statement in refused {
            let error = lake.try_sql(statement).await.unwrap_err();
            assert!(
                error.class == "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE" && error.message.contains(feature),
                "{error}"
            );
        }
        assert_eq!((lake.ids("t").await, data_files(&root).len()), ("1,2".to_owned(), 2));
    }
    write_commit(
        &root,
        2,
        &[json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["novel"]}})],
    );
    assert_eq!(lake.refusal("SELECT * FROM t").await, "DELTA_UNSUPPORTED_FEATURES_FOR_READ");
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_fails_the_statement_with_its_cause_and_commits_nothing() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id; INSERT INTO t VALUES (2)").await;
    let root = lake.path("t");
    for text in ["", "{\"add\":", "{\"add\":{\"path\":\"x\"}}"] {
        write(&commit_file(&root, 2), text);
        assert_eq!(lake.refusal("INSERT INTO t VALUES (3)").await, "DELTA_INVALID_LOG", "{text}");
    }
    write_commit(&root, 2, &[json!({"add": {"path": "x", "size": u64::MAX}})]);
    assert_eq!(lake.refusal("DESCRIBE DETAIL t").await, "INVALID_FILE_ENTRY");
    let mut miscounted = actions(&root, 1).pop().unwrap();
    miscounted["add"]["stats"] = json!("{\"numRecords\":2}");
    write_commit(&root, 2, &[miscounted]);
    assert_eq!(lake.refusal("OPTIMIZE t").await, "DELTA_NUM_RECORDS_MISMATCH");

    let name = actions(&root, 0).pop().unwrap()["add"]["path"].as_str().unwrap().to_owned();
    write(&root.join(&name), "not Parquet");
    for statement in ["SELECT id FROM t", "OPTIMIZE t", "CREATE TABLE c CLONE t"] {
        assert!(lake.try_sql(statement).await.unwrap_err().message.contains(&name), "{statement}");
    }
    assert!(!commit_file(&root, 3).exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_rewritten_in_place_is_read_afresh() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id; REPLACE TABLE t AS SELECT 2 AS id").await;
    lake.vacuum_now("t").await;
    lake.sql("CREATE TABLE other LOCATION '$DIR/other' AS SELECT 5 AS id").await;
    lake.sql(&"INSERT INTO other VALUES (6);".repeat(3)).await;
    std::fs::remove_dir_all(lake.path("t")).unwrap();
    std::fs::rename(lake.path("other"), lake.path("t")).unwrap();
    assert_eq!([lake.ids("t").await, lake.ids("t@v0").await], ["5,6,6,6", "5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_writers_change_of_schema_shows_at_once_and_its_partition_values_match_in_any_case() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t PARTITIONED BY (part) LOCATION '$DIR/t' AS SELECT 1 AS id, 'a' AS part").await;
    let mut metadata = actions(&lake.path("t"), 0).remove(2);
    metadata["metaData"]["schemaString"] =
        json!(metadata["metaData"]["schemaString"].as_str().unwrap().replace("part", "Part"));
    write_commit(&lake.path("t"), 1, &[metadata]);
    assert_eq!(lake.get("/api/2.1/unity-catalog/tables/main.default.t").await.1["columns"][1]["name"], "Part");
    assert_eq!(lake.value("SELECT * FROM t WHERE part = 'a'").await, "1 a");
}
