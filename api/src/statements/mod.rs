//! Databricks' Statement Execution API. `settings`, `session` and `warnings` are additions to it.

mod cells;
mod registry;
mod result;

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use lakewarden_catalog::{Error, ErrorKind, Result};
use lakewarden_engine::{Engine, Parameter, Script, Session};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Routes;
use crate::auth::Auth;
use crate::error::ApiResult;
pub use cells::Cells;
pub(crate) use registry::Registry;
use registry::{Progress, Running};
use result::{Finished, ResultData, ResultFormat, ResultManifest};

pub const BASE: &str = "/api/2.0/sql";

pub(crate) fn routes() -> Routes {
    // Databricks documents the path with a trailing slash, and its clients send either.
    Routes::new()
        .routes(routes!(execute_statement))
        .route("/statements/", axum::routing::post(execute_statement))
        .routes(routes!(get_statement))
        .routes(routes!(get_result_chunk))
        .routes(routes!(cancel_statement))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ExecuteStatement {
    /// One statement, or several separated by semicolons, of which the last gives the result.
    statement: String,
    /// Any value: there is one engine.
    #[serde(rename = "warehouse_id")]
    _warehouse_id: Option<String>,
    catalog: Option<String>,
    schema: Option<String>,
    /// As `session.settings` of an earlier response gave them.
    settings: Option<BTreeMap<String, String>>,
    parameters: Option<Vec<StatementParameter>>,
    /// `0s` to `50s`; `10s` by default.
    wait_timeout: Option<String>,
    on_wait_timeout: Option<OnWaitTimeout>,
    #[serde(rename = "disposition")]
    _disposition: Option<Disposition>,
    format: Option<ResultFormat>,
    row_limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StatementParameter {
    name: String,
    value: Option<String>,
    r#type: Option<String>,
}

#[derive(Deserialize, ToSchema, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
enum OnWaitTimeout {
    Continue,
    Cancel,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Disposition {
    Inline,
}

#[derive(Serialize, ToSchema)]
struct StatementResponse {
    statement_id: String,
    status: StatementStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    manifest: Option<ResultManifest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<ResultData>,
    /// What to send with the next statement to stay in the same session.
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<SessionState>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct StatementStatus {
    /// RUNNING, SUCCEEDED, FAILED or CANCELED.
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<StatementError>,
}

#[derive(Serialize, ToSchema)]
struct StatementError {
    error_code: &'static str,
    /// Starts with the error's class in brackets.
    message: String,
}

#[derive(Serialize, ToSchema)]
struct SessionState {
    catalog: String,
    schema: String,
    settings: BTreeMap<String, String>,
}

#[derive(Serialize, ToSchema)]
struct Cancelled {}

/// Runs SQL, and answers when it has finished or `wait_timeout` has passed.
#[utoipa::path(post, path = "/statements", tag = "statements", responses((status = 200, body = StatementResponse)))]
async fn execute_statement(
    State(engine): State<Engine>,
    State(registry): State<Registry>,
    Auth(caller): Auth,
    Json(request): Json<ExecuteStatement>,
) -> ApiResult<StatementResponse> {
    let wait = wait_timeout(request.wait_timeout.as_deref().unwrap_or("10s"))?;
    let mut session = Session::default();
    session.catalog = request.catalog.unwrap_or(session.catalog);
    session.schema = request.schema.unwrap_or(session.schema);
    request.settings.iter().flatten().try_for_each(|(key, value)| session.set(key, value))?;
    let parameters = request.parameters.into_iter().flatten();
    let parameters =
        parameters.map(|given| Parameter { name: given.name, value: given.value, data_type: given.r#type }).collect();
    let (row_limit, format) = (request.row_limit, request.format.unwrap_or(ResultFormat::JsonArray));
    let script = Script { text: request.statement, parameters, row_limit };
    let running = registry.start(caller.clone(), async move {
        let output = engine.execute(&caller, &mut session, script).await?;
        Ok(Finished::new(output, session, format, row_limit))
    });
    if !wait.is_zero()
        && tokio::time::timeout(wait, running.ended()).await.is_err()
        && request.on_wait_timeout == Some(OnWaitTimeout::Cancel)
    {
        running.cancel().await;
    }
    respond(&running).await
}

fn wait_timeout(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').and_then(|seconds| seconds.parse().ok()).filter(|seconds| *seconds <= 50);
    seconds
        .map(Duration::from_secs)
        .ok_or_else(|| Error::invalid_value(format!("wait_timeout must be 0s to 50s, not '{text}'.")))
}

/// Gets a statement's state and, once it has succeeded, the first chunk of its result.
#[utoipa::path(get, path = "/statements/{statement_id}", tag = "statements", responses((status = 200, body = StatementResponse)))]
async fn get_statement(
    State(registry): State<Registry>,
    Auth(caller): Auth,
    Path(statement_id): Path<String>,
) -> ApiResult<StatementResponse> {
    respond(&registry.find(&caller, &statement_id)?).await
}

/// Gets one chunk of a result.
#[utoipa::path(
    get,
    path = "/statements/{statement_id}/result/chunks/{chunk_index}",
    tag = "statements",
    responses((status = 200, body = ResultData))
)]
async fn get_result_chunk(
    State(registry): State<Registry>,
    Auth(caller): Auth,
    Path((id, index)): Path<(String, usize)>,
) -> ApiResult<ResultData> {
    match registry.find(&caller, &id)?.progress() {
        Progress::Succeeded(finished) => Ok(Json(finished.chunk(&id, index).await?)),
        _ => Err(Error::invalid_value(format!("Statement {id} has no result.")).into()),
    }
}

/// Stops a statement. What it had already committed stays.
#[utoipa::path(post, path = "/statements/{statement_id}/cancel", tag = "statements", responses((status = 200, body = Cancelled)))]
async fn cancel_statement(
    State(registry): State<Registry>,
    Auth(caller): Auth,
    Path(statement_id): Path<String>,
) -> ApiResult<Cancelled> {
    registry.find(&caller, &statement_id)?.cancel().await;
    Ok(Json(Cancelled {}))
}

async fn respond(running: &Running) -> ApiResult<StatementResponse> {
    let (statement_id, status) = (running.id.clone(), StatementStatus { state: "RUNNING", error: None });
    let mut response =
        StatementResponse { statement_id, status, manifest: None, result: None, session: None, warnings: Vec::new() };
    match running.progress() {
        Progress::Running => {}
        Progress::Cancelled => response.status.state = "CANCELED",
        Progress::Failed(error) => {
            let error_code = match error.kind {
                ErrorKind::Conflict => "ABORTED",
                ErrorKind::Storage => "IO_ERROR",
                ErrorKind::Unavailable => "TEMPORARILY_UNAVAILABLE",
                ErrorKind::OutcomeUnknown => "UNKNOWN",
                ErrorKind::Internal => "INTERNAL_ERROR",
                _ => "BAD_REQUEST",
            };
            response.status = StatementStatus {
                state: "FAILED",
                error: Some(StatementError { error_code, message: error.to_string() }),
            };
        }
        Progress::Succeeded(finished) => {
            let session = &finished.session;
            response.session = Some(SessionState {
                catalog: session.catalog.clone(),
                schema: session.schema.clone(),
                settings: session.settings(),
            });
            (response.status.state, response.manifest) = ("SUCCEEDED", Some(finished.manifest()));
            response.warnings = finished.warnings.clone();
            response.result = Some(finished.chunk(&running.id, 0).await?);
        }
    }
    Ok(Json(response))
}
