//! The Iceberg encoding: metadata files as the REST protocol changes them, and manifests as the shared model.

mod load;
mod manifest;
mod metadata;
mod schema;

pub(crate) use load::{history, snapshot};
pub(crate) use metadata::metadata_directory;
pub use metadata::{Metadata, NewTable, TableChanges};

use crate::Error;

fn broken_metadata(place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::damaged("ICEBERG_INVALID_METADATA", format!("The Iceberg metadata at {place} is damaged: {cause}."))
}
