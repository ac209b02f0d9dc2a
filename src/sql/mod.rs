//! `lakewarden sql`: a script or a shell, as a client of the server.

mod client;
mod print;

use std::io::{IsTerminal, read_to_string, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result};
use lakewarden_catalog::{Error, ErrorKind};
use lakewarden_engine::{is_complete, split_statements};
use reqwest::Url;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::{ADMIN_TOKEN_FILE, DEFAULT_DATA_DIRECTORY, report};
use client::Client;
pub use client::ServerError;
use print::Format;

#[derive(clap::Args)]
pub struct Options {
    /// The server
    #[arg(long, env = "LAKEWARDEN_URL", default_value = "http://127.0.0.1:8080")]
    url: Url,
    /// For a server on this machine, the admin's by default, from ./lakewarden-data or $LAKEWARDEN_DATA_DIR
    #[arg(long, env = "LAKEWARDEN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long, env = "LAKEWARDEN_FORMAT", value_enum, default_value = "table")]
    format: Format,
    /// Read the statements from a UTF-8 file
    #[arg(short, long, env = "LAKEWARDEN_FILE", conflicts_with = "statements")]
    file: Option<PathBuf>,
    /// Statements, separated by semicolons; with none, they are read from standard input
    statements: Option<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let token = options.token.map_or_else(|| local_token(&options.url), Ok)?;
    let script = match (options.statements, options.file) {
        (Some(statements), _) => statements,
        (_, Some(file)) => std::fs::read_to_string(&file).with_context(|| format!("Cannot read {}", file.display()))?,
        _ if stdin().is_terminal() => return shell(&mut Client::new(options.url, token.trim())?, options.format).await,
        _ => read_to_string(stdin()).context("Cannot read standard input")?,
    };
    let script = script.trim_start_matches('\u{feff}');
    if split_statements(script)?.is_empty() {
        return Err(Error::invalid("PARSE_SYNTAX_ERROR", "There is no statement to run.").into());
    }
    run_script(&mut Client::new(options.url, token.trim())?, script, options.format).await
}

/// The admin's token is never sent to another machine unasked.
fn local_token(url: &Url) -> Result<String> {
    let directory = std::env::var_os("LAKEWARDEN_DATA_DIR").unwrap_or_else(|| DEFAULT_DATA_DIRECTORY.into());
    let file = PathBuf::from(directory).join(ADMIN_TOKEN_FILE);
    let cause = match std::fs::read_to_string(&file) {
        _ if !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) => {
            format!("{url} is not on this machine")
        }
        Ok(token) => return Ok(token),
        Err(error) => format!("{} cannot be read: {error}", file.display()),
    };
    Err(Error::new(
        ErrorKind::Unauthenticated,
        "UNAUTHENTICATED",
        format!("Give --token or LAKEWARDEN_TOKEN; {cause}."),
    )
    .into())
}

/// Stops at the first statement that fails.
async fn run_script(client: &mut Client, script: &str, format: Format) -> Result<()> {
    let statements = split_statements(script)?;
    for (position, statement) in statements.iter().enumerate() {
        let output = client.execute(statement).await?;
        output.warnings.iter().for_each(|warning| eprintln!("Warning: {warning}"));
        if format != Format::Arrow || position + 1 == statements.len() {
            print::print(&output, format)?;
        }
    }
    Ok(())
}

async fn shell(client: &mut Client, format: Format) -> Result<()> {
    let (mut editor, mut script) = (DefaultEditor::new()?, String::new());
    eprintln!("End a statement with a semicolon. Ctrl-C cancels, and Ctrl-D leaves.");
    loop {
        let prompt = if script.is_empty() { format!("{}> ", client.namespace()) } else { "... ".to_owned() };
        match editor.readline(&prompt) {
            Ok(line) if script.is_empty() && matches!(line.trim().trim_end_matches(';'), "exit" | "quit") => {
                return Ok(());
            }
            Ok(line) => script += &(line + "\n"),
            Err(ReadlineError::Interrupted) => script.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if is_complete(&script) {
            client.take_interrupt();
            editor.add_history_entry(script.trim_end())?;
            run_script(client, &std::mem::take(&mut script), format).await.unwrap_or_else(|error| report(&error));
        }
    }
}
