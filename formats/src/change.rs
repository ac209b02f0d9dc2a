//! A commit before it is encoded, and commits as they are read back.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewarden_storage::Location;

use crate::{DataFile, Definition, Snapshot};

/// What an operation does to a table, which decides the format features it must understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Adds new rows.
    Append,
    /// Swaps the table's rows and definition for others.
    Replace,
    /// Moves rows between files.
    Rewrite,
    /// Is the source of a clone.
    Clone,
    /// Touches no rows: properties, clean-up.
    Maintain,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub intent: Intent,
    pub operation: Operation,
    /// From [`crate::Log::define`] or [`crate::Log::alter`].
    pub definition: Option<Definition>,
    pub added: Vec<DataFile>,
    /// Entries of the snapshot that the change is based on.
    pub removed: Vec<DataFile>,
    /// Whether the added rows were computed from this table's own.
    pub read_table: bool,
    pub inherited: Option<Inheritance>,
}

/// What a clone takes from its source besides files and definition.
#[derive(Clone, Debug)]
pub struct Inheritance {
    pub source: Arc<Snapshot>,
    /// Whether stream writers' progress markers come too.
    pub with_markers: bool,
}

/// How a commit appears in the table's history.
#[derive(Clone, Debug, Default)]
pub struct Operation {
    pub name: String,
    pub parameters: BTreeMap<String, String>,
    pub metrics: BTreeMap<String, String>,
}

impl Operation {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn parameter(mut self, key: &str, value: impl ToString) -> Self {
        self.parameters.insert(key.to_owned(), value.to_string());
        self
    }

    pub fn metric(mut self, key: &str, value: impl ToString) -> Self {
        self.metrics.insert(key.to_owned(), value.to_string());
        self
    }
}

impl Change {
    pub fn new(intent: Intent, operation: Operation) -> Self {
        Self { intent, operation, definition: None, added: vec![], removed: vec![], read_table: false, inherited: None }
    }
}

/// Who commits, and when.
#[derive(Clone, Debug)]
pub struct Author {
    pub user_id: String,
    pub user_name: String,
    pub now_ms: i64,
    /// Unique to one attempt, so that its outcome can be looked up.
    pub commit_id: String,
}

/// One line of a table's history.
#[derive(Clone, Debug, Default)]
pub struct CommitRecord {
    pub version: i64,
    pub timestamp_ms: i64,
    pub user_id: Option<String>,
    pub user_name: Option<String>,
    pub operation: Operation,
    pub job: Option<String>,
    pub notebook: Option<String>,
    pub cluster_id: Option<String>,
    pub read_version: Option<i64>,
    pub isolation_level: Option<String>,
    pub is_blind_append: Option<bool>,
    pub user_metadata: Option<String>,
    pub engine_info: Option<String>,
}

/// What a writer that lost a race must know about a commit that won.
#[derive(Clone, Debug, Default)]
pub struct CommitSummary {
    pub record: CommitRecord,
    pub changed_definition: bool,
    pub changed_protocol: bool,
    pub added_files: bool,
    /// False for a commit that only moved rows between files.
    pub added_rows: bool,
    pub removed_rows: bool,
    pub removed: Vec<Location>,
}
