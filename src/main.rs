//! The `lakewarden` binary.

mod demo;
mod serve;
mod sql;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use lakewarden_catalog::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DEFAULT_DATA_DIRECTORY: &str = "lakewarden-data";
const ADMIN_TOKEN_FILE: &str = "admin.token";
/// A statement's syntax tree may be freed on any of these threads, by a recursion as deep as the tree.
const STACK_BYTES: usize = 16 << 20;

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Options),
    /// Run SQL on a server, or start a shell
    Sql(sql::Options),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = match command {
            Command::Serve(options) => runtime.block_on(serve::run(options)),
            Command::Sql(options) => runtime.block_on(sql::run(options)),
        };
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Writes `[CLASS] message` to standard error.
fn report(error: &anyhow::Error) {
    match error.is::<Error>() || error.is::<sql::ServerError>() {
        true => eprintln!("{error}"),
        false => eprintln!("[IO_ERROR] {error:#}"),
    }
}
