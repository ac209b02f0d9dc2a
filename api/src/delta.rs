//! Unity Catalog's Delta API, as far as reading a table takes.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use lakewarden_catalog::{Catalog, Error, Name, ObjectKind};
use lakewarden_formats::{Format, delta};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::Routes;
use crate::auth::Auth;
use crate::error::ApiResult;
use crate::unity::{TableOperation, credential_expiry_ms};

pub(crate) const OTHER_FORMAT: &str = "UNSUPPORTED_TABLE_FORMAT";

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_delta_config))
        .routes(routes!(load_delta_table))
        .routes(routes!(get_delta_credentials))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeltaConfig {
    endpoints: Vec<&'static str>,
    protocol_version: &'static str,
}

/// Lists the endpoints that are served.
#[utoipa::path(get, path = "/config", tag = "delta", responses((status = 200, body = DeltaConfig)))]
async fn get_delta_config(_: Auth) -> Json<DeltaConfig> {
    let endpoints = vec![
        "GET /v1/catalogs/{catalog}/schemas/{schema}/tables/{table}",
        "GET /v1/catalogs/{catalog}/schemas/{schema}/tables/{table}/credentials",
    ];
    Json(DeltaConfig { endpoints, protocol_version: "1.0" })
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeltaTable {
    metadata: DeltaTableMetadata,
    /// Always empty: the server has written every commit to the log before it answers.
    commits: Vec<Value>,
    /// Of a managed table.
    #[serde(skip_serializing_if = "Option::is_none")]
    latest_table_version: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeltaTableMetadata {
    /// Changes with the definition, not with the rows.
    etag: String,
    table_type: &'static str,
    table_uuid: String,
    location: String,
    created_time: i64,
    updated_time: i64,
    columns: Value,
    partition_columns: Vec<String>,
    properties: BTreeMap<String, String>,
}

/// Loads a table's definition and latest version.
#[utoipa::path(get, path = "/catalogs/{catalog}/schemas/{schema}/tables/{table}", tag = "delta", responses((status = 200, body = DeltaTable)))]
async fn load_delta_table(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
) -> ApiResult<DeltaTable> {
    let name = Name::new(ObjectKind::Table, <[String; 3]>::from(parts))?;
    if catalog.get_table(&caller, &name).await?.format() != Format::Delta {
        return Err(Error::invalid(OTHER_FORMAT, format!("{name} is not a Delta table.")).into());
    }
    let (table, head) = catalog.load_table(&caller, &name).await?;
    let (definition, object) = (head.described(), &table.object);
    let digest = Sha256::digest(serde_json::json!([object.id, object.name, definition]).to_string());
    let metadata = DeltaTableMetadata {
        etag: hex::encode(&digest[..16]),
        table_type: table.table_type(),
        table_uuid: object.id.to_string(),
        location: table.location().to_string(),
        created_time: object.created_ms,
        updated_time: object.updated_ms,
        columns: delta::schema_to_json(&definition.columns),
        partition_columns: definition.partition_columns,
        properties: definition.properties.0,
    };
    Ok(Json(DeltaTable {
        metadata,
        commits: Vec::new(),
        latest_table_version: table.is_managed().then_some(head.version),
    }))
}

#[derive(Deserialize, IntoParams)]
struct Requested {
    operation: TableOperation,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeltaCredentials {
    storage_credentials: Vec<DeltaCredential>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DeltaCredential {
    prefix: String,
    operation: TableOperation,
    /// Empty: local storage has no keys.
    config: BTreeMap<String, String>,
    expiration_time_ms: i64,
}

/// Authorizes access to a table's files.
#[utoipa::path(
    get,
    path = "/catalogs/{catalog}/schemas/{schema}/tables/{table}/credentials",
    tag = "delta",
    params(Requested),
    responses((status = 200, body = DeltaCredentials))
)]
async fn get_delta_credentials(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
    Query(Requested { operation }): Query<Requested>,
) -> ApiResult<DeltaCredentials> {
    let table = catalog.get(&caller, &Name::new(ObjectKind::Table, <[String; 3]>::from(parts))?).await?;
    let prefix = format!("{}/", catalog.table_location(&caller, table.id, operation.access()).await?);
    let credential = DeltaCredential {
        prefix,
        operation,
        config: BTreeMap::new(),
        expiration_time_ms: credential_expiry_ms(&catalog),
    };
    Ok(Json(DeltaCredentials { storage_credentials: vec![credential] }))
}
