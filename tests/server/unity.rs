//! Unity Catalog's REST API, classic and Delta.

use serde_json::{Value, json};

use crate::lake::{Lake, UNITY};

fn code((status, body): (u16, Value)) -> String {
    format!("{status} {}", body["error_code"].as_str().or(body["error"]["type"].as_str()).unwrap_or_default())
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_are_created_changed_and_dropped() {
    let lake = Lake::start().await;
    let call = async |method, path: &str, body: Value| lake.http(method, &format!("{UNITY}{path}"), body).await;
    assert_eq!(call("POST", "/catalogs", json!({"name": "Sales", "properties": {"a": "b"}})).await.1["owner"], "admin");
    assert_eq!(
        call("POST", "/schemas", json!({"name": "old", "catalog_name": "sales"})).await.1["full_name"],
        "Sales.old"
    );
    assert_eq!(
        call("PATCH", "/schemas/sales.old", json!({"new_name": "core", "comment": "c"})).await.1["comment"],
        "c"
    );
    assert_eq!(call("PATCH", "/catalogs/SALES", json!({"comment": "c"})).await.1["properties"], json!({"a": "b"}));

    let field = json!({"name": "n", "type": "decimal(5,2)", "nullable": false, "metadata": {}}).to_string();
    let columns = json!([{"name": "p", "type_text": "date", "position": 1, "partition_index": 0}, {"name": "n", "type_json": field, "position": 0}]);
    let new = json!({"name": "t", "catalog_name": "sales", "schema_name": "core", "table_type": "MANAGED", "columns": columns});
    let table = call("POST", "/tables", new.clone()).await.1;
    assert_eq!(
        (&table["data_source_format"], &table["properties"]["delta.feature.catalogManaged"]),
        (&json!("DELTA"), &json!("supported"))
    );
    assert_eq!(
        table["columns"][0],
        json!({"name": "n", "type_text": "decimal(5,2)", "type_json": field, "type_name": "DECIMAL", "type_precision": 5, "type_scale": 2, "position": 0, "nullable": false})
    );
    assert_eq!(
        lake.value("INSERT INTO sales.core.t VALUES (1.5, '2020-01-01'); SELECT * FROM sales.core.t").await,
        "1.50 2020-01-01"
    );

    assert_eq!(code(call("POST", "/tables", new).await), "400 TABLE_ALREADY_EXISTS");
    assert_eq!(code(call("DELETE", "/schemas/sales.core", json!({})).await), "400 SCHEMA_NOT_EMPTY");
    assert_eq!(call("DELETE", "/tables/sales.core.t", json!({})).await.0, 200);
    assert_eq!(code(call("GET", "/tables/sales.core.t", json!({})).await), "404 TABLE_NOT_FOUND");
    let dropped = lake.get("/api/lakewarden/v1/dropped-tables?catalog_name=sales&schema_name=core").await.1;
    let undrop =
        format!("/api/lakewarden/v1/dropped-tables/{}/undrop", dropped["tables"][0]["table_id"].as_str().unwrap());
    assert_eq!(lake.http("POST", &undrop, "").await.1["table_id"], table["table_id"]);
    assert_eq!(call("DELETE", "/catalogs/sales?force=True", json!({})).await.0, 200);
    assert_eq!(code(call("GET", "/catalogs/sales", json!({})).await), "404 CATALOG_NOT_FOUND");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_gives_the_head_and_an_etag_that_rows_leave_alone() {
    let lake = Lake::start().await;
    lake.sql("CREATE TABLE t (id INT)").await;
    let load = async || lake.get(&format!("{UNITY}/delta/v1/catalogs/main/schemas/default/tables/t")).await.1;
    let first = load().await;
    lake.sql("INSERT INTO t VALUES (1)").await;
    let second = load().await;
    assert_eq!([&first["latest-table-version"], &second["latest-table-version"]], [0, 1]);
    assert_eq!(first["metadata"], second["metadata"]);
    assert_eq!(first["metadata"]["properties"]["io.unitycatalog.tableId"], first["metadata"]["table-uuid"]);
    lake.sql("ALTER TABLE t SET TBLPROPERTIES (a = 1)").await;
    assert_ne!(load().await["metadata"]["etag"], first["metadata"]["etag"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn grants_decide_loads_and_credentials_from_the_next_request() {
    let lake = Lake::start().await;
    let ana = lake.user("ana").await;
    lake.sql("CREATE TABLE t (id INT); GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ana").await;
    let id = lake.get(&format!("{UNITY}/tables/main.default.t")).await.1["table_id"].clone();
    let delta = format!("{UNITY}/delta/v1/catalogs/main/schemas/default/tables/t");
    let statuses = async || {
        let mut statuses = vec![ana.get(&format!("{UNITY}/tables/main.default.t")).await.0, ana.get(&delta).await.0];
        for operation in ["READ", "READ_WRITE"] {
            let request = json!({"table_id": id, "operation": operation});
            statuses.push(ana.http("POST", &format!("{UNITY}/temporary-table-credentials"), request).await.0);
            statuses.push(ana.get(&format!("{delta}/credentials?operation={operation}")).await.0);
        }
        statuses
    };
    let permissions = format!("{UNITY}/permissions/table/main.default.t");
    assert_eq!(statuses().await, [403; 6]);
    for (add, remove, expected) in [
        (json!(["SELECT"]), json!([]), [200, 200, 200, 200, 403, 403]),
        (json!(["modify"]), json!([]), [200; 6]),
        (json!([]), json!(["SELECT"]), [200, 403, 403, 403, 403, 403]),
    ] {
        lake.http("PATCH", &permissions, json!({"changes": [{"principal": "ana", "add": add, "remove": remove}]}))
            .await;
        assert_eq!(statuses().await, expected);
    }
    let half_valid =
        json!({"changes": [{"principal": "ana", "add": ["SELECT"]}, {"principal": "nobody", "add": ["SELECT"]}]});
    assert_eq!(code(ana.http("PATCH", &permissions, &half_valid).await), "403 PERMISSION_DENIED");
    assert_eq!(code(lake.http("PATCH", &permissions, &half_valid).await), "404 PRINCIPAL_DOES_NOT_EXIST");
    assert_eq!(
        lake.get(&permissions).await.1,
        json!({"privilege_assignments": [{"principal": "ana", "privileges": ["MODIFY"]}]})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn paging_gives_each_visible_entry_once_whatever_is_hidden() {
    let lake = Lake::start().await;
    let ana = lake.user("ana").await;
    lake.sql(&(0..205).map(|at| format!("CREATE SCHEMA s{at:03};")).collect::<String>()).await;
    let grants = ["s100", "s101", "s204"].map(|schema| format!("GRANT USE SCHEMA ON SCHEMA {schema} TO ana;"));
    lake.sql(&format!("GRANT USE CATALOG ON CATALOG main TO ana; {}", grants.concat())).await;
    for size in [1, 2, 100, 0] {
        let (mut names, mut token) = (Vec::new(), Some(String::new()));
        while let Some(after) = token {
            let page =
                ana.get(&format!("{UNITY}/schemas?catalog_name=main&max_results={size}&page_token={after}")).await.1;
            names.extend(page["schemas"].as_array().unwrap().iter().map(|schema| schema["name"].clone()));
            token = page["next_page_token"].as_str().map(str::to_owned);
        }
        assert_eq!(names, ["s100", "s101", "s204"], "{size}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_gets_its_protocols_error() {
    let lake = Lake::start().await;
    let external = r#"{"name":"t","catalog_name":"main","schema_name":"default","table_type":"EXTERNAL"}"#;
    for (method, path, body, expected) in [
        ("POST", "/catalogs", "{", "400 MALFORMED_REQUEST"),
        ("POST", "/catalogs", r#"{"name": 1}"#, "400 MALFORMED_REQUEST"),
        ("POST", "/catalogs", r#"{"name": "c", "provider_name": "x"}"#, "400 MALFORMED_REQUEST"),
        ("POST", "/catalogs", r#"{"name": ""}"#, "400 INVALID_NAME"),
        ("POST", "/catalogs", r#"{"name": "c", "comment": "\u0000"}"#, "400 INVALID_PARAMETER_VALUE"),
        ("POST", "/catalogs", r#"{"name": "MAIN"}"#, "400 CATALOG_ALREADY_EXISTS"),
        ("POST", "/tables", external, "400 INVALID_PARAMETER_VALUE"),
        ("GET", "/catalogs?max_results=-1", "", "400 MALFORMED_REQUEST"),
        ("GET", "/catalogs?page_token=zz", "", "400 INVALID_PARAMETER_VALUE"),
        ("GET", "/catalogs/%00", "", "400 INVALID_PARAMETER_VALUE"),
        ("GET", "/catalogs/%ff", "", "400 MALFORMED_REQUEST"),
        ("GET", "/tables/main.default", "", "400 INVALID_NAME"),
        ("GET", "/schemas/main.nothing", "", "404 SCHEMA_NOT_FOUND"),
        ("GET", "/nothing", "", "404 ENDPOINT_NOT_FOUND"),
        ("PUT", "/catalogs", "", "405 ENDPOINT_NOT_FOUND"),
        ("GET", "/delta/v1/catalogs/main/schemas/default/tables/t", "", "404 NoSuchTableException"),
        ("POST", "/iceberg/v1/main/namespaces/default/tables", "[", "400 BadRequestException"),
        ("GET", "/iceberg-rest/v1/main/namespaces/nothing", "", "404 NoSuchNamespaceException"),
    ] {
        assert_eq!(code(lake.http(method, &format!("{UNITY}{path}"), body).await), expected, "{method} {path} {body}");
    }
    assert_eq!(lake.value("SHOW CATALOGS").await, "main");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_ends_when_it_expires_or_is_dropped() {
    let lake = Lake::start().await;
    let mut ana = lake.user("ana").await;
    let id = ana.value("SHOW TOKENS").await.split(' ').next().unwrap().to_owned();
    assert_eq!(lake.user("bo").await.refusal(&format!("DROP TOKEN '{id}'")).await, "TOKEN_NOT_FOUND");
    lake.sql(&format!("DROP TOKEN {id}")).await;
    assert_eq!(code(ana.get(&format!("{UNITY}/catalogs")).await), "401 UNAUTHENTICATED");

    ana.token = lake.value("CREATE TOKEN FOR ana EXPIRES IN 2 DAYS").await.split(' ').next().unwrap().to_owned();
    lake.wait("1 day").await;
    assert_eq!(ana.get(&format!("{UNITY}/catalogs")).await.0, 200);
    lake.wait("1 day").await;
    assert_eq!(ana.get(&format!("{UNITY}/catalogs")).await.0, 401);
}
