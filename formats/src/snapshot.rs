//! One version of a table.

use std::sync::Arc;

use lakewarden_storage::Location;

use crate::{DataFile, Definition, Error, FileList, Intent, Properties, Result, delta};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub root: Location,
    /// The id that the table's own metadata gives it, which is not the catalog's.
    pub log_id: String,
    pub version: i64,
    pub created_ms: Option<i64>,
    pub timestamp_ms: i64,
    pub definition: Arc<Definition>,
    pub files: FileList,
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Debug)]
pub(crate) enum Encoding {
    Delta(Arc<delta::State>),
    Iceberg {
        format_version: i32,
    },
    /// Files with no log.
    Bare,
}

/// What a client must understand to use the table.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub reader_version: i32,
    pub writer_version: i32,
    pub features: Vec<String>,
}

impl Snapshot {
    /// A read-only table made of files that no log describes.
    pub fn of_files(root: Location, definition: Definition, files: &[DataFile]) -> Result<Self> {
        let mut list = FileList::default();
        list.apply(&[], files)?;
        Ok(Self {
            root,
            log_id: String::new(),
            version: 0,
            created_ms: None,
            timestamp_ms: 0,
            definition: Arc::new(definition.resolved()?),
            files: list,
            encoding: Encoding::Bare,
        })
    }

    /// Refuses, naming the feature, an operation that could not keep this table's rules.
    pub fn permits(&self, intent: Intent) -> Result<()> {
        self.delta()?.permits(&self.definition, intent)
    }

    pub fn requirements(&self) -> Requirements {
        match &self.encoding {
            Encoding::Delta(state) => state.protocol.requirements(),
            Encoding::Iceberg { format_version } => {
                Requirements { reader_version: *format_version, writer_version: *format_version, features: vec![] }
            }
            Encoding::Bare => Requirements::default(),
        }
    }

    /// The keys that another writer clusters the table by.
    pub fn clustering_columns(&self) -> Vec<String> {
        self.delta().ok().and_then(|state| state.clustering_columns(&self.definition)).unwrap_or_default()
    }

    /// The definition as clients are shown it: its properties also state the protocol.
    pub fn described(&self) -> Definition {
        let mut definition = Definition::clone(&self.definition);
        if let Encoding::Delta(state) = &self.encoding {
            definition.properties.extend(state.protocol.as_properties());
        }
        definition
    }

    /// The definition that a clone of this version starts from, with `overrides` applied.
    pub fn definition_for_clone(&self, overrides: &Properties) -> Result<Definition> {
        self.permits(Intent::Clone)?;
        delta::definition_for_clone(&self.definition, overrides)
    }

    /// Whether the file at `relative` below the root belongs to the format or is hidden, so that clean-up leaves it.
    pub fn is_reserved(&self, relative: &str) -> bool {
        match &self.encoding {
            Encoding::Delta(state) => state.is_reserved(&self.definition, relative),
            Encoding::Iceberg { .. } | Encoding::Bare => true,
        }
    }

    pub(crate) fn delta(&self) -> Result<&Arc<delta::State>> {
        match &self.encoding {
            Encoding::Delta(state) => Ok(state),
            Encoding::Iceberg { .. } => Err(iceberg_is_read_only()),
            Encoding::Bare => Err(Error::unsupported("Changing or cloning files that have no log")),
        }
    }
}

pub(crate) fn iceberg_is_read_only() -> Error {
    Error::unsupported("Changing, cloning or maintaining an Iceberg table other than through Iceberg REST")
}
