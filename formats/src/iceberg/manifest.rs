//! A manifest's entries as the model's files.

use ::iceberg::spec::{
    self, DataContentType, DataFileFormat, Datum, Manifest, ManifestFile, PrimitiveLiteral, Transform,
};
use lakewarden_storage::Location;
use serde_json::Value;

use super::broken_metadata;
use crate::statistics::{ColumnStatistics, FileStatistics, Stored};
use crate::{DataFile, Definition, Error, Partition, Result};

pub(super) fn live_files(listed: &ManifestFile, avro: &[u8], definition: &Definition) -> Result<Vec<DataFile>> {
    let broken = |error| broken_metadata(&listed.manifest_path, error);
    let manifest = Manifest::parse_avro(avro).map_err(broken)?;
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
            partition: partition(manifest.metadata(), file, definition).map_err(broken)?,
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
) -> Result<Partition, ::iceberg::Error> {
    let spec = manifest.partition_spec();
    let mut partition = Partition { spec_id: spec.spec_id(), ..Partition::default() };
    for (field, value) in spec.fields().iter().zip(file.partition().iter()) {
        let column = definition.partition_fields().find(|column| column.id == Some(field.source_id));
        let source = manifest.schema().field_by_id(field.source_id);
        if let (Some(column), Some(source), Transform::Identity) = (column, source, field.transform) {
            let text = match value.map(|value| value.clone().try_into_json(&source.field_type)).transpose()? {
                Some(Value::String(text)) => Some(text),
                other => other.map(|json| json.to_string()),
            };
            partition.values.insert(column.stored_name().to_owned(), text);
        }
    }
    Ok(partition)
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
