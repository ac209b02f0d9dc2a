//! The Statement Execution API, from the client's side.

use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result};
use arrow::ipc::reader::StreamReader;
use base64::prelude::{BASE64_STANDARD, Engine};
use lakewarden_api::statements::BASE;
use lakewarden_engine::{Output, Session};
use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

const CANCELLED: &str = "[CANCELED] The statement was cancelled.";

/// An error as the server worded it, class included.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(String);

pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    /// As the last statement left it.
    session: Value,
    interrupts: Signal,
}

impl Client {
    pub fn new(url: Url, token: &str) -> Result<Self> {
        let mut http = reqwest::Client::builder();
        if url.scheme() == "http" {
            // Loading the system's certificates takes longer than most statements.
            http = http.tls_certs_only([]);
        }
        let Session { catalog, schema, .. } = Session::default();
        let (url, session) =
            (url.as_str().trim_end_matches('/').to_owned(), json!({"catalog": catalog, "schema": schema}));
        Ok(Self {
            http: http.build()?,
            url,
            token: token.to_owned(),
            session,
            interrupts: signal(SignalKind::interrupt())?,
        })
    }

    pub fn take_interrupt(&mut self) -> bool {
        self.interrupts.poll_recv(&mut std::task::Context::from_waker(Waker::noop())).is_ready()
    }

    pub fn namespace(&self) -> String {
        ["catalog", "schema"].map(|part| self.session[part].as_str().unwrap_or_default()).join(".")
    }

    /// Ctrl-C cancels the statement, or the next one if this one finished first.
    pub async fn execute(&mut self, statement: &str) -> Result<Output> {
        if self.take_interrupt() {
            return Err(ServerError(CANCELLED.to_owned()).into());
        }
        let mut request = self.session.clone();
        (request["statement"], request["format"], request["wait_timeout"]) =
            (statement.into(), "ARROW_STREAM".into(), "1s".into());
        let mut response = self.call(Method::POST, &format!("{BASE}/statements"), Some(&request)).await?;
        let path = format!("{BASE}/statements/{}", response["statement_id"].as_str().unwrap_or_default());
        while response["status"]["state"] == "RUNNING" {
            tokio::select! {
                _ = self.interrupts.recv() => drop(self.call(Method::POST, &format!("{path}/cancel"), None).await?),
                () = tokio::time::sleep(Duration::from_millis(25)) => {}
            }
            response = self.call(Method::GET, &path, None).await?;
        }
        if response["status"]["state"] != "SUCCEEDED" {
            let message = response["status"]["error"]["message"].as_str().unwrap_or(CANCELLED);
            return Err(ServerError(message.to_owned()).into());
        }
        self.session = response["session"].take();
        let warnings = serde_json::from_value(response["warnings"].take()).unwrap_or_default();
        let (mut chunk, mut batches) = (response["result"].take(), Vec::new());
        loop {
            let bytes = BASE64_STANDARD.decode(chunk["attachment"].as_str().unwrap_or_default())?;
            let reader = StreamReader::try_new(bytes.as_slice(), None)?;
            let schema = reader.schema();
            batches.extend(reader.collect::<Result<Vec<_>, _>>()?);
            let Some(next) = chunk["next_chunk_internal_link"].as_str() else {
                return Ok(Output { schema, batches, warnings });
            };
            chunk = self.call(Method::GET, next, None).await?;
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let mut request = self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await.with_context(|| format!("Cannot reach {}", self.url))?;
        let status = response.status();
        let body: Value = response
            .json()
            .await
            .with_context(|| format!("{} answered {status}, but not as Lakewarden does", self.url))?;
        match body["message"].as_str() {
            _ if status.is_success() => Ok(body),
            Some(message) => Err(ServerError(message.to_owned()).into()),
            None => anyhow::bail!("{} answered {status}: {body}", self.url),
        }
    }
}
