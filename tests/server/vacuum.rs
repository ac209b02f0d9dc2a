//! What VACUUM deletes, and what it must not.

use serde_json::json;

use crate::lake::{Lake, NO_CHECK, actions, commit_file, data_files, files, write, write_commit};

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_file_ages_from_its_removal_and_a_dry_run_changes_nothing() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES (2)").await;
    let root = lake.location("t").await;
    lake.wait("365 days").await;
    lake.sql("OPTIMIZE t").await;
    lake.wait("167 hours").await;
    assert_eq!(lake.sql("VACUUM t DRY RUN").await.len(), 0);
    lake.wait("2 hours").await;
    assert_eq!(lake.sql("VACUUM t RETAIN 200 HOURS DRY RUN").await.len(), 0);

    let before = files(&root);
    assert_eq!(lake.sql("VACUUM t DRY RUN").await.len(), 2);
    assert_eq!((files(&root), lake.ids("t@v0").await), (before, "1".to_owned()));
    lake.sql("VACUUM t").await;
    assert_eq!((data_files(&root).len(), lake.ids("t").await), (1, "1,2".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn strays_go_by_age_but_hidden_files_nested_tables_and_linked_directories_stay() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t PARTITIONED BY (_p) LOCATION '$DIR/t' AS SELECT 1 AS id, 'a' AS _p").await;
    let root = lake.path("t");
    let strays = ["notes.txt", "_p=a/lost.parquet", "_change_data/old.parquet", "deep/er/file"];
    let kept = ["_SUCCESS", ".crc", "_tmp/x", "metadata/v1.json", "inner/_delta_log/0.json", "inner/rows.parquet"];
    strays.iter().chain(&kept).for_each(|name| write(&root.join(name), "x"));
    write(&lake.path("elsewhere/precious"), "x");
    std::os::unix::fs::symlink(lake.path("elsewhere"), root.join("link")).unwrap();

    // Another engine may be about to commit a new file.
    lake.vacuum_now("t").await;
    assert!(strays.iter().all(|name| root.join(name).exists()));
    lake.wait("2 hours").await;
    lake.vacuum_now("t").await;
    assert!(strays.iter().all(|name| !root.join(name).exists()));
    assert!(kept.iter().all(|name| root.join(name).exists()) && lake.path("elsewhere/precious").exists());
    assert_eq!(lake.ids("t").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_file_is_kept_however_the_log_spells_it() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t LOCATION '$DIR/my table' AS SELECT 1 AS id").await;
    let root = lake.path("my table");
    let (add, original) = (actions(&root, 0).pop().unwrap(), data_files(&root).remove(0));
    let base = root.to_str().unwrap().replace(' ', "%20");
    let spellings = [
        ("a b:c.parquet", "a%20b%3Ac.parquet".to_owned()),
        ("50%/x+y.parquet", "50%25/x+y.parquet".to_owned()),
        ("absolute.parquet", format!("{base}/absolute.parquet")),
        ("url.parquet", format!("file:{base}/url.parquet")),
        ("dots.parquet", "./x/../dots.parquet".to_owned()),
    ];
    let adds = spellings.iter().map(|(name, spelled)| {
        write(&root.join(name), std::fs::read(&original).unwrap());
        let mut add = add.clone();
        add["add"]["path"] = json!(spelled);
        add
    });
    write_commit(&root, 1, &adds.collect::<Vec<_>>());
    lake.wait("30 days").await;
    lake.sql("VACUUM t").await;
    assert_eq!(lake.ids("t").await, "1,1,1,1,1,1");

    // Other readers match a remove to its add by text.
    lake.sql("OPTIMIZE t").await;
    let removed: Vec<_> = actions(&root, 4).iter().map(|action| action["remove"]["path"].clone()).collect();
    assert!(spellings.iter().all(|(_, spelled)| removed.contains(&json!(spelled))));
    lake.vacuum_now("t").await;
    assert_eq!((data_files(&root).len(), lake.ids("t").await), (1, "1,1,1,1,1,1".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn files_stay_while_any_clone_needs_them_within_its_own_retention() {
    let lake = Lake::start().await;
    lake.sql(
        "CREATE TABLE src AS SELECT 1 AS id; CREATE TABLE a SHALLOW CLONE src; INSERT INTO src VALUES (2);
         CREATE TABLE b SHALLOW CLONE src; INSERT INTO src VALUES (3); CREATE OR REPLACE TABLE src (id INT)",
    )
    .await;
    let root = lake.location("src").await;
    lake.vacuum_now("src").await;
    assert_eq!((data_files(&root).len(), lake.ids("b").await), (2, "1,2".to_owned()));

    // The source's zero retention does not shorten the clone's week.
    lake.sql("CREATE OR REPLACE TABLE b (id INT); DROP TABLE a").await;
    lake.vacuum_now("src").await;
    assert_eq!(lake.ids("b@v0").await, "1,2");

    // Vacuuming a clone frees what it was the last to need, but not what a dropped sibling needs.
    lake.vacuum_now("b").await;
    lake.sql("UNDROP TABLE a").await;
    assert_eq!((data_files(&root).len(), lake.ids("a").await), (1, "1".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_neither_changes_its_source_nor_learns_of_its_other_files() {
    for (source, clone) in [("", ""), ("LOCATION '$DIR/src'", "LOCATION '$DIR/c'")] {
        let lake = Lake::start().await;
        lake.sql(&format!("CREATE TABLE src {source} AS SELECT 1 AS id; CREATE TABLE c SHALLOW CLONE src {clone}"))
            .await;
        let root = lake.location("src").await;
        write(&root.join("stray"), "x");
        let contents = || Vec::from_iter(files(&root).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)));
        let before = contents();
        lake.sql("INSERT INTO c VALUES (2); OPTIMIZE c").await;
        lake.wait("30 days").await;
        assert_eq!(lake.sql("VACUUM c DRY RUN").await.len(), 1);
        lake.sql("VACUUM c; DROP TABLE c").await;
        lake.wait("30 days").await;
        assert_eq!(contents(), before);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_external_clone_is_warned_of_and_outlives_registering_its_source_anew() {
    let lake = Lake::start().await;
    let script =
        "CREATE TABLE src LOCATION '$DIR/src' AS SELECT 1 AS id; CREATE TABLE c SHALLOW CLONE src LOCATION '$DIR/c'";
    assert!(
        lake.run_in(&mut Default::default(), script).await.unwrap().warnings[0].contains("another engine's VACUUM")
    );
    lake.sql("DROP TABLE src").await;
    lake.wait("30 days").await;
    lake.sql("CREATE TABLE again LOCATION '$DIR/src'; INSERT INTO again VALUES (2); REPLACE TABLE again (id INT)")
        .await;
    lake.vacuum_now("again").await;
    assert_eq!((data_files(&lake.path("src")).len(), lake.ids("c").await), (1, "1".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn any_doubt_about_a_log_stops_all_deletion() {
    let lake = Lake::start().await;
    lake.sql(
        "CREATE TABLE src LOCATION '$DIR/src' AS SELECT 1 AS id; CREATE TABLE c SHALLOW CLONE src LOCATION '$DIR/c';
         INSERT INTO src VALUES (2); CREATE OR REPLACE TABLE src (id INT)",
    )
    .await;
    let clone = lake.path("c");
    let unknown =
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["fromTheFuture"]}});
    let foreign = json!({"add": {"path": "/mnt/alias/x.parquet", "size": 1, "partitionValues": {}}});
    for (version, action, class) in [
        (1, json!("garbage"), "DELTA_INVALID_LOG"),
        (1, unknown, "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE"),
        (1, foreign, "FILE_OUTSIDE_TABLE"),
        (2, json!({"commitInfo": {}}), "DELTA_VERSIONS_NOT_CONTIGUOUS"),
    ] {
        write_commit(&clone, version, &[action]);
        let error = lake.try_sql(&format!("{NO_CHECK}; VACUUM src RETAIN 0 HOURS")).await.unwrap_err();
        assert_eq!((error.class, data_files(&lake.path("src")).len()), (class, 2), "{error}");
        assert!(error.message.contains("main.default.c"), "{error}");
        std::fs::remove_file(commit_file(&clone, version)).unwrap();
    }
    lake.vacuum_now("src").await;
    assert_eq!(data_files(&lake.path("src")).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn vacuuming_a_clone_ends_no_version_of_its_source() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE src AS SELECT 1 AS id; REPLACE TABLE src AS SELECT 2 AS id; CREATE TABLE c SHALLOW CLONE src; REPLACE TABLE c (id INT)").await;
    lake.wait("30 days").await;
    lake.sql("VACUUM c").await;
    assert_eq!([lake.ids("src@v0").await, lake.ids("src").await], ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_restored_from_a_backup_gets_its_full_retention_again() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t LOCATION '$DIR/t' AS SELECT 1 AS id").await;
    let backup: Vec<_> = files(&lake.path("t")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file)).collect();
    lake.sql("INSERT INTO t VALUES (2); OPTIMIZE t").await;
    lake.vacuum_now("t").await;
    std::fs::remove_dir_all(lake.path("t")).unwrap();
    backup.iter().for_each(|(bytes, file)| write(file, bytes));
    lake.sql("REPLACE TABLE t (id INT); VACUUM t; CREATE TABLE c SHALLOW CLONE t@v0 LOCATION '$DIR/c'").await;
    assert_eq!(lake.ids("c").await, "1");
}
