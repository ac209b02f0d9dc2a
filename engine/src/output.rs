//! The result of a statement.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use lakewarden_catalog::{Error, Result};
use lakewarden_formats::Naming;
use serde_json::{Map, Value};

use crate::sql::parse_columns;

#[derive(Clone, Debug)]
pub struct Output {
    /// Has no columns for a statement without a result.
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub warnings: Vec<String>,
}

impl Output {
    pub(crate) fn none() -> Self {
        Self { schema: Arc::new(Schema::empty()), batches: Vec::new(), warnings: Vec::new() }
    }

    /// `columns` is written as in CREATE TABLE. Each row is a JSON array; give times with [`timestamp`].
    pub(crate) fn of(columns: &str, rows: impl IntoIterator<Item = Value>) -> Result<Self> {
        let columns = parse_columns(columns)?;
        let schema =
            Arc::new(Schema::new(columns.iter().map(|column| column.to_arrow(Naming::Logical)).collect::<Vec<_>>()));
        let named = |row: Value| {
            let values = if let Value::Array(values) = row { values } else { vec![row] };
            columns.iter().map(|column| column.name.clone()).zip(values).collect::<Map<_, _>>()
        };
        let rows: Vec<_> = rows.into_iter().map(named).collect();
        let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder().map_err(Error::internal)?;
        decoder.serialize(&rows).map_err(Error::internal)?;
        Ok(Self { schema, batches: Vec::from_iter(decoder.flush().map_err(Error::internal)?), warnings: Vec::new() })
    }
}

pub(crate) fn timestamp(ms: i64) -> Value {
    ms.saturating_mul(1000).into()
}

pub(crate) fn time_text(ms: i64) -> Option<String> {
    chrono::DateTime::from_timestamp_millis(ms).map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true))
}
