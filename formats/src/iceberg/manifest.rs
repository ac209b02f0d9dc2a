//! A manifest's entries as the model's files.

use std::sync::Arc;

use ::iceberg::spec::{
    self, DataContentType, DataFileFormat, Datum, Literal, Manifest, ManifestFile, PrimitiveLiteral, Transform,
};
use arrow::array::{ArrayRef, Decimal128Array, Int32Array, Int64Array};
use arrow::compute::cast;
use arrow::error::ArrowError;
use lakewarden_storage::Location;

use super::broken_metadata;
use crate::file::value_text;
use crate::statistics::{ColumnStatistics, FileStatistics, Stored};
use crate::{DataFile, Definition, Error, Naming, Partition, Result, Type};

pub(super) fn live_files(listed: &ManifestFile, avro: &[u8], definition: &Definition) -> Result<Vec<DataFile>> {
    let manifest = Manifest::parse_avro(avro).map_err(|error| broken_metadata(&listed.manifest_path, error))?;
    let mut files = Vec::new();
    for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
        let file = entry.data_file();
        if file.content_type() != DataContentType::Data {
            return Err(Error::unsupported("Reading an Iceberg table that has delete files"));
        }
        if file.file_format() != DataFileFormat::Parquet {
            return Err(Error::unsupported(format!("Reading Iceberg data files in {}", file.file_format())));
        }
        files.push(DataFile {
            rows: Some(file.record_count()),
            partition: partition(manifest.metadata(), file, definition)
                .map_err(|error| broken_metadata(&listed.manifest_path, error))?,
            statistics: Some(statistics(file, definition)?),
            sequence_number: entry.sequence_number().or(Some(listed.sequence_number)),
            first_row_id: file.first_row_id(),
            ..DataFile::new(Location::parse_literal(file.file_path())?, file.file_size_in_bytes(), 0)
        });
    }
    Ok(files)
}

fn partition(
    manifest: &spec::ManifestMetadata,
    file: &spec::DataFile,
    definition: &Definition,
) -> Result<Partition, ArrowError> {
    let spec = manifest.partition_spec();
    let mut partition = Partition { spec_id: spec.spec_id(), ..Partition::default() };
    for (field, value) in spec.fields().iter().zip(file.partition().iter()) {
        let column = definition.partition_fields().find(|column| column.id == Some(field.source_id));
        if let (Some(column), Transform::Identity) = (column, field.transform) {
            let text =
                value.and_then(Literal::as_primitive_literal).map(|value| literal_text(value, &column.data_type));
            partition.values.insert(column.stored_name().to_owned(), text.transpose()?.flatten());
        }
    }
    Ok(partition)
}

fn literal_text(value: PrimitiveLiteral, data_type: &Type) -> Result<Option<String>, ArrowError> {
    let arrow_type = data_type.to_arrow(Naming::Logical);
    let stored: ArrayRef = match value {
        PrimitiveLiteral::Boolean(value) => return Ok(Some(value.to_string())),
        PrimitiveLiteral::String(text) => return Ok(Some(text)),
        PrimitiveLiteral::Int(value) => Arc::new(Int32Array::from(vec![value])),
        PrimitiveLiteral::Long(value) => Arc::new(Int64Array::from(vec![value])),
        PrimitiveLiteral::Int128(value) if arrow_type.is_decimal() => {
            Arc::new(Decimal128Array::from(vec![value]).with_data_type(arrow_type.clone()))
        }
        other => return Err(ArrowError::CastError(format!("{other:?} is not a partition value of type {data_type}"))),
    };
    value_text(&cast(&stored, &arrow_type)?, 0)
}

fn statistics(file: &spec::DataFile, definition: &Definition) -> Result<String> {
    let stored = |bound: Option<&Datum>| match bound?.literal() {
        PrimitiveLiteral::Int(value) => Some(Stored::Integer((*value).into())),
        PrimitiveLiteral::Long(value) => Some(Stored::Integer((*value).into())),
        PrimitiveLiteral::Int128(value) => Some(Stored::Integer(*value)),
        PrimitiveLiteral::Float(value) => Some(Stored::Float(value.0.into())),
        PrimitiveLiteral::Double(value) => Some(Stored::Float(value.0)),
        PrimitiveLiteral::String(text) => Some(Stored::Text(text.clone())),
        _ => None,
    };
    let mut statistics = FileStatistics::new(file.record_count());
    for (column, id) in definition.data_fields().filter_map(|column| Some((column, column.id?))) {
        let known = ColumnStatistics {
            range: stored(file.lower_bounds().get(&id)).zip(stored(file.upper_bounds().get(&id))),
            nulls: file.null_value_counts().get(&id).copied(),
            nans: file.nan_value_counts().get(&id).copied(),
        };
        statistics.record(&[column.stored_name().to_owned()], &column.data_type, known);
    }
    statistics.to_json()
}
