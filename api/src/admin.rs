//! What the other protocols lack: health checks, and recovering dropped tables.

use axum::Json;
use axum::extract::{Path, Query, State};
use lakewarden_catalog::{Catalog, Undrop};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::Routes;
use crate::auth::Auth;
use crate::error::{ApiError, ApiResult};
use crate::unity::{TableInfo, schema_name};

pub(crate) fn routes() -> Routes {
    let own = Routes::new().routes(routes!(list_dropped_tables)).routes(routes!(undrop_table));
    Routes::new().routes(routes!(health)).routes(routes!(readiness)).nest("/api/lakewarden/v1", own)
}

/// Answers while the process runs.
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, body = str)))]
async fn health() -> &'static str {
    "ok"
}

/// Succeeds if the metastore answers.
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, body = str)))]
async fn readiness(State(catalog): State<Catalog>) -> Result<&'static str, ApiError> {
    catalog.ping().await?;
    Ok("ok")
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct InSchema {
    catalog_name: String,
    schema_name: String,
}

#[derive(Serialize, ToSchema)]
struct DroppedTables {
    tables: Vec<TableInfo>,
}

/// Lists the tables that the caller could still undrop, the latest first.
#[utoipa::path(get, path = "/dropped-tables", tag = "recovery", params(InSchema), responses((status = 200, body = DroppedTables)))]
async fn list_dropped_tables(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Query(schema): Query<InSchema>,
) -> ApiResult<DroppedTables> {
    let tables = catalog.dropped_tables(&caller, &schema_name(schema.catalog_name, schema.schema_name)?).await?;
    Ok(Json(DroppedTables { tables: tables.into_iter().map(Into::into).collect() }))
}

/// Restores a dropped table.
#[utoipa::path(post, path = "/dropped-tables/{id}/undrop", tag = "recovery", responses((status = 200, body = TableInfo)))]
async fn undrop_table(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(id): Path<String>,
) -> ApiResult<TableInfo> {
    Ok(Json(catalog.undrop_table(&caller, &Undrop::Id(id.parse()?)).await?.into()))
}
