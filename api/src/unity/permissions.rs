use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use lakewarden_catalog::{Catalog, Error, Grant, GrantChange, Name, ObjectKind, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::Routes;
use crate::auth::Auth;
use crate::error::ApiResult;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(get_permissions, update_permissions))
}

#[derive(Serialize, ToSchema)]
struct PermissionsList {
    privilege_assignments: Vec<PrivilegeAssignment>,
}

#[derive(Serialize, ToSchema)]
struct PrivilegeAssignment {
    principal: String,
    privileges: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UpdatePermissions {
    changes: Vec<PermissionsChange>,
}

/// Privileges are spelled with spaces or underscores.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PermissionsChange {
    principal: String,
    add: Option<Vec<String>>,
    remove: Option<Vec<String>>,
}

#[derive(Deserialize, IntoParams)]
struct OfPrincipal {
    principal: Option<String>,
}

fn securable((kind, full_name): (String, String)) -> Result<Name> {
    match kind.to_ascii_lowercase().as_str() {
        // There is one metastore, whatever it is called.
        "metastore" => Ok(Name::metastore()),
        "catalog" => Name::new(ObjectKind::Catalog, [full_name]),
        "schema" => Name::parse(ObjectKind::Schema, &full_name),
        "table" => Name::parse(ObjectKind::Table, &full_name),
        _ => Err(Error::unsupported(format!("The securable type {kind}"))),
    }
}

/// Only the grants on the object itself. Databricks' SDK knows privileges only with underscores.
fn assignments(grants: Vec<Grant>, name: &Name, headers: &HeaderMap) -> Json<PermissionsList> {
    let is_sdk = headers
        .get(USER_AGENT)
        .and_then(|agent| agent.to_str().ok())
        .is_some_and(|agent| agent.contains("databricks-sdk"));
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for grant in grants.into_iter().filter(|grant| grant.on.kind() == name.kind()) {
        held.entry(grant.principal)
            .or_default()
            .push(grant.privilege.to_string().replace(' ', if is_sdk { "_" } else { " " }));
    }
    let privilege_assignments =
        held.into_iter().map(|(principal, privileges)| PrivilegeAssignment { principal, privileges }).collect();
    Json(PermissionsList { privilege_assignments })
}

/// Lists the grants on an object.
#[utoipa::path(
    get,
    path = "/permissions/{securable_type}/{full_name}",
    tag = "permissions",
    params(OfPrincipal),
    responses((status = 200, body = PermissionsList))
)]
async fn get_permissions(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(object): Path<(String, String)>,
    Query(of): Query<OfPrincipal>,
    headers: HeaderMap,
) -> ApiResult<PermissionsList> {
    let name = securable(object)?;
    Ok(assignments(catalog.list_grants(&caller, &name, of.principal.as_deref()).await?, &name, &headers))
}

/// Grants and revokes, all or nothing.
#[utoipa::path(patch, path = "/permissions/{securable_type}/{full_name}", tag = "permissions", responses((status = 200, body = PermissionsList)))]
async fn update_permissions(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(object): Path<(String, String)>,
    headers: HeaderMap,
    Json(update): Json<UpdatePermissions>,
) -> ApiResult<PermissionsList> {
    let parse = |names: Option<Vec<String>>| names.iter().flatten().map(|name| name.parse()).collect::<Result<_>>();
    let change = |change: PermissionsChange| {
        Ok(GrantChange { principal: change.principal, add: parse(change.add)?, remove: parse(change.remove)? })
    };
    let (name, changes) = (securable(object)?, update.changes.into_iter().map(change).collect::<Result<Vec<_>>>()?);
    Ok(assignments(catalog.change_grants(&caller, &name, &changes).await?, &name, &headers))
}
