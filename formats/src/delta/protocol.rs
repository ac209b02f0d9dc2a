//! Protocol versions and table features: which we can honour, for what, and how a protocol grows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Definition, Error, ErrorKind, Intent, Requirements, Result, Type};

pub(super) const CATALOG_MANAGED: &str = "catalogManaged";
pub(super) const FEATURE_PREFIX: &str = "delta.feature.";
pub(super) const MIN_READER: &str = "delta.minReaderVersion";
pub(super) const MIN_WRITER: &str = "delta.minWriterVersion";

/// Features that a plain writer version implies, with the first version that does.
const LEGACY: [(&str, i32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];

/// Features that readers must know too, all of which we read.
const READER_FEATURES: [&str; 10] = [
    CATALOG_MANAGED,
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

/// The other writer features we know, with the operations whose rules under them we do not keep.
const WRITER_FEATURES: [(&str, &[Intent]); 8] = [
    ("allowColumnDefaults", &[]),
    ("domainMetadata", &[]),
    ("inCommitTimestamp", &[]),
    ("clustering", &[Intent::Replace, Intent::Rewrite]),
    ("materializePartitionColumns", &[Intent::Append, Intent::Replace, Intent::Rewrite]),
    ("rowTracking", TOUCHING_FILES),
    ("icebergCompatV1", TOUCHING_FILES),
    ("icebergCompatV2", TOUCHING_FILES),
];
const TOUCHING_FILES: &[Intent] = &[Intent::Append, Intent::Replace, Intent::Rewrite, Intent::Clone];

/// Column metadata that binds whoever adds rows, by key prefix.
const COLUMN_RULES: [(&str, &str); 4] = [
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.", "identityColumns"),
    ("CURRENT_DEFAULT", "allowColumnDefaults"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    min_reader_version: i32,
    min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<BTreeSet<String>>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }
}

impl Protocol {
    pub(super) fn features(&self) -> BTreeSet<String> {
        let is_implied = |(name, since): &(&str, i32)| {
            (*since..7).contains(&self.min_writer_version) || (*name == "columnMapping" && self.min_reader_version == 2)
        };
        let listed = self.reader_features.iter().chain(&self.writer_features).flatten().cloned();
        LEGACY.into_iter().filter(is_implied).map(|(name, _)| name.to_owned()).chain(listed).collect()
    }

    pub(super) fn has(&self, feature: &str) -> bool {
        self.features().contains(feature)
    }

    pub(super) fn check_readable(&self) -> Result<()> {
        if !(1..=3).contains(&self.min_reader_version) {
            let message = format!("The table needs reader version {}; 1 to 3 are supported.", self.min_reader_version);
            return Err(Error::new(ErrorKind::Unsupported, "DELTA_INVALID_PROTOCOL_VERSION", message));
        }
        match self.reader_features.iter().flatten().find(|name| !READER_FEATURES.contains(&name.as_str())) {
            None => Ok(()),
            Some(name) => {
                let message = format!("The table uses the Delta feature {name}, which cannot be read.");
                Err(Error::new(ErrorKind::Unsupported, "DELTA_UNSUPPORTED_FEATURES_FOR_READ", message))
            }
        }
    }

    pub(super) fn permits(&self, definition: &Definition, intent: Intent) -> Result<()> {
        if !(1..=7).contains(&self.min_writer_version) {
            return Err(refusal(&format!("writer version {}", self.min_writer_version), intent));
        }
        let is_refused = |name: &str| match WRITER_FEATURES.iter().find(|(known, _)| *known == name) {
            Some((_, refused)) => refused.contains(&intent),
            None => !READER_FEATURES.contains(&name) && legacy_version(name).is_none(),
        };
        if let Some(name) = self.features().iter().find(|name| is_refused(name)) {
            return Err(refusal(name, intent));
        }
        if intent == Intent::Replace && definition.properties.flag("delta.appendOnly")? {
            let message = "The table has delta.appendOnly = true, so its rows cannot be replaced.";
            return Err(Error::invalid("DELTA_CANNOT_MODIFY_APPEND_ONLY", message));
        }
        let unwritable = definition.all_fields().find(|field| matches!(field.data_type, Type::Variant | Type::Void));
        match (intent, unwritable, row_rule(definition)) {
            (Intent::Append | Intent::Rewrite, Some(field), _) => {
                Err(refusal(&format!("{} (column {})", field.data_type, field.name), intent))
            }
            (Intent::Append, _, Some(rule)) => Err(refusal(rule, intent)),
            _ => Ok(()),
        }
    }

    /// The least protocol that covers this one, `features`, and the given versions.
    pub(super) fn with(&self, mut features: BTreeSet<String>, reader: i32, writer: i32) -> Self {
        let current = self.features();
        let has_mapping = features.contains("columnMapping");
        let reader = reader.max(self.min_reader_version).max(if has_mapping { 2 } else { 1 });
        let writer = writer.max(self.min_writer_version).max(if reader == 2 { 5 } else { 1 });
        if features.is_subset(&current) && (reader, writer) == (self.min_reader_version, self.min_writer_version) {
            return self.clone();
        }
        let needed = features.iter().map(|name| legacy_version(name).unwrap_or(7)).fold(writer, i32::max);
        if reader < 3 && needed < 7 {
            return Self { min_reader_version: reader, min_writer_version: needed, ..Self::default() };
        }
        features.extend(current);
        let for_readers: BTreeSet<_> =
            features.iter().filter(|name| READER_FEATURES.contains(&name.as_str())).cloned().collect();
        let lists_readers = reader == 3 || !for_readers.is_empty();
        Self {
            min_reader_version: if lists_readers { 3 } else { 1 },
            min_writer_version: 7,
            reader_features: lists_readers.then_some(for_readers),
            writer_features: Some(features),
        }
    }

    /// Covers `other` too, except for its tie to a catalog.
    pub(super) fn inheriting(&self, other: &Self) -> Self {
        let mut features = other.features();
        features.remove(CATALOG_MANAGED);
        if other.min_reader_version == 1 {
            features.remove("columnMapping");
        }
        self.with(features, other.min_reader_version, other.min_writer_version)
    }

    pub(crate) fn requirements(&self) -> Requirements {
        let features = self.features().into_iter().collect();
        Requirements { reader_version: self.min_reader_version, writer_version: self.min_writer_version, features }
    }

    pub(crate) fn as_properties(&self) -> impl Iterator<Item = (String, String)> {
        let versions = [(MIN_READER, self.min_reader_version), (MIN_WRITER, self.min_writer_version)];
        let features = self.writer_features.iter().flatten();
        let features = features.map(|name| (format!("{FEATURE_PREFIX}{name}"), "supported".to_owned()));
        versions.into_iter().map(|(key, version)| (key.to_owned(), version.to_string())).chain(features)
    }
}

/// Whether a user may ask for the feature by name: it must not stop us from writing the table.
pub(super) fn can_request(feature: &str) -> bool {
    let is_harmless = WRITER_FEATURES.iter().any(|(name, refused)| *name == feature && refused.is_empty());
    is_harmless || READER_FEATURES.contains(&feature) || legacy_version(feature).is_some()
}

fn legacy_version(feature: &str) -> Option<i32> {
    LEGACY.iter().find(|(name, _)| *name == feature).map(|(_, since)| *since)
}

/// A feature by which the table restricts or computes the values of new rows.
fn row_rule(definition: &Definition) -> Option<&'static str> {
    let keys = || definition.all_fields().flat_map(|field| field.metadata.keys());
    let of_column = COLUMN_RULES.iter().find(|(prefix, _)| keys().any(|key| key.starts_with(prefix)));
    let has_constraint = definition.properties.keys().any(|key| key.starts_with("delta.constraints."));
    of_column.map(|(_, feature)| *feature).or(has_constraint.then_some("checkConstraints"))
}

fn refusal(feature: &str, intent: Intent) -> Error {
    let operation = match intent {
        Intent::Append => "adding rows",
        Intent::Replace => "replacing it",
        Intent::Rewrite => "rewriting its files",
        Intent::Clone => "cloning it",
        Intent::Maintain => "changing or cleaning it",
    };
    let message = format!("The table uses the Delta feature {feature}, with which {operation} is not supported.");
    Error::new(ErrorKind::Unsupported, "DELTA_UNSUPPORTED_FEATURES_FOR_WRITE", message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn grown(from: Value, features: &[&str]) -> Value {
        let protocol: Protocol = serde_json::from_value(from).unwrap();
        json!(protocol.with(features.iter().map(|name| name.to_string()).collect(), 1, 1))
    }

    #[test]
    fn a_protocol_grows_no_further_than_needed_and_keeps_what_it_implied() {
        let versions = |reader, writer| json!({"minReaderVersion": reader, "minWriterVersion": writer});
        assert_eq!(grown(versions(1, 2), &["appendOnly"]), versions(1, 2));
        assert_eq!(grown(versions(1, 2), &["changeDataFeed"]), versions(1, 4));
        assert_eq!(grown(versions(1, 2), &["columnMapping"]), versions(2, 5));
        assert_eq!(
            grown(versions(1, 3), &["timestampNtz"]),
            json!({
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": ["timestampNtz"],
                "writerFeatures": ["appendOnly", "checkConstraints", "invariants", "timestampNtz"],
            })
        );
    }
}
