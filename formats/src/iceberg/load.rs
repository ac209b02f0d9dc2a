//! Loading a snapshot of an Iceberg table. Users name one by its snapshot id.

use std::sync::Arc;

use ::iceberg::spec::{ManifestList, SnapshotRef, TableMetadata};
use futures::{StreamExt, TryStreamExt};

use super::metadata::inside;
use super::{Metadata, broken_metadata, manifest, schema};
use crate::snapshot::Encoding;
use crate::{At, CommitRecord, Definition, Error, FileList, Head, Log, Operation, Result, Snapshot, blocking};

const CONCURRENT_READS: usize = 16;

async fn current(log: &Log) -> Result<(i64, TableMetadata)> {
    let Head::Catalog { version, metadata: Some(location), .. } = &log.head else {
        return Err(Error::unsupported("Opening an Iceberg table by its path"));
    };
    Ok((*version, Metadata::read(&log.storage, location).await?.parse()?))
}

pub(crate) async fn snapshot(log: &Log, at: At) -> Result<Arc<Snapshot>> {
    if let (At::Latest, Head::Catalog { version, .. }, Some(cached)) = (at, &log.head, log.cache.0.get(&log.root))
        && cached.version == *version
    {
        return Ok(cached);
    }
    let (version, metadata) = current(log).await?;
    let chosen = choose(&metadata, at)?;
    let schema = match chosen.filter(|_| at != At::Latest) {
        Some(past) => past.schema(&metadata).map_err(|error| broken_metadata(&log.root, error))?,
        None => metadata.current_schema().clone(),
    };
    let definition = Arc::new(schema::definition(&metadata, &schema)?);
    let files = match chosen {
        Some(chosen) => files(log, &metadata, chosen, &definition).await?,
        None => FileList::default(),
    };
    let snapshot = Arc::new(Snapshot {
        root: log.root.clone(),
        log_id: metadata.uuid().to_string(),
        version,
        created_ms: None,
        timestamp_ms: chosen.map_or(metadata.last_updated_ms(), |chosen| chosen.timestamp_ms()),
        definition,
        files,
        encoding: Encoding::Iceberg { format_version: metadata.format_version() as i32 },
    });
    if at == At::Latest {
        log.cache.0.insert(log.root.clone(), snapshot.clone());
    }
    Ok(snapshot)
}

fn choose(metadata: &TableMetadata, at: At) -> Result<Option<&SnapshotRef>> {
    let id = match at {
        At::Latest => return Ok(metadata.current_snapshot()),
        At::Version(id) => Some(id),
        At::TimestampMs(time) => {
            metadata.history().iter().rfind(|entry| entry.timestamp_ms <= time).map(|e| e.snapshot_id)
        }
    };
    let message = "The table has no such snapshot. DESCRIBE HISTORY lists their ids and times.";
    id.and_then(|id| metadata.snapshot_by_id(id)).map(Some).ok_or_else(|| Error::invalid("SNAPSHOT_NOT_FOUND", message))
}

async fn files(
    log: &Log,
    metadata: &TableMetadata,
    of: &SnapshotRef,
    definition: &Arc<Definition>,
) -> Result<FileList> {
    let avro = log.storage.read(&inside(&log.root, of.manifest_list())?).await?;
    let list = ManifestList::parse_with_version(&avro, metadata.format_version());
    let list = list.map_err(|error| broken_metadata(of.manifest_list(), error))?;
    // Writers list their newest manifest first.
    let oldest_first: Vec<_> = list.entries().iter().rev().cloned().collect();
    let mut manifests = futures::stream::iter(oldest_first)
        .map(|listed| async move {
            let avro = log.storage.read(&inside(&log.root, &listed.manifest_path)?).await?;
            let definition = definition.clone();
            blocking(move || manifest::live_files(&listed, &avro, &definition)).await
        })
        .buffered(CONCURRENT_READS);
    let mut files = FileList::default();
    while let Some(live) = manifests.try_next().await? {
        files.apply(&[], &live)?;
    }
    Ok(files)
}

pub(crate) async fn history(log: &Log, limit: usize) -> Result<Vec<CommitRecord>> {
    let (_, metadata) = current(log).await?;
    let record = |entry: &::iceberg::spec::SnapshotLog| {
        let snapshot = metadata.snapshot_by_id(entry.snapshot_id)?;
        let summary = snapshot.summary();
        let metrics = summary.additional_properties.clone().into_iter().collect();
        Some(CommitRecord {
            version: snapshot.snapshot_id(),
            timestamp_ms: entry.timestamp_ms,
            operation: Operation { metrics, ..Operation::new(summary.operation.as_str()) },
            read_version: snapshot.parent_snapshot_id(),
            ..CommitRecord::default()
        })
    };
    Ok(metadata.history().iter().rev().filter_map(record).take(limit).collect())
}
