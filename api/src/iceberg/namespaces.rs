use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use lakewarden_catalog::{Catalog, Dropping, Error, ErrorKind, Name, Object, ObjectKind, Settings};
use lakewarden_formats::Properties;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::IcebergPaging;
use crate::Routes;
use crate::auth::Auth;
use crate::error::{ApiError, ApiResult};
use crate::unity::schema_name;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_namespaces, create_namespace)).routes(routes!(
        load_namespace,
        namespace_exists,
        drop_namespace
    ))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Namespace {
    /// One level.
    namespace: Vec<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl From<Object> for Namespace {
    fn from(schema: Object) -> Self {
        let mut properties = schema.properties.0;
        properties.extend(schema.comment.map(|comment| ("comment".to_owned(), comment)));
        Self { namespace: vec![schema.name.last().to_owned()], properties: Some(properties) }
    }
}

#[derive(Deserialize, IntoParams)]
struct Parent {
    parent: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct NamespaceList {
    namespaces: Vec<Vec<String>>,
    next_page_token: Option<String>,
}

/// Lists the schemas that the caller may see. None has namespaces below it.
#[utoipa::path(get, path = "/v1/{prefix}/namespaces", tag = "iceberg", params(Parent, IcebergPaging), responses((status = 200, body = NamespaceList)))]
async fn list_namespaces(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(prefix): Path<String>,
    Query(Parent { parent }): Query<Parent>,
    Query(paging): Query<IcebergPaging>,
) -> ApiResult<NamespaceList> {
    if let Some(parent) = parent.filter(|parent| !parent.is_empty()) {
        catalog.get(&caller, &schema_name(prefix, parent)?).await?;
        return Ok(Json(NamespaceList { namespaces: Vec::new(), next_page_token: None }));
    }
    let listing = catalog.list(&caller, &Name::new(ObjectKind::Catalog, [prefix])?, &paging.into()).await?;
    let namespaces = listing.items.iter().map(|schema| vec![schema.name.last().to_owned()]).collect();
    Ok(Json(NamespaceList { namespaces, next_page_token: listing.next }))
}

/// Creates a schema.
#[utoipa::path(post, path = "/v1/{prefix}/namespaces", tag = "iceberg", responses((status = 200, body = Namespace)))]
async fn create_namespace(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path(prefix): Path<String>,
    Json(new): Json<Namespace>,
) -> ApiResult<Namespace> {
    let [schema] = <[String; 1]>::try_from(new.namespace)
        .map_err(|_| Error::unsupported("A namespace of other than one level"))?;
    let mut properties = Properties(new.properties.unwrap_or_default());
    let (comment, managed_location) = (properties.remove("comment"), properties.remove("location"));
    let settings = Settings { comment, managed_location, properties: Some(properties), ..Settings::default() };
    Ok(Json(catalog.create_namespace(&caller, &schema_name(prefix, schema)?, settings).await?.into()))
}

/// Gets a schema's properties.
#[utoipa::path(get, path = "/v1/{prefix}/namespaces/{namespace}", tag = "iceberg", responses((status = 200, body = Namespace)))]
async fn load_namespace(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path((prefix, namespace)): Path<(String, String)>,
) -> ApiResult<Namespace> {
    Ok(Json(catalog.get(&caller, &schema_name(prefix, namespace)?).await?.into()))
}

/// Says whether a schema exists.
#[utoipa::path(head, path = "/v1/{prefix}/namespaces/{namespace}", tag = "iceberg", responses((status = 204)))]
async fn namespace_exists(
    catalog: State<Catalog>,
    auth: Auth,
    Path(parts): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    load_namespace(catalog, auth, Path(parts)).await.map(|_| StatusCode::NO_CONTENT)
}

/// Drops an empty schema.
#[utoipa::path(delete, path = "/v1/{prefix}/namespaces/{namespace}", tag = "iceberg", responses((status = 204)))]
async fn drop_namespace(
    State(catalog): State<Catalog>,
    Auth(caller): Auth,
    Path((prefix, namespace)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    match catalog.drop(&caller, &schema_name(prefix, namespace)?, Dropping::Restrict).await {
        Err(error) if error.class == "SCHEMA_NOT_EMPTY" => Err(Error { kind: ErrorKind::Conflict, ..error }.into()),
        dropped => Ok(dropped.map(|()| StatusCode::NO_CONTENT)?),
    }
}
