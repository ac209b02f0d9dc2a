//! One data file of a table.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lakewarden_storage::{Location, Storage};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::{Definition, Error, Field, Naming, Result, delta};

const ESCAPED_IN_DIRECTORY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// File systems allow 255 bytes in a name. The directory is only a convenience: the log holds the value.
const MAX_DIRECTORY_NAME: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub location: Location,
    pub size: u64,
    /// For a removed file, when it was removed.
    pub modified_ms: i64,
    /// Deleted rows included.
    pub rows: Option<u64>,
    pub partition: Partition,
    /// As [`crate::statistics_of`] writes them.
    pub statistics: Option<String>,
    pub deletes: Option<Deletes>,
    /// The commit whose rows these are, where the format tracks it.
    pub sequence_number: Option<i64>,
    pub first_row_id: Option<i64>,
    /// The file that a deep clone made this one from.
    pub copied_from: Option<Location>,
    /// What only the file's own format understands.
    pub(crate) payload: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub spec_id: i32,
    /// Values as text, by the stored name of their column.
    pub values: BTreeMap<String, Option<String>>,
}

/// A bitmap of the positions in a file that no longer count.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Deletes {
    /// `None` when the bitmap is in the log itself.
    pub file: Option<Location>,
    pub rows: u64,
    pub(crate) inline: Option<String>,
    pub(crate) offset: Option<i32>,
    pub(crate) size: i32,
}

impl DataFile {
    pub fn new(location: Location, size: u64, modified_ms: i64) -> Self {
        Self {
            location,
            size,
            modified_ms,
            rows: None,
            partition: Partition::default(),
            statistics: None,
            deletes: None,
            sequence_number: None,
            first_row_id: None,
            copied_from: None,
            payload: None,
        }
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deletes.as_ref().map_or(0, |deletes| deletes.rows)
    }

    /// Every file in storage that reading this one needs.
    pub fn locations(&self) -> impl Iterator<Item = &Location> {
        [&self.location].into_iter().chain(self.deletes.as_ref().and_then(|deletes| deletes.file.as_ref()))
    }

    /// The same file with other deletes is another entry of the table.
    pub fn identity(&self) -> (&Location, Option<&Deletes>) {
        (&self.location, self.deletes.as_ref())
    }

    /// This file as an entry of another table, to which the first one's bookkeeping means nothing.
    pub fn for_clone(self) -> Self {
        Self { sequence_number: None, first_row_id: None, copied_from: None, payload: None, ..self }
    }
}

impl Deletes {
    pub async fn positions(&self, storage: &Storage, data_file: &Location) -> Result<RoaringTreemap> {
        delta::read_deletion_vector(storage, self, data_file).await
    }
}

impl Partition {
    /// The partition of row `row`, given one array for each of `definition`'s partition columns.
    pub fn of_row(definition: &Definition, arrays: &[ArrayRef], row: usize) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (column, array) in definition.partition_fields().zip(arrays) {
            let text = value_text(array, row).map_err(|error| invalid_value(column, error))?;
            if text.as_deref() == Some("") {
                let reason = "the format reads an empty partition value back as NULL";
                return Err(invalid_value(
                    column,
                    format!("{reason}; use NULLIF({}, '') if that is meant", column.name),
                ));
            }
            values.insert(column.stored_name().to_owned(), text);
        }
        Ok(Self { spec_id: 0, values })
    }

    pub(crate) fn text(&self, column: &Field) -> Option<&str> {
        let in_any_case =
            || self.values.iter().find(|(name, _)| name.to_lowercase() == column.stored_name().to_lowercase());
        self.values.get(column.stored_name()).or_else(|| Some(in_any_case()?.1))?.as_deref()
    }

    /// The value of `column`, as an array of one.
    pub fn value(&self, column: &Field) -> Result<ArrayRef> {
        typed_values(column, &StringArray::from(vec![self.text(column)]))
    }

    /// Where new files of this partition go, relative to the table's root: empty, or ending in a slash.
    pub fn directory(&self, definition: &Definition) -> String {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED_IN_DIRECTORY).to_string();
        let level = |column: &Field| {
            let value = escape(self.text(column).unwrap_or("__HIVE_DEFAULT_PARTITION__"));
            let mut name = format!("{}={value}", escape(column.stored_name()));
            name.truncate(MAX_DIRECTORY_NAME);
            name + "/"
        };
        definition.partition_fields().map(level).collect()
    }
}

pub(crate) fn value_text(array: &ArrayRef, row: usize) -> Result<Option<String>, ArrowError> {
    if array.is_null(row) {
        return Ok(None);
    }
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let array = match array.data_type() {
        DataType::Binary => &strict_cast(array, &DataType::Utf8)?,
        _ => array,
    };
    let text = ArrayFormatter::try_new(array, &options)?.value(row).try_to_string()?;
    Ok(Some(if array.data_type().is_floating() { text.replace("inf", "Infinity") } else { text }))
}

pub(crate) fn typed_values(column: &Field, texts: &StringArray) -> Result<ArrayRef> {
    let data_type = column.to_column(Naming::Logical).data_type().clone();
    strict_cast(texts, &data_type).map_err(|error| invalid_value(column, error))
}

fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
}

fn invalid_value(column: &Field, reason: impl std::fmt::Display) -> Error {
    Error::invalid(
        "INVALID_PARTITION_VALUE",
        format!("A value of partition column {} is not valid: {reason}.", column.name),
    )
}
