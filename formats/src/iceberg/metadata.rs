//! Metadata files: the first one of a table, and each next one that a client's commit asks for.

use std::collections::HashMap;

use ::iceberg::spec::{FormatVersion, Schema, SortOrder, TableMetadata, TableMetadataBuilder, UnboundPartitionSpec};
use ::iceberg::{TableRequirement, TableUpdate};
use bytes::Bytes;
use lakewarden_storage::{Location, Storage};
use serde::Deserialize;
use uuid::Uuid;

use super::{broken_metadata, schema};
use crate::{Definition, Error, Result};

/// Off, so that no outside engine deletes files that UNDROP or a clone still needs.
const GARBAGE_COLLECTION: &str = "gc.enabled";
const MAX_CLOCK_SKEW_MS: i64 = 60_000;
const WRITE_PATHS: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.folder-storage.path", "write.object-storage.path"];

pub(crate) fn metadata_directory(root: &Location) -> Result<Location> {
    Ok(root.join("metadata")?)
}

/// The part of a create request that describes the table.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct NewTable {
    schema: Schema,
    partition_spec: Option<UnboundPartitionSpec>,
    write_order: Option<SortOrder>,
    properties: Option<HashMap<String, String>>,
}

/// The part of a commit request that describes the commit.
#[derive(Debug, Deserialize)]
pub struct TableChanges {
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
}

/// One metadata file.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub location: Location,
    pub json: Bytes,
}

impl Metadata {
    pub async fn read(storage: &Storage, location: &Location) -> Result<Self> {
        Ok(Self { location: location.clone(), json: storage.read(location).await? })
    }

    pub fn first(root: &Location, table: NewTable) -> Result<(Self, Definition)> {
        let mut properties = table.properties.unwrap_or_default();
        let format_version = match properties.remove("format-version").as_deref() {
            Some("1") => FormatVersion::V1,
            None | Some("2") => FormatVersion::V2,
            Some("3") => FormatVersion::V3,
            Some(other) => return Err(Error::unsupported(format!("Iceberg format version {other}"))),
        };
        properties.entry(GARBAGE_COLLECTION.to_owned()).or_insert_with(|| "false".to_owned());
        let (spec, order) = (table.partition_spec.unwrap_or_default(), table.write_order.unwrap_or_default());
        let builder =
            TableMetadataBuilder::new(table.schema, spec, order, root.to_literal(), format_version, properties);
        Self::checked(root, 0, builder.map_err(rejected)?)
    }

    /// Applies a client's commit, giving the file for `version`.
    pub fn next(&self, root: &Location, version: i64, changes: &TableChanges) -> Result<(Self, Definition)> {
        let current = self.parse()?;
        for requirement in &changes.requirements {
            requirement.check(Some(&current)).map_err(|error| stale(error.message()))?;
        }
        let last_sequence_number = current.last_sequence_number();
        let mut builder = current.into_builder(Some(self.location.to_literal()));
        for update in &changes.updates {
            match update {
                TableUpdate::AddSnapshot { snapshot } => {
                    if snapshot.sequence_number() > 0 && snapshot.sequence_number() <= last_sequence_number {
                        return Err(stale("Requirement failed: another snapshot has taken the sequence number"));
                    }
                    // No commit can follow a snapshot until the clock has caught up with it.
                    if !(0..chrono::Utc::now().timestamp_millis() + MAX_CLOCK_SKEW_MS)
                        .contains(&snapshot.timestamp_ms())
                    {
                        return Err(Error::invalid_value(
                            "The snapshot's time is negative, or over a minute ahead of the server's.",
                        ));
                    }
                    check_inside(root, snapshot.manifest_list())?;
                }
                TableUpdate::SetStatistics { statistics } => check_inside(root, &statistics.statistics_path)?,
                TableUpdate::SetPartitionStatistics { partition_statistics: file } => {
                    check_inside(root, &file.statistics_path)?;
                }
                TableUpdate::AssignUuid { .. } => return Err(Error::invalid_value("A table's UUID cannot change.")),
                _ => {}
            }
            builder = update.clone().apply(builder).map_err(rejected)?;
        }
        Self::checked(root, version, builder)
    }

    fn checked(root: &Location, version: i64, builder: TableMetadataBuilder) -> Result<(Self, Definition)> {
        let metadata = builder.build().map_err(rejected)?.metadata;
        if Location::parse_literal(metadata.location())? != *root {
            return Err(Error::invalid_value("The catalog chooses a managed table's location; it cannot be set."));
        }
        let properties = metadata.properties();
        WRITE_PATHS.iter().filter_map(|key| properties.get(*key)).try_for_each(|path| check_inside(root, path))?;
        if properties.get(GARBAGE_COLLECTION).is_none_or(|value| !value.eq_ignore_ascii_case("false")) {
            let reason = "only the catalog may delete its files";
            return Err(Error::invalid_value(format!("A managed table keeps {GARBAGE_COLLECTION} = false: {reason}.")));
        }
        let location = metadata_directory(root)?.join(&format!("{version:05}-{}.metadata.json", Uuid::new_v4()))?;
        let json = serde_json::to_vec(&metadata).map_err(Error::invalid_value)?.into();
        Ok((Self { location, json }, schema::definition(&metadata, metadata.current_schema())?))
    }

    pub(super) fn parse(&self) -> Result<TableMetadata> {
        serde_json::from_slice(&self.json).map_err(|error| broken_metadata(&self.location, error))
    }
}

/// Parses a location that a client or its metadata gave, which the server follows only within the table's root.
pub(super) fn inside(root: &Location, text: &str) -> Result<Location> {
    let location = Location::parse_literal(text)?;
    if root.contains(&location) {
        return Ok(location);
    }
    Err(Error::invalid_value(format!("{text} is outside the table's location, {}.", root.to_literal())))
}

fn check_inside(root: &Location, text: &str) -> Result<()> {
    inside(root, text).map(drop)
}

fn stale(message: &str) -> Error {
    Error::conflict("COMMIT_FAILED", message)
}

fn rejected(error: ::iceberg::Error) -> Error {
    Error::invalid_value(error.message())
}
