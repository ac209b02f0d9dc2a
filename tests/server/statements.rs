//! The Statement Execution API.

use lakewarden_storage::Call;
use serde_json::{Value, json};

use crate::lake::Lake;

const STATEMENTS: &str = "/api/2.0/sql/statements";

async fn execute(lake: &Lake, request: Value) -> Value {
    lake.http("POST", STATEMENTS, request).await.1
}

#[tokio::test(flavor = "multi_thread")]
async fn parameters_are_values_and_never_sql() {
    let lake = Lake::start().await;
    let text = "x'; DROP SCHEMA default; -- \\";
    let parameters =
        json!([{"name": "a", "value": text}, {"name": "n", "value": "2.5", "type": "DECIMAL(3,1)"}, {"name": "none"}]);
    let response =
        execute(&lake, json!({"statement": "SELECT :a AS a, :n * 2 AS n, :none, ':a'", "parameters": parameters}))
            .await;
    assert_eq!(response["result"]["data_array"], json!([[text, "5.0", null, ":a"]]));
    assert_eq!(
        response["manifest"]["schema"]["columns"][0],
        json!({"name": "a", "position": 0, "type_name": "STRING", "type_text": "STRING"})
    );
    for (statement, parameters) in [
        ("SELECT 1", json!([{"name": "a"}])),
        ("SELECT :a", json!([])),
        ("SELECT :a", json!([{"name": "a", "type": "INT) --"}])),
    ] {
        assert_eq!(
            execute(&lake, json!({"statement": statement, "parameters": parameters})).await["status"]["state"],
            "FAILED"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_result_comes_in_chunks_to_its_caller_only() {
    let lake = Lake::start().await;
    let response = execute(
        &lake,
        json!({"statement": "SELECT * FROM range(300000)", "row_limit": 150_000, "wait_timeout": "50s"}),
    )
    .await;
    assert_eq!(
        (&response["manifest"]["total_row_count"], &response["manifest"]["truncated"]),
        (&json!(150_000), &json!(true))
    );
    let link = response["result"]["next_chunk_internal_link"].as_str().unwrap();
    let second = lake.get(link).await.1;
    let rows = [&response["result"], &second].map(|chunk| chunk["data_array"].as_array().unwrap().clone()).concat();
    assert!(rows.into_iter().eq((0..150_000).map(|value| json!([value.to_string()]))));
    assert_eq!(lake.user("ana").await.get(link).await.0, 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_statement_commits_nothing_then_or_later() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t AS SELECT 1 AS id").await;
    for statement in ["INSERT INTO t VALUES (2)", "CREATE TABLE c CLONE t"] {
        let pause = lake.hooks.pause(Call::Write, "part-");
        let started = execute(&lake, json!({"statement": statement, "wait_timeout": "0s"})).await;
        let (_paused, path) =
            (pause.reached().await, format!("{STATEMENTS}/{}", started["statement_id"].as_str().unwrap()));
        assert_eq!(lake.get(&path).await.1["status"]["state"], "RUNNING");
        lake.http("POST", &format!("{path}/cancel"), "").await;
        assert_eq!(lake.get(&path).await.1["status"]["state"], "CANCELED");
    }
    lake.wait("0 seconds").await;
    lake.successor().await.wait("0 seconds").await;
    assert_eq!([lake.ids("t").await, lake.value("SHOW TABLES").await], ["1", "default t false"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_carries_the_session() {
    let lake = Lake::start().await;
    let script = "CREATE SCHEMA s; USE s; SET spark.databricks.delta.retentionDurationCheck.enabled = false";
    let mut request = execute(&lake, json!({"statement": script, "warehouse_id": "any"})).await["session"].clone();
    request["statement"] = json!("CREATE TABLE t (id INT); VACUUM t RETAIN 0 HOURS; SHOW TABLES");
    assert_eq!(execute(&lake, request).await["result"]["data_array"], json!([["s", "t", "false"]]));
    let error = execute(&lake, json!({"statement": "VACUUM s.t RETAIN 0 HOURS"})).await["status"]["error"].clone();
    assert!(error["message"].as_str().unwrap().starts_with("[DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT] "), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_past_the_limits_are_refused_and_those_within_them_run() {
    let lake = Lake::start().await;
    for (statement, class) in [
        (format!("SELECT 1{}", " + 1".repeat(500_000)), "STATEMENT_TOO_COMPLEX"),
        (format!("SELECT 1, 2{}", " UNION ALL SELECT 1, 2".repeat(50_000)), "STATEMENT_TOO_COMPLEX"),
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "PARSE_SYNTAX_ERROR"),
        (format!("CREATE TABLE t (a {}INT{})", "ARRAY<".repeat(200), " >".repeat(200)), "PARSE_SYNTAX_ERROR"),
    ] {
        assert_eq!(lake.refusal(&statement).await, class, "{}", &statement[..30]);
    }
    let alternatives: String = (0..300).map(|value| format!(" OR value = {value}")).collect();
    assert_eq!(lake.value(&format!("SELECT count(*) FROM range(1000) WHERE false{alternatives}")).await, "300");
    assert_eq!(
        lake.http("POST", STATEMENTS, json!({"statement": "SELECT 1", "disposition": "EXTERNAL_LINKS"})).await.0,
        400
    );
    assert_eq!(lake.http("POST", STATEMENTS, json!({"statement": "SELECT 1", "wait_timeout": "1h"})).await.0, 400);
}
