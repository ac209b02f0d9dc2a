use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use lakewarden_catalog::{Catalog, Dropping, Error, Name, ObjectKind, Result};
use lakewarden_formats::Format;
use lakewarden_formats::iceberg::{Metadata, NewTable, TableChanges};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::IcebergPaging;
use crate::Routes;
use crate::auth::Auth;
use crate::error::{ApiError, ApiResult};
use crate::unity::schema_name;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_iceberg_tables, create_iceberg_table)).routes(routes!(
        load_iceberg_table,
        iceberg_table_exists,
        commit_iceberg_table,
        drop_iceberg_table
    ))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct IcebergTable {
    metadata_location: String,
    #[schema(value_type = Object)]
    metadata: Box<RawValue>,
    config: BTreeMap<String, String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct CreateIcebergTable {
    name: String,
    /// Refused: the catalog places managed tables.
    location: Option<String>,
    /// Refused if true.
    stage_create: Option<bool>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    table: NewTable,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct IcebergTableList {
    identifiers: Vec<TableIdentifier>,
    next_page_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TableIdentifier {
    namespace: Vec<String>,
    name: String,
}

fn named(parts: (String, String, String)) -> Result<Name> {
    Name::new(ObjectKind::Table, <[String; 3]>::from(parts))
}

/// Clients probe for a table's metadata tables as if it were a namespace, and expect to be told of a missing table.
fn of_table(error: Error) -> ApiError {
    ApiError(if error.class == "SCHEMA_NOT_FOUND" {
        Error { class: "TABLE_OR_VIEW_NOT_FOUND", ..error }
    } else {
        error
    })
}

fn loaded(metadata: Metadata) -> ApiResult<IcebergTable> {
    let unreadable =
        |error| Error::damaged("ICEBERG_INVALID_METADATA", format!("{} is not JSON: {error}", metadata.location));
    let json = serde_json::from_slice(&metadata.json).map_err(unreadable)?;
    Ok(Json(IcebergTable {
        metadata_location: metadata.location.to_literal(),
        metadata: json,
        config: BTreeMap::new(),
    }))
}

/// Lists the Iceberg tables that the caller may see.
#[utoipa::path(
    get,
    path = "/v1/{prefix}/namespaces/{namespace}/tables",
    tag = "iceberg",
    params(IcebergPaging),
    responses((status = 200, body = IcebergTableList))
)]
async fn list_iceberg_tables(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path((prefix, namespace)): Path<(String, String)>,
    Query(paging): Query<IcebergPaging>,
) -> ApiResult<IcebergTableList> {
    let listing = catalog.list_tables(&caller, &schema_name(prefix, namespace.clone())?, &paging.into()).await?;
    let tables = listing.items.iter().filter(|table| table.format() == Format::Iceberg);
    let identifiers = tables
        .map(|table| TableIdentifier { namespace: vec![namespace.clone()], name: table.object.name.last().to_owned() });
    Ok(Json(IcebergTableList { identifiers: identifiers.collect(), next_page_token: listing.next }))
}

/// Creates a managed Iceberg table.
#[utoipa::path(post, path = "/v1/{prefix}/namespaces/{namespace}/tables", tag = "iceberg", responses((status = 200, body = IcebergTable)))]
async fn create_iceberg_table(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path((prefix, namespace)): Path<(String, String)>,
    Json(new): Json<CreateIcebergTable>,
) -> ApiResult<IcebergTable> {
    if new.location.is_some() {
        return Err(Error::unsupported("Choosing an Iceberg table's location").into());
    }
    if new.stage_create == Some(true) {
        return Err(Error::unsupported("A staged create").into());
    }
    loaded(catalog.create_iceberg(&caller, &named((prefix, namespace, new.name))?, new.table).await?)
}

/// Loads a table's current metadata.
#[utoipa::path(get, path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}", tag = "iceberg", responses((status = 200, body = IcebergTable)))]
async fn load_iceberg_table(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
) -> ApiResult<IcebergTable> {
    loaded(catalog.load_iceberg(&caller, &named(parts)?).await.map_err(of_table)?)
}

/// Says whether an Iceberg table exists.
#[utoipa::path(head, path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}", tag = "iceberg", responses((status = 204)))]
async fn iceberg_table_exists(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
) -> Result<StatusCode, ApiError> {
    catalog
        .get_table(&caller, &named(parts)?)
        .await
        .and_then(|table| table.iceberg_metadata().cloned())
        .map_err(of_table)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Checks a commit's requirements and applies its updates.
#[utoipa::path(
    post,
    path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}",
    tag = "iceberg",
    request_body = Object,
    responses((status = 200, body = IcebergTable))
)]
async fn commit_iceberg_table(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
    Json(changes): Json<TableChanges>,
) -> ApiResult<IcebergTable> {
    loaded(catalog.commit_iceberg(&caller, &named(parts)?, &changes).await.map_err(of_table)?)
}

/// Drops a table. Whatever `purgeRequested` says, its files stay for the recovery period and are then deleted.
#[utoipa::path(delete, path = "/v1/{prefix}/namespaces/{namespace}/tables/{table}", tag = "iceberg", responses((status = 204)))]
async fn drop_iceberg_table(
    catalog: State<Catalog>,
    Auth(caller): Auth,
    Path(parts): Path<(String, String, String)>,
) -> Result<StatusCode, ApiError> {
    iceberg_table_exists(catalog.clone(), Auth(caller.clone()), Path(parts.clone())).await?;
    catalog.drop(&caller, &named(parts)?, Dropping::Restrict).await.map_err(of_table)?;
    Ok(StatusCode::NO_CONTENT)
}
