//! Iceberg REST: its commit rules and guards. Rows written by a real client are checked in `tests/interop`.

use lakewarden_storage::Call;
use serde_json::{Value, json};

use crate::lake::{Lake, UNITY};

const TABLES: &str = "/api/2.1/unity-catalog/iceberg/v1/main/namespaces/default/tables";
const TABLE: &str = "/api/2.1/unity-catalog/iceberg/v1/main/namespaces/default/tables/t";

async fn lake_with_table() -> (Lake, Value) {
    let lake = Lake::start().await;
    let schema = json!({"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": false}]});
    let created = lake.http("POST", TABLES, json!({"name": "t", "schema": schema})).await.1;
    (lake, created)
}

fn set(key: &str, value: &str) -> Value {
    json!({"action": "set-properties", "updates": {key: value}})
}

async fn commit(lake: &Lake, requirements: Value, update: Value) -> (u16, Value) {
    lake.http("POST", TABLE, json!({"requirements": requirements, "updates": [update]})).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_race_that_the_server_loses_is_checked_and_applied_again() {
    let (lake, _) = lake_with_table().await;
    let widened = json!({"action": "add-schema", "schema": {"type": "struct", "fields": [{"id": 2, "name": "b", "type": "int", "required": false}]}});
    let unchanged = json!([{"type": "assert-last-assigned-field-id", "last-assigned-field-id": 1}]);
    for (winner, loser, status) in [(set("a", "1"), "b", 200), (widened, "c", 409)] {
        let pause = lake.hooks.pause(Call::Begin, "commit");
        let (losing, ()) = tokio::join!(commit(&lake, unchanged.clone(), set(loser, "1")), async {
            let _paused = pause.reached().await;
            assert_eq!(commit(&lake, json!([]), winner).await.0, 200);
        });
        assert_eq!(losing.0, status);
    }
    assert_eq!(lake.get(TABLE).await.1["metadata"]["properties"], json!({"a": "1", "b": "1", "gc.enabled": "false"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_cannot_leave_the_root_stall_the_table_or_turn_on_clean_up() {
    let (lake, created) = lake_with_table().await;
    let elsewhere = lake.path("elsewhere").display().to_string();
    let snapshot = json!({
        "snapshot-id": 1,
        "sequence-number": 1,
        "timestamp-ms": lake.catalog.clock().now_ms(),
        "manifest-list": format!("{}/../other/list.avro", created["metadata"]["location"].as_str().unwrap()),
        "summary": {"operation": "append"},
    });
    let timed = |time_ms: i64| {
        let mut snapshot = snapshot.clone();
        snapshot["manifest-list"] = json!(format!("{}/list.avro", created["metadata"]["location"].as_str().unwrap()));
        snapshot["timestamp-ms"] = json!(time_ms);
        json!({"action": "add-snapshot", "snapshot": snapshot})
    };
    for update in [
        timed(i64::MIN),
        timed(lake.catalog.clock().now_ms() + 600_000),
        json!({"action": "set-location", "location": elsewhere}),
        json!({"action": "remove-properties", "removals": ["gc.enabled"]}),
        json!({"action": "add-snapshot", "snapshot": snapshot}),
        set("gc.enabled", "true"),
        set("write.data.path", &elsewhere),
    ] {
        let (status, body) = commit(&lake, json!([]), update.clone()).await;
        assert!(
            status == 400 && body["error"]["message"].as_str().unwrap().starts_with("[INVALID_PARAMETER_VALUE]"),
            "{update}: {body}"
        );
    }
    assert_eq!(lake.get(TABLE).await.1, created);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_one_catalog_with_one_set_of_grants_and_one_way_to_drop() {
    let (lake, created) = lake_with_table().await;
    let ana = lake.user("ana").await;
    lake.sql("CREATE TABLE d (id INT); GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ana").await;
    assert_eq!(ana.get(TABLE).await.1["error"]["type"], "ForbiddenException");
    lake.sql("GRANT SELECT ON t TO ana").await;
    assert_eq!(
        [ana.get(TABLE).await.0, commit(&ana, json!([]), set("a", "1")).await.0, ana.http("DELETE", TABLE, "").await.0],
        [200, 403, 403]
    );

    assert_eq!(lake.get(TABLES).await.1["identifiers"], json!([{"namespace": ["default"], "name": "t"}]));
    assert_eq!(lake.http("DELETE", &format!("{TABLES}/d"), "").await.0, 404);
    let as_delta = lake.get(&format!("{UNITY}/delta/v1/catalogs/main/schemas/default/tables/t")).await;
    assert_eq!(as_delta.1["error"]["type"], "UnsupportedTableFormatException");
    for statement in ["INSERT INTO t VALUES (1)", "VACUUM t", "OPTIMIZE t", "CREATE TABLE c CLONE t"] {
        assert_eq!(lake.refusal(statement).await, "UNSUPPORTED_FEATURE");
    }
    assert_eq!(lake.http("DELETE", &format!("{TABLE}?purgeRequested=True"), "").await.0, 204);
    lake.wait("1 day").await;
    assert_eq!(lake.value("UNDROP TABLE t; DESCRIBE t").await, "id bigint NULL");
    assert_eq!(lake.get(TABLE).await.1, created);
}
