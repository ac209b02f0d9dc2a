//! A finished statement's result, in chunks.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field as ArrowField, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use lakewarden_catalog::{Error, ErrorKind, Result};
use lakewarden_engine::{Output, Session};
use lakewarden_formats::{Field, Type, blocking};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BASE, Cells};
use crate::unity::type_name;

const CHUNK_ROWS: usize = 100_000;
const CHUNK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum ResultFormat {
    JsonArray,
    ArrowStream,
}

pub(super) struct Finished {
    pub session: Session,
    pub warnings: Vec<String>,
    format: ResultFormat,
    schema: SchemaRef,
    /// At least one.
    chunks: Vec<Chunk>,
    is_truncated: bool,
}

#[derive(Default)]
struct Chunk {
    place: ChunkInfo,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

#[derive(Clone, Copy, Default, Serialize, ToSchema)]
struct ChunkInfo {
    chunk_index: usize,
    row_offset: usize,
    row_count: usize,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResultManifest {
    format: ResultFormat,
    schema: ResultSchema,
    total_chunk_count: usize,
    chunks: Vec<ChunkInfo>,
    total_row_count: usize,
    /// Whether `row_limit` cut the result.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
struct ResultSchema {
    column_count: usize,
    columns: Vec<ResultColumn>,
}

#[derive(Serialize, ToSchema)]
struct ResultColumn {
    name: String,
    position: usize,
    type_name: &'static str,
    type_text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    type_precision: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    type_scale: Option<i8>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResultData {
    #[serde(flatten)]
    place: ChunkInfo,
    /// For JSON_ARRAY: every value as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    data_array: Option<Vec<Vec<Option<String>>>>,
    /// For ARROW_STREAM: an IPC stream, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    attachment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_chunk_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_chunk_internal_link: Option<String>,
}

impl Finished {
    pub fn new(output: Output, session: Session, format: ResultFormat, row_limit: Option<usize>) -> Self {
        let (mut chunks, mut chunk, mut is_truncated) = (Vec::new(), Chunk::default(), false);
        for mut batch in output.batches.into_iter().filter(|batch| batch.num_rows() > 0) {
            let (row_offset, bytes) = (chunk.place.row_offset + chunk.place.row_count, batch.get_array_memory_size());
            let room = row_limit.unwrap_or(usize::MAX) - row_offset;
            if batch.num_rows() > room {
                (batch, is_truncated) = (batch.slice(0, room), true);
            }
            if room > 0 && (chunk.place.row_count >= CHUNK_ROWS || chunk.bytes >= CHUNK_BYTES) {
                let place = ChunkInfo { chunk_index: chunks.len() + 1, row_offset, row_count: 0 };
                chunks.push(std::mem::replace(&mut chunk, Chunk { place, ..Chunk::default() }));
            }
            (chunk.place.row_count, chunk.bytes) = (chunk.place.row_count + batch.num_rows(), chunk.bytes + bytes);
            chunk.batches.push(batch);
        }
        chunks.push(chunk);
        Self { session, warnings: output.warnings, format, schema: output.schema, chunks, is_truncated }
    }

    /// No more than the engine's limit on a result, so that one which is a slice of larger buffers is not dropped unread.
    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes).sum::<usize>().min(1 << 30)
    }

    pub fn manifest(&self) -> ResultManifest {
        let columns: Vec<_> =
            self.schema.fields().iter().enumerate().map(|(position, field)| column(position, field)).collect();
        ResultManifest {
            format: self.format,
            schema: ResultSchema { column_count: columns.len(), columns },
            total_chunk_count: self.chunks.len(),
            chunks: self.chunks.iter().map(|chunk| chunk.place).collect(),
            total_row_count: self.chunks.iter().map(|chunk| chunk.place.row_count).sum(),
            truncated: self.is_truncated,
        }
    }

    pub async fn chunk(self: Arc<Self>, statement: &str, index: usize) -> Result<ResultData> {
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                "CHUNK_NOT_FOUND",
                format!("The result has {} chunk(s).", self.chunks.len()),
            )
        };
        let place = self.chunks.get(index).ok_or_else(missing)?.place;
        let next_chunk_index = Some(index + 1).filter(|next| *next < self.chunks.len());
        let next_chunk_internal_link =
            next_chunk_index.map(|next| format!("{BASE}/statements/{statement}/result/chunks/{next}"));
        blocking(move || {
            let batches = &self.chunks[index].batches;
            let encoded = match self.format {
                ResultFormat::JsonArray => text_rows(batches).map(|rows| (Some(rows), None)),
                ResultFormat::ArrowStream => arrow_stream(&self.schema, batches).map(|stream| (None, Some(stream))),
            };
            let (data_array, attachment) = encoded.map_err(|error| Error::invalid("CANNOT_ENCODE_RESULT", error))?;
            Ok(ResultData { place, data_array, attachment, next_chunk_index, next_chunk_internal_link })
        })
        .await
    }
}

/// A type that tables cannot hold, such as an interval, is reported as the text it is sent as.
fn column(position: usize, field: &ArrowField) -> ResultColumn {
    let data_type = Field::from_arrow(field).map_or(Type::String, |field| field.data_type);
    let (type_precision, type_scale) =
        if let Type::Decimal(precision, scale) = data_type { Some((precision, scale)) } else { None }.unzip();
    let type_text = if data_type.is_nested() { data_type.to_string() } else { data_type.to_string().to_uppercase() };
    ResultColumn {
        name: field.name().clone(),
        position,
        type_name: type_name(&data_type),
        type_text,
        type_precision,
        type_scale,
    }
}

fn text_rows(batches: &[RecordBatch]) -> Result<Vec<Vec<Option<String>>>, ArrowError> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns = Cells::of_batch(batch)?;
        for row in 0..batch.num_rows() {
            rows.push(columns.iter().map(|cells| cells.text(row)).collect::<Result<_, _>>()?);
        }
    }
    Ok(rows)
}

fn arrow_stream(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<String, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(BASE64_STANDARD.encode(writer.into_inner()?))
}
