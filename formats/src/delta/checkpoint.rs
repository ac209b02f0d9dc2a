//! Checkpoints: every kind is read, and single-file ones are written.
//!
//! Both directions pass through the same [`Action`] as commits do, so no field can be known to one and not the other.

use std::collections::VecDeque;
use std::error::Error as StdError;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use bytes::Bytes;
use lakewarden_storage::{FileInfo, Location};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::action::{self, Action};
use super::listing::log_directory;
use super::replay::Replay;
use super::{broken_log, entry};
use crate::{Error, Log, Result, Snapshot, blocking};

const BATCH_ROWS: usize = 16_384;

pub(super) async fn read(log: &Log, parts: &[FileInfo], mut replay: Replay) -> Result<Replay> {
    let sidecars = log_directory(&log.root)?.join("_sidecars")?;
    let written_ms = parts.first().map_or(0, |part| part.modified_ms);
    let mut pending: VecDeque<_> = parts.iter().map(|part| (part.location.clone(), true)).collect();
    while let Some((file, is_part)) = pending.pop_front() {
        let bytes = log.storage.read(&file).await?;
        let mut references = Vec::new();
        (replay, references) = blocking(move || {
            for actions in batches(&file, bytes)? {
                let mut actions = actions?;
                references.extend(actions.iter_mut().filter_map(|action| action.sidecar.take()));
                replay.apply(actions, written_ms)?;
            }
            Ok((replay, references))
        })
        .await?;
        for reference in references {
            let sidecar = sidecars.resolve_uri(&reference.path)?;
            if !is_part || !sidecars.contains(&sidecar) {
                return Err(broken_log(&log.root, format!("a checkpoint names {sidecar}, which is not its sidecar")));
            }
            pending.push_back((sidecar, false));
        }
    }
    Ok(replay)
}

fn batches(file: &Location, bytes: Bytes) -> Result<Box<dyn Iterator<Item = Result<Vec<Action>>> + '_>> {
    if file.file_name().ends_with(".json") {
        return Ok(Box::new([action::parse(file, &bytes)].into_iter()));
    }
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)
        .map_err(|error| broken_log(file, error))?;
    // An INT96 bound outside the years 1677 to 2262 would be read as some other time.
    let wanted = builder.parquet_schema().columns().iter().enumerate().filter(|(_, column)| {
        let is_duplicate = column.path().parts().iter().any(|part| part == "partitionValues_parsed");
        !is_duplicate && column.physical_type() != PhysicalType::INT96
    });
    let mask = ProjectionMask::leaves(builder.parquet_schema(), wanted.map(|(position, _)| position));
    let reader = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build();
    Ok(Box::new(reader.map_err(|error| broken_log(file, error))?.map(move |batch| {
        let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        batch.and_then(|batch| json.write(&without_absent_kinds(&batch)?)).map_err(|error| broken_log(file, error))?;
        action::parse(file, &json.into_inner())
    })))
}

/// Most batches hold only adds, and need not spell out a null for every other kind of action.
fn without_absent_kinds(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let present = (0..batch.num_columns()).filter(|kind| batch.column(*kind).logical_null_count() < batch.num_rows());
    batch.project(&present.collect::<Vec<_>>())
}

pub(super) async fn write(log: &Log, snapshot: Arc<Snapshot>) -> Result<()> {
    let (directory, version, files) = (log_directory(&log.root)?, snapshot.version, snapshot.files.len());
    let (bytes, size) = blocking(move || encode(&snapshot).map_err(Error::internal)).await?;
    let hint = json!({"version": version, "size": size, "sizeInBytes": bytes.len(), "numOfAddFiles": files});
    log.storage.create(&directory.join(&format!("{version:020}.checkpoint.parquet"))?, bytes.into()).await?;
    Ok(log.storage.replace(&directory.join("_last_checkpoint")?, hint.to_string().into()).await?)
}

/// The file, and the number of actions in it.
fn encode(snapshot: &Snapshot) -> Result<(Vec<u8>, usize), Box<dyn StdError>> {
    let (state, root) = (snapshot.delta()?, &snapshot.root);
    let is_v2 = state.protocol.has("v2Checkpoint");
    let mut head = vec![
        Action { protocol: Some(Box::new(state.protocol.clone())), ..Action::default() },
        Action { meta_data: Some(Box::new(state.metadata.clone())), ..Action::default() },
    ];
    head.extend(
        is_v2.then(|| Action { checkpoint_metadata: Some(json!({"version": snapshot.version})), ..Action::default() }),
    );
    head.extend(
        state.transactions.values().map(|txn| Action { txn: Some(Box::new(txn.clone())), ..Action::default() }),
    );
    let domains = state.domains.values().cloned().map(Box::new);
    head.extend(domains.map(|domain| Action { domain_metadata: Some(domain), ..Action::default() }));

    let expired_ms = snapshot.timestamp_ms - snapshot.definition.properties.file_retention()?.as_millis() as i64;
    let adds = snapshot
        .files
        .iter()
        .map(|file| Ok(Action { add: Some(entry::to_add(root, &file?, false)?), ..Action::default() }));
    let tombstones =
        state.tombstones.iter().filter(|file| !file.as_ref().is_ok_and(|file| file.modified_ms <= expired_ms));
    let removes = tombstones.map(|file| {
        let remove = file.and_then(|file| entry::to_remove(root, &file, file.modified_ms, false))?;
        Ok::<_, Error>(Action { remove: Some(remove), ..Action::default() })
    });
    let mut actions = head.into_iter().map(Ok).chain(adds).chain(removes);

    let schema = Arc::new(schema(is_v2));
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
    let mut size = 0;
    loop {
        decoder.serialize(&actions.by_ref().take(BATCH_ROWS).collect::<Result<Vec<_>>>()?)?;
        let Some(batch) = decoder.flush()? else { return Ok((writer.into_inner()?, size)) };
        size += batch.num_rows();
        writer.write(&batch)?;
    }
}

fn schema(is_v2: bool) -> Schema {
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let text = |name| field(name, DataType::Utf8);
    let int = |name| field(name, DataType::Int32);
    let long = |name| field(name, DataType::Int64);
    let flag = |name| field(name, DataType::Boolean);
    let list = |name: &str| Field::new_list(name, text("element"), true);
    let map =
        |name: &str| Field::new_map(name, "key_value", text("key").with_nullable(false), text("value"), false, true);
    let group = |name: &str, members: Vec<Field>| Field::new_struct(name, members, true);
    let file = |name, own: Vec<Field>| {
        let vector =
            vec![text("storageType"), text("pathOrInlineDv"), int("offset"), int("sizeInBytes"), long("cardinality")];
        let shared = [text("path"), map("partitionValues"), long("size"), flag("dataChange"), map("tags")];
        let tracking = [group("deletionVector", vector), long("baseRowId"), long("defaultRowCommitVersion")];
        group(name, shared.into_iter().chain(own).chain(tracking).collect())
    };
    let metadata = vec![
        text("id"),
        text("name"),
        text("description"),
        group("format", vec![text("provider"), map("options")]),
        text("schemaString"),
        list("partitionColumns"),
        long("createdTime"),
        map("configuration"),
    ];
    let protocol =
        vec![int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")];
    let mut fields = vec![
        file("add", vec![long("modificationTime"), text("stats"), text("clusteringProvider")]),
        file("remove", vec![long("deletionTimestamp"), flag("extendedFileMetadata")]),
        group("metaData", metadata),
        group("protocol", protocol),
        group("txn", vec![text("appId"), long("version"), long("lastUpdated")]),
        group("domainMetadata", vec![text("domain"), text("configuration"), flag("removed")]),
    ];
    fields.extend(is_v2.then(|| group("checkpointMetadata", vec![long("version"), map("tags")])));
    Schema::new(fields)
}
