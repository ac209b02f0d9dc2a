//! One model of a table, with a Delta and an Iceberg encoding of it.
//!
//! A [`Log`] yields [`Snapshot`]s, turns a [`Change`] into the bytes of a commit, and says which files a range of
//! versions needs. Code written against these three serves both formats.

mod change;
mod definition;
pub mod delta;
mod error;
mod file;
mod file_list;
pub mod iceberg;
mod log;
mod properties;
mod schema;
mod snapshot;
mod statistics;

pub use change::{Author, Change, CommitRecord, CommitSummary, Inheritance, Intent, Operation};
pub use definition::Definition;
pub use error::{Error, ErrorKind, Result, blocking};
pub use file::{DataFile, Deletes, Partition};
pub use file_list::{FileGroup, FileList};
pub use log::{At, EncodedCommit, Expiry, Format, Head, Log, SnapshotCache};
pub use properties::{Properties, parse_duration};
pub use schema::{CHAR_LENGTH_KEY, Field, Naming, TextLimit, Type};
pub use snapshot::{Requirements, Snapshot};
pub use statistics::{Bounds, statistics_of};
