//! All that differs between SQLite and PostgreSQL: connecting, locking, the time, and the order of text.

use std::path::PathBuf;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, AssertSqlSafe, ConnectOptions, Executor, SqlSafeStr};

use super::{failed, unavailable};
use crate::{Error, Result};

/// Positive, whereas a root's key, taken from the variant half of a UUID, is negative.
pub(super) const CATALOG_LOCK: i64 = 0x6c61_6b65;
const CONNECTIONS: u32 = 16;
const SQLITE_PRAGMAS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA foreign_keys = ON";

pub enum Database {
    /// The caller sees to it that no other process uses the file.
    Sqlite(PathBuf),
    Postgres(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lock {
    Shared,
    Exclusive,
}

/// Returns the pools for reading and for writing.
pub(super) async fn connect(database: Database) -> Result<(Dialect, AnyPool, AnyPool)> {
    sqlx::any::install_default_drivers();
    let pool = |size| AnyPoolOptions::new().max_connections(size);
    let (dialect, readers, writers) = match database {
        Database::Sqlite(path) => {
            let url = SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy();
            let pool = |size| {
                let options = pool(size).test_before_acquire(false);
                options.after_connect(|connection, _| {
                    Box::pin(async { connection.execute(SQLITE_PRAGMAS).await.map(drop) })
                })
            };
            // With one connection, writers wait in a fair queue instead of polling the file's lock.
            let writers = pool(1).connect(url.as_str()).await.map_err(failed)?;
            (Dialect::Sqlite, pool(CONNECTIONS).connect(url.as_str()).await.map_err(failed)?, writers)
        }
        Database::Postgres(url) => {
            if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
                return Err(Error::invalid_value("The database URL must start with postgres://."));
            }
            // A pool would retry for half a minute and then report a timeout instead of the cause.
            drop(<sqlx::AnyConnection as sqlx::Connection>::connect(&url).await.map_err(failed)?);
            let pool = || pool(CONNECTIONS).connect_lazy(&url).map_err(failed);
            (Dialect::Postgres, pool()?, pool()?)
        }
    };
    dialect.migrator().run(&writers).await.map_err(unavailable)?;
    Ok((dialect, readers, writers))
}

impl Dialect {
    /// Text is ordered by its bytes on both, whatever the PostgreSQL server's locale.
    fn migrator(self) -> Migrator {
        let text = if self == Self::Postgres { " TEXT COLLATE \"C\"" } else { " TEXT" };
        let adapt = |migration: &Migration| {
            let sql = AssertSqlSafe(migration.sql.as_str().replace(" TEXT", text)).into_sql_str();
            Migration::new(migration.version, migration.description.clone(), migration.migration_type, sql, false)
        };
        Migrator::with_migrations(sqlx::migrate!("../migrations").iter().map(adapt).collect())
    }

    pub fn begin(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            // Each statement must see what was committed before the locks were granted.
            Self::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED",
        }
    }

    /// SQLite has one writer, which is lock enough.
    pub fn lock(self, lock: Lock) -> Option<&'static str> {
        (self == Self::Postgres).then_some(match lock {
            Lock::Shared => "SELECT 1 FROM pg_advisory_xact_lock_shared($1)",
            Lock::Exclusive => "SELECT 1 FROM pg_advisory_xact_lock($1)",
        })
    }

    pub fn now(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            Self::Postgres => "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)",
        }
    }
}
