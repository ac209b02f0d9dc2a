use axum::Json;
use axum::extract::State;
use lakewarden_catalog::{Catalog, WriteAccess};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Routes;
use crate::auth::Auth;
use crate::error::ApiResult;

const LIFETIME_MS: i64 = 3600 * 1000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(get_table_credentials))
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum TableOperation {
    Read,
    ReadWrite,
}

impl TableOperation {
    pub fn access(self) -> Option<WriteAccess> {
        matches!(self, Self::ReadWrite).then_some(WriteAccess::Rows)
    }
}

pub(crate) fn credential_expiry_ms(catalog: &Catalog) -> i64 {
    catalog.clock().now_ms() + LIFETIME_MS
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CredentialRequest {
    table_id: String,
    operation: TableOperation,
}

/// Local storage has no keys, so this holds none.
#[derive(Serialize, ToSchema)]
struct TemporaryCredentials {
    url: String,
    expiration_time: i64,
}

/// Authorizes access to a table's files.
#[utoipa::path(post, path = "/temporary-table-credentials", tag = "tables", responses((status = 200, body = TemporaryCredentials)))]
async fn get_table_credentials(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Json(request): Json<CredentialRequest>,
) -> ApiResult<TemporaryCredentials> {
    let location = catalog.table_location(&caller, request.table_id.parse()?, request.operation.access()).await?;
    Ok(Json(TemporaryCredentials { url: location.to_string(), expiration_time: credential_expiry_ms(&catalog) }))
}
