//! VACUUM at zero retention, interleaved with writers, readers and clones.

use lakewarden_storage::Call;

use crate::lake::{Lake, NO_CHECK, data_files};

/// The points at which a VACUUM can be overtaken.
const VACUUM_STEPS: [(Call, &str); 4] =
    [(Call::Begin, "plan vacuum"), (Call::Begin, "open vacuum"), (Call::Begin, "condemn"), (Call::Delete, "")];

fn vacuum(table: &str) -> String {
    format!("{NO_CHECK}; VACUUM {table} RETAIN 0 HOURS")
}

/// A table whose version 0 has the id 1, in a file that only time travel needs.
async fn replaced_table(lake: &Lake, name: &str, is_external: bool) {
    let place = if is_external { format!("LOCATION '$DIR/{name}'") } else { String::new() };
    lake.sql(&format!("CREATE TABLE {name} {place} AS SELECT 1 AS id; REPLACE TABLE {name} AS SELECT 2 AS id")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_overtakes_a_vacuum_is_whole_or_refused() {
    let lake = Lake::start().await;
    for (step, (call, subject)) in VACUUM_STEPS.into_iter().enumerate() {
        for is_external in [false, true] {
            let name = format!("t{step}{is_external}");
            replaced_table(&lake, &name, is_external).await;
            let (pause, vacuuming) = (lake.hooks.pause(call, subject), lake.spawn(&vacuum(&name)));
            let paused = pause.reached().await;
            let place = if is_external { format!("LOCATION '$DIR/c{name}'") } else { String::new() };
            let cloned = lake.try_sql(&format!("CREATE TABLE c{name} SHALLOW CLONE {name}@v0 {place}")).await;
            drop(paused);
            vacuuming.await.unwrap().unwrap();
            // Until the run has opened, the version can still be pinned.
            match cloned {
                Ok(_) => assert_eq!((step < 2, lake.ids(&format!("c{name}")).await), (true, "1".to_owned())),
                Err(error) => assert!(step >= 2 && error.class.ends_with("FILE_RETENTION_DURATION"), "{error}"),
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_has_pinned_its_version_survives_wherever_it_commits() {
    let lake = Lake::start().await;
    for (step, (call, subject)) in VACUUM_STEPS.into_iter().enumerate() {
        let name = format!("t{step}");
        lake.sql(&format!("CREATE TABLE {name} AS SELECT 0 AS id; REPLACE TABLE {name} AS SELECT 1 AS id")).await;
        let pause = lake.hooks.pause(Call::Begin, "commit");
        let cloning = lake.spawn(&format!("CREATE TABLE c{name} SHALLOW CLONE {name}"));
        let clone_paused = pause.reached().await;
        lake.sql(&format!("REPLACE TABLE {name} AS SELECT 2 AS id")).await;

        let (pause, vacuuming) = (lake.hooks.pause(call, subject), lake.spawn(&vacuum(&name)));
        let vacuum_paused = pause.reached().await;
        drop(clone_paused);
        cloning.await.unwrap().unwrap();
        drop(vacuum_paused);
        vacuuming.await.unwrap().unwrap();
        assert_eq!(lake.ids(&format!("c{name}")).await, "1");
        assert_eq!(data_files(&lake.location(&name).await).len(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_writer_or_reader_keeps_its_files() {
    let lake = Lake::start().await;
    for (name, is_external) in [("managed", false), ("external", true)] {
        replaced_table(&lake, name, is_external).await;
        let (pause, reading) =
            (lake.hooks.pause(Call::Read, "part-"), lake.spawn(&format!("SELECT id FROM {name}@v0")));
        let reader = pause.reached().await;
        let (pause, writing) =
            (lake.hooks.pause(Call::Begin, "commit"), lake.spawn(&format!("INSERT INTO {name} VALUES (3)")));
        let writer = pause.reached().await;
        lake.wait("2 hours").await;
        lake.vacuum_now(name).await;
        drop((reader, writer));
        assert_eq!(reading.await.unwrap().unwrap(), ["1"]);
        writing.await.unwrap().unwrap();
        assert_eq!(lake.ids(name).await, "2,3");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_between_marking_and_condemning_rescues_its_files() {
    let lake = Lake::start().await;
    for (name, is_external) in [("managed", false), ("external", true)] {
        replaced_table(&lake, name, is_external).await;
        let root = lake.location(name).await;
        // With the clock ahead, the new file looks like an old orphan.
        lake.wait("2 hours").await;
        let pause = lake.hooks.pause(Call::Begin, "held roots");
        let vacuuming = lake.spawn(&vacuum(name));
        let (opening, pause) = (pause.reached().await, lake.hooks.pause(Call::Begin, "held roots"));
        drop(opening);
        let marked = pause.reached().await;
        lake.sql(&format!("INSERT INTO {name} VALUES (3)")).await;
        lake.wait("0 seconds").await;
        drop(marked);
        vacuuming.await.unwrap().unwrap();
        assert_eq!((lake.ids(name).await, data_files(&root).len()), ("2,3".to_owned(), 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_writer_or_clone_that_slept_through_its_lease_is_refused() {
    for statement in ["INSERT INTO t VALUES (3)", "CREATE OR REPLACE TABLE other SHALLOW CLONE t@v0"] {
        let lake = Lake::start().await;
        replaced_table(&lake, "t", false).await;
        replaced_table(&lake, "other", false).await;
        let (pause, sleeper) = (lake.hooks.pause(Call::Begin, "commit"), lake.spawn(statement));
        let asleep = pause.reached().await;
        let successor = lake.successor().await;
        successor.vacuum_now("t").await;
        assert_eq!(data_files(&successor.location("t").await).len(), 1);
        drop(asleep);
        assert_eq!(sleeper.await.unwrap().unwrap_err().class, "LEASE_EXPIRED");
        assert_eq!([successor.ids("t").await, successor.ids("other").await], ["2", "2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_commit_may_name_a_condemned_file() {
    let lake = Lake::start().await;
    replaced_table(&lake, "t", true).await;
    let root = lake.path("t");
    let (pause, vacuuming) = (lake.hooks.pause(Call::Delete, ""), lake.spawn(&vacuum("t")));
    let condemned = pause.reached().await;
    // A writer by path, which passes no barrier, brings the file back.
    crate::lake::write_commit(&root, 3, &[crate::lake::actions(&root, 0).pop().unwrap()]);
    assert_eq!(lake.refusal("CREATE TABLE c SHALLOW CLONE t LOCATION '$DIR/c'").await, "CONCURRENT_VACUUM");
    drop(condemned);
    vacuuming.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_vacuums_only_the_later_condemns_and_a_failed_sweep_is_finished_by_the_next() {
    let lake = Lake::start().await;
    replaced_table(&lake, "t", false).await;
    let (pause, first) = (lake.hooks.pause(Call::Begin, "condemn"), lake.spawn(&vacuum("t")));
    let paused = pause.reached().await;
    lake.hooks.fail(Call::Delete, "");
    assert_eq!(lake.refusal(&vacuum("t")).await, "STORAGE_ERROR");
    drop(paused);
    assert_eq!(first.await.unwrap().unwrap_err().class, "CONCURRENT_VACUUM");
    assert_eq!(data_files(&lake.location("t").await).len(), 2);
    lake.vacuum_now("t").await;
    assert_eq!((data_files(&lake.location("t").await).len(), lake.ids("t").await), (1, "2".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clone_that_is_purged_during_a_vacuum_does_not_fail_it() {
    let lake = Lake::start().await;
    replaced_table(&lake, "t", false).await;
    lake.sql("CREATE TABLE c SHALLOW CLONE t@v0; DROP TABLE c").await;
    let (pause, vacuuming) = (lake.hooks.pause(Call::Committed, "open vacuum"), lake.spawn(&vacuum("t")));
    let opened = pause.reached().await;
    lake.wait("8 days").await;
    drop(opened);
    vacuuming.await.unwrap().unwrap();
    assert_eq!((data_files(&lake.location("t").await).len(), lake.ids("t").await), (1, "2".to_owned()));
}
