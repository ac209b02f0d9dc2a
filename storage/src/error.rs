use crate::Location;

pub type Result<T> = std::result::Result<T, StorageError>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("'{text}' is not a valid location: {reason}.")]
    InvalidLocation { text: String, reason: String },
    #[error("{0} is not on local storage, which is the only kind this server supports.")]
    UnsupportedStore(Location),
    #[error("{0} does not exist.")]
    NotFound(Location),
    #[error("{0} already exists.")]
    AlreadyExists(Location),
    #[error("Storage failed on {location}: {source}")]
    Failed { location: Location, source: Box<dyn std::error::Error + Send + Sync> },
}

impl StorageError {
    pub(crate) fn from_store(location: &Location, error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::NotFound(location.clone()),
            object_store::Error::AlreadyExists { .. } => Self::AlreadyExists(location.clone()),
            other => Self::failed(location, other),
        }
    }

    pub(crate) fn failed(location: &Location, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Failed { location: location.clone(), source: Box::new(source) }
    }
}
