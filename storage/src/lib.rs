//! Typed locations and the object stores behind them.
//!
//! [`open`] returns two handles. [`Storage`] reads and writes but cannot delete, and neither can the
//! `ObjectStore` it lends to libraries. [`Deleter`] is the only way to remove a file.

mod deleter;
mod error;
mod guarded;
mod location;
mod seam;
mod store;

use std::sync::Arc;

use object_store::local::LocalFileSystem;

pub use deleter::Deleter;
pub use error::{Result, StorageError};
pub use location::Location;
pub use seam::{Call, Interceptor, Seam};
pub use store::{FileInfo, Storage, Upload};

/// Opens the stores of this process. A write is synced to disk before it returns.
pub fn open(seam: Seam) -> (Storage, Deleter) {
    let local = guarded::Guarded::new(Arc::new(LocalFileSystem::new().with_fsync(true)), seam.clone());
    (Storage::new(Arc::new(local)), Deleter::new(seam))
}
